"""The transformer as a plain Flax module: ids in, logits out."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from dlmjax.errors import require
from dlmjax.kernels.hardware import COPIED_ROWS
from dlmjax.models.transformer import Transformer


class Module(Transformer):
    """A transformer that can be called on a batch, and differentiated."""

    def __call__(
        self, ids: ArrayLike, lengths: ArrayLike | None = None
    ) -> Float[Array, "*batch positions vocab"]:
        """Returns the head's own output in float32. Dream's is not shifted.

        `ids` is one sequence or a batch. With `lengths`, what follows each one's is padding.
        """
        ids = jnp.asarray(ids)
        is_valid = ids.ndim and ids.size and jnp.issubdtype(ids.dtype, jnp.integer)
        require(is_valid, f"ids must be integers of shape [..., positions], not {jax.typeof(ids)}")
        *batch, positions = ids.shape
        lengths = jnp.asarray(positions if lengths is None else lengths)
        require(
            lengths.shape in ((), tuple(batch)),
            f"lengths must hold a number for each sequence, as {batch}, not {list(lengths.shape)}",
        )
        lengths = jnp.broadcast_to(lengths, batch)
        # The GPU's fast paths want whole runs of rows.
        padded = jnp.pad(ids.reshape(-1, positions), [(0, 0), (0, -positions % COPIED_ROWS)])
        hidden = jax.vmap(self.hidden_states)(padded, lengths.ravel().astype(jnp.int32))
        return jax.vmap(self.logits)(hidden[:, :positions]).reshape(*ids.shape, -1)
