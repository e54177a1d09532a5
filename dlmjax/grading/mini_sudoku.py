"""Mini Sudoku: complete a 4 x 4 grid."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.grading.puzzle import BLANK_LINE, Grade, Puzzle

_DIGITS = {1, 2, 3, 4}
_ROWS = [range(start, start + 4) for start in range(0, 16, 4)]
_COLUMNS = [range(start, 16, 4) for start in range(4)]
_BOXES = [(start, start + 1, start + 4, start + 5) for start in (0, 2, 8, 10)]


def is_solved(cells: Sequence[int]) -> bool:
    return all({cells[i] for i in unit} == _DIGITS for unit in (*_ROWS, *_COLUMNS, *_BOXES))


def format_grid(cells: Sequence[int]) -> str:
    return "\n".join(" ".join(str(cells[i]) for i in row) for row in _ROWS)


@dataclass(frozen=True)
class MiniSudoku(Puzzle):
    clues: tuple[int, ...]
    """Row by row, with 0 for a blank."""

    @classmethod
    def from_metadata(cls, question: str, answer: str, metadata: Json) -> Self:
        rows = metadata.get("puzzle")
        require(
            isinstance(rows, list)
            and [isinstance(row, list) and len(row) for row in rows] == [4] * 4
            and all(type(cell) is int and 0 <= cell <= 4 for row in rows for cell in row),
            "its metadata needs `puzzle`, four rows of four digits from 0 (blank) to 4",
        )
        return cls(question, answer, tuple(cell for row in metadata["puzzle"] for cell in row))

    @property
    def content(self) -> tuple[int, ...]:
        return self.clues

    @property
    def compact_prompt(self) -> str:
        return " ".join("".join(str(self.clues[i] or "_") for i in row) for row in _ROWS) + ":"

    def grade(self, output: str) -> Grade:
        """Reads up to a blank line. Other spacing or commas fail only `strict`."""
        text = output.strip().partition(BLANK_LINE)[0].strip()
        digits = re.sub(r"[\s,]", "", text)
        if not re.fullmatch("[0-9]{16}", digits):
            return Grade.unreadable(text)
        cells = [int(digit) for digit in digits]
        keeps_clues = all(clue in (0, cell) for clue, cell in zip(self.clues, cells, strict=True))
        is_correct = keeps_clues and is_solved(cells)
        return Grade.of(digits, is_correct, is_exact=text == format_grid(cells))

    def guess(self, generator: random.Random) -> str:
        """Each row's missing digits go into its blanks in random order."""
        cells = []
        for row in _ROWS:
            missing = sorted(_DIGITS - {self.clues[i] for i in row})
            generator.shuffle(missing)
            cells += [self.clues[i] or missing.pop() for i in row]
        return format_grid(cells)
