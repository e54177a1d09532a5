"""Lets a batch run in slots that are already compiled, where that is cheaper than compiling."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from dlmjax.runtime import devices

# What compiling a layout's programs is worth, in FLOPs: a few seconds of the device's work.
_COMPILATION_ON_ACCELERATOR, _COMPILATION_ON_CPU = 1e15, 1e12


class LayoutHistory:
    """The layouts of slots that one model has run, by everything else that is compiled in."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, list[Any]] = defaultdict(list)
        self._wasted: dict[Hashable, float] = defaultdict(float)

    def choose[Layout: Hashable](
        self, key: Hashable, best: Layout, extra_flops: Callable[[Layout], float]
    ) -> Layout:
        """Returns an earlier layout, until doing without `best` has cost as much as compiling it.

        `extra_flops` estimates what a layout would waste on this batch, or is infinite if it
        cannot run it. Waste is counted in FLOPs and never timed, so a rerun chooses alike.
        """
        compiled = self._compiled[key]
        if best in compiled:
            return best
        options = [(max(0, extra_flops(each)), each) for each in compiled]
        extra, cheapest = min(options, key=lambda option: option[0], default=(math.inf, best))
        worth = _COMPILATION_ON_ACCELERATOR if devices.has_accelerator() else _COMPILATION_ON_CPU
        if self._wasted[key, best] + extra < worth:
            self._wasted[key, best] += extra
            return cheapest
        compiled.append(best)
        return best
