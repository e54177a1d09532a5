"""What an attempt hands to the runner, which batches the requests and fills in their results."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Pause, Sampler
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.scoring import Scored, ScoringState


@dataclass(eq=False)
class GenerationRequest:
    model: str
    sampler: Sampler
    prompt: np.ndarray | Generation
    """Ids, or a paused generation to fork."""
    draws: list[tuple[int, int]]
    pause: Pause | None = None
    length: int | None = None
    """An autoregressive answer's most tokens, where that is under the sampler's length."""
    after: np.ndarray | None = None
    """What the model has already read, and is not charged for again."""
    is_pooled: bool = False
    """Whether other attempts draw samples of the same prompt, which the model then reads once."""
    results: dict[int, Generation] = field(default_factory=dict)

    @property
    def batch(self) -> tuple[object, ...]:
        """What the requests of one call to a model have in common."""
        return self.model, self.sampler, self.pause

    @property
    def costs(self) -> list[Cost]:
        """Each result's own. A fork's cost includes its parent's, which has been charged."""
        earlier = self.prompt.cost if isinstance(self.prompt, Generation) else Cost()
        return [generation.cost - earlier for generation in self.results.values()]


@dataclass(eq=False)
class ScoreRequest:
    model: str
    question: str
    steps: Sequence[str]
    keeps_cache: bool = False
    is_step: bool = False
    """Whether its pass counts as a step in sequence, which in the papers' code it does not."""
    after: ScoringState | None = None
    result: Scored | None = None

    @property
    def batch(self) -> tuple[object, ...]:
        return self.model, self.keeps_cache

    @property
    def costs(self) -> list[Cost]:
        costs = [self.result.cost] if self.result else []
        return [replace(cost, steps=cost.passes) for cost in costs] if self.is_step else costs


Request = GenerationRequest | ScoreRequest


@dataclass
class Round:
    """Requests that run side by side. Awaiting it hands them to the runner."""

    requests: list[Request]

    def __await__(self) -> Generator["Round", None, None]:
        yield self
