"""Reads a file of solutions made elsewhere, and gives each its problem."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

from dlmjax.errors import quoted, require
from dlmjax.files import Json
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.puzzle import Puzzle
from dlmjax.settings import MAX_ROLLOUTS
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.claims import Claim, countdown_of, read_claim
from dlmjax.tasks.data_files import errors_at
from dlmjax.tasks.golds import gold_key
from dlmjax.tasks.ids import ProblemIndex
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.rows import ID_COLUMNS, first_column, optional_cell
from dlmjax.tasks.run_records import RECORD_LABELS, RunFolder, gym_problem, is_record, record_labels
from dlmjax.tasks.task import DataFiles, Task

_TEXT_COLUMNS = ("generation", "generations", "completion", "response")
# EvalPlus prefers `solution` to `completion`. In a maths set it is the reference, not an answer.
_PROGRAM_COLUMNS = ("generation", "generations", "solution", "completion", "response")


class Solution(NamedTuple):
    """A row of generations, with its problem."""

    labels: Json
    """The columns that tell which row it is."""
    text: str
    gold: Any
    question: str | None
    finish: Any = None
    """How a run's record ended, such as `length`. `too_long` means that the model wrote nothing."""
    problem: Puzzle | None = None
    """Set for a record of compute matching, where the problem grades a bare answer itself."""


def read_solutions(path: Path, task: Task, files: DataFiles) -> list[Solution]:
    """Returns each row with its problem.

    A row that has its own gold needs no data. If it has none, or data is given, its id or its
    question finds the problem, which must agree with the rest of the row.
    """
    folder = RunFolder(path.parent)
    rows = folder.rows(path)
    if any(is_record(row) for _, row in rows):
        _require_same_kind(folder.task_name(), task, path)
    solutions, claims = [], []
    for place, row in rows:
        with errors_at(place):
            solution, claim = (
                _read_record(row, task, folder) if is_record(row) else _read_row(row, task)
            )
            if not (files.data or solution.problem or _has_own_gold(claim, task)):
                _require_findable(claim, task)
        solutions.append(solution)
        claims.append(claim)

    wanted = [
        number
        for number, claim in enumerate(claims)
        if not solutions[number].problem and (files.data or not _has_own_gold(claim, task))
    ]
    if wanted:
        index = ProblemIndex(task, files, [claims[number] for number in wanted])
        for number in wanted:
            with errors_at(rows[number][0]):
                text, gold = index.find(claims[number])
            solutions[number] = solutions[number]._replace(question=text, gold=gold)
        with errors_at(str(path)):
            index.require_counting_from_zero()
    return solutions


def read_rollouts(path: Path, task: Task, files: DataFiles) -> list[tuple[Problem, list[Solution]]]:
    """Returns each problem with its solutions, in the file's order or in a run's own."""
    solutions = read_solutions(path, task, files)
    if all("problem" in each.labels for each in solutions):  # Records are written as they finish.
        solutions.sort(key=lambda each: [each.labels[name] for name in RECORD_LABELS])
    groups: dict[Hashable, list[Solution]] = defaultdict(list)
    first_golds: dict[Hashable, str] = {}
    for each in solutions:
        require(
            each.problem is None or (task.is_countdown and isinstance(each.problem, Countdown)),
            f"{path} answers the problems of another task",
        )
        require(each.question, f"{path}: each row needs its `question`, or give --data")
        words, number = " ".join(str(each.question).split()), each.labels.get("problem")
        gold: Hashable = each.gold
        if isinstance(each.gold, str):
            ids = repr([each.labels.get(name) for name in ID_COLUMNS])
            first = first_golds.setdefault((number, words, ids), each.gold)
            gold = gold_key(each.gold)
            require(
                gold == gold_key(first),
                f"{path}: the question {quoted(words)} has two golds, {quoted(first)} and "
                f"{quoted(each.gold)}; make them agree, or give the two problems an `id` each",
            )
        groups[number, words, gold].append(each)
    largest = max(map(len, groups.values()))
    require(largest <= MAX_ROLLOUTS, f"{path}: a question has over {MAX_ROLLOUTS} traces")
    return [(Problem(str(group[0].question), group[0].gold), group) for group in groups.values()]


def _read_row(row: Json, task: Task) -> tuple[Solution, Claim]:
    """Returns a row's solution, with the gold that it gives itself if any, and its claim."""
    columns = _PROGRAM_COLUMNS if task.is_code else _TEXT_COLUMNS
    column = next((name for name in columns if name in row), None)
    require(column, f"`generation` is missing; the row has {list(row)}")
    claim = read_claim(row, task)
    require(claim.ids or claim.is_checkable, f"it needs a `gold` or an `id`, but has {list(row)}")
    text = _text(row, str(column))
    # An empty generation is an answer that failed, but only in a row that is otherwise whole.
    is_unnamed = not (claim.ids or claim.question) and ("id" in row or "question" in row)
    require(text.strip() or not is_unnamed, "it has no generation, `id` or `question`; delete it")
    labels = {name: row[name] for name in (*ID_COLUMNS, "run") if name in row}
    return Solution(labels, text, claim.gold or "", _asked(claim)), claim


def _read_record(record: Json, task: Task, folder: RunFolder) -> tuple[Solution, Claim]:
    """Does for a run's record what `_read_row` does, with the problem that the run listed."""
    labels = record_labels(record)
    listed = folder.problem(labels["problem"]) or record
    require(
        first_column(listed, ("question", "gold")),
        f"it is a run's record, and no problems.jsonl beside it lists problem {labels['problem']}; "
        "keep the file in its run folder",
    )
    if (problem := gym_problem(listed)) is None:
        claim = read_claim(listed, task)
    else:
        claim = Claim({}, None, countdown_of(listed) if isinstance(problem, Countdown) else None)
    text, finish = _text(record, "text"), record.get("finish")
    return Solution(labels, text, claim.gold or "", _asked(claim), finish, problem), claim


def _asked(claim: Claim) -> str | None:
    """Returns the claim's question. Countdown is always asked in dlmjax's own words."""
    return claim.gold.question if isinstance(claim.gold, Countdown) else claim.question


def _text(row: Json, column: str) -> str:
    require(
        not isinstance(row.get(column), list | dict),
        f"`{column}` must be one text; give each sample a row of its own",
    )
    return optional_cell(row, column)


def _has_own_gold(claim: Claim, task: Task) -> bool:
    """Whether the claim is enough to grade by. Code needs tests, and Countdown its numbers."""
    return (
        isinstance(claim.gold, Countdown if task.is_countdown else str)
        and task.has_steps
        and not task.is_code
    )


def _require_findable(claim: Claim, task: Task) -> None:
    """Refuses a row that, without `--data`, neither has its gold nor can find it."""
    require(task.source, "its `gold` is missing or empty; fill it in, or give --data=FILE")
    require(
        not (task.is_countdown and claim.gold),
        "its `gold` is not Countdown's numbers and target; give its --task, or --data",
    )


def _require_same_kind(run_task: str | None, task: Task, path: Path) -> None:
    """Refuses to grade a run's programs as maths, its maths as Countdown, and so on."""
    other = TASKS.get(str(run_task), task)
    require(
        all(
            getattr(other, kind) == getattr(task, kind)
            for kind in ("is_code", "is_countdown", "has_steps")
        ),
        f"{path} is from a run of {run_task}; give --task={run_task}",
    )
