"""Compares a diffusion model with autoregressive best-of-k at the same compute."""

from dlmjax.settings import ComputeMatch

Options = ComputeMatch


def run(options: Options) -> None:
    from dlmjax.cli.launch import launch
    from dlmjax.protocols.compute_match.plan import make_plan

    launch(options, make_plan, run_here)


def run_here(options: Options) -> None:
    from dlmjax.cli.console import show_outcome
    from dlmjax.protocols.compute_match.experiment import compute_match

    folder, summary = compute_match(options)
    show_outcome(folder, is_complete=bool(summary))
