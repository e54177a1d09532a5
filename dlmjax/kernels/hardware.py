"""Which fast kernels the device has. Each has a plain twin that runs anywhere."""

import os

import jax
import jax.numpy as jnp

COPIED_ROWS = 8
"""The Pallas kernels copy rows in runs of this many."""
LINE_BYTES = 128
"""The Pallas kernels copy this many bytes of each row at a time."""


def is_plain() -> bool:
    """Says whether the user has turned every fast path off, with DLMJAX_PLAIN=1."""
    return os.environ.get("DLMJAX_PLAIN", "") not in ("", "0")


def has_fused_attention(head_width: int, dtype: jax.typing.DTypeLike) -> bool:
    """Says whether cuDNN's flash attention, which never stores the scores, serves these heads."""
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16 and head_width in (64, 128)


def has_hopper_kernels(dtype: jax.typing.DTypeLike) -> bool:
    """Says whether the Pallas kernels can run: they use instructions that only Hopper has."""
    return _nvidia_generation() == 9 and jnp.dtype(dtype) == jnp.bfloat16


def has_fast_row_sums(dtype: jax.typing.DTypeLike) -> bool:
    """Says whether a lone row is multiplied faster by sums than by a matrix kernel."""
    return _nvidia_generation() >= 8 and dtype == jnp.bfloat16


def has_int8_products() -> bool:
    """Says whether tensor cores multiply eight-bit integers. Elsewhere floats do that faster."""
    return _nvidia_generation() >= 8


def has_cpu_forms() -> bool:
    """Says whether to use the forms of products and attention that suit a CPU's caches."""
    return jax.default_backend() == "cpu" and not is_plain()


def processor_count() -> int:
    """Returns the number of the GPU's multiprocessors."""
    return jax.local_devices()[0].core_count


def _nvidia_generation() -> int:
    """Returns 8 for Ampere and 9 for Hopper, or 0 for another maker or with DLMJAX_PLAIN."""
    major = getattr(jax.local_devices()[0], "compute_capability", "").partition(".")[0]
    return int(major) if major.isdigit() and not is_plain() else 0
