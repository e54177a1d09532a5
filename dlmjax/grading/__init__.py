"""Reads and judges answers: maths, puzzles, and programs in their sandbox."""
