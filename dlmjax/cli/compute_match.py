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
    from dlmjax.reports.compute_match_table import render
    from dlmjax.reports.scaling_plot import save_scaling_plot

    folder, summary = compute_match(options)
    if summary:
        save_scaling_plot(summary, folder / "scaling.png")
    show_outcome(folder, render(summary) if summary else None)
