"""The tasks answered with a worked solution or a program: from the hub, a generator or a file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.files import Json, user_path
from dlmjax.tasks import gym
from dlmjax.tasks.code import problems as code
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.data_files import cell, object_cell, read_each
from dlmjax.tasks.final_answers import last_box

Gold = str | Countdown | code.Tests
Style = Literal["solution", "plan", "program"]
"""What an explorer writes. A plan is for a program that the solver writes."""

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

    def record(self) -> Json:
        if isinstance(self.gold, code.Tests):
            return {"question": self.text, "gold": self.gold.task_id}
        return {"question": self.text, "gold": getattr(self.gold, "target", self.gold)}

    def identity(self) -> tuple[str, object]:
        """A program's tests are no part of it, since every run grades afresh."""
        return self.text, self.gold.task_id if isinstance(self.gold, code.Tests) else self.gold


class DataFiles(NamedTuple):
    """Files to read in place of the hub or the generator."""

    data: str | None = None
    base_data: str | None = None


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
                raise DlmjaxError(
                    f"cannot fetch {self.repository} from the hub, so give --data=FILE: "
                    + one_line(error)
                ) from error


@dataclass(frozen=True)
class QuestionTask:
    read_row: Callable[[Json], Question]
    source: HubData | gym.Task | None
    is_countdown: bool = False
    style: Style = "solution"
    base: "QuestionTask | None" = None
    """The task that has the base tests, where this one's rows lack them."""

    @property
    def is_code(self) -> bool:
        return self.style != "solution"

    def questions(self, files: DataFiles, limit: int | None = None) -> list[Question]:
        data, base_data = (user_path(name) if name else None for name in files)
        require(self.base or not base_data, "--base_data is only for humanevalplus")
        questions = self._own_questions(data, limit)
        if self.base is None or (data and not base_data):
            return questions
        bases = {
            tests.task_id: tests.base
            for _, tests in _coded(self.base._own_questions(base_data, None))
        }
        return [
            Question(text, replace(tests, base=bases.get(tests.task_id)))
            for text, tests in _coded(questions)
        ]

    def _own_questions(self, data: Path | None, limit: int | None) -> list[Question]:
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


def _coded(questions: list[Question]) -> list[tuple[str, code.Tests]]:
    return [(text, gold) for text, gold in questions if isinstance(gold, code.Tests)]


def _humaneval(source: HubData, base: QuestionTask | None = None) -> QuestionTask:
    def read_row(row: Json) -> Question:
        return Question(*code.humaneval(row, is_plus=base is not None))

    return QuestionTask(read_row, source, style="plan", base=base)


def _mbpp(source: HubData, *, is_plus: bool = False) -> QuestionTask:
    return QuestionTask(
        lambda row: Question(*code.mbpp(row, is_plus=is_plus)), source, style="program"
    )


_HUMANEVAL = _humaneval(HubData("openai/openai_humaneval"))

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
    "humaneval": _HUMANEVAL,
    "humanevalplus": _humaneval(HubData("evalplus/humanevalplus"), base=_HUMANEVAL),
    "mbpp": _mbpp(HubData("google-research-datasets/mbpp", ("full",))),
    "mbpp_all": _mbpp(
        HubData("google-research-datasets/mbpp", ("full",), "prompt+test+validation+train")
    ),
    "mbppplus": _mbpp(HubData("evalplus/mbppplus"), is_plus=True),
    "custom": QuestionTask(_question_and_answer, None),
}
