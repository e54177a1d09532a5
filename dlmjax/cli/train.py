"""Trains one of the small models.

dlmjax train --model=small-base --out=ckpt/small-base
"""

from dataclasses import MISSING, dataclass, replace

from dlmjax.errors import require, require_choice, require_count
from dlmjax.files import user_path
from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    model: str = setting(
        MISSING,
        "small-qwen, small-dream, small-llada, small-prm, small-draft or small-base.",
    )
    out: str = setting(MISSING, "The folder to create.")
    start_from: str | None = setting(
        None, "A trained small-base, for small-qwen, small-dream and small-prm."
    )
    explorer: str = setting(
        "small-llada", "The model on whose rollouts small-prm and small-qwen are trained."
    )
    prm: str = setting("small-prm", "The reward model that scores them for small-qwen.")
    steps: int | None = setting(None, "Optimiser steps. Default: the recipe's.")
    seed: int = setting(0, "Seeds the weights, the examples and the batches.")


def run(options: Options) -> None:
    from dlmjax.training.recipes import RECIPES
    from dlmjax.training.train import train

    require_choice("model", options.model, RECIPES)
    require(0 <= options.seed < 2**31, f"seed must be from 0 to {2**31 - 1}, not {options.seed}")
    recipe = RECIPES[options.model]
    require(
        options.start_from or not recipe.start_from,
        f"{options.model} starts from {recipe.start_from}: train that, and give it as --start_from",
    )
    steps = recipe.steps if options.steps is None else options.steps
    require_count("steps", steps)
    recipe = replace(recipe, steps=steps, start_from=options.start_from)
    recipe = replace(recipe, explorer=options.explorer, prm=options.prm)
    accuracies = train(recipe, user_path(options.out), options.seed)
    scores = ", ".join(f"{task} {accuracy:.1%}" for task, accuracy in accuracies.items())
    measure = "Step AUC" if recipe.config.scores_steps else "Greedy accuracy"
    print(f"Wrote {options.out}. {measure} on the validation problems: {scores}.")
