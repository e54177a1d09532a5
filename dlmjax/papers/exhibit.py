"""A table or figure: a grid whose every cell is one method of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dlmjax.settings import ComputeMatch, Stitch

Settings = Mapping[str, Any]
"""Those that differ from the experiment's defaults."""


@dataclass(frozen=True)
class Row:
    label: str
    """It may name the run's models, as in `{backbone}`."""
    method: str | None
    """None for a row that is only quoted."""
    settings: Settings = field(default_factory=dict)
    paper: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For each measure, the paper's figure in each column, then any average."""
    series: str = ""
    """In a plot, rows with the same one are joined. By default each stands alone."""


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    title: str
    source: str
    """Where the published figures stand, if there are any."""
    experiment: type[ComputeMatch] | type[Stitch]
    columns: Mapping[str, Settings]
    small_columns: Mapping[str, Settings]
    """Those for the small models, on the tasks that they know."""
    rows: Sequence[Row]
    measures: Sequence[str] = ("accuracy",)
    has_average: bool = False
    plot: str | None = None
    """`scaling`, `frontier`, or the measure or setting to draw accuracy against."""
    departures: Sequence[str] = ()
    is_small: bool = False
    """Whether the small models stand in for the published ones."""


def row(
    label: str,
    method: str | None,
    *accuracy: float,
    settings: Settings | None = None,
    series: str = "",
    **measures: Sequence[float],
) -> Row:
    paper = ({"accuracy": accuracy} if accuracy else {}) | measures
    return Row(label, method, settings or {}, paper, series)
