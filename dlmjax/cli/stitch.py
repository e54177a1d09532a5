"""Explores with a diffusion model, scores the steps, and has a solver stitch the best."""

from dlmjax.settings import Stitch

Options = Stitch


def run(options: Options) -> None:
    from dlmjax.cli.console import announce_models, show
    from dlmjax.protocols.stitching.experiment import run_stitching
    from dlmjax.reports.stitch_table import render

    announce_models(options.models)
    folder, summary = run_stitching(options)
    show(render(summary))
    print(f"Run folder: {folder}")
