"""What summary.json and outcomes.json hold."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from dlmjax.stats import Crossover

FORMAT = 2

SOLVED = 0.5
"""A score is a mean over seeds or rollouts; from this one on, the problem counts as solved."""

Interval = tuple[float, float]


def _null_if_unknown() -> Any:
    return field(default=None, metadata={"always": True})


def sized_name(name: str, size: int | None) -> str:
    return f"{name} ({size})"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method's figures. Accuracies and outcomes are shares, and costs means for a problem."""

    method: str
    description: str = ""
    is_control: bool = False
    """Whether the row is there to show what can be had without the method under test."""
    needs_verifier: bool = False
    stages: list[str] = field(default_factory=list)
    """Those that its answers come from, inputs first."""
    n: int
    accuracy: float
    ci: Interval
    seed_deviation: float | None = _null_if_unknown()
    difference: float | None = None
    difference_ci: Interval | None = None
    strict_accuracy: float | None = None
    base_accuracy: float | None = None
    wrong: float | None = None
    no_answer: float = 0
    cut_off: float = 0
    timeout: float = 0
    too_long: float = 0
    steps: float | None = _null_if_unknown()
    passes: float | None = _null_if_unknown()
    flops: float | None = _null_if_unknown()
    seconds: float | None = _null_if_unknown()
    solver_tokens: float | None = _null_if_unknown()
    latency: float | None = None
    size: int | None = None
    """That of its method, where `--sizes` or `--budget` set it."""
    # Compute matching adds these.
    budget: str | None = None
    k: int | None = None
    samples_used: int | None = None
    lower_bound: bool | None = None
    over_budget: bool | None = None
    memory_bound: bool | None = None

    @property
    def name(self) -> str:
        return f"{self.method} ({self.budget})" if self.budget else self.method

    @property
    def series(self) -> str:
        """Its name without the size or the budget, which the rows of one method share."""
        return self.method.removesuffix(sized_name("", self.size))

    @property
    def is_over_pool(self) -> bool:
        """Whether its figures are those of the whole pool, which is smaller than its k."""
        return (self.samples_used or 0) < (self.k or 0)


@dataclass(frozen=True)
class ModelRecord:
    name: str
    revision: str | None = _null_if_unknown()
    digest: str | None = None
    """Of every byte of its weights."""
    fingerprint: str | None = None
    """Format 1's, of some of their rows."""
    prompt: str | None = None


@dataclass(frozen=True)
class Curve:
    """Best-of-k's accuracy for each k."""

    k: list[int]
    accuracy: list[float]
    ci: list[Interval]


@dataclass(frozen=True)
class Matched:
    """The budget that the rows' sizes were chosen to fit."""

    unit: str
    amount: float
    calibration_problems: int
    is_held_out: bool
    """Whether those are apart from the test problems, or else the first of them."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    format: int = FORMAT
    experiment: str
    task: str
    models: dict[str, ModelRecord]
    device: str
    dtype: str
    seeds: Annotated[list[int], Meta(min_length=1)]
    grading_limits: dict[str, float | bool] | None = None
    baseline: str | None = None
    """The row that the others' differences are to."""
    rows: Annotated[list[Row], Meta(min_length=1)]
    notes: list[str]
    matched: Matched | None = None
    # Compute matching adds these.
    curves: dict[str, Curve] | None = None
    crossover: Crossover | None = None
    timed_problems: int | None = None
    median_seconds: dict[str, float] | None = None
    pool_flops: dict[str, float] | None = None
    """The mean for reading the `prompt`, and for each `sample` after that."""


@dataclass(frozen=True)
class Outcomes:
    """One row's results, problem by problem."""

    scores: list[float]
    """The mean over seeds and samples."""
    answers: list[str | None]
    """The answer on the first seed, where there is just one."""
    tries: list[list[tuple[float, int | None]]] | None = None
    """For each problem and seed, the score and the number of the one sample that was picked."""
    samples: dict[str, int] | None = None
    """How many of a problem's answers it reads from each stage; other rows may read more."""


@dataclass(frozen=True)
class AllOutcomes:
    rows: list[Outcomes]
