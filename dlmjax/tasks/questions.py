"""The tasks that are answered with a worked solution: from the hub, a generator or a file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json
from dlmjax.tasks import gym
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.data_files import cell, object_cell, read_each
from dlmjax.tasks.final_answers import last_box

Gold = str | Countdown

_MATH_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)


class Question(NamedTuple):
    text: str
    gold: Gold


class HubData(NamedTuple):
    repository: str
    configs: tuple[str | None, ...] = (None,)
    split: str = "test"

    def rows(self) -> Iterator[Json]:
        import datasets

        for config in self.configs:
            try:
                yield from datasets.load_dataset(self.repository, config, split=self.split)
            except Exception as error:  # `datasets` passes on its HTTP library's own errors.
                reason = " ".join(str(error).split())
                raise DlmjaxError(
                    f"cannot fetch {self.repository} from the hub, so give --data=FILE: {reason}"
                ) from error


@dataclass(frozen=True)
class QuestionTask:
    read_row: Callable[[Json], Question]
    source: HubData | gym.Task | None
    is_countdown: bool = False

    def questions(self, data: Path | None = None, limit: int | None = None) -> list[Question]:
        if data is not None:
            return read_each(data, self.read_row)[:limit]
        if self.source is None:
            raise DlmjaxError("this task has no problems of its own; give --data=FILE")
        if isinstance(self.source, HubData):
            return list(map(self.read_row, islice(self.source.rows(), limit)))
        return list(map(self.read_row, self.source.rows("test", limit)))


def _question_and_answer(row: Json) -> Question:
    """GSM8K's answers are solutions that end in `#### gold`."""
    gold = cell(row, "answer").rpartition("####")[2].strip()
    require(gold, "its `answer` has nothing after ####")
    return Question(cell(row, "question"), gold)


def _problem_and_answer(row: Json) -> Question:
    return Question(cell(row, "problem"), cell(row, "answer"))


def _problem_and_solution(row: Json) -> Question:
    # Two of MATH's solutions write `\boxed 2`.
    gold = last_box(re.sub(r"\\boxed (\w+)", r"\\boxed{\1}", cell(row, "solution")))
    require(gold, "its `solution` has no boxed answer")
    return Question(cell(row, "problem"), str(gold))


def numbers_and_target(row: Json) -> Question:
    """The hub's copy has `nums` and `target`; d1's has `input` and `output`."""
    columns = (
        ("input", "output")
        if "input" in row
        else ("nums" if "nums" in row else "numbers", "target")
    )
    numbers, target = (cell(row, column) for column in columns)
    require(
        re.fullmatch(r"[\[\]\d, ]{1,200}", numbers) and re.fullmatch(r"-?\d{1,30}", target),
        f"`{columns[0]}` must list whole numbers, and `{columns[1]}` must be one",
    )
    listed = [int(number) for number in re.findall(r"\d+", numbers)]
    text = (
        f"Write an expression that equals {target} and uses each of the numbers "
        f"{', '.join(map(str, listed))} exactly once, with + - * / and brackets."
    )
    return Question(
        text, Countdown.from_metadata(text, "", {"numbers": listed, "target": int(target)})
    )


def _gym_countdown(row: Json) -> Question:
    return numbers_and_target(object_cell(row, "metadata"))


QUESTION_TASKS = {
    "gsm8k": QuestionTask(_question_and_answer, HubData("openai/gsm8k", ("main",))),
    "math500": QuestionTask(_problem_and_answer, HubData("HuggingFaceH4/MATH-500")),
    "minerva_math": QuestionTask(
        _problem_and_solution, HubData("EleutherAI/hendrycks_math", _MATH_SUBJECTS)
    ),
    "countdown_3to4": QuestionTask(
        numbers_and_target, HubData("Jiayi-Pan/Countdown-Tasks-3to4", split="train"), True
    ),
    "countdown4": QuestionTask(_gym_countdown, gym.TASKS["countdown4"], True),
    "custom": QuestionTask(_question_and_answer, None),
}
