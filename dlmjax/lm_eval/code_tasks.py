"""Runs the generated code of lm-eval's tasks in the sandbox, and refuses tasks that would not."""

import functools
import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from lm_eval import evaluator
from lm_eval.api.task import Task

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.grading.code.sandbox import Sandbox
from dlmjax.machine import core_count
from dlmjax.settings import TIME_LIMIT
from dlmjax.stats import pass_at_k

# lm-eval's modules that run code through `code_eval` alone, and the name by which each holds it.
_CODE_EVAL_USERS = {
    "lm_eval.tasks.humaneval.utils": "compute_",
    "lm_eval.tasks.humaneval_infilling.utils": "compute_",
    "lm_eval.tasks.mbpp.utils": "pass_at_k",
}
# Its other packages that run what a model wrote. SCORE's maths is not marked `unsafe_code`, but
# hands answers to sympy's `parse_expr`, which evaluates them as Python.
_UNSANDBOXED = ("lm_eval.tasks.cruxeval.", "lm_eval.tasks.longproc.", "lm_eval.tasks.score.math.")


class SandboxedCodeEval:
    """Stands in for Hugging Face's `code_eval` metric, which runs code with the user's rights."""

    def __init__(self) -> None:
        self._sandbox = Sandbox()
        self._sandbox.require_working()

    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int | None = None,
        timeout: float = TIME_LIMIT,
    ) -> tuple[dict[str, float], dict[int, list[tuple[int, Json]]]]:
        """Returns pass@k for each k that all problems have the programs for, and each verdict."""

        def verdict(tests: str, program: str) -> Json:
            failure = self._sandbox.run([f"{program}\n{tests}"], timeout).failure
            return {"passed": not failure, "result": f"failed: {failure}" if failure else "passed"}

        with ThreadPoolExecutor(num_workers or core_count()) as pool:
            verdicts = [
                list(pool.map(functools.partial(verdict, tests), programs))
                for programs, tests in zip(predictions, references, strict=True)
            ]
        curves = [pass_at_k(np.array([[each["passed"] for each in own]]))[0] for own in verdicts]
        scores = {
            f"pass@{each}": float(np.mean([curve[each - 1] for curve in curves]))
            for each in k
            if each <= min(map(len, curves))
        }
        return scores, {problem: list(enumerate(own)) for problem, own in enumerate(verdicts)}


@functools.cache
def sandbox_code_eval() -> None:
    """Makes `evaluate.load("code_eval")` return the sandboxed metric, for the whole process."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
    import evaluate

    load = evaluate.load

    def load_sandboxed(path: str, *arguments: Any, **options: Any) -> Any:
        is_code_eval = str(path).rpartition("/")[2] == "code_eval"
        return SandboxedCodeEval() if is_code_eval else load(path, *arguments, **options)

    evaluate.load = load_sandboxed


def require_sandboxed(tasks: Mapping[str, Task]) -> None:
    """Refuses a task that is marked or known to run code, unless it uses only the sandbox."""
    for name, task in tasks.items():
        modules = {str(function.__module__) for function in _functions(vars(task.config))}
        is_known = any(
            each in _CODE_EVAL_USERS or each.startswith(_UNSANDBOXED) for each in modules
        )
        if is_known or getattr(task, "UNSAFE_CODE", False):
            is_plain = type(task).__module__ == Task.__module__
            require(
                is_plain and modules and all(map(_uses_only_the_sandbox, modules)),
                f"the task {name} would run generated code outside the sandbox. Only the functions "
                "of lm-eval's humaneval and mbpp tasks can use it, if they load after DlmjaxLM",
            )


def running_tasks() -> Mapping[str, Task]:
    """Returns the tasks of the `lm_eval.evaluate` that has called, which tells a model of none."""
    code, frame = inspect.unwrap(evaluator.evaluate).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame.f_locals["eval_tasks"] if frame else {}


def _uses_only_the_sandbox(module: str) -> bool:
    metric = getattr(sys.modules.get(module), _CODE_EVAL_USERS.get(module, ""), None)
    return isinstance(metric, SandboxedCodeEval)


def _functions(config: object) -> Iterator[Any]:
    """Yields the functions of a task's config, however deep they lie."""
    if callable(config):
        yield config
    elif isinstance(config, dict | list | tuple):
        for each in config.values() if isinstance(config, dict) else config:
            yield from _functions(each)
