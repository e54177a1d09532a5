"""Tasks: their problems, prompts and steps, and the files that they are read from."""
