"""Compares a diffusion model with autoregressive best-of-k at the same compute."""

from dlmjax.settings import ComputeMatch

Options = ComputeMatch


def run(options: Options) -> None:
    from dlmjax.cli.console import show
    from dlmjax.protocols.compute_match.experiment import compute_match
    from dlmjax.protocols.compute_match.plan import choose_models
    from dlmjax.reports.compute_match_table import render
    from dlmjax.reports.scaling_plot import save_scaling_plot

    print("Models: {}, {}.".format(*choose_models(options.models)), flush=True)
    folder, summary = compute_match(options)
    save_scaling_plot(summary, folder / "scaling.png")
    show(render(summary))
    print(f"Run folder: {folder}")
