"""Compares a diffusion model with autoregressive best-of-k at the same compute."""

from dlmjax.settings import ComputeMatch

Options = ComputeMatch


def run(options: Options) -> None:
    from dlmjax.cli.console import announce_models, show
    from dlmjax.protocols.compute_match.experiment import compute_match
    from dlmjax.reports.compute_match_table import render
    from dlmjax.reports.scaling_plot import save_scaling_plot

    announce_models(options.models)
    folder, summary = compute_match(options)
    save_scaling_plot(summary, folder / "scaling.png")
    show(render(summary))
    print(f"Run folder: {folder}")
