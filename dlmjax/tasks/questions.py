"""The tasks answered with a worked solution or a program: from the hub, a generator or a file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.files import Json, user_path
from dlmjax.tasks import gym
from dlmjax.tasks.code import problems as code
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.data_files import read_each
from dlmjax.tasks.final_answers import last_box
from dlmjax.tasks.golds import gold_cell
from dlmjax.tasks.rows import ID_COLUMNS, cell, object_cell, optional_cell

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
_COUNTDOWN_QUESTION = (
    "Write an expression that equals {target} and uses each of the numbers "
    "{numbers} exactly once, with + - * / and brackets."
)


class Question(NamedTuple):
    """A problem's text, and what its answers are graded against."""

    text: str
    gold: Gold

    def record(self) -> Json:
        """Returns the problem as a run folder lists it."""
        if isinstance(self.gold, code.Tests):
            return {"question": self.text, "gold": self.gold.task_id}
        return {"question": self.text, "gold": getattr(self.gold, "target", self.gold)}

    def identity(self) -> tuple[str, object]:
        """Returns what a resumed run must share. Tests may change, since runs grade afresh."""
        return self.text, self.gold.task_id if isinstance(self.gold, code.Tests) else self.gold


class Entry(NamedTuple):
    """A problem, and the ids that its row of the data has, by column."""

    question: Question
    ids: dict[str, str]


@dataclass(frozen=True)
class DataFiles:
    """Files to read in place of the hub or the generator."""

    data: str | None = None
    base_data: str | None = None

    def __post_init__(self) -> None:
        # An unset shell variable must not silently stand for the task's own problems.
        for flag, name in vars(self).items():
            require(name is None or str(name).strip(), f"--{flag} is empty; name a file or omit it")


class HubData(NamedTuple):
    """A split of a data set on the Hugging Face hub."""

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
    """Where a task's rows come from, and how a row becomes a question."""

    read_row: Callable[[Json], Question]
    source: HubData | gym.Task | None = None
    is_countdown: bool = False
    style: Style = "solution"
    base: "QuestionTask | None" = None
    """The task that has the base tests, where this one's rows lack them."""
    default_limit: int | None = None
    """How many of the source's problems a run takes when it is given no limit and no file."""
    aliases: tuple[str, ...] = ()
    """Other names under which ids such as `math/17` refer to this task."""
    has_lists: bool = False
    """Whether a gold such as `2,5` lists two answers, and so has no decimal comma."""

    @property
    def is_code(self) -> bool:
        return self.style != "solution"

    def questions(self, files: DataFiles, limit: int | None = None) -> list[Question]:
        """Returns the first `limit` problems. From the source, `default_limit` is the default."""
        if limit is None and files.data is None:
            limit = self.default_limit
        return [entry.question for entry in self.entries(files, limit)]

    def entries(self, files: DataFiles, limit: int | None = None) -> list[Entry]:
        """Returns the first `limit` problems, or all of them, with their ids."""
        require(self.base or not files.base_data, "--base_data is only for humanevalplus")
        entries = self._read(files.data, limit)
        if self.base is None or (files.data and not files.base_data):
            return entries
        base_tests = {
            gold.task_id: gold.base
            for (_, gold), _ in self.base._read(files.base_data, None)
            if isinstance(gold, code.Tests)
        }
        return [
            Entry(Question(text, replace(gold, base=base_tests.get(gold.task_id))), ids)
            for (text, gold), ids in entries
            if isinstance(gold, code.Tests)
        ]

    def _read(self, data: str | None, limit: int | None) -> list[Entry]:
        if data is not None:
            return read_each(user_path(data), self._entry)[:limit]
        if self.source is None:
            raise DlmjaxError("this task has no problems of its own; give --data=FILE")
        if isinstance(self.source, HubData):
            return list(map(self._entry, islice(self.source.rows(), limit)))
        return list(map(self._entry, self.source.rows("test", limit)))

    def _entry(self, row: Json) -> Entry:
        ids = {name: optional_cell(row, name).strip() for name in ID_COLUMNS if name in row}
        return Entry(self.read_row(row), {column: name for column, name in ids.items() if name})


def _question_and_answer(row: Json) -> Question:
    return Question(cell(row, "question"), gold_cell(row, "answer"))


def _problem_and_answer(row: Json) -> Question:
    return Question(cell(row, "problem"), gold_cell(row, "answer", has_lists=True))


def _problem_and_solution(row: Json) -> Question:
    # Two of MATH's solutions write `\boxed 2`.
    gold = last_box(re.sub(r"\\boxed (\w+)", r"\\boxed{\1}", cell(row, "solution")))
    require(gold, "its `solution` has no boxed answer")
    return Question(cell(row, "problem"), str(gold))


def numbers_and_target(row: Json) -> Question:
    """Reads a Countdown row. The hub's has `nums` and `target`; d1's, `input` and `output`."""
    columns = (
        ("input", "output")
        if "input" in row
        else ("nums" if "nums" in row else "numbers", "target")
    )
    numbers, target = cell(row, columns[0]), cell(row, columns[1]).removesuffix(".0")
    require(
        re.fullmatch(r"[\[\]\d, ]{1,200}", numbers) and re.fullmatch(r"-?\d{1,30}", target),
        f"`{columns[0]}` must list whole numbers, and `{columns[1]}` must be one",
    )
    listed = [int(number) for number in re.findall(r"\d+", numbers)]
    text = _COUNTDOWN_QUESTION.format(target=target, numbers=", ".join(map(str, listed)))
    return Question(
        text, Countdown.from_metadata(text, "", {"numbers": listed, "target": int(target)})
    )


def countdown_asked_in(text: str) -> Question | None:
    """Returns the Countdown problem of a question in `numbers_and_target`'s wording, or None."""
    pattern = re.escape(_COUNTDOWN_QUESTION)
    for name in ("target", "numbers"):
        pattern = pattern.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>[-0-9, ]{{1,200}})")
    found = re.fullmatch(pattern, text.strip())
    return numbers_and_target(found.groupdict()) if found else None


def _gym_countdown(row: Json) -> Question:
    return numbers_and_target(object_cell(row, "metadata"))


def _humaneval(source: HubData, base: QuestionTask | None = None) -> QuestionTask:
    def read_row(row: Json) -> Question:
        return Question(*code.humaneval(row, is_plus=base is not None))

    return QuestionTask(read_row, source, style="plan", base=base, aliases=("humaneval",))


def _mbpp(source: HubData, *, is_plus: bool = False) -> QuestionTask:
    def read_row(row: Json) -> Question:
        return Question(*code.mbpp(row, is_plus=is_plus))

    return QuestionTask(read_row, source, style="program", aliases=("mbpp",))


_HUMANEVAL = _humaneval(HubData("openai/openai_humaneval"))

QUESTION_TASKS = {
    "gsm8k": QuestionTask(_question_and_answer, HubData("openai/gsm8k", ("main",))),
    "math500": QuestionTask(_problem_and_answer, HubData("HuggingFaceH4/MATH-500"), has_lists=True),
    "minerva_math": QuestionTask(
        _problem_and_solution,
        HubData("EleutherAI/hendrycks_math", _MATH_SUBJECTS),
        aliases=("math", "hendrycks_math"),
        has_lists=True,
    ),
    "countdown_3to4": QuestionTask(
        numbers_and_target,
        HubData("Jiayi-Pan/Countdown-Tasks-3to4", split="train"),
        is_countdown=True,
        default_limit=256,  # Of 490,364 rows. The paper evaluates on as many.
        aliases=("countdown",),
    ),
    "countdown4": QuestionTask(
        _gym_countdown, gym.TASKS["countdown4"], is_countdown=True, aliases=("countdown",)
    ),
    "humaneval": _HUMANEVAL,
    "humanevalplus": _humaneval(HubData("evalplus/humanevalplus"), base=_HUMANEVAL),
    "mbpp": _mbpp(HubData("google-research-datasets/mbpp", ("full",))),
    "mbpp_all": _mbpp(
        HubData("google-research-datasets/mbpp", ("full",), "prompt+test+validation+train")
    ),
    "mbppplus": _mbpp(HubData("evalplus/mbppplus"), is_plus=True),
    "custom": QuestionTask(_question_and_answer, None),
}
