"""A transformer's weights as one flat dictionary, which jit, optax and Orbax all take as it is."""

import functools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from dlmjax.kernels.eight_bits import FORMATS, quantise
from dlmjax.models.config import ModelConfig
from dlmjax.models.equalising import equalise
from dlmjax.models.module import Module

Weights = dict[str, Any]
"""Arrays by dotted name, such as `layers.0.qkv.weight`."""

_FEED_FORWARD = ("mlp_norm.scale", "gate_up.weight", "down.weight")


def weight_shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    """Returns every weight's name and shape, without allocating any."""
    return {_name(path): leaf.shape for path, leaf in _skeleton(config)[1]}


def parameter_count(config: ModelConfig) -> int:
    return sum(map(math.prod, weight_shapes(config).values()))


def assemble(config: ModelConfig, weights: Weights) -> Module:
    """Merges weights into a module."""
    graph, leaves = _skeleton(config)
    state = {path: weights[_name(path)] for path, _ in leaves}
    return nnx.merge(graph, nnx.traversals.unflatten_mapping(state))


def weights_of(module: Module) -> Weights:
    """Returns a module's own arrays by name."""
    state = nnx.traversals.flatten_mapping(nnx.to_pure_dict(nnx.state(module)))
    return {_name(path): weight for path, weight in state.items()}


def quantised(config: ModelConfig, weights: Weights) -> Weights:
    """Returns whole layers of a model with their matrices in its `eight_bits`, if it has any."""
    if config.eight_bits is None:
        return weights
    narrowed, narrow = dict(weights), jax.jit(quantise, static_argnums=1)
    for layer in range(config.layers) if config.eight_bits == "int8" else ():
        names = [f"layers.{layer}.{name}" for name in _FEED_FORWARD]
        if weights.keys() >= {*names}:
            narrowed |= zip(names, equalise(*map(weights.get, names)), strict=True)
    for module in _quantised_modules(config):
        if (name := f"{module}.weight") in weights:
            rounded = narrow(narrowed[name], FORMATS[config.eight_bits])
            narrowed[name], narrowed[f"{module}.row_scales"] = rounded
    return narrowed


def quantised_parameter_count(config: ModelConfig) -> int:
    """Counts the parameters that eight bits would hold."""
    shapes = weight_shapes(config)
    return sum(math.prod(shapes[f"{module}.weight"]) for module in _quantised_modules(config))


def random_weights(config: ModelConfig, seed: int, dtype: jax.typing.DTypeLike) -> Weights:
    """Draws weights to start training from, or to stand in for published ones in timings."""
    key = jax.random.key(seed)
    weights = {}
    for number, (name, shape) in enumerate(weight_shapes(config).items()):
        if name.endswith(".weight"):
            weights[name] = _normal(jax.random.fold_in(key, number), shape, dtype)
        else:
            weights[name] = jnp.full(shape, name.endswith(".scale"), dtype)
    return weights


def _quantised_modules(config: ModelConfig) -> list[str]:
    names = weight_shapes(replace(config, eight_bits="int8"))
    return [name.removesuffix(".row_scales") for name in names if name.endswith(".row_scales")]


@functools.partial(jax.jit, static_argnums=(1, 2))
def _normal(key: jax.Array, shape: tuple[int, ...], dtype: jax.typing.DTypeLike) -> jax.Array:
    return (0.02 * jax.random.normal(key, shape)).astype(dtype)


@functools.cache
def _skeleton(config: ModelConfig) -> tuple[nnx.GraphDef[Module], list[tuple[Any, Any]]]:
    """Returns the module's graph, and each weight's path and shape."""
    graph, state = nnx.split(nnx.eval_shape(lambda: Module(config)))
    return graph, list(nnx.traversals.flatten_mapping(nnx.to_pure_dict(state)).items())


def _name(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, path))
