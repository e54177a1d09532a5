"""What all the methods of a run share: the task, its problems and the models' checkpoints."""

import functools
import os
from collections.abc import Sequence

from dlmjax.checkpoints.checkpoint import Checkpoint, open_checkpoint
from dlmjax.errors import require
from dlmjax.methods.prompts import Prompter
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import DataFiles, Shot, Task


class Setup:
    """Opens each checkpoint once, and reads the problems when they are first needed."""

    def __init__(
        self,
        task: Task,
        files: DataFiles,
        limit: int | None = None,
        problems: Sequence[Problem] | None = None,
    ) -> None:
        """`problems` stand in for the task's own."""
        self.task, self.files, self._limit, self._problems = task, files, limit, problems
        self._prompters: dict[str, Prompter] = {}

    @functools.cached_property
    def problems(self) -> Sequence[Problem]:
        return self._problems or self.task.problems(self.files, self._limit)

    @functools.cached_property
    def shots(self) -> Sequence[Shot]:
        """The solved problems from which a prompt's examples come."""
        return self.task.solved_examples(self.files, self.problems) if self.task.shots else ()

    def checkpoint(self, model: str) -> Checkpoint:
        return self.prompter(model).checkpoint

    def prompter(self, model: str) -> Prompter:
        """Returns what writes a model's prompts, or refuses a model that cannot read them."""
        require(isinstance(model, str | os.PathLike), f"a model's name is a text, not {model!r}")
        if (name := os.fspath(model)) not in self._prompters:
            self._prompters[name] = Prompter(
                open_checkpoint(name), self.task, lambda: self.shots, lambda: self.problems
            )
        return self._prompters[name]
