"""What dlmjax needs to know about the device that it runs on."""

import jax
import psutil

from dlmjax.errors import require_choice
from dlmjax.settings import DTYPES


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def name() -> str:
    return jax.devices()[0].device_kind


def resolve_dtype(dtype: str | None) -> str:
    if dtype is None:
        return "bfloat16" if has_accelerator() else "float32"
    require_choice("dtype", dtype, DTYPES)
    return dtype


def free_bytes() -> int:
    stats = jax.devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


def saturating_positions(width: int) -> int:
    """About how many positions a pass needs before arithmetic outweighs fetching the weights."""
    return max(1, (512 if has_accelerator() else 16) * 4096 // width)


def busy_sequences(width: int, length: int) -> int:
    """How many sequences make an efficient full pass, which gains a little beyond saturation."""
    return -(-4 * saturating_positions(width) // length)
