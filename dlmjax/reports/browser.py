"""What the problem browser of a report shows: an index, and each problem's records."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence

from dlmjax.files import Json
from dlmjax.reports import cells
from dlmjax.reports.answer_view import answer_view, verdict_view
from dlmjax.reports.tries import Tries, Try
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.summary import Row

# A large pool shows the texts of its first answers, as many as keep the page within this count.
_MOST_TEXTS, _LEAST_TEXTS_A_POOL = 60_000, 4
_BETTER, _WORSE = "better than the baseline", "worse than the baseline"
_RESCUED, _MISSED = "right, though no rollout was", "not right, though a rollout was"
_ALWAYS, _SOMETIMES, _NEVER = "right in every try", "right in some tries", "right in no try"
_TAGS = (_ALWAYS, _SOMETIMES, _NEVER, _RESCUED, _MISSED, _BETTER, _WORSE, *cells.APART.values())


class Browser:
    def __init__(self, run: FinishedRun) -> None:
        self._run, self._tries = run, Tries(run)
        self._rows = run.summary.rows
        self._stages = list(dict.fromkeys(stage for row in self._rows for stage in row.stages))
        self._tried = [
            [self._tries.of(row, asked.problem) for row in self._rows] for asked in run.questions
        ]

    def index(self) -> Json:
        """Returns what the list of problems needs, and what all problems share."""
        run = self._run
        fair = [row for row in self._rows if not row.needs_verifier] or self._rows
        first = max(fair, key=lambda row: (row.method == run.summary.baseline, len(row.stages)))
        return {
            "questions": [asked.question for asked in run.questions],
            "golds": [_raw(self._tries.gold(asked)) for asked in run.questions],
            "seeds": list(map(str, run.summary.seeds)),  # JavaScript would round a long one.
            "tags": _TAGS,
            "isCode": self._tries.is_code,
            "first": first.name,
            "methods": [self._method(at, row) for at, row in enumerate(self._rows)],
        }

    def problems(self) -> Iterator[str]:
        """Yields each problem as deflated JSON in base 64, which is unpacked only when shown."""
        pools = {stage: self._pools(stage) for stage in self._stages}
        for asked, tried in zip(self._run.questions, self._tried, strict=True):
            content = {
                "question": self._tries.text(asked.question),
                "gold": self._tries.gold(asked),
                "tries": [
                    [self._try(row, each) for each in own]
                    for row, own in zip(self._rows, tried, strict=True)
                ],
                "pools": {stage: own.pop(asked.problem) for stage, own in pools.items()},
            }
            packed = zlib.compress(json.dumps(content, separators=(",", ":")).encode())
            yield base64.b64encode(packed).decode()

    def _method(self, at: int, row: Row) -> Json:
        tags = (self._tags(row, number, tried[at]) for number, tried in enumerate(self._tried))
        over_pool = f", but the pool has only {row.samples_used}" * row.is_over_pool
        return {
            "name": row.name,
            "description": row.description + over_pool,
            "accuracy": cells.bound_mark(row) + cells.percent(row.accuracy),
            "stages": [
                [each, self._tries.samples(row, each)] for each in dict.fromkeys(row.stages)
            ],
            "delta": self._delta(row),
            "tags": [sum(1 << _TAGS.index(tag) for tag in set(own)) for own in tags],
        }

    def _try(self, row: Row, tried: Try) -> Json:
        picked = tried.picked.sample if tried.picked else None
        return {"kind": tried.kind, "words": self._tries.headline(row, tried), "picked": picked}

    def _tags(self, row: Row, problem: int, tried: Sequence[Try]) -> Iterator[str]:
        outcomes, baseline = self._run.outcomes, self._run.summary.baseline
        score = round(outcomes[row.name].scores[problem], 9)
        yield _ALWAYS if score == 1 else _SOMETIMES if score else _NEVER
        if baseline in outcomes and (lead := score - round(outcomes[baseline].scores[problem], 9)):
            yield _BETTER if lead > 0 else _WORSE
        for seed, each in zip(self._tries.seeds(row), tried, strict=False):
            given = {grade.outcome for grade in ([each.picked] if each.picked else each.pool)}
            yield from (tag for outcome, tag in cells.APART.items() if outcome in given)
            first = row.stages[0]
            pool = self._tries.pool(first, problem, seed)[: self._tries.samples(row, first)]
            rollouts = {grade.outcome for grade in pool} - {None}
            if each.kind == "correct" and rollouts and "correct" not in rollouts:
                yield _RESCUED
            if each.kind == "wrong" and "correct" in rollouts:
                yield _MISSED

    def _delta(self, row: Row) -> float | None:
        """Returns the score from which the row's selector takes a step, if it has one."""
        run, stage = self._run, row.stages[-1]
        if stage in run.provenance:
            selector = run.provenance[stage].settings.get("selector")
            is_confident = isinstance(selector, dict) and selector.get("type") == "Confident"
            return selector.get("delta") if is_confident and selector else None
        return run.config.settings.get("delta") if stage in ("stitch", "above") else None

    def _pools(self, stage: str) -> dict[int, list[list[Json]]]:
        """Returns a stage's graded answers by problem and seed, or refuses if some are lost."""
        run, seeds = self._run, self._run.seeds_of(stage)
        grades = {
            (asked.problem, seed, grade.sample): grade
            for asked in run.questions
            for seed in seeds
            for grade in self._tries.pool(stage, asked.problem, seed)
        }
        in_full = self._shown_in_full(stage)
        views, answered = {}, set()
        for answer in run.answers(stage):
            answered.add(answer.problem)
            if answer.key in in_full:
                views[answer.key] = answer_view(answer, grades[answer.key], self._tries)
            elif answer.key in grades:
                views[answer.key] = verdict_view(grades[answer.key], self._tries)
        run.require_part(answered <= {key[0] for key in grades}, "records of grades.jsonl")
        run.require_part(len(views) == len(grades), f"records of {stage}.jsonl")
        pools: dict[int, list[list[Json]]] = {
            at: [[] for _ in seeds] for at in range(len(self._tried))
        }
        for problem, seed, sample in grades:
            pools[problem][seeds.index(seed)].append(views[problem, seed, sample])
        return pools

    def _shown_in_full(self, stage: str) -> set[tuple[int, int, int]]:
        """Returns each pool's first answers, its first right one, and those that a row picked."""
        seeds, problems = self._run.seeds_of(stage), range(len(self._tried))
        pools = len(problems) * sum(len(self._run.seeds_of(each)) for each in self._stages)
        most: int | None = max(_LEAST_TEXTS_A_POOL, _MOST_TEXTS // pools)
        if any(stage in row.stages and len(row.stages) > 1 for row in self._rows):
            most = None  # Any of them may be evidence.
        rows = [at for at, row in enumerate(self._rows) if row.stages[-1] == stage]
        shown = [each.picked for tried in self._tried for at in rows for each in tried[at]]
        for pool in (self._tries.pool(stage, at, seed) for at in problems for seed in seeds):
            shown += [
                *pool[:most],
                next((each for each in pool if each.outcome == "correct"), None),
            ]
        return {grade.key[1:] for grade in shown if grade}


def _raw(parts: Sequence[str | tuple[str, str]]) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in parts)
