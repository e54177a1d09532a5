"""Which fast kernels the device has. Each has a plain twin that runs anywhere."""

import jax
import jax.numpy as jnp


def has_fused_attention(head_width: int, dtype: jax.typing.DTypeLike) -> bool:
    """Whether cuDNN's flash attention, which never stores the scores, serves these heads."""
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16 and head_width in (64, 128)


def has_grouped_product(dtype: jax.typing.DTypeLike) -> bool:
    """Pallas's kernel uses instructions that only Hopper has."""
    return _nvidia_generation() == 9 and dtype == jnp.bfloat16


def has_fast_row_sums(inputs: int, dtype: jax.typing.DTypeLike) -> bool:
    """XLA splits a longer sum over several kernels, which is slower than a matrix product."""
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16 and inputs <= 8192


def _nvidia_generation() -> int:
    major = getattr(jax.local_devices()[0], "compute_capability", "").partition(".")[0]
    return int(major) if major.isdigit() else 0
