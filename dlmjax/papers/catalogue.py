"""Every exhibit by name, and what becomes of one with the small models."""

from collections.abc import Sequence
from dataclasses import replace

from dlmjax.errors import require, require_choice
from dlmjax.papers import compute_matching_exhibits as compute_matching
from dlmjax.papers import frontier_exhibit as frontier
from dlmjax.papers import stitching_exhibits as stitching
from dlmjax.papers.exhibit import Exhibit, Row
from dlmjax.papers.models import STITCHING

EXHIBITS = compute_matching.EXHIBITS | stitching.EXHIBITS | frontier.EXHIBITS
_SETS = {"all": EXHIBITS, "match": compute_matching.EXHIBITS, "stitch": stitching.EXHIBITS}
NAMES = (*_SETS, *EXHIBITS)


def select(names: Sequence[str], models: str) -> dict[str, Exhibit]:
    require(names, f"--what must name any of {', '.join(NAMES)}")
    chosen: dict[str, Exhibit] = {}
    for name in names:
        require_choice("--what", name, NAMES)
        chosen |= _SETS.get(name) or {name: EXHIBITS[name]}
    return {name: each if models == "paper" else _small(each) for name, each in chosen.items()}


def _small(exhibit: Exhibit) -> Exhibit:
    """Returns the exhibit without the paper's figures, which say nothing of the small models."""
    return replace(
        exhibit,
        is_small=True,
        columns=exhibit.small_columns,
        rows=[replace(row, paper={}) for row in exhibit.rows if _has_small_models(row)],
        has_average=False,
        departures=(),
    )


def _has_small_models(row: Row) -> bool:
    named = {row.settings[role] for role in ("backbone", "solver") if role in row.settings}
    return row.method is not None and named <= STITCHING["small"].keys()
