"""A problem of any task."""

import json
from typing import Any, NamedTuple

from dlmjax.files import Json
from dlmjax.grading.code.tests import Tests
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.puzzle import Puzzle


class Problem(NamedTuple):
    """A question, and what its answers are graded against."""

    text: str
    gold: Any
    """A text for the maths grader, a `Puzzle`, a program's `Tests`, or what your grader takes."""

    def record(self) -> Json:
        """Returns the problem as a run lists it. Tests are left out, since runs grade afresh."""
        gold = self.gold
        if isinstance(gold, Puzzle) and gold.answer:
            return dict(vars(gold))
        if isinstance(gold, Countdown | Tests):
            gold = gold.target if isinstance(gold, Countdown) else gold.task_id
        elif not isinstance(gold, str):
            gold = json.dumps(gold, default=_as_json, sort_keys=True)
        return {"question": self.text, "gold": gold}


def _as_json(value: Any) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return getattr(value, "__dict__", None) or str(value)
