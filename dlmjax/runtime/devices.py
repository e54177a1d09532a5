"""What dlmjax needs to know about the devices that it runs on, which are all of one kind."""

import jax
import psutil

from dlmjax.errors import require_choice
from dlmjax.models.config import ModelConfig
from dlmjax.settings import DTYPES


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def name() -> str:
    return jax.local_devices()[0].device_kind


def count() -> int:
    return jax.local_device_count()


def resolve_dtype(dtype: str | None) -> str:
    if dtype is None:
        return "bfloat16" if has_accelerator() else "float32"
    require_choice("dtype", dtype, DTYPES)
    return dtype


def free_bytes() -> int:
    """On the fullest device. Simulated devices share the host's memory."""
    all_stats = [device.memory_stats() or {} for device in jax.local_devices()]
    if "bytes_limit" in all_stats[0]:
        return min(stats["bytes_limit"] - stats["bytes_in_use"] for stats in all_stats)
    return psutil.virtual_memory().available // count()


def saturating_positions(config: ModelConfig) -> int:
    """About how many positions a pass needs before arithmetic outweighs fetching the weights."""
    dense = max(1, (512 if has_accelerator() else 16) * 4096 // config.width)
    return 2 * dense if config.experts else dense


def busy_positions(config: ModelConfig) -> int:
    """How many make an efficient full pass, which gains a little beyond saturation."""
    return 4 * saturating_positions(config)
