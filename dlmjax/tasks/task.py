"""A task: its problems, how they are asked, where an answer ends, and how it is graded."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from os import PathLike
from typing import Any, NamedTuple, Self

from dlmjax.errors import DlmjaxError, one_line, require, require_count
from dlmjax.files import Json, user_path
from dlmjax.grading.code.tests import Tests
from dlmjax.grading.puzzle import Puzzle
from dlmjax.tasks import gym
from dlmjax.tasks.data_files import read_each
from dlmjax.tasks.golds import gold_cell
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.rows import ID_COLUMNS, cell, optional_cell
from dlmjax.tasks.splits import SplitSource
from dlmjax.tasks.steps import code_lines, plain_steps, plan_lines
from dlmjax.tasks.wording import CODE_BLOCK, WORDINGS, Style, Template, Wording

_MOST_SHOTS = 1000


class Entry(NamedTuple):
    """A problem, and its row of the data."""

    problem: Problem
    row: Json

    @property
    def ids(self) -> dict[str, str]:
        """The row's ids, by column."""
        ids = {
            name: optional_cell(self.row, name).strip() for name in ID_COLUMNS if name in self.row
        }
        return {column: name for column, name in ids.items() if name}


class Shot(NamedTuple):
    """A solved problem, for a prompt."""

    problem: Problem
    solution: str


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
    shot_split: str | None = None
    """The split that solved examples come from."""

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
class Task:
    """Problems, with how they are asked and graded. Every field has a default."""

    read_row: Callable[[Json], Problem] | None = None
    """Makes a problem of a row of the source or a file. By default from `question` and `answer`."""
    source: HubData | SplitSource | Sequence[Problem] | None = None
    _: KW_ONLY
    name: str = "custom"
    prompt: str | None = None
    """A text with `{question}` in it, in place of the default wording for answering alone."""
    grade: Callable[[str, Any], bool] | None = None
    """Whether a text is right, given the gold. By default, the maths grader says."""
    split: Callable[[str], Sequence[str]] | None = None
    """Cuts a text into steps. By default they are its sentences, or the lines of its program."""
    stop: Sequence[str] = ()
    shots: int = 0
    chat: bool | None = None
    """Whether to use a model's chat template. By default, if it was trained on one."""
    style: Style = "solution"
    is_countdown: bool = False
    base: "Task | None" = None
    """The task that has the base tests, where this one's rows lack them."""
    default_limit: int | None = None
    """How many of the source's problems a run takes when it is given no limit and no file."""
    aliases: tuple[str, ...] = ()
    """Other names under which ids such as `math/17` refer to this task."""
    has_lists: bool = False
    """Whether a gold such as `2,5` lists two answers, and so has no decimal comma."""

    def __post_init__(self) -> None:
        is_callable = self.read_row is None or callable(self.read_row)
        require(is_callable, "a task's first argument is `read_row`; give problems as `source=`")
        is_file = isinstance(self.source, str | PathLike)
        require(
            not is_file, "a task's `source` is its problems; give a file to `evaluate` as `data=`"
        )
        require(
            "{question}" in (self.prompt or "{question}"), "a prompt must have {question} in it"
        )
        object.__setattr__(
            self, "stop", (self.stop,) if isinstance(self.stop, str) else (*self.stop,)
        )
        if self.shots:
            require_count("shots", self.shots, _MOST_SHOTS)

    @property
    def is_code(self) -> bool:
        return self.style in ("plan", "program")

    @property
    def has_steps(self) -> bool:
        """Whether its answers are worked out, and not bare."""
        return self.style != "answer"

    @property
    def has_verifier(self) -> bool:
        """Whether an answer can be checked without its gold."""
        return self.is_countdown or self.style == "answer"

    @property
    def is_maths(self) -> bool:
        return not (self.is_code or self.has_verifier or self.grade)

    @property
    def wording(self) -> Wording:
        return WORDINGS[self.style] | ({"alone": Template(self.prompt)} if self.prompt else {})

    def prompted(self, shots: int | None, chat: bool | None, stop: Collection[str] = ()) -> Self:
        """Returns the task with those of these settings that are given."""
        given: Json = {k: v for k, v in (("shots", shots), ("chat", chat)) if v is not None}
        return replace(self, **given, stop=(*self.stop, *stop))

    def prompting(self) -> dict[str, object]:
        """Returns all of it that can change a record."""
        names = ("style", "prompt", "split", "stop", "shots", "chat")
        return {name: getattr(self, name) for name in names}

    def steps(self, text: str, is_plan: bool = False) -> list[str]:
        """Returns a text's steps, as a reward model reads them."""
        own = plan_lines if is_plan else code_lines if self.is_code else plain_steps
        return list((self.split or own)(text))

    def has_base_score(self, problems: Iterable[Problem]) -> bool:
        return all(isinstance(gold, Tests) and gold.base and gold.plus for _, gold in problems)

    def problems(self, files: DataFiles, limit: int | None = None) -> list[Problem]:
        """Returns the first `limit` problems. From the source, `default_limit` is the default."""
        if limit is None and files.data is None:
            limit = self.default_limit
        return [entry.problem for entry in self.entries(files, limit)]

    def entries(self, files: DataFiles, limit: int | None = None) -> list[Entry]:
        """Returns the first `limit` problems, or all of them, with their rows."""
        require(self.base or not files.base_data, "--base_data is only for humanevalplus")
        entries = self._read(files.data, limit)
        if self.base is None or (files.data and not files.base_data):
            return entries
        base = {gold.task_id: gold.base for (_, gold), _ in self.base._read(files.base_data, None)}
        return [
            Entry(Problem(text, replace(gold, base=base.get(gold.task_id))), row)
            for (text, gold), row in entries
        ]

    def solved_examples(self, files: DataFiles, tested: Sequence[Problem]) -> list[Shot]:
        """Returns the shots. Where they are problems of the test set, there is one to spare."""
        entries = self._held_out("fewshot", files, tested, self.shots)
        if (
            entries is None
            and isinstance(hub := self.source, HubData)
            and not files.data
            and hub.shot_split
        ):
            rows = hub._replace(split=hub.shot_split).rows()
            entries = list(map(self._entry, islice(rows, self.shots)))
        wanted = self.shots + (entries is None)
        entries = entries or self._read(files.data, None)[: -wanted - 1 : -1]
        require(len(entries) >= wanted, f"there are too few problems for {self.shots} shots")
        return [Shot(entry.problem, self._solution(entry)) for entry in entries]

    def timed_problems(
        self, files: DataFiles, tested: Sequence[Problem], count: int
    ) -> list[Problem]:
        """Returns problems to calibrate on: those held out for it, or else the first tested."""
        entries = self._held_out("calibration", files, tested, count)
        return [entry.problem for entry in entries] if entries else list(tested[:count])

    def _held_out(
        self, split: str, files: DataFiles, tested: Sequence[Problem], count: int
    ) -> list[Entry] | None:
        """Returns a generated task's split, from the file or its source; None for others."""
        if not isinstance(self.source, SplitSource) or (files.data and self.has_steps):
            return None
        entries = self._read(files.data, count, split) if files.data else []
        entries = entries or list(map(self._entry, self.source.rows(split, count)))
        golds = {
            "test": [gold for _, gold in tested],
            split: [each.problem.gold for each in entries],
        }
        if isinstance(self.source, gym.Generator):
            gym.require_disjoint(golds)
        return entries

    def _read(self, data: str | None, limit: int | None, split: str = "test") -> list[Entry]:
        if data is not None:

            def entry(row: Json) -> Entry | None:
                is_wanted = self.has_steps or gym.split_of(row) == split
                return self._entry(row) if is_wanted else None

            entries = list(filter(None, read_each(user_path(data), entry)))
            require(entries or split != "test", f"{data} holds no test problems")
            return entries[:limit]
        if isinstance(self.source, HubData):
            return list(map(self._entry, islice(self.source.rows(), limit)))
        if isinstance(self.source, SplitSource):
            return list(map(self._entry, self.source.rows("test", limit)))
        require(self.source, "this task has no problems of its own; give --data=FILE")
        return [Entry(self._checked(each), {}) for each in islice(self.source or (), limit)]

    def _entry(self, row: Json) -> Entry:
        if self.read_row:
            return Entry(self._checked(self.read_row(row)), row)
        read_gold = gold_cell if self.is_maths else cell
        return Entry(Problem(cell(row, "question"), read_gold(row, "answer")), row)

    def _checked(self, problem: Any) -> Problem:
        is_valid = isinstance(problem, tuple) and len(problem) == 2 and isinstance(problem[0], str)
        require(is_valid, f"a problem must be a dlmjax.Problem(text, gold), not {problem!r:.60}")
        text, gold = problem
        is_number = self.is_maths and isinstance(gold, int | float)
        is_gradable = self.grade or is_number or isinstance(gold, str | Puzzle | Tests)
        require(is_gradable, f"a gold of type {type(gold).__name__} needs the task's own `grade`")
        return Problem(text, str(gold) if is_number else gold)

    def _solution(self, entry: Entry) -> str:
        """Returns a shot's answer, in the form that the prompt asks for."""
        gold, worked = entry.problem.gold, optional_cell(entry.row, "solution").strip()
        if isinstance(gold, Tests):
            require(
                gold.reference.strip(), f"task {gold.task_id} has no solution to show as a shot"
            )
            return f"{CODE_BLOCK}{gold.prelude}{gold.reference.rstrip()}\n```"
        if isinstance(gold, Puzzle):
            gold = gold.answer or optional_cell(entry.row, "answer")
            require(gold, f"the problems of {self.name} have no solutions to show as shots")
        if not self.has_steps or self.prompt or "\\boxed" in worked:
            return worked or str(gold)
        # GSM8K's `answer` is a solution, with notes for a calculator and the gold after ####.
        worked = worked or re.sub(
            "<<.*?>>", "", optional_cell(entry.row, "answer").rpartition("####")[0]
        )
        return f"{worked.strip()}\nThe final answer is \\boxed{{{gold}}}.".lstrip()
