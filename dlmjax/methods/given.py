"""Answers that were made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlmjax.errors import require
from dlmjax.grading.final_answers import before_end
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method
from dlmjax.runs.records import Answer, Finish
from dlmjax.tasks.generations import Solution


@dataclass(frozen=True)
class Given(Method):
    """The answers given for each problem's number. Their cost is unknown."""

    answers: Mapping[int, Sequence[Answer]]
    are_plans: bool = False

    @classmethod
    def of(cls, groups: Sequence[Sequence[Solution]], are_plans: bool) -> "Given":
        """Returns a file's solutions. Where the file keeps end tokens, one without was cut off."""
        has_ends = any(before_end(each.text) != each.text for group in groups for each in group)

        def answer(solution: Solution) -> Answer:
            text = before_end(solution.text)
            by_token: Finish = "length" if text == solution.text else "end_token"
            return Answer(text, solution.finish or (by_token if has_ends else None))

        return cls(dict(enumerate([*map(answer, group)] for group in groups)), are_plans)

    def answer_count(self, attempt: Attempt) -> int:
        require(self.answers.get(attempt.number), f"problem {attempt.number} was given no answer")
        return len(self.answers[attempt.number])

    async def answer(self, attempt: Attempt) -> Answer:
        return self.answers[attempt.number][attempt.sample]

    def describe(self) -> str:
        return "one given answer, as the mean over all"

    has_known_cost = False
    draws_randomly = False

    @property
    def writes_plans(self) -> bool:
        return self.are_plans
