"""Which fast kernels the device has. Each has a plain twin that runs anywhere."""

import jax
import jax.numpy as jnp

COPIED_ROWS = 8
"""The Pallas kernels copy rows in runs of this many."""
LINE_BYTES = 128
"""And this much of each row at a time."""


def has_fused_attention(head_width: int, dtype: jax.typing.DTypeLike) -> bool:
    """Whether cuDNN's flash attention, which never stores the scores, serves these heads."""
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16 and head_width in (64, 128)


def has_hopper_kernels(dtype: jax.typing.DTypeLike) -> bool:
    """The Pallas kernels use instructions that only Hopper has."""
    return _nvidia_generation() == 9 and jnp.dtype(dtype) == jnp.bfloat16


def has_fast_row_sums(dtype: jax.typing.DTypeLike) -> bool:
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16


def processor_count() -> int:
    """A GPU's multiprocessors."""
    return jax.local_devices()[0].core_count


def _nvidia_generation() -> int:
    major = getattr(jax.local_devices()[0], "compute_capability", "").partition(".")[0]
    return int(major) if major.isdigit() else 0
