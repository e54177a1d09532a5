"""What the benchmark asks of each kind of work."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from dlmjax.benchmarks.floors import Phase
from dlmjax.cost import Cost
from dlmjax.models.config import ModelConfig
from dlmjax.runtime.model import Model

Models = Mapping[ModelConfig, Model]


class Needed(NamedTuple):
    """What one run of some work needed."""

    phases: Sequence[Phase]
    cost: Cost
    tokens: int = 0
    """Those that it wrote."""


class Work(Protocol):
    """Calls of the public API, on random prompts."""

    @property
    def configs(self) -> set[ModelConfig]:
        """The models that it runs."""

    def shrunk(self) -> Self:
        """Returns the same work on toy models, for a CPU."""

    def run(self, models: Models, seed: int) -> Any:
        """Does the work, and returns what `needed` reads. Only this is timed."""

    def needed(self, results: Any) -> Needed: ...
