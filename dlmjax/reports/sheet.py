"""Tables with the lines around them, as plain text that any format can lay out."""

from typing import NamedTuple

Rows = list[list[str]]


class Table(NamedTuple):
    header: list[str]
    sections: list[Rows]
    labels: int = 1
    """How many columns, from the left, hold words; the others hold figures."""

    @property
    def rows(self) -> Rows:
        return [row for section in self.sections for row in section]


class Sheet(NamedTuple):
    heading: list[str]
    tables: list[Table]
    remarks: list[str]
