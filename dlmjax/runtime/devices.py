"""What dlmjax needs to know about the devices that it runs on, which are all of one kind."""

from collections.abc import Sequence

import jax
import psutil

from dlmjax.errors import require, require_choice
from dlmjax.models.config import ModelConfig
from dlmjax.settings import DTYPES

# The positions that saturate a device for a model of the reference width. They are rules of thumb:
# an H100 does some 230 FLOPs in the time that it fetches a byte, which balance at 230 positions.
_SATURATING_ON_ACCELERATOR, _SATURATING_ON_CPU = 512, 16
_REFERENCE_WIDTH = 4096


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def name() -> str:
    return jax.local_devices()[0].device_kind


def count() -> int:
    return jax.local_device_count()


def resolve_dtype(dtype: str | None) -> str:
    """Checks a dtype's name. None gives bfloat16 on an accelerator and float32 on a CPU."""
    if dtype is None:
        return "bfloat16" if has_accelerator() else "float32"
    require_choice("dtype", dtype, DTYPES)
    return dtype


def choose_devices(wanted: Sequence[jax.Device | int] | None) -> list[jax.Device]:
    """Returns the local devices that are named or numbered, or else all of them."""
    local = jax.local_devices()
    if wanted is None:
        return local
    require(isinstance(wanted, Sequence) and wanted, "devices must be a list, such as [0, 1]")
    chosen = [local[each] if each in range(len(local)) else each for each in wanted]
    for device in chosen:
        require(
            device in local,
            f"{device!r} is not one of the {len(local)} local {jax.default_backend()} devices; "
            "JAX_PLATFORMS chooses their kind",
        )
    require(len(set(chosen)) == len(chosen), "devices names a device twice")
    return chosen


def free_bytes(on: Sequence[jax.Device] | None = None) -> int:
    """Returns the free memory of the fullest of these devices, by default of all.

    Simulated devices share the host's.
    """
    all_stats = [device.memory_stats() or {} for device in on or jax.local_devices()]
    if "bytes_limit" in all_stats[0]:
        return min(stats["bytes_limit"] - stats["bytes_in_use"] for stats in all_stats)
    return psutil.virtual_memory().available // count()


def saturating_positions(config: ModelConfig) -> int:
    """Estimates how many positions a pass needs before arithmetic outweighs fetching weights."""
    reference = _SATURATING_ON_ACCELERATOR if has_accelerator() else _SATURATING_ON_CPU
    dense = max(1, reference * _REFERENCE_WIDTH // config.width)
    return 2 * dense if config.experts else dense


def busy_positions(config: ModelConfig) -> int:
    """Estimates how many make an efficient full pass, which gains a little beyond saturation."""
    return 4 * saturating_positions(config)
