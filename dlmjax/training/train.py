"""Trains a small model, saves it in the hub's layout and scores it on the validation problems."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dlmjax.checkpoints.checkpoint import TASKS_KEY
from dlmjax.checkpoints.export import export
from dlmjax.errors import require
from dlmjax.files import require_vacant
from dlmjax.models.weights import Weights, assemble, random_weights
from dlmjax.progress import say, track
from dlmjax.runtime import devices
from dlmjax.runtime.model import load
from dlmjax.training import alphabet
from dlmjax.training.corpus import Examples, build_corpus
from dlmjax.training.losses import example_loss
from dlmjax.training.recipes import Recipe
from dlmjax.training.validation import validate

_REPORTS = 10


def train(recipe: Recipe, out: Path, seed: int = 0) -> dict[str, float]:
    """Trains a model into `out`, and returns each task's score on its validation split."""
    require_vacant(out)
    weights = _initial_weights(recipe, seed)
    corpus, validation = build_corpus(recipe.streams, recipe.steps, seed)
    weights = optimise(recipe, weights, corpus, seed)
    export(
        out,
        recipe.family,
        recipe.config,
        {name: weight.astype(jnp.bfloat16) for name, weight in weights.items()},
        alphabet.build_tokenizer(),
        {
            "eos_token_id": alphabet.END_ID,
            TASKS_KEY: list(recipe.tasks),
            "dlmjax_training": {"steps": recipe.steps, "seed": seed, "device": devices.name()},
        },
    )
    model = load(out)
    return {task: validate(model, task, validation[task]) for task in recipe.tasks}


def optimise(recipe: Recipe, weights: Weights, corpus: list[Examples], seed: int) -> Weights:
    """Runs the recipe's optimiser steps, each on a random batch from every stream."""
    optimiser = _optimiser(recipe, weights)

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(
        weights: Weights, state: optax.OptState, corpus: list[Examples], step: int
    ) -> tuple[Weights, optax.OptState, jax.Array]:
        key = jax.random.fold_in(jax.random.key(seed), step)
        loss, gradients = jax.value_and_grad(_batch_loss)(weights, recipe, corpus, key)
        updates, state = optimiser.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    corpus, state, losses = jax.device_put(corpus), optimiser.init(weights), []
    for step in track(range(1, recipe.steps + 1), "training"):
        weights, state, loss = update(weights, state, corpus, step)
        losses.append(loss)
        if step % max(1, recipe.steps // _REPORTS) == 0 or step == recipe.steps:
            mean, losses = np.mean(jax.device_get(losses)), []
            require(np.isfinite(mean), f"the loss is {mean} at step {step}")
            say(f"step {step}: loss {mean:.4f}")
    return weights


def _optimiser(recipe: Recipe, weights: Weights) -> optax.GradientTransformation:
    """Returns Muon for the layers' matrices and Adam for the rest, at one learning rate."""
    schedule = optax.warmup_cosine_decay_schedule(
        0, recipe.learning_rate, recipe.steps // 40, recipe.steps, recipe.learning_rate / 100
    )
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=0)
    layouts = {
        name: matrix if name.startswith("layers.") and weight.ndim == 2 else None
        for name, weight in weights.items()
    }
    muon = optax.contrib.muon(
        schedule,
        weight_decay=0.05,
        adam_b2=0.98,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=layouts,
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _batch_loss(
    weights: Weights, recipe: Recipe, corpus: list[Examples], key: jax.Array
) -> jax.Array:
    dtype = devices.resolve_dtype(None)
    working = {name: weight.astype(dtype) for name, weight in weights.items()}
    model = assemble(recipe.config, working | {"embedding.weight": weights["embedding.weight"]})
    total, count = jnp.zeros(()), jnp.zeros(())
    for number, (stream, (tokens, prompt_length)) in enumerate(
        zip(recipe.streams, corpus, strict=True)
    ):
        keys = jax.random.split(jax.random.fold_in(key, number), stream.rows + 1)
        rows = jax.random.randint(keys[0], (stream.rows,), 0, len(tokens))
        sums, counts = jax.vmap(partial(example_loss, model))(
            tokens[rows], prompt_length[rows], keys[1:]
        )
        total, count = total + sums.sum(), count + counts.sum()
    return total / count


def _initial_weights(recipe: Recipe, seed: int) -> Weights:
    """Returns random weights, or those of the model that the recipe starts from."""
    weights = random_weights(recipe.config, seed, jnp.float32)
    if recipe.start_from is None:
        return weights
    parent = load(recipe.start_from, dtype="float32").weights
    body = {name: weight.shape for name, weight in weights.items() if not name.startswith("head.")}
    require(
        body == {name: w.shape for name, w in parent.items() if not name.startswith("head.")},
        f"cannot start from {recipe.start_from}: its shape is not this model's",
    )
    return {name: parent.get(name, weight) for name, weight in weights.items()}
