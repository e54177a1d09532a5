"""Trains one of the small models."""

from dataclasses import MISSING, dataclass, replace
from pathlib import Path

from dlmjax.errors import require, require_choice, require_count
from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    model: str = setting(MISSING, "small-qwen or small-dream.")
    out: str = setting(MISSING, "The folder to create.")
    start_from: str | None = setting(
        None, "The first weights. Default: random, or the bundled small-qwen for small-dream."
    )
    steps: int | None = setting(None, "Optimiser steps. Default: the recipe's.")
    seed: int = setting(0, "Seeds the weights, the examples and the batches.")


def run(options: Options) -> None:
    from dlmjax.training.recipes import RECIPES
    from dlmjax.training.train import train

    require_choice("model", options.model, RECIPES)
    require(0 <= options.seed < 2**31, f"seed must be from 0 to {2**31 - 1}, not {options.seed}")
    recipe = RECIPES[options.model]
    steps = recipe.steps if options.steps is None else options.steps
    require_count("steps", steps)
    recipe = replace(recipe, steps=steps, start_from=options.start_from or recipe.start_from)
    accuracies = train(recipe, Path(options.out).expanduser(), options.seed)
    scores = ", ".join(f"{task} {accuracy:.1%}" for task, accuracy in accuracies.items())
    print(f"Wrote {options.out}. Greedy accuracy on the validation problems: {scores}.")
