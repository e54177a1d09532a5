"""Test-Time Scaling with Diffusion Language Models via Reward-Guided Stitching (Miles et al.)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlmjax.papers.exhibit import Exhibit, Row, Settings, row
from dlmjax.settings import Stitch
from dlmjax.tasks.wording import SMALL_TASK

_TASKS: dict[str, Settings] = {
    "HumanEval": {"task": "humaneval"},
    "HumanEval+": {"task": "humanevalplus"},
    "MBPP": {"task": "mbpp_all"},
    "MBPP+": {"task": "mbppplus"},
    "GSM8K": {"task": "gsm8k"},
    "Minerva Math": {"task": "minerva_math"},
    "MATH500": {"task": "math500"},
    "Countdown": {"task": "countdown_3to4", "limit": 256},
}
SMALL_COLUMNS = {SMALL_TASK: {"task": SMALL_TASK}}
_MATHS = ("GSM8K", "MATH500")

_ALWAYS = (
    "The splitter is ours. Evidence over 80 steps or the solver's context loses its lowest scores.",
    "Steps are the slowest rollout's, over the whole canvas, plus the solver's tokens. The paper's "
    "text adds the reward model's pass; its code does not.",
)
_CODE = (
    "The plus sets are graded on their plus tests; the paper's MBPP+ used the base tests alone.",
    "MBPP is all 974 rows, as in the authors' code. Lines are scored and stitched, as the paper "
    "says; that code scores whole programs and shows the solver none of them.",
)
_ONE_ROLLOUT = "One rollout has a threshold of 0.9; the paper says only that its threshold is high."
_BACKBONES = (
    "Dream fills a token a step by entropy, and LLaDA 2.0 (taken to be the mini) by a threshold of "
    "0.95 where the paper ran 256 steps; both draw at temperature 0.7 and top-p 0.95."
)
_NO_VALUES = "The paper's figure gives no values to quote."


def _exhibit(
    title: str,
    place: str,
    tasks: Sequence[str],
    rows: Sequence[Row],
    departures: Sequence[str] = (),
    **details: Any,
) -> Exhibit:
    return Exhibit(
        title=title,
        source=f"the stitching paper's {place}",
        experiment=Stitch,
        columns={name: _TASKS[name] for name in tasks},
        small_columns=SMALL_COLUMNS,
        rows=rows,
        departures=(*departures, *_ALWAYS),
        **details,
    )


def _alone(solver: str | None, *accuracy: float, **measures: Any) -> Row:
    settings = {"solver": solver} if solver else {}
    return row("{solver} alone", "solver_alone", *accuracy, settings=settings, **measures)


def _backbone(name: str, method: str, *accuracy: float, **measures: Any) -> Row:
    label = "{backbone}, " + ("one rollout" if method == "single" else "stitched")
    return row(label, method, *accuracy, settings={"backbone": name}, **measures)


def _varied(name: str, value: float, *accuracy: float, **measures: Any) -> Row:
    label, series = f"{name} {value}", f"stitch, by {name}"
    return row(label, "stitch", *accuracy, settings={name: value}, series=series, **measures)


def _unquoted(rows: Sequence[Row], **settings: Any) -> list[Row]:
    return [replace(each, paper={}, settings={**each.settings, **settings}) for each in rows]


def _at_lengths(tasks: Mapping[str, Settings], *lengths: int) -> dict[str, Settings]:
    return {f"{name}, {n}": {**tasks[name], "length": n} for name in tasks for n in lengths}


_THRESHOLDS = [
    _varied("threshold", 0.4, 87.6, 46.8, steps=(76.6, 103.4)),
    _varied("threshold", 0.5, 89.1, 49.2, steps=(79.8, 108.7)),
    _varied("threshold", 0.6, 90.5, 52.0, steps=(86.8, 119.8)),
    _varied("threshold", 0.7, 91.5, 54.2, steps=(96.9, 135.5)),
    _varied("threshold", 0.8, 91.7, 54.4, steps=(111.3, 158.5)),
]
_SOLVERS = [
    _alone(None, 94.3, 79.6, steps=(440, 1504)),
    _alone("phi-4", 92.4, 76.8, steps=(295, 791)),
]
_FRONTIER = [
    *_THRESHOLDS,
    _backbone("llada", "single"),
    _backbone("dream", "single", 82.6, 48.2, steps=(512, 512)),
    *_SOLVERS,
    _alone("qwen3-8b"),
]

EXHIBITS = {
    "stitch-table1": _exhibit(
        "Stitching against other models",
        "Table 1",
        ("HumanEval", "HumanEval+", "MBPP", "MBPP+", "GSM8K", "Minerva Math"),
        [
            _alone("qwen3-4b", 57.32, 50.61, 67.00, 80.69, 77.48, 47.10, 63.37),
            _alone("qwen3-8b", 64.63, 56.71, 69.40, 83.07, 81.80, 52.94, 68.09),
            row("LLaDA 8B", None, 32.32, 27.44, 40.80, 51.85, 70.96, 27.30, 41.78),
            _backbone("llada", "single", 40.24, 37.80, 41.89, 55.82, 78.77, 36.54, 48.51),
            row("Dream 7B", None, 54.88, 49.39, 56.80, 74.60, 77.18, 39.60, 58.74),
            _backbone("dream", "single", 59.76, 57.32, 59.14, 71.96, 81.96, 42.78, 62.15),
            row("Block Diffusion 4B", None, 56.10, 51.22, 54.60, 69.84, 82.87, 47.02, 60.27),
            row("TiDAR 8B, trust AR", None, 55.49, 52.44, 65.40, 79.63, 79.83, 50.58, 63.90),
            row("TiDAR 8B, trust diffusion", None, 57.93, 55.49, 65.40, 80.95, 80.44, 51.64, 65.31),
            _backbone("llada", "stitch", 70.37, 64.02, 74.61, 81.75, 91.51, 53.20, 72.38),
        ],
        (
            "The paper's Qwen3 rows look quoted; ours are the Base models, zero-shot.",
            "Of its two rows each for LLaDA and Dream, we take the second to be its own run.",
            "Minerva Math is taken to be the MATH test set.",
            *(_ONE_ROLLOUT, _BACKBONES, *_CODE),
        ),
        has_average=True,
    ),
    "stitch-table2": _exhibit(
        "Ways to use the rollouts",
        "Table 2",
        _MATHS,
        [
            row("one rollout", "single", 78.8, 37.6),
            row("majority vote", "vote", 85.1, 42.0),
            row("solver, all traces", "all_cot", 86.6, 46.0),
            row("solver, best trace", "best_cot", 90.1, 49.2),
            row("solver, confident steps", "above", 90.4, 52.0),
            row("solver, best trace and confident steps", "stitch", 91.5, 54.2),
        ],
        (_ONE_ROLLOUT, "The seed breaks ties in a vote."),
    ),
    "stitch-table3": _exhibit(
        "The number of rollouts",
        "Table 3",
        _MATHS,
        [
            _varied("samples", 1, 82.4, 46.0, 64.2),
            _varied("samples", 2, 88.1, 49.2, 68.7),
            _varied("samples", 4, 91.5, 54.2, 72.9),
            _varied("samples", 6, 91.4, 54.3, 72.9),
            _varied("samples", 8, 91.3, 55.0, 73.2),
        ],
        ("Each row takes the first rollouts of one pool.",),
        has_average=True,
    ),
    "stitch-table4": _exhibit(
        "The sampling threshold", "Table 4", _MATHS, _THRESHOLDS, measures=("accuracy", "steps")
    ),
    "stitch-table5": _exhibit(
        "Other backbones",
        "Table 5",
        _MATHS,
        [
            *_SOLVERS,
            _backbone("llada1.5", "single", 84.0, 38.0, steps=(101, 163)),
            _backbone("llada1.5", "stitch", 90.8, 53.8, steps=(87, 134)),
            _backbone("dream", "single", 82.6, 48.2, steps=(512, 512)),
            _backbone("dream", "stitch", 85.4, 53.2, steps=(521, 523)),
            _backbone("llada2", "single", 88.0, 44.6, steps=(256, 256)),
            _backbone("llada2", "stitch", 89.6, 61.4, steps=(266, 267)),
        ],
        (_ONE_ROLLOUT, _BACKBONES),
        measures=("accuracy", "steps"),
    ),
    "stitch-table7": replace(
        _exhibit(
            "The length of a rollout",
            "Table 7",
            (),
            [
                row("d1-LLaDA", None, 81.1, 82.1, 38.6, 40.2, 32.0, 42.2),
                _backbone("llada", "stitch", 89.4, 91.5, 49.4, 54.2, 37.5, 45.7),
            ],
            ("Countdown is the first 256 problems; the authors' code reads d1's own file of 256.",),
        ),
        columns=_at_lengths({name: _TASKS[name] for name in (*_MATHS, "Countdown")}, 256, 512),
        small_columns=_at_lengths(SMALL_COLUMNS, 96, 128),
    ),
    "stitch-table8": _exhibit(
        "Stitching against speculative decoding",
        "Table 8",
        ("GSM8K",),
        [
            row(
                "rsd",
                "rsd",
                94.6,
                settings={"methods": ("rsd",)},
                steps=(400,),
                solver_tokens=(75,),
            ),
            row("stitch", "stitch", 91.5, steps=(86,), solver_tokens=(6,)),
        ],
        (
            "rsd has its authors' draft and threshold, but stitching's 7B reward model in place "
            "of their Skywork 1.5B.",
        ),
        measures=("accuracy", "steps", "solver_tokens"),
    ),
    "stitch-latency": _exhibit(
        "Accuracy against latency",
        "Figure 1",
        ("MATH500",),
        _unquoted(_FRONTIER, latency=True),
        (
            "Rollouts share this machine's devices; the paper gives each a GPU.",
            *(_NO_VALUES, _ONE_ROLLOUT, _BACKBONES),
        ),
        measures=("accuracy", "latency"),
        plot="latency",
    ),
    "stitch-steps": _exhibit(
        "Accuracy against steps",
        "Figure 4",
        (*_MATHS, "MBPP"),
        _FRONTIER,
        ("Its points are quoted from its Tables 4 and 5.", _ONE_ROLLOUT, _BACKBONES, _CODE[1]),
        measures=("accuracy", "steps"),
        plot="steps",
    ),
    "stitch-solver-passes": _exhibit(
        "The solver's passes with and without evidence",
        "Figure 3",
        ("MBPP",),
        [
            row("with evidence", "stitch"),
            row("without evidence, its answer opened", "no_evidence"),
            row("alone", "solver_alone", token_ratio=(3.21,)),
        ],
        (
            "The paper gives only the ratio, whose baseline we take to be the solver alone.",
            _CODE[1],
        ),
        measures=("accuracy", "solver_tokens", "token_ratio"),
        plot="solver_tokens",
    ),
    "stitch-temperature": _exhibit(
        "The sampling temperature",
        "Figure 6",
        _MATHS,
        [_varied("temperature", value) for value in (0.2, 0.5, 0.8, 1.1, 1.4, 1.7, 2.0)],
        (_NO_VALUES, "The temperatures are ours."),
        plot="temperature",
    ),
    "stitch-authors-code": replace(
        _exhibit(
            "The method of the authors' code",
            "",
            (*_MATHS, "HumanEval", "HumanEval+", "MBPP", "MBPP+"),
            [
                row(
                    "solver, confident steps",
                    "above",
                    *(91.81, 55.00, 73.78, 70.12, 73.00, 83.86),
                    steps=(108.28, 138.32, 447.37, 447.37, 188.68, 176.65),
                )
            ],
            ("That code keeps the first 80 steps, and writes scores to three decimals.", *_CODE),
            measures=("accuracy", "steps"),
        ),
        source="the README of the stitching paper's code",
    ),
}
