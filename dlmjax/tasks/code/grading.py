"""Grades programs by running their tests, on all cores."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from dlmjax.machine import core_count
from dlmjax.progress import track
from dlmjax.settings import Grading
from dlmjax.tasks.code.problems import Tests
from dlmjax.tasks.code.programs import program_in
from dlmjax.tasks.code.sandbox import LIMITS, OUT_OF_TIME, Sandbox
from dlmjax.tasks.problem import Verdict

# A program may take this many times as long as the reference solution does on the same machine.
REFERENCE_FACTOR = 4
_REFERENCE_SECONDS = 120


class ProgramGrade(NamedTuple):
    verdict: Verdict
    base_verdict: Verdict | None
    """On the base tests alone. None where the problem came without them."""
    failure: str | None


def require_sandbox(settings: Grading) -> None:
    Sandbox(has_walls=not settings.unsafe_no_sandbox).require_working()


def grade_programs(answers: Sequence[tuple[str, Tests]], settings: Grading) -> list[ProgramGrade]:
    require_sandbox(settings)
    sandbox = Sandbox(has_walls=not settings.unsafe_no_sandbox)

    @functools.cache
    def slow_allowance(tests: Tests) -> float:
        outcome = sandbox.run(tests.parts(tests.reference), _REFERENCE_SECONDS)
        return 0 if outcome.failure else REFERENCE_FACTOR * outcome.seconds

    def grade(program: str, tests: Tests) -> ProgramGrade:
        if not program.strip():
            return ProgramGrade("no_answer", "no_answer" if tests.base else None, None)
        parts = tests.parts(program)
        outcome = sandbox.run(parts, settings.time_limit)
        if outcome.failure == OUT_OF_TIME and slow_allowance(tests) > settings.time_limit:
            outcome = sandbox.run(parts, slow_allowance(tests))

        def verdict(needed: int) -> Verdict:
            failed: Verdict = "timeout" if outcome.failure == OUT_OF_TIME else "wrong"
            return "correct" if outcome.finished >= needed else failed

        base = verdict(len(parts) - bool(tests.plus)) if tests.base else None
        return ProgramGrade(verdict(len(parts)), base, outcome.failure)

    cases = [(program_in(answer), tests) for answer, tests in answers]
    # Starting and ending a sandbox is mostly waiting, so a core serves two.
    affordable = psutil.virtual_memory().available // (LIMITS["memory_bytes"] // 2)
    pool = ThreadPoolExecutor(max(1, min(2 * core_count(), affordable)))
    try:
        futures = {case: pool.submit(grade, *case) for case in dict.fromkeys(cases)}
        return [futures[case].result() for case in track(cases, "grading")]
    finally:
        sandbox.cancelled.set()
        pool.shutdown(cancel_futures=True)
