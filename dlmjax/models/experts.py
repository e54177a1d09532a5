"""A feed-forward of many experts, of which each token computes only those that it chooses."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from dlmjax.kernels.arrays import ranks, vmap_as_rows, with_gradient_of
from dlmjax.kernels.grouped_product import grouped_product, plain_grouped_product
from dlmjax.kernels.grouped_tiling import lay_out
from dlmjax.kernels.products import gated
from dlmjax.models.config import ExpertsConfig
from dlmjax.models.parts import Hidden, Linear

Chosen = Int[Array, "positions chosen"]


class Router(nnx.Module):
    """LLaDA 2.0's router, which chooses a token's best experts within its best groups."""

    def __init__(self, width: int, config: ExpertsConfig) -> None:
        self.config = config
        self.weight = nnx.Param(jnp.zeros((config.count, width)))
        self.bias = nnx.Param(jnp.zeros(config.count))

    def __call__(self, x: Hidden) -> tuple[Chosen, Float[Array, "positions chosen"]]:
        """Returns the chosen experts and their weights. The bias sways only the choice."""
        config = self.config
        logits = jnp.einsum("pi,ei->pe", x, self.weight[...], preferred_element_type=jnp.float32)
        affinities = jax.nn.sigmoid(logits)
        grouped = (affinities + self.bias[...]).reshape(len(x), config.groups, -1)
        group_scores = jnp.sum(grouped, axis=-1, where=ranks(grouped) < 2)
        is_open = ranks(group_scores) < config.chosen_groups
        candidates = jnp.where(is_open[..., None], grouped, -jnp.inf).reshape(len(x), -1)
        _, chosen = jax.lax.top_k(candidates, config.chosen)
        weights = jnp.take_along_axis(affinities, chosen, axis=-1)
        if config.chosen > 1:
            weights /= weights.sum(axis=-1, keepdims=True) + 1e-20
        return chosen, config.scale * weights


class Stacked(nnx.Module):
    """One matrix for each expert."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        self.weight = nnx.Param(jnp.zeros((count, outputs, inputs)))


class Experts(nnx.Module):
    """The routed experts, and the shared ones that every token goes through."""

    def __init__(self, width: int, config: ExpertsConfig) -> None:
        self.router = Router(width, config)
        self.gate_up = Stacked(config.count, width, 2 * config.width)
        self.down = Stacked(config.count, config.width, width)
        self.shared_gate_up = Linear(width, 2 * config.shared * config.width)
        self.shared_down = Linear(config.shared * config.width, width)

    def __call__(self, x: Hidden) -> Hidden:
        chosen, weights = self.router(x)
        outputs = _through_experts(x, chosen, self.gate_up.weight[...], self.down.weight[...])
        routed = jnp.sum(outputs * weights[..., None], axis=1).astype(x.dtype)
        return routed + self.shared_down(self.shared_gate_up.gated(x))


def _apply_experts(
    product: Callable[..., Array], x: Hidden, chosen: Chosen, gate_up: Array, down: Array
) -> Float[Array, "positions chosen width"]:
    """Sorts the tokens by expert, applies each expert to its own, and restores their order."""
    running_counts = jnp.cumsum(jnp.any(chosen[..., None] == jnp.arange(len(down)), axis=1), axis=0)
    starts, rows, tiles = lay_out(running_counts[-1], chosen.size)
    places = jnp.take_along_axis(starts + running_counts - 1, chosen, axis=1, mode="clip")
    tokens = jnp.zeros(rows, int).at[places].set(jnp.arange(len(x))[:, None], unique_indices=True)
    inner = gated(product(x[tokens], gate_up, tiles))
    # Without the barrier XLA works out a place again for every element, ten times slower.
    return product(inner, down, tiles)[jax.lax.optimization_barrier(places)]


_through_experts = with_gradient_of(
    # The plain product copies out the experts, which is too much to keep for a backward pass.
    jax.checkpoint(partial(_apply_experts, plain_grouped_product)),
    # So that each expert is fetched once for all sequences.
    vmap_as_rows(partial(_apply_experts, grouped_product)),
)
