"""The experiments, as functions over records."""
