"""Grades programs by running their tests, on all cores."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from dlmjax.grading.code.programs import program_in
from dlmjax.grading.code.sandbox import LIMITS, OUT_OF_TIME, Outcome, Sandbox
from dlmjax.grading.code.tests import Parts, Tests
from dlmjax.grading.puzzle import Verdict
from dlmjax.machine import core_count
from dlmjax.progress import track
from dlmjax.settings import Grading

# A program may take this many times as long as the reference solution does on the same machine.
REFERENCE_FACTOR = 4
_REFERENCE_SECONDS = 120


class ProgramGrade(NamedTuple):
    verdict: Verdict
    base_verdict: Verdict | None
    """On the base tests alone. None where the problem came without them."""
    failure: str | None


def require_sandbox(settings: Grading) -> None:
    """Raises an error that says what to do, unless generated code can run on this machine."""
    Sandbox(sandboxed=not settings.unsafe_no_sandbox).require_working()


def grade_programs(answers: Sequence[tuple[str, Tests]], settings: Grading) -> list[ProgramGrade]:
    """Returns a grade for each pair of a model's text and its problem's tests."""
    require_sandbox(settings)
    sandbox = Sandbox(sandboxed=not settings.unsafe_no_sandbox)
    # Parsing silences warnings for the whole process, so it is done before any thread starts.
    cases = [(_parts(answer, tests), tests) for answer, tests in answers]
    references = {tests: tests.parts(tests.reference) for tests in {tests for _, tests in answers}}

    def run(parts: Parts, tests: Tests, seconds: float) -> Outcome:
        return sandbox.run(parts, seconds, tests.suites, tests.called)

    @functools.cache
    def slow_allowance(tests: Tests) -> float:
        outcome = run(references[tests], tests, _REFERENCE_SECONDS)
        return 0 if outcome.failure else REFERENCE_FACTOR * outcome.seconds

    def grade(parts: Parts | None, tests: Tests) -> ProgramGrade:
        if parts is None:
            return ProgramGrade("no_answer", "no_answer" if tests.base else None, None)
        outcome = run(parts, tests, settings.time_limit)
        if outcome.failure == OUT_OF_TIME and slow_allowance(tests) > settings.time_limit:
            outcome = run(parts, tests, slow_allowance(tests))

        def verdict(suites: int) -> Verdict:
            failed: Verdict = "timeout" if outcome.failure == OUT_OF_TIME else "wrong"
            return "correct" if outcome.finished >= len(parts) + suites else failed

        base = verdict(1) if tests.base else None
        return ProgramGrade(verdict(len(tests.suites)), base, outcome.failure)

    # Starting and ending a sandbox is mostly waiting, so a core serves two.
    affordable = psutil.virtual_memory().available // (LIMITS["memory_bytes"] // 2)
    pool = ThreadPoolExecutor(max(1, min(2 * core_count(), affordable)))
    try:
        # Answers that differ only in their prose or examples run once.
        futures = {case: pool.submit(grade, *case) for case in dict.fromkeys(cases)}
        return [futures[case].result() for case in track(cases, "grading")]
    finally:
        sandbox.cancelled.set()
        pool.shutdown(cancel_futures=True)


def _parts(answer: str, tests: Tests) -> Parts | None:
    return tests.parts(answer) if program_in(answer).strip() else None
