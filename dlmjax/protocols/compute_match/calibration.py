"""Times both models one problem at a time on one device, and finds each budget's k."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dlmjax.decoding.samplers import Sampler
from dlmjax.errors import DoesNotFitError, require
from dlmjax.progress import track
from dlmjax.protocols.compute_match.budgets import Budget, affordable, largest_batch
from dlmjax.protocols.compute_match.plan import Contender
from dlmjax.protocols.timing import warm_seconds
from dlmjax.runs.stage import Stage
from dlmjax.runtime.model import Model

_BATCH_PROBLEMS = 10


class Calibration:
    """Reads timings from the stage, and makes those that it lacks."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._timings = {(r["measure"], r["k"], r["problem"]): r["seconds"] for r in stage}

    def time_single(self, name: str, contender: Contender, model: Callable[[], Model]) -> None:
        """Times the call that is graded, and the same call made to run its whole length."""
        graded = contender.greedy
        whole = replace(graded, stop=replace(graded.stop, early=False))
        self._time(
            {name: graded, f"{name}_full": whole}, model, contender.prompts["calibration"], 1
        )

    def search_batch(self, contender: Contender, model: Callable[[], Model]) -> None:
        prompts = contender.prompts["calibration"][:_BATCH_PROBLEMS]

        def median_seconds(k: int) -> float:
            if ("out_of_memory", k, 0) in self._timings:
                return math.inf
            try:
                self._time({"batch": contender.sampled}, model, prompts, k)
            except DoesNotFitError:
                if k == 1:
                    raise
                self._store("out_of_memory", k, 0, None)
                return math.inf
            return self.seconds("batch", k=k)

        largest_batch(median_seconds, self.seconds("diffusion"))

    def batched_budget(self) -> Budget:
        """Retraces the search through the stored timings."""

        def stored_seconds(k: int) -> float:
            if ("out_of_memory", k, 0) in self._timings:
                return math.inf
            return self.seconds("batch", k=k)

        return largest_batch(stored_seconds, self.seconds("diffusion"))

    def seconds(self, measure: str, *, percentile: float = 50, k: int = 1) -> float:
        timings = [seconds for key, seconds in self._timings.items() if key[:2] == (measure, k)]
        require(timings, f"the {measure} timings are missing; run the first shard again")
        return float(np.percentile(timings, percentile))

    def unsteadiness(self) -> float:
        """The widest interquartile range, over its median, among timings of near-equal work."""
        return max(
            (self.seconds(measure, percentile=75) - self.seconds(measure, percentile=25))
            / self.seconds(measure)
            for measure in ("diffusion_full", "greedy_full")
        )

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

    def _time(
        self,
        samplers: Mapping[str, Sampler],
        model: Callable[[], Model],
        prompts: Sequence[np.ndarray],
        k: int,
    ) -> None:
        """Takes the samplers in turn on each problem, so that changes in load hit all alike."""
        missing = [
            (problem, measure)
            for problem in range(len(prompts))
            for measure in samplers
            if (measure, k, problem) not in self._timings
        ]
        label = f"timing {next(iter(samplers))}" + (f" of {k}" if k > 1 else "")
        for problem, measure in track(missing, label):
            alone = model().on_one_device()
            generate = partial(alone.generate, [prompts[problem]], samplers[measure])
            _, seconds = warm_seconds(partial(generate, samples=k, batch_size=k), [alone])
            self._store(measure, k, problem, seconds)

    def _store(self, measure: str, k: int, problem: int, seconds: float | None) -> None:
        self._stage.append([{"measure": measure, "k": k, "problem": problem, "seconds": seconds}])
        self._timings[measure, k, problem] = seconds
