"""Tasks: where a study's prompts come from. `prompts.study_prompts` is the way in."""
