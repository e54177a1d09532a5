"""Explores with a diffusion model, scores the steps, and has a solver stitch the best."""

from dlmjax.settings import Stitch

Options = Stitch


def run(options: Options) -> None:
    from dlmjax.cli.launch import launch
    from dlmjax.protocols.stitching.plan import make_plan

    launch(options, make_plan, run_here)


def run_here(options: Options) -> None:
    from dlmjax.cli.console import show_outcome
    from dlmjax.protocols.stitching.experiment import run_stitching

    folder, summary = run_stitching(options)
    show_outcome(folder, is_complete=bool(summary))
