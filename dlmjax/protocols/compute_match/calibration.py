"""Times both models one problem at a time, and turns the timings into a k for each budget."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dlmjax.decoding.samplers import Sampler
from dlmjax.errors import DoesNotFitError
from dlmjax.files import Json
from dlmjax.progress import track
from dlmjax.protocols.compute_match.plan import Contender
from dlmjax.runs.folder import Stage
from dlmjax.runtime.model import Model
from dlmjax.settings import MAX_SAMPLES

# Every batch size costs a compilation and a round of timings, so the search is frugal.
_BATCH_PROBLEMS = 10
_BATCH_TOLERANCE = 0.05
_BATCH_GROWTH = 16


class Budget(NamedTuple):
    k: int
    memory_bound: bool = False
    """Whether memory, not time, kept k from being larger."""


class Calibration:
    """Reads timings from the stage, and makes those that it lacks."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._records = {(r["measure"], r["k"], r["problem"]): r for r in stage}

    def time_single(self, name: str, contender: Contender, model: Callable[[], Model]) -> None:
        """Times the call that is graded, and the same call made to run its whole length."""
        graded, prompts = contender.greedy, contender.prompts["calibration"]
        whole = replace(graded, stop=replace(graded.stop, early=False))
        self._time(name, model, graded, prompts, k=1)
        self._time(f"{name}_full", model, whole, prompts, k=1)

    def search_batch(self, contender: Contender, model: Callable[[], Model]) -> Budget:
        prompts = contender.prompts["calibration"][:_BATCH_PROBLEMS]

        def median_seconds(k: int) -> float:
            try:
                self._time("batch", model, contender.sampled, prompts, k)
            except DoesNotFitError:
                if k == 1:
                    raise
                self._store({"measure": "out_of_memory", "k": k, "problem": 0})
            if ("out_of_memory", k, 0) in self._records:
                return math.inf
            return self.seconds("batch", k=k)

        return largest_batch(median_seconds, self.seconds("diffusion"))

    def seconds(self, measure: str, *, percentile: float = 50, k: int = 1) -> float:
        return float(np.percentile([r["seconds"] for r in self._of(measure, k)], percentile))

    def budgets(self, batched: Budget) -> dict[str, Budget]:
        def sequential(suffix: str = "", percentile: float = 50) -> Budget:
            diffusion, greedy = (
                self.seconds(name + suffix, percentile=percentile)
                for name in ("diffusion", "greedy")
            )
            return Budget(max(1, int(diffusion / greedy)))

        return {
            "sequential": sequential(),
            "sequential_p75": sequential(percentile=75),
            "sequential_full": sequential("_full"),
            "batched": batched,
            "flops": self._flops_budget(),
        }

    def _flops_budget(self) -> Budget:
        diffusion = np.mean([record["flops"] for record in self._of("diffusion")])
        batches = self._of("batch")
        prompt = np.mean([record["prompt_flops"] for record in batches])
        own = sum(record["flops"] - record["prompt_flops"] for record in batches)
        # Samples of one token need no pass of their own, so any number of them would fit.
        k = (
            (diffusion - prompt) * sum(record["k"] for record in batches) / own
            if own
            else MAX_SAMPLES
        )
        return Budget(max(1, int(k)))

    def _of(self, measure: str, k: int | None = None) -> list[Json]:
        return [
            r for r in self._records.values() if r["measure"] == measure and k in (None, r["k"])
        ]

    def _time(
        self,
        measure: str,
        model: Callable[[], Model],
        sampler: Sampler,
        prompts: Iterable[np.ndarray],
        k: int,
    ) -> None:
        if ("out_of_memory", k, 0) in self._records:
            return
        missing = [
            (i, ids) for i, ids in enumerate(prompts) if (measure, k, i) not in self._records
        ]
        label = f"timing {measure}" + (f" of {k}" if k > 1 else "")
        for order, (problem, prompt) in enumerate(track(missing, label)):
            timing = _warm_timing(model(), sampler, prompt, k, is_warm=order > 0)
            self._store({"measure": measure, "k": k, "problem": problem, **timing})

    def _store(self, record: Json) -> None:
        self._stage.append([record])
        self._records[record["measure"], record["k"], record["problem"]] = record


def largest_batch(seconds: Callable[[int], float], budget: float) -> Budget:
    """The largest k seen to fit the budget, within the tolerance in k or in time; at least 1.

    `seconds` is infinite for a batch that does not fit the memory.
    """
    aim = budget * (1 - _BATCH_TOLERANCE / 2)
    single = seconds(1)
    low, low_seconds, high, high_seconds = 1, single, MAX_SAMPLES + 1, math.nan
    while low_seconds < budget * (1 - _BATCH_TOLERANCE) and high - low > max(
        1, low * _BATCH_TOLERANCE
    ):
        if math.isinf(high_seconds):
            guess = math.sqrt(low * high)
        elif math.isnan(high_seconds):
            slope = (low_seconds - single) / max(low - 1, 1)
            guess = low + (aim - low_seconds) / slope if slope > 0 else math.inf
            guess = min(max(guess, low * 1.1), low * _BATCH_GROWTH)
        else:
            # Keeping clear of the bracket's ends makes it shrink however noisy the timings are.
            share = (aim - low_seconds) / (high_seconds - low_seconds)
            guess = low + min(max(share, 0.2), 0.8) * (high - low)
        k = min(max(round(guess), low + 1), high - 1)
        if (measured := seconds(k)) <= budget:
            low, low_seconds = k, measured
        else:
            high, high_seconds = k, measured
    is_short = low_seconds < budget * (1 - _BATCH_TOLERANCE)
    return Budget(low, memory_bound=is_short and math.isinf(high_seconds))


def _warm_timing(model: Model, sampler: Sampler, prompt: np.ndarray, k: int, is_warm: bool) -> Json:
    """The wall time of a whole call, repeated if it was the first or had to compile."""
    while True:
        programs, started = len(model.programs), time.perf_counter()
        [generations] = model.generate([prompt], sampler, samples=k, batch_size=k)
        seconds = time.perf_counter() - started
        if is_warm and len(model.programs) == programs:
            return {
                "seconds": seconds,
                "flops": sum(generation.cost.flops for generation in generations),
                "prompt_flops": generations[0].cost.prompt_flops,
            }
        is_warm = True
