"""Problems, prompts and graders."""
