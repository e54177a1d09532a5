"""What a method is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from dlmjax.errors import DlmjaxError, require_count, require_type
from dlmjax.runs.records import Answer

if TYPE_CHECKING:
    from dlmjax.methods.attempt import Attempt
    from dlmjax.methods.setup import Setup

ModelName = Annotated[str, "ModelName"]
"""The type of a field that names a model. The model's weights become part of the identity."""


class UnsuitableError(DlmjaxError):
    """The method cannot be used on this task or with these inputs."""


def sizing(default: Any) -> Any:
    """Returns a field that decides only how many answers there are, not what each one is.

    It is no part of the method's identity, so a larger pool extends a smaller one. A method in
    such a field runs first, and its cost is not charged to this one.
    """
    return field(default=default, metadata={"is_sizing": True})


@dataclass(frozen=True)
class Method:
    """A way to answer one problem. Subclass it as a frozen dataclass, and write `answer`.

    Its fields that are methods are its inputs, and run first. Its fields, its source and its
    models' weights are its identity, which decides what can be resumed and reused.
    """

    is_elementwise: ClassVar[bool] = False
    """Whether its n-th answer depends only on the n-th answer of its one input."""
    has_known_cost: ClassVar[bool] = True

    async def answer(self, attempt: "Attempt") -> Answer | str:
        """Answers `attempt.problem`, awaiting whatever it needs of a model."""
        raise DlmjaxError(f"{type(self).__name__} must define `async def answer(self, attempt)`")

    def describe(self) -> str:
        """Returns a few words for its row: by default, the first line of its docstring."""
        name, summary = type(self).__name__, (self.__doc__ or "").strip().partition("\n")[0]
        # A dataclass without a docstring is given its signature as one.
        return summary.rstrip(".") if summary and not summary.startswith(f"{name}(") else name

    def prepared(self, setup: "Setup") -> Self:
        """Returns the method with its defaults filled in, or refuses it before any weights load."""
        return self

    def answer_count(self, attempt: "Attempt") -> int:
        """Returns how many answers it gives for a problem and a seed. `answer` runs for each."""
        return 1

    @property
    def size_field(self) -> str | None:
        """The field that `--sizes` and `--budget` set: a count, or an input that has one."""
        return None

    @property
    def draws_randomly(self) -> bool:
        """Whether the seed matters to it. If not, and not to its inputs, it runs only once."""
        return True

    @property
    def writes_plans(self) -> bool:
        """Whether its answers are plans for a program, which cannot be graded."""
        return False

    @property
    def pool_name(self) -> str:
        """Its answers, as the description of a method that reads them calls them."""
        return "the answers"


@dataclass(frozen=True)
class Choice(Method):
    """A method that picks among the answers of another. It needs no model, and keeps no records."""

    needs_verifier: ClassVar[bool] = False

    rollouts: Method
    k: int | None = None
    """How many of the answers it may use, and pays for. By default, all."""

    def __post_init__(self) -> None:
        require_type("rollouts", self.rollouts, Method)
        if self.k is not None:
            require_count("k", self.k)

    def weights(self, attempt: "Attempt") -> Sequence[float]:
        """Returns the chance of picking each of `attempt.answers(self.rollouts)`; all 0 if none."""
        raise DlmjaxError(f"{type(self).__name__} must define `weights(self, attempt)`")

    @property
    def size_field(self) -> str | None:
        return None if self.k else "rollouts"

    @property
    def writes_plans(self) -> bool:
        return self.rollouts.writes_plans

    @property
    def candidates(self) -> str:
        pool = self.rollouts.pool_name
        return re.sub("^[0-9]+", f"{self.k:,}", pool) if self.k else pool
