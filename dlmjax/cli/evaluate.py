"""Evaluates any model on any task, over a grid of sampler settings, or your own methods.

  dlmjax evaluate --model=small-llada --limit=50 --threshold=0.5,0.9
  dlmjax evaluate --model=Qwen/Qwen2.5-7B --task=gsm8k --shots=5 --nochat
  dlmjax evaluate --task=gsm8k --script=mine.py --slurm --shards=8

A list for any sampling flag makes a grid, with a row for each combination.
"""

from dlmjax.settings import Evaluate

Options = Evaluate


def run(options: Options) -> None:
    from dlmjax.cli.launch import launch
    from dlmjax.evaluation.grid import experiment

    launch(options, experiment)
