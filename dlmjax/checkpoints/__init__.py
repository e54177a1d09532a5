"""Checkpoints on disk: the hub's layout in, Orbax out, and their tokenizers."""
