"""Reward-guided stitching: explore, split, score, stitch, solve, grade."""
