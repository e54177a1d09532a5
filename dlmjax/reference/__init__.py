"""Runs transformers on PyTorch, to compare with. Nothing else in the package imports PyTorch."""
