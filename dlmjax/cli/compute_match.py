"""Compares a diffusion model with autoregressive samples at the same compute.

dlmjax compute-match --models=small --limit=20
dlmjax compute-match --task=gsm8k --shots=8 --max_k=32
"""

from dlmjax.settings import ComputeMatch

Options = ComputeMatch


def run(options: Options) -> None:
    from dlmjax.cli.launch import launch
    from dlmjax.papers.compute_matching import experiment

    launch(options, experiment)
