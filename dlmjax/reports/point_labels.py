"""Labels beside a plot's points, placed so that they cover neither each other nor a point."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform

# Lengths are in typographic points.
_MARKER_RADIUS = 4
_PADDING = (1.5, 0)
_DISTANCES = (4.5, 12, 20, 30, 42, 56, 72, 90, 115, 145)
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_LINE_SPACING = 4
_MOST_ANCHORS = 6
# What a flaw costs, as the distance that a label would rather move.
_COVERS_LINE, _CROSSES_LABEL, _CROSSES_POINT, _IS_AMBIGUOUS, _IS_NOT_LAST = 6, 40, 12, 45, 22


class Label(NamedTuple):
    text: str
    colour: str
    points: Sequence[tuple[float, float]]
    """It goes beside one of these, the last by preference."""
    is_minor: bool = False
    """Whether it is small, and is left out unless it fits beside its point and no other."""


class PointLabels(Artist):
    """Places its labels in order when it is drawn, since only then is the axes' size known."""

    zorder = 5

    def __init__(self, axes: Axes, labels: Sequence[Label]) -> None:
        super().__init__()
        self._plot, self._labels = axes, labels
        self.placed: list[Artist] = []
        """The texts and their leader lines, as last drawn."""
        self._placed_for: object = None
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        if self._placed_for != (size := np.round(self._plot.bbox.bounds).tolist()):
            self.placed, self._placed_for = list(self._place(renderer)), size
        for artist in self.placed:
            artist.draw(renderer)

    def _place(self, renderer: RendererBase) -> Iterator[Artist]:
        axes, pixels = self._plot, self._plot.figure.dpi / 72

        def located(points: Sequence[tuple[float, float]]) -> np.ndarray:
            return axes.transData.transform(points) / pixels

        lines = [located(label.points) for label in self._labels if not label.is_minor]
        room = _Room(axes.bbox.get_points() / pixels, lines)
        for label in self._labels:
            text = Text(text=label.text, color=label.colour, ha="center", va="center")
            text.set(figure=axes.figure, transform=IdentityTransform(), parse_math=False)
            text.set_fontsize(7 if label.is_minor else 9)
            half = np.array(text.get_window_extent(renderer).size) / pixels / 2 + _PADDING
            if place := room.take(located(label.points), half, label.is_minor):
                centre, leader = place
                text.set_position(tuple(centre * pixels))
                yield text
                if leader is not None:
                    yield Line2D(*leader.T * pixels, color=label.colour, linewidth=0.5)


class _Room:
    """The free space of a plot. A box is a centre and a half-size."""

    def __init__(self, corners: np.ndarray, lines: Sequence[np.ndarray]) -> None:
        self._corners, self._markers = corners, np.concatenate(lines)
        segments = (_along(*ends) for line in lines for ends in pairwise(line))
        self._ink = np.concatenate([self._markers, *segments])
        self._centres, self._halves = np.empty((0, 2)), np.empty((0, 2))

    def take(
        self, points: np.ndarray, half: np.ndarray, is_minor: bool
    ) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Returns the best free box's centre and the ends of its leader line, if a box is free."""
        points, distances = points[-_MOST_ANCHORS:], _DISTANCES[: 1 if is_minor else None]
        grid = np.indices((len(points), len(distances), len(_DIRECTIONS))).reshape(3, -1)
        anchors, distance = points[grid[0]], np.array(distances)[grid[1]]
        direction = _DIRECTIONS[grid[2]]
        edges = anchors + direction * distance[:, None]
        centres = edges + half * np.clip(2 * direction, -1, 1)
        low, high = self._corners
        is_free = ((centres - half >= low) & (centres + half <= high)).all(axis=1)
        is_free &= _overlaps(centres, self._markers, half + _MARKER_RADIUS - 1) == 0
        is_free &= _overlaps(centres, self._centres, half + self._halves) == 0
        anchors, distance, edges, centres = (
            a[is_free] for a in (anchors, distance, edges, centres)
        )
        is_near = distance == distances[0]
        neighbours = _overlaps(centres, self._markers, half + 2 * _MARKER_RADIUS)
        cost = distance + _COVERS_LINE * _overlaps(centres, self._ink, half)
        cost[is_near & (neighbours > 1)] += np.inf if is_minor else _IS_AMBIGUOUS
        cost += _IS_NOT_LAST * (anchors != points[-1]).any(axis=1)
        for share in np.linspace(0.3, 1, 6):
            on_leader = anchors + share * (edges - anchors)
            cost += _CROSSES_LABEL * _overlaps(on_leader, self._centres, self._halves)
            cost += _CROSSES_POINT * ~is_near * _overlaps(on_leader, self._markers, _MARKER_RADIUS)
        if not np.isfinite(cost).any():
            return None
        best = cost.argmin()
        self._centres = np.vstack([self._centres, centres[best]])
        self._halves = np.vstack([self._halves, half])
        if is_near[best]:
            return centres[best], None
        self._ink = np.vstack([self._ink, _along(anchors[best], edges[best])])
        return centres[best], np.stack([anchors[best], edges[best]])


def _overlaps(places: np.ndarray, others: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
    """Counts, for each place, the others that are within reach both across and up."""
    across, up = np.broadcast_to(reach, others.shape).T
    is_close = abs(places[:, :1] - others[:, 0]) < across
    return (is_close & (abs(places[:, 1:] - others[:, 1]) < up)).sum(axis=1)


def _along(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linspace(start, end, 2 + int(np.linalg.norm(end - start) / _LINE_SPACING))
