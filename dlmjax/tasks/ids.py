"""Finds the problem that a row of generations answers, and checks what the row says about it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import DlmjaxError, quoted, require
from dlmjax.grading.code.tests import Tests
from dlmjax.grading.countdown import Countdown
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.claims import Claim
from dlmjax.tasks.golds import bare_key
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.rows import ID_COLUMNS
from dlmjax.tasks.task import DataFiles, Task

_FEWEST_FROM_ONE = 10
"""How many ids, running 1, 2, 3..., are taken as a sign that the file counts from 1."""
_SPLITS = {"test", "train", "validation"}


class _Id(NamedTuple):
    """An id in the form in which ids are compared: `GSM8K/017` is ("gsm8k", "17")."""

    prefix: str
    name: str

    @classmethod
    def of(cls, text: str) -> "_Id":
        prefix, _, name = text.strip().lower().rpartition("/")
        whole = re.fullmatch(r"([0-9]{1,18})(?:\.0+)?", name)  # A spreadsheet makes 4.0 of 4.
        return cls(prefix, str(int(whole[1])) if whole else name)

    @property
    def number(self) -> int | None:
        return int(self.name) if re.fullmatch("[0-9]{1,18}", self.name) else None


class _IdColumn:
    """One of the data's id columns."""

    def __init__(self, ids: dict[int, str]) -> None:
        self.example = next(iter(ids.values()))
        self.is_numbered = _Id.of(self.example).number is not None
        self.rows: dict[_Id, list[int]] = defaultdict(list)
        self.rows_by_name: dict[str, list[int]] = defaultdict(list)
        for row, text in ids.items():
            self.rows[key := _Id.of(text)].append(row)
            self.rows_by_name[key.name].append(row)

    def loosely(self, key: _Id) -> list[int]:
        """Returns the rows whose id differs only in having or lacking a prefix: `Mbpp/4` and 4."""
        if key.prefix:
            return self.rows.get(_Id("", key.name), [])
        return self.rows_by_name.get(key.name, [])

    def lookalikes(self, number: int) -> list[int]:
        """Returns the rows with an id such as `q17`, which the number 17 might mean."""
        return self.rows.get(_Id.of(f"{self.example.rstrip('0123456789')}{number}"), [])


class ProblemIndex:
    """A task's problems, by their own ids, their row numbers and their questions."""

    def __init__(self, task: Task, files: DataFiles, claims: Sequence[Claim]) -> None:
        """Loads the problems. Of a very large source, it takes as many as the claims need."""
        self._task = task
        self._file = files.data
        limit = None
        if task.default_limit and files.data is None:
            numbers = [_Id.of(text).number or 0 for each in claims for text in each.ids.values()]
            limit = max(task.default_limit, max(numbers, default=0) + 1)
        entries = task.entries(files, limit)
        self._questions = [entry.problem for entry in entries]
        self._by_text: dict[str, list[int]] = defaultdict(list)
        ids: dict[str, dict[int, str]] = {column: {} for column in ID_COLUMNS}
        for row, entry in enumerate(entries):
            question, own_ids = entry.problem, entry.ids
            self._by_text[_words(question.text)].append(row)
            if isinstance(question.gold, Tests):
                ids["task_id"][row] = question.gold.task_id
                # MBPP's question is one line, to which dlmjax adds the tests.
                self._by_text[_words(question.text.partition("\n")[0])].append(row)
                continue
            for column, text in own_ids.items():
                ids[column][row] = text
        self._columns = {column: _IdColumn(texts) for column, texts in ids.items() if texts}
        self._prefixes: set[str] = set()
        self._unchecked_numbers: set[int] = set()

    def find(self, claim: Claim) -> Problem:
        """Returns the problem that the claim names, if it agrees with all that the claim says."""
        subject, rows = self._candidates(claim)
        disagreements = [self._disagreement(claim, row) for row in rows]
        agreeing = [row for row, fault in zip(rows, disagreements, strict=True) if not fault]
        if not agreeing:
            raise DlmjaxError(f"{subject} finds {disagreements[0]}{self._hint(claim, rows[0])}")
        first, *others = (self._questions[row] for row in agreeing)
        require(
            all(other == first for other in others),
            f"{subject} fits {len(agreeing)} problems of the data; make their ids differ, or "
            "give each row its `question`",
        )
        return first

    def require_counting_from_zero(self) -> None:
        """Refuses row numbers, of all found so far, that run 1, 2, 3... with nothing to check."""
        numbers = self._unchecked_numbers
        require(
            len(numbers) < _FEWEST_FROM_ONE or numbers != set(range(1, len(numbers) + 1)),
            f"the ids run from 1 to {len(numbers)}, but the data's rows count from 0; "
            "renumber them, or give each row its `question`",
        )

    def _candidates(self, claim: Claim) -> tuple[str, list[int]]:
        """Returns a phrase for what names the claim's problem, and the rows that it names."""
        if not claim.ids:
            require(claim.question, "the row needs an `id` or a `question` to find its problem")
            rows = self._by_text.get(_words(str(claim.question)), [])
            require(rows, f"its `question`, {quoted(claim.question)}, is not among the problems")
            return "its `question`", rows
        shared = [column for column in claim.ids if column in self._columns]
        column = (shared or list(claim.ids))[0]
        subject, key = f"id {quoted(claim.ids[column])}", _Id.of(claim.ids[column])
        for name in shared[:1] or self._columns:
            own = self._columns[name]
            if key in own.rows:
                return subject, own.rows[key]
            if self._task.is_code or (own.is_numbered and key.number is not None):
                self._require_this_task(subject, key.prefix, claim)
                rows = own.loosely(key)
                require(rows, f"the problems have no {self._described(subject, name)}")
                return subject, rows
        return subject, [self._row_number(subject, key, claim)]

    def _row_number(self, subject: str, key: _Id, claim: Claim) -> int:
        """Reads an id that the data's own ids do not cover as a row number."""
        number, count = key.number, len(self._questions)
        for name, own in self._columns.items():
            is_clear = number is not None and own.lookalikes(number) in ([], [number])
            require(
                is_clear or (number is not None and claim.question),
                f"the problems have no {self._described(subject, name)}",
            )
        self._require_this_task(subject, key.prefix, claim)
        if number is None or number >= count:
            cause = "; these ids seem to count from 1" if number == count else ""
            raise DlmjaxError(
                f"{subject} must end in a problem's number, from 0 to {count - 1}{cause}"
            )
        if not claim.is_checkable:
            self._unchecked_numbers.add(number)
        return number

    def _described(self, subject: str, column: str) -> str:
        example = quoted(self._columns[column].example)
        return f"{subject}; their `{column}` has ids such as {example}"

    def _require_this_task(self, subject: str, prefix: str, claim: Claim) -> None:
        """Refuses an id whose prefix, as in `gsm8k/17`, names another task."""
        if not prefix:
            return
        parts = set(map(_letters, prefix.split("/"))) - _SPLITS
        if not parts or parts & _names_of([self._task]):
            return
        self._prefixes.add(prefix)
        is_sole_prefix = len(self._prefixes) == 1
        if not parts & _names_of(TASKS.values()):  # The user's own name for a file.
            is_plausible = claim.is_checkable or (self._file is not None and is_sole_prefix)
        elif self._task.source is None:  # Such a task may be given a built-in task's file.
            is_named = any(part in _letters(Path(str(self._file)).name) for part in parts)
            is_plausible = claim.is_checkable or (is_named and is_sole_prefix)
        else:
            is_plausible = False
        require(
            is_plausible,
            f"{subject} names the task {quoted(prefix)}, which is not that of these problems; "
            "check --task and --data",
        )

    def _disagreement(self, claim: Claim, row: int) -> str | None:
        """Returns how the problem differs from the claim, or None if it does not."""
        text, gold = self._questions[row]
        if isinstance(gold, Tests):
            return self._code_disagreement(claim, row, gold)
        if claim.question is not None and not _asks(claim.question, self._questions[row]):
            return f"the question {quoted(text)}, but the row's is {quoted(claim.question)}"
        if claim.gold is not None and not _has_gold(claim, gold):
            return f"the gold {_shown(gold)}, but the row's is {_shown(claim.gold)}"
        return None

    def _code_disagreement(self, claim: Claim, row: int, tests: Tests) -> str | None:
        """Looks for a sign of another task, since harnesses reword a code task's question."""
        own = self._columns["task_id"]
        # An id without a prefix, beside a task id, may only count the rows.
        names = [text for text in claim.ids.values() if "/" in text] + [str(claim.gold or "")]
        for name in names:
            rows = own.rows.get(_Id.of(name)) or own.loosely(_Id.of(name))
            if rows and row not in rows:
                return f"task {tests.task_id}, but the row also names {quoted(name)}"
        rows = self._by_text.get(_words(claim.question), []) if claim.question else []
        if rows and row not in rows:
            return f"task {tests.task_id}, but the row's `question` is another task's"
        return None

    def _hint(self, claim: Claim, row: int) -> str:
        if claim.ids and row > 0 and not self._disagreement(claim, row - 1):
            return "; the row fits the problem before, so its ids may count from 1"
        return ""


def _asks(text: str, question: Problem) -> bool:
    """Whether the text is the question. Any wording of Countdown's numbers and target will do."""
    if isinstance(question.gold, Countdown):
        needed = Counter(map(str, (*question.gold.numbers, abs(question.gold.target))))
        return needed <= Counter(re.findall("[0-9]+", text))
    return _words(text) == _words(question.text)


def _has_gold(claim: Claim, gold: str | Countdown) -> bool:
    """Whether the claim's gold may be this one, given that its question, if any, agrees."""
    if isinstance(claim.gold, Countdown):
        return isinstance(gold, Countdown) and claim.gold.content == gold.content
    keys = [bare_key(str(each)) for each in (claim.gold, getattr(gold, "target", gold))]
    # Harnesses rewrite LaTeX in many ways. Beside the right question, only a number can disagree.
    are_numbers = all(isinstance(key, Fraction) for key in keys)
    return keys[0] == keys[1] or (claim.question is not None and not are_numbers)


def _shown(gold: str | Countdown) -> str:
    return quoted(gold.compact_prompt.rstrip(":") if isinstance(gold, Countdown) else gold)


def _names_of(tasks: Iterable[Task]) -> set[str]:
    """Returns the names under which an id may refer to any of the tasks."""
    wanted = list(tasks)
    names = [name for name, task in TASKS.items() if task in wanted] + [
        task.name for task in wanted
    ]
    return set(map(_letters, names + [alias for task in wanted for alias in task.aliases]))


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _words(text: str) -> str:
    return " ".join(text.split())
