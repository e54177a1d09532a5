"""Tables with the lines around them, as plain text that any format can lay out."""

from typing import NamedTuple

Rows = list[list[str]]


class Table(NamedTuple):
    header: list[str]
    sections: list[Rows]
    labels: int = 1
    """How many columns, from the left, hold words; the others hold figures."""
    ends_in_words: bool = False
    """Whether the last column holds words too."""

    @property
    def rows(self) -> Rows:
        return [row for section in self.sections for row in section]

    def trimmed(self) -> "Table":
        """Returns the table without its empty columns."""
        kept = [at for at in range(len(self.header)) if any(row[at] for row in self.rows)]
        sections = [[[row[at] for at in kept] for row in section] for section in self.sections]
        return self._replace(header=[self.header[at] for at in kept], sections=sections)


class Sheet(NamedTuple):
    heading: list[str]
    tables: list[Table]
    remarks: list[str]
    finding: str = ""
