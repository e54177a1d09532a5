"""Grades worked solutions. Whatever needs math-verify runs in workers that can be killed."""

import importlib
import multiprocessing
import re
import resource
import signal
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from dlmjax.errors import DlmjaxError
from dlmjax.machine import core_count
from dlmjax.progress import track
from dlmjax.settings import TIME_LIMIT
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.final_answers import Stated, stated_answers
from dlmjax.tasks.problem import Grade

_Case = tuple[tuple[Stated, ...], str]

_WORKER_MEMORY = 4 * 2**30
# Only the end of a long text can hold its final answer, and parsing takes time.
_PROSE_LENGTH = 2000
_CASES_PER_WORKER = 50
_PLAIN_NUMBER = re.compile(r"-?(?:[0-9]{1,30}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})")


def grade_solutions(
    solutions: Sequence[tuple[str, Any]], time_limit: float = TIME_LIMIT
) -> list[Grade]:
    """Grades pairs of a solution and its gold. `strict` wants a box that spells the gold."""
    cases = [_grade_or_case(text, gold) for text, gold in solutions]
    judged = _judge_in_workers({case for case in cases if not isinstance(case, Grade)}, time_limit)
    return [case if isinstance(case, Grade) else judged[case] for case in cases]


def equal_answers(pairs: Sequence[tuple[str, str]], time_limit: float = TIME_LIMIT) -> list[bool]:
    """Returns, for each pair of `Grade.answer` texts, whether they are the same answer."""
    boxed = [(f"\\boxed{{{first}}}", second) for first, second in pairs]
    return [grade.verdict == "correct" for grade in grade_solutions(boxed, time_limit)]


def _grade_or_case(text: str, gold: str | Countdown) -> Grade | _Case:
    places = stated_answers(text)
    if isinstance(gold, Countdown):
        return gold.grade_stated(places)
    if not places:
        return Grade("no_answer", None, False)
    answer, place = places[0]
    if place != "box":
        return tuple(Stated(text[-_PROSE_LENGTH:], place) for text, place in places), gold
    if answer == gold:
        return Grade("correct", answer, f"\\boxed{{{gold}}}" in text)
    if _PLAIN_NUMBER.fullmatch(answer) and _PLAIN_NUMBER.fullmatch(gold):
        is_equal = int(answer.replace(",", "")) == int(gold.replace(",", ""))
        return Grade.of(answer, is_equal, is_exact=False)
    return (places[0],), gold


def _judge_in_workers(cases: set[_Case], time_limit: float) -> dict[_Case, Grade]:
    if not cases:
        return {}
    import pebble

    workers = min(core_count(), 1 + len(cases) // _CASES_PER_WORKER)
    context = multiprocessing.get_context("spawn")
    pool = pebble.ProcessPool(workers, initializer=_prepare_worker, context=context)
    grades = {}
    try:
        futures = {case: pool.schedule(_judge, (*case, time_limit)) for case in cases}
        for case, future in track(futures.items(), "grading"):
            try:
                grades[case] = future.result()
            except (MemoryError, pebble.ProcessExpired):
                grades[case] = Grade("timeout", None, False)
    except BrokenProcessPool as error:
        raise DlmjaxError(f"the grading workers could not start: {error}") from error
    finally:
        pool.stop()
        pool.join()
    return grades


def _prepare_worker() -> None:
    """Imports before any answer's clock starts."""
    importlib.import_module("dlmjax.tasks.maths").are_equal("1/2", "0.5")
    resource.setrlimit(
        resource.RLIMIT_DATA, (_WORKER_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1])
    )


def _judge(places: tuple[Stated, ...], gold: str, time_limit: float) -> Grade:
    from dlmjax.tasks.maths import judge

    # This timer counts processor time, which load does not change, and its signal ends the worker.
    signal.setitimer(signal.ITIMER_PROF, time_limit)
    try:
        answer, is_correct = judge(places, gold)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if answer is None:
        return Grade("no_answer", None, False)
    return Grade.of(answer, is_correct, is_exact=False)
