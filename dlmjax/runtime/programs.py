"""Compiles programs apart from running them, so that no timing includes compilation."""

import os
import time
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from dlmjax.errors import DoesNotFitError
from dlmjax.runtime import devices


class Programs:
    """One model's compiled programs, by function, static settings and shapes."""

    def __init__(self, dtype: str) -> None:
        _enable_persistent_cache()
        # A GPU would otherwise round float32 operands to 10 bits.
        self._precision = "highest" if dtype == "float32" else "default"
        self._compiled: dict[Any, Any] = {}
        self.compile_seconds = 0.0

    def __len__(self) -> int:
        return len(self._compiled)

    def run(self, function: Any, *arrays: Any, **static: Any) -> tuple[Any, float]:
        """A jitted function's result, and the seconds that the device took."""
        leaves, structure = jax.tree.flatten(arrays)
        key = (function, *static.items(), structure, *(leaf.shape for leaf in leaves))
        try:
            if key not in self._compiled:
                started = time.perf_counter()
                with jax.default_matmul_precision(self._precision):
                    self._compiled[key] = function.lower(*arrays, **static).compile()
                self.compile_seconds += time.perf_counter() - started
            started = time.perf_counter()
            result = jax.block_until_ready(self._compiled[key](*arrays))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise DoesNotFitError(
                f"the {devices.name()} ran out of memory; use a smaller batch size or length"
            ) from error
        return result, time.perf_counter() - started


def _enable_persistent_cache() -> None:
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    compilation_cache.set_cache_dir(str(home / "dlmjax" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX decides at its first compilation whether it has a cache; make it look again.
    compilation_cache.reset_cache()
