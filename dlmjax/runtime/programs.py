"""Maps programs over the devices, and compiles them apart from running them.

Every array but the shared ones has a row for each device, and devices exchange nothing.
"""

import contextlib
import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from dlmjax.errors import DoesNotFitError
from dlmjax.machine import core_count
from dlmjax.runtime import devices

_AXIS = "device"
# Compiling while another thread launches a program breaks the capture of CUDA graphs.
_DEVICE_LOCK = threading.Lock()
# For many positions cuBLAS is as fast as XLA's tuned kernels and compiles in half the time.
# For few it is slower.
_WIDE_PASS_OPTIONS: dict[str, str | bool] = {"xla_gpu_enable_triton_gemm": False}
# With its loops inside the CUDA graph, the GPU does not wait for the host between two passes.
_OPTIONS: dict[str, str | bool] = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    )
}


@dataclass(frozen=True)
class Program:
    """A function for one device. Its keyword arguments are compiled in."""

    function: Callable[..., Any]
    shared: int = 0
    """How many leading arguments all devices have a copy of."""
    updates: bool = False
    """Whether it gives back the next argument, in the same memory."""
    is_wide: bool = False

    def __call__(self, *arrays: Any, **static: Any) -> "Call":
        return Call(self, arrays, static)


class Call(NamedTuple):
    program: Program
    arrays: tuple[Any, ...]
    static: dict[str, Any]

    def key(self) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(self.arrays[self.program.shared :])
        return self.program, *self.static.items(), structure, *(leaf.shape for leaf in leaves)


Kin = Callable[[], Iterable[Call]]


class _Compiled(NamedTuple):
    executable: jax.stages.Compiled
    working_bytes: int


class Programs:
    """One model's compiled programs, by function, static settings and shapes."""

    def __init__(self, dtype: str, on: Sequence[jax.Device]) -> None:
        _enable_persistent_cache()
        self.devices = tuple(on)
        self.compile_seconds = self.run_seconds = self._idle_since = 0.0
        self.peak_bytes = 0
        """The most that a call has needed beside the shared arrays, by the compiler's account."""
        # A GPU would otherwise round float32 operands to 10 bits.
        self._precision = "highest" if dtype == "float32" else "default"
        self._compiled: dict[Any, _Compiled] = {}
        self._used: set[Any] = set()

    def __len__(self) -> int:
        """How many have run. A program's first run is slow, even if it was compiled earlier."""
        return len(self._used)

    def has_run(self, call: Call) -> bool:
        return call.key() in self._used

    def run(self, call: Call, kin: Kin = tuple) -> tuple[Any, float]:
        """The result, and the seconds that the devices took."""
        return self.finish(*self.start(call, kin))

    def start(self, call: Call, kin: Kin = tuple) -> tuple[Any, float]:
        """The result, which the devices may still be working on, and when they were given it.

        If the call must be compiled for an accelerator, its `kin` are compiled beside it, since
        each takes seconds and one core.
        """
        key = call.key()
        with _DEVICE_LOCK, _out_of_memory_as_error():
            if key not in self._compiled:
                self._compile([call, *(kin() if devices.has_accelerator() else ())])
            executable, working_bytes = self._compiled[key]
            self._used.add(key)
            self.peak_bytes = max(self.peak_bytes, working_bytes)
            started = time.perf_counter()
            return executable(*call.arrays), started

    def finish(self, result: Any, started: float) -> tuple[Any, float]:
        """Waits for results in the order of their starts. Time in the queue does not count."""
        with _out_of_memory_as_error():
            jax.tree.leaves(result)[0].block_until_ready()  # All outputs are ready together.
        began, self._idle_since = max(started, self._idle_since), time.perf_counter()
        self.run_seconds += self._idle_since - began
        return result, self._idle_since - began

    def deal(self, arrays: Any) -> Any:
        """Sends each device its row."""
        return jax.device_put(arrays, _sharding(self.devices, _AXIS))

    def _compile(self, calls: Sequence[Call]) -> None:
        started = time.perf_counter()
        missing = {call.key(): call for call in calls if call.key() not in self._compiled}
        with ThreadPoolExecutor(core_count()) as pool, _without_collection():
            compiling = {
                key: pool.submit(_compile, self._lower(call), call.program)
                for key, call in missing.items()
            }
            self._compiled |= {key: each.result() for key, each in compiling.items()}
        self.compile_seconds += time.perf_counter() - started

    def _lower(self, call: Call) -> jax.stages.Lowered:
        program = call.program
        mapped = jax.pmap(
            partial(program.function, **call.static),
            _AXIS,
            in_axes=tuple(None if n < program.shared else 0 for n in range(len(call.arrays))),
            donate_argnums=[program.shared] if program.updates else [],
            devices=self.devices,
        )
        with jax.default_matmul_precision(self._precision):
            return mapped.lower(*call.arrays)


def _compile(lowered: jax.stages.Lowered, program: Program) -> _Compiled:
    executable = lowered.compile(_OPTIONS | (_WIDE_PASS_OPTIONS if program.is_wide else {}))
    sizes: Any = executable.memory_analysis()
    return _Compiled(executable, sizes.output_size_in_bytes + sizes.temp_size_in_bytes)


def forget_programs() -> None:
    """JAX keeps those of models long gone, and some hundreds exhaust a process's memory maps."""
    jax.clear_caches()
    gc.collect()


def replicate(arrays: Any, on: Sequence[jax.Device]) -> Any:
    """Gives each device a copy, once, so that no call has to."""
    return jax.device_put(arrays, _sharding(tuple(on)))


@cache
def _sharding(on: tuple[jax.Device, ...], *axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(on), (_AXIS,)), jax.P(*axes))


@contextlib.contextmanager
def _out_of_memory_as_error() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise DoesNotFitError(
            f"the {devices.name()} ran out of memory; use a smaller batch size or length"
        ) from error


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Tracing makes millions of objects, and searching for cycles takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _enable_persistent_cache() -> None:
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    compilation_cache.set_cache_dir(str(home / "dlmjax" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    # JAX decides at its first compilation whether it has a cache; make it look again.
    compilation_cache.reset_cache()
