"""Tasks: where a study's prompts come from."""
