"""Maps programs over the devices, and compiles them apart from running them.

Every array but the shared ones has a row for each device, and devices exchange nothing.
"""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.errors import DoesNotFitError
from dlmjax.kernels import hardware
from dlmjax.machine import core_count
from dlmjax.runtime import devices, program_cache
from dlmjax.runtime.layout_history import LayoutHistory

Options = dict[str, str | bool | int]
"""XLA's settings for one compilation."""

_AXIS = "device"
# Compiling while another thread launches a program breaks the capture of CUDA graphs.
_DEVICE_LOCK = threading.Lock()
# For many positions cuBLAS is as fast as XLA's tuned kernels and compiles in half the time.
# For few it is slower.
_CUBLAS_OPTIONS: Options = {"xla_gpu_enable_triton_gemm": False}
# XLA's autotuning tries kernels on copies of their operands, so it fails unless memory has room for
# a few of the largest weight, each in one piece. Without it, cuBLAS chooses by its own rules.
_COPIES_FOR_AUTOTUNING = 5
_UNTUNED_OPTIONS: Options = _CUBLAS_OPTIONS | {"xla_gpu_autotune_level": 0}
# With its loops inside the CUDA graph, the GPU does not wait for the host between two passes.
_OPTIONS: Options = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    )
}
_PROGRAMS_BETWEEN_CLEARINGS = 128
_added_programs = 0


@dataclass(frozen=True)
class Program:
    """A function for one device. Its keyword arguments are compiled in."""

    function: Callable[..., Any]
    shared: int = 0
    """How many leading arguments all devices have a copy of."""
    donates: bool = False
    """Whether the next argument is donated: a result takes over its memory."""
    prefers_cublas: bool = False
    """Whether it has enough positions to leave its matrix products to cuBLAS."""
    has_sure_sequels: bool = False
    """Whether its related calls will all run, so that even a CPU gains by compiling them ahead."""

    def __call__(self, *arrays: Any, **static: Any) -> "Call":
        return Call(self, arrays, static)


class Call(NamedTuple):
    """A program with its arrays and static settings, ready to be compiled or started."""

    program: Program
    arrays: tuple[Any, ...]
    static: dict[str, Any]

    def key(self) -> tuple[Any, ...]:
        """Names its program among those of one model, in this process."""
        leaves, structure = jax.tree.flatten(self.arrays[self.program.shared :])
        return self.program, *self.static.items(), structure, *(leaf.shape for leaf in leaves)

    def description(self) -> str | None:
        """Names its program in any process, or is None if it would trace code that is not ours."""
        code = program_cache.describe((self.program, self.static))
        leaves, structure = jax.tree.flatten(self.arrays)
        return code and repr((code, structure, [(leaf.shape, leaf.dtype.name) for leaf in leaves]))


RelatedCalls = Callable[[], Iterable[Call]]
"""Lists the calls that are likely to follow one. It is asked only if that must be compiled."""


class _Compiled(NamedTuple):
    executable: jax.stages.Compiled
    working_bytes: int


class _Timer:
    """Times calls in the order in which they were queued.

    All models share one, so that none is charged for waiting behind another's calls.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._idle_since = 0.0

    def seconds(self, output: jax.Array, started: float) -> Future[float]:
        return self._thread.submit(self._wait_for, output, started)

    def wait_until_idle(self, arrays: Any) -> None:
        self._thread.submit(jax.block_until_ready, arrays).result()

    def _wait_for(self, output: jax.Array, started: float) -> float:
        with _out_of_memory_as_error():
            output.block_until_ready()
        began, self._idle_since = max(started, self._idle_since), time.perf_counter()
        return self._idle_since - began


_TIMER = _Timer()


class Programs:
    """One model's compiled programs, by function, static settings and shapes."""

    def __init__(self, dtype: str, on: Sequence[jax.Device]) -> None:
        program_cache.enable_jax_cache()
        self.devices = tuple(on)
        self.layouts = LayoutHistory()
        self.compile_seconds = 0.0
        self.peak_bytes = 0
        """The most that a call has needed beside the shared arrays, by the compiler's account."""
        # A GPU would otherwise round float32 operands to 10 bits. A CPU never does, and asking
        # makes its product of a lone row three times as slow.
        is_rounded = dtype == "float32" and devices.has_accelerator()
        self._precision = "highest" if is_rounded else "default"
        self._compiled: dict[Any, _Compiled] = {}
        self._used: set[Any] = set()

    def __len__(self) -> int:
        """Counts those that have run. A first run is slow, even if it was compiled earlier."""
        return len(self._used)

    def start_timed(
        self, call: Call, related_calls: RelatedCalls = tuple
    ) -> tuple[Any, Future[float]]:
        """Starts a call, and returns its result and a future of its seconds on the devices.

        The seconds leave out the wait for any model's earlier timed calls.
        """
        result, started = self.start(call, related_calls)
        # All outputs are ready together.
        return result, _TIMER.seconds(jax.tree.leaves(result)[0], started)

    def start(self, call: Call, related_calls: RelatedCalls = tuple) -> tuple[Any, float]:
        """Starts a call, and returns its result, which may not be ready, and when it started.

        If the call must be compiled, its `related_calls` are compiled beside it, since each takes
        seconds and one core. A CPU has no cores to spare for those that may never run.
        """
        key = call.key()
        with _DEVICE_LOCK, _out_of_memory_as_error():
            if is_first_run := key not in self._used:
                # Tuning needs an idle GPU. So does a first run, in which cuDNN captures its stream.
                _TIMER.wait_until_idle(call.arrays)
            if key not in self._compiled:
                looks_ahead = devices.has_accelerator() or call.program.has_sure_sequels
                self._compile([call, *(related_calls() if looks_ahead else ())])
            executable, working_bytes = self._compiled[key]
            self._used.add(key)
            self.peak_bytes = max(self.peak_bytes, working_bytes)
            started = time.perf_counter()
            result = executable(*call.arrays)
            return jax.block_until_ready(result) if is_first_run else result, started

    def fetch(self, arrays: Any) -> Any:
        """Waits for arrays, and copies them to the host."""
        with _out_of_memory_as_error():
            return jax.device_get(arrays)

    def shard_rows(self, arrays: Any) -> Any:
        """Sends each device its row."""
        return jax.device_put(arrays, _sharding(self.devices, _AXIS))

    def _compile(self, calls: Sequence[Call]) -> None:
        """Loads from disk, or else compiles side by side, the calls that have no program yet."""
        started = time.perf_counter()
        missing = {call.key(): call for call in calls if call.key() not in self._compiled}
        _forget_unused_programs(len(missing))
        descriptions = {key: call.description() for key, call in missing.items()}
        autotunes = self._has_room_to_autotune(calls)
        on_disk = program_cache.open_cache(self.devices, self._precision, [*descriptions.values()])
        with (
            on_disk.in_place_of_jax(),
            ThreadPoolExecutor(core_count()) as pool,
            _without_collection(),
        ):
            loaded = dict(zip(missing, pool.map(on_disk.load, descriptions.values()), strict=True))
            compiling = {
                key: pool.submit(_compile, self._lower(call), call.program, autotunes)
                for key, call in missing.items()
                if loaded[key] is None
            }
            for key, executable in loaded.items():
                if executable is None:
                    executable = compiling[key].result()
                    # Saving would hold up tracing, but not the compilations that are left.
                    if autotunes:  # Or a run with more room would load the slower program.
                        on_disk.save(descriptions[key], executable)
                self._compiled[key] = _Compiled(executable, _working_bytes(executable))
        self.compile_seconds += time.perf_counter() - started

    def _has_room_to_autotune(self, calls: Sequence[Call]) -> bool:
        """Says whether the free memory holds enough copies of these calls' largest weight."""
        shared = jax.tree.leaves([call.arrays[: call.program.shared] for call in calls])
        largest = max((array.nbytes for array in shared), default=0)
        return devices.free_bytes(self.devices) >= _COPIES_FOR_AUTOTUNING * largest

    def _lower(self, call: Call) -> jax.stages.Lowered:
        program = call.program
        mapped = jax.pmap(
            partial(program.function, **call.static),
            _AXIS,
            in_axes=tuple(None if n < program.shared else 0 for n in range(len(call.arrays))),
            donate_argnums=[program.shared] if program.donates else [],
            devices=self.devices,
        )
        with jax.default_matmul_precision(self._precision):
            return mapped.lower(*call.arrays)


def _compile(lowered: jax.stages.Lowered, program: Program, autotunes: bool) -> jax.stages.Compiled:
    options = _OPTIONS | (_CUBLAS_OPTIONS if program.prefers_cublas else {})
    options = {} if hardware.is_plain() else options
    return lowered.compile(options if autotunes else options | _UNTUNED_OPTIONS)


def _working_bytes(executable: jax.stages.Compiled) -> int:
    sizes: Any = executable.memory_analysis()
    return sizes.output_size_in_bytes + sizes.temp_size_in_bytes


def _forget_unused_programs(added: int) -> None:
    """Now and then frees the programs that JAX keeps for models that are gone.

    On a CPU some hundreds of them exhaust a process's memory maps, and it crashes.
    """
    global _added_programs
    _added_programs += added
    if _added_programs > _PROGRAMS_BETWEEN_CLEARINGS and not devices.has_accelerator():
        _added_programs = 0
        jax.clear_caches()
        gc.collect()


def replicate(arrays: Any, on: Sequence[jax.Device]) -> Any:
    """Gives each device a copy, once, so that no call has to."""
    with _out_of_memory_as_error():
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
    """Pauses garbage collection, which takes a fifth of tracing's time on its many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
