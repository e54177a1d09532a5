"""The frontier stays legible with every method at several sizes."""

from itertools import combinations

import numpy as np
from matplotlib.text import Text

from dlmjax.reports import plots
from dlmjax.reports.frontier_plot import frontiers
from dlmjax.reports.point_labels import PointLabels
from dlmjax.runs.summary import Row, sized_name

NAMES = ["_mine", r"$\oops$", *(f"method_{number}" for number in range(18))]


def crowded_rows():
    """Every method is on one spot at size 1, as the choices among one rollout are."""
    gains = np.random.default_rng(0).uniform(0, 0.06, len(NAMES))
    for number, (name, gain) in enumerate(zip(NAMES, gains, strict=True)):
        for size in (1, 2, 3, 4, 8) if number % 4 else (1,):
            share = 0.4 + gain * (size - 1)
            figures = {"accuracy": share, "ci": (share - 0.05, share + 0.05), "size": size}
            costs = {"steps": 20 + number * (size - 1), "flops": 1e9 * size}
            yield Row(method=sized_name(name, size), n=99, **figures, **costs)


def test_every_series_has_a_look_and_a_label_of_its_own_and_no_labels_overlap():
    figure = frontiers({"task": list(crowded_rows())})
    figure.set_dpi(150)
    plots.rendered(figure, "png")
    for axes in figure.axes:
        [labels] = axes.findobj(PointLabels)
        texts = [each for each in labels.placed if isinstance(each, Text)]
        assert {each.get_text() for each in texts} >= {*NAMES, "8"}
        boxes = [each.get_window_extent() for each in texts]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
        lines = [line for line in axes.lines if line.get_label().strip() in NAMES]
        assert len({(line.get_color(), line.get_marker()) for line in lines}) == len(NAMES)
        points = np.concatenate([axes.transData.transform(line.get_xydata()) for line in lines])
        assert not any(box.count_contains(points) for box in boxes)


def test_a_large_grid_names_only_the_rows_on_its_frontier():
    common = {"n": 9, "ci": (0, 1), "flops": 1.0}
    rows = [Row(method=f"t={at} vote", accuracy=0.5, steps=2 + at, **common) for at in range(300)]
    axes = frontiers({"": [*rows, Row(method="best", accuracy=0.9, steps=9, **common)]}).axes[0]
    drawn = {line.get_label().strip(): len(line.get_xdata()) for line in axes.lines}
    assert drawn == {"t=0 vote": 1, "best": 1, "other rows": 299, "frontier": 3}
