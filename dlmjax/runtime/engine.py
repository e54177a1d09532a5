"""What the schedulers need of a loaded model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.models.attention import Cache, KeysValues
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights
from dlmjax.runtime.programs import Program, Programs


class Engine(NamedTuple):
    """A model's weights and programs, with its config as one sampler runs it."""

    name: str
    config: ModelConfig
    dtype: str
    """That of the activations and caches."""
    weights: Weights
    programs: Programs
    is_round: bool = False
    """Whether the call is one round of a larger job, so that its own latency does not count."""

    @property
    def device_count(self) -> int:
        return len(self.programs.devices)

    def cache_shapes(self, *shape: int) -> Cache:
        """Returns the shapes of a KV cache with these axes before the head's width."""
        each: Any = jax.ShapeDtypeStruct((*shape, self.config.head_width), self.dtype)
        return [KeysValues(each, each)] * self.config.layers

    def allocate(self, shapes: Any) -> Any:
        """Returns zeros of these shapes on every device."""
        leaves, structure = jax.tree.flatten(shapes)
        call = _ZEROS(np.zeros(self.device_count, np.int32), shapes=tuple(leaves))
        return jax.tree.unflatten(structure, self.programs.start(call)[0])


def _zeros(_: jax.Array, *, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> list[jax.Array]:
    return [jnp.zeros(each.shape, each.dtype) for each in shapes]


_ZEROS = Program(_zeros)
