"""The verbs, in a folder for each kind of question."""
