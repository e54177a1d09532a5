"""Labels the steps of a compact Countdown trace by rule."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from dlmjax.grading.countdown import Countdown

_STEP = re.compile(r"(-?[0-9]{1,9})([-+*/])(-?[0-9]{1,9})=(-?[0-9]{1,9})")


def check_steps(problem: Countdown, steps: Sequence[str]) -> list[bool]:
    """A step is right if its arithmetic is, its numbers are at hand, and the target stays in reach.

    A box is right if it solves the problem. A false step's result never comes to hand.
    """
    at_hand = list(problem.numbers)
    labels = []
    for step in steps:
        after = _apply(step, at_hand)
        if after is None:
            labels.append(step.startswith("\\boxed") and problem.grade(step).verdict == "correct")
        else:
            at_hand = after
            labels.append(_can_reach(tuple(sorted(at_hand)), problem.target))
    return labels


def _apply(step: str, at_hand: list[int]) -> list[int] | None:
    match = _STEP.fullmatch(step)
    if match is None:
        return None
    left, right, result = int(match[1]), int(match[3]), int(match[4])
    holds = {
        "+": left + right == result,
        "-": left - right == result,
        "*": left * right == result,
        "/": right != 0 and left == result * right,
    }
    rest = list(at_hand)
    for number in (left, right):
        if number not in rest:
            return None
        rest.remove(number)
    return [*rest, result] if holds[match[2]] else None


@functools.lru_cache(2**16)
def _can_reach(numbers: tuple[float, ...], target: int) -> bool:
    # Quotients of a few small numbers differ by far more than this tolerance, or not at all.
    return any(math.isclose(value, target, rel_tol=1e-12) for value in _values(numbers))


def _values(numbers: tuple[float, ...]) -> Iterator[float]:
    if len(numbers) == 1:
        yield numbers[0]
    for i, j in combinations(range(len(numbers)), 2):
        a, b = numbers[i], numbers[j]
        rest = numbers[:i] + numbers[i + 1 : j] + numbers[j + 1 :]
        quotients = [x / y for x, y in ((a, b), (b, a)) if y]
        for value in (a + b, a - b, b - a, a * b, *quotients):
            yield from _values((*rest, value))
