"""The cost of a model's work, as a value that needs no JAX."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """What some work took. Costs add up, and what samples share is counted once."""

    steps: int = 0
    """As the papers count them: tokens written, or diffusion steps."""
    passes: int = 0
    """The forward passes behind those steps. A step that fills nothing needs none."""
    positions: int = 0
    """Positions that those passes need."""
    flops: int = 0
    """The matrix products of those positions, attention and the head included."""
    prompt_flops: int = 0
    """The part of `flops` that a prompt's samples share; the one numbered 0 is charged for it."""
    computed_positions: float = 0.0
    """A share of what the device computed, padding and idle slots included."""
    seconds: float = 0.0
    """A share of the synchronised device time, without compilation."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: "Cost") -> "Cost":
        return self + Cost(*(-value for value in vars(other).values()))
