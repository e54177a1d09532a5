"""Explores with a diffusion model, scores the steps, and has a solver stitch the best.

dlmjax stitch --models=small --limit=20
dlmjax stitch --task=math500 --backbone=dream --methods=single,vote,stitch
"""

from dlmjax.settings import Stitch

Options = Stitch


def run(options: Options) -> None:
    from dlmjax.cli.launch import launch
    from dlmjax.papers.stitching import experiment

    launch(options, experiment)
