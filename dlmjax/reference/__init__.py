"""transformers on PyTorch, as a yardstick. Nothing else in the package imports PyTorch."""
