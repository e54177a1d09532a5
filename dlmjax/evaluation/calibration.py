"""Times both models one problem at a time on one device, and finds each timed budget's k."""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dlmjax.decoding.samplers import Sampler
from dlmjax.errors import DoesNotFitError
from dlmjax.evaluation.budgets import Budget, affordable, largest_size
from dlmjax.evaluation.grades import IncompleteError
from dlmjax.evaluation.runner import Models
from dlmjax.evaluation.timing import warm_seconds
from dlmjax.progress import track
from dlmjax.runs.records import Timing
from dlmjax.runs.stage import Stage

_BATCH_PROBLEMS = 10
_TRIES = 2


class Calibration:
    """Reads timings from the stage, and makes those that it lacks."""

    def __init__(self, stage: Stage[Timing]) -> None:
        self._stage = stage
        self._timings = {timing.key: timing.seconds for timing in stage}

    def time_single(
        self, name: str, sampler: Sampler, models: Models, model: str, prompts: Sequence[np.ndarray]
    ) -> None:
        """Times the call that is graded, and the same call made to run its whole length."""
        whole = replace(sampler, stop=replace(sampler.stop, early=False))
        self._time({name: sampler, f"{name}_full": whole}, models, model, prompts, 1)

    def search_batch(
        self, sampler: Sampler, models: Models, model: str, prompts: Sequence[np.ndarray]
    ) -> None:
        """Times batches until it has the largest that is as fast as one diffusion sample.

        Memory may have been short only for a while, so every run tries such a batch again.
        """

        def median_seconds(k: int) -> float:
            for _ in range(_TRIES):
                try:
                    self._time({"batch": sampler}, models, model, prompts[:_BATCH_PROBLEMS], k)
                    return self.seconds("batch", k=k)
                except DoesNotFitError:
                    if k == 1:
                        raise
                    gc.collect()
            if ("out_of_memory", k, 0) not in self._timings:
                self._store(Timing(measure="out_of_memory", k=k, problem=0))
            return math.inf

        largest_size(median_seconds, self.seconds("diffusion"))

    def batched_budget(self, problems: int) -> Budget:
        """Retraces the search through the stored timings."""

        def stored_seconds(k: int) -> float:
            if ("batch", k, min(problems, _BATCH_PROBLEMS) - 1) in self._timings:
                return self.seconds("batch", k=k)
            if ("out_of_memory", k, 0) in self._timings:
                return math.inf
            raise IncompleteError

        return largest_size(stored_seconds, self.seconds("diffusion"))

    def sequential_budgets(self) -> dict[str, Budget]:
        def budget(suffix: str = "", percentile: float = 50) -> Budget:
            return affordable(
                self.seconds(f"diffusion{suffix}", percentile=percentile),
                self.seconds(f"greedy{suffix}", percentile=percentile),
            )

        return {
            "sequential": budget(),
            "sequential_p75": budget(percentile=75),
            "sequential_full": budget("_full"),
        }

    def seconds(self, measure: str, *, percentile: float = 50, k: int = 1) -> float:
        timings = [s for key, s in self._timings.items() if key[:2] == (measure, k) and s]
        if not timings:
            raise IncompleteError
        return float(np.percentile(timings, percentile))

    def unsteadiness(self) -> float:
        """Returns the widest interquartile range, over its median, among timings of equal work."""
        return max(
            (self.seconds(measure, percentile=75) - self.seconds(measure, percentile=25))
            / self.seconds(measure)
            for measure in ("diffusion_full", "greedy_full")
        )

    def _time(
        self,
        samplers: Mapping[str, Sampler],
        models: Models,
        model: str,
        prompts: Sequence[np.ndarray],
        k: int,
    ) -> None:
        """Takes the samplers in turn on each problem, so that changes in load hit all alike."""
        keys = [(measure, k, problem) for problem in range(len(prompts)) for measure in samplers]
        label = f"timing {next(iter(samplers))}" + (f" of {k}" if k > 1 else "")
        for measure, _, problem in track([key for key in keys if key not in self._timings], label):
            alone = models[model].on_one_device()
            generate = partial(alone.generate, [prompts[problem]], samplers[measure])
            _, seconds = warm_seconds(partial(generate, samples=k, batch_size=k), [alone])
            self._store(Timing(measure=measure, k=k, problem=problem, seconds=seconds))

    def _store(self, timing: Timing) -> None:
        self._stage.append([timing])
        self._timings[timing.key] = timing.seconds
