"""Trains a small model, saves it in the hub's layout and scores it on the validation problems."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dlmjax.checkpoints.checkpoint import TASKS_KEY, open_checkpoint
from dlmjax.checkpoints.export import write_checkpoint
from dlmjax.errors import require
from dlmjax.files import require_vacant
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble, random_weights
from dlmjax.progress import say, track
from dlmjax.runtime import devices
from dlmjax.runtime.loading import load
from dlmjax.training import alphabet, rollouts
from dlmjax.training.corpus import Examples, Stream, encode, generate, make_splits
from dlmjax.training.losses import example_loss
from dlmjax.training.recipes import Recipe
from dlmjax.training.validation import validate

_REPORTS = 10


class _Batch(NamedTuple):
    """One stream's rows in a step."""

    tokens: jax.Array
    prompt_length: jax.Array
    keys: jax.Array


def train(recipe: Recipe, out: Path, seed: int = 0) -> dict[str, float]:
    """Trains a model into `out`, and returns each task's score on its validation split."""
    require_vacant(out)
    weights = _initial_weights(recipe, seed)
    _check_rollout_models(recipe)
    splits = make_splits()
    held_out = {problem.content for problems in splits.values() for problem in problems}
    corpus = generate(recipe.generated, recipe.steps, held_out, seed)
    corpus += _from_rollouts(recipe, held_out, seed)
    weights = optimise(recipe, weights, corpus, seed)
    write_checkpoint(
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
    return {
        task: validate(model, task, splits[task, "validation"], recipe.explorer)
        for task in recipe.tasks
    }


def optimise(recipe: Recipe, weights: Weights, corpus: list[Examples], seed: int) -> Weights:
    """Returns the weights after the recipe's steps, each on a random batch from every stream."""
    optimiser = _optimiser(recipe, weights)
    streams = (*recipe.generated, *recipe.explored)

    @jax.jit
    def draw(corpus: list[Examples], step: int) -> list[_Batch]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), len(streams))
        return list(map(_batch, streams, corpus, keys))

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(
        weights: Weights, state: optax.OptState, batches: list[_Batch]
    ) -> tuple[Weights, optax.OptState, jax.Array]:
        loss, gradients = jax.value_and_grad(_loss)(weights, recipe.config, streams, batches)
        updates, state = optimiser.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    corpus, state, losses = jax.device_put(corpus), optimiser.init(weights), []
    for step in track(range(1, recipe.steps + 1), "training"):
        weights, state, loss = update(weights, state, draw(corpus, step))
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


def _batch(stream: Stream, examples: Examples, key: jax.Array) -> _Batch:
    keys = jax.random.split(key, stream.rows + 1)
    rows = jax.random.randint(keys[0], (stream.rows,), 0, len(examples.tokens))
    tokens, prompt_length = (jnp.asarray(field)[rows] for field in examples)
    return _Batch(tokens, prompt_length, keys[1:])


def _loss(
    weights: Weights, config: ModelConfig, streams: Sequence[Stream], batches: list[_Batch]
) -> jax.Array:
    """Returns the mean cross-entropy over the tokens of all streams, by their weights."""
    dtype = devices.resolve_dtype(None)
    working = {name: weight.astype(dtype) for name, weight in weights.items()}
    model = assemble(config, working | {"embedding.weight": weights["embedding.weight"]})
    total, count = jnp.zeros(()), jnp.zeros(())
    for stream, batch in zip(streams, batches, strict=True):
        sums, counts = jax.vmap(partial(example_loss, model, stream.canvas))(*batch)
        total, count = total + stream.weight * sums.sum(), count + stream.weight * counts.sum()
    return total / count


def _check_rollout_models(recipe: Recipe) -> None:
    """Refuses an explorer or a reward model that does not know the tasks, before hours of work."""
    models = {"explorer": recipe.explorer}
    models |= {} if recipe.config.scores_steps else {"prm": recipe.prm}
    for stream, (role, name) in product(recipe.explored, models.items()):
        checkpoint = open_checkpoint(name)
        config, task = checkpoint.config, stream.task.name
        is_its_kind = config.scores_steps if role == "prm" else not config.causal
        require(
            is_its_kind and task in (checkpoint.trained_tasks or ()),
            f"{name} is no small {role} that knows {task}; train one, and give it as --{role}",
        )


def _from_rollouts(recipe: Recipe, held_out: set[Hashable], seed: int) -> Iterator[Examples]:
    """Yields the examples of each of the recipe's explored streams."""
    if not recipe.explored:
        return
    explorer, is_reward_model, drawn = load(recipe.explorer), recipe.config.scores_steps, []
    for stream in recipe.explored:
        # The solver's problems differ from the reward model's, whose scores on those are too sure.
        solved = stream.task.solved(np.random.default_rng([is_reward_model, seed]))
        problems = list(islice(solved, min(stream.problems, stream.rows * recipe.steps)))
        drawn.append(rollouts.explore(explorer, stream.task, problems, stream.samples, seed))
    reward_model = None if is_reward_model else load(recipe.prm)
    for stream, pools in zip(recipe.explored, drawn, strict=True):
        if reward_model is None:
            examples = rollouts.labelled_traces(stream.task, pools)
        else:
            examples = rollouts.answers_from_evidence(reward_model, pools, stream.width, seed)
        yield encode(examples, stream.width, held_out)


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
