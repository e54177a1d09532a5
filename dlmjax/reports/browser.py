"""What the problem browser of a stitching report shows, for the run's first seed."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from dlmjax.files import Json
from dlmjax.reports.finished_run import SOLVED, FinishedRun

_WITH_EVIDENCE = ("stitch", "above", "best_cot", "all_cot")
_WITHOUT_EVIDENCE = ("solver_alone", "rsd", "no_evidence", "single")


def shown_method(run: FinishedRun) -> str:
    """The one whose evidence, prompt and outcome the browser follows."""
    return next(m for m in (*_WITH_EVIDENCE, *_WITHOUT_EVIDENCE, *run.rows) if m in run.rows)


def problems(run: FinishedRun) -> Iterator[Json]:
    method, seed = shown_method(run), run.summary["seeds"][0]

    def by_problem(stage: str) -> dict[int, dict[int, Json]]:
        found: dict[int, dict[int, Json]] = defaultdict(dict)
        for record in run.stage(stage):
            if record["seed"] == seed or stage in _WITHOUT_EVIDENCE[:-1]:
                record.pop("ids", None)
                found[record["problem"]][record["sample"]] = record
        return found

    explored, scored, solved = map(by_problem, ("explore", "score", method))
    grades = {
        (each["stage"], each["problem"], each["sample"]): each
        for each in run.stage("grades")
        if each["seed"] == seed or each["stage"] in _WITHOUT_EVIDENCE[:-1]
    }
    for number, asked in enumerate(run.questions):
        solution = solved[number].get(0, {})
        rollouts = [
            _rollout(record, scored[number].get(sample, {}), solution)
            | _verdict(grades.get(("explore", number, sample), {}))
            for sample, record in sorted(explored[number].items())
        ]
        answer = _verdict(grades.get((method, number, 0), {}))
        is_solved = run.outcomes[method]["scores"][number] >= SOLVED
        yield {
            "question": asked["question"],
            "gold": str(asked["gold"]),
            "tags": _tags(answer["verdict"] or ("correct" if is_solved else "wrong"), rollouts),
            "rollouts": rollouts,
            "solution": answer | {key: solution.get(key) for key in ("prompt", "text")},
            "methods": [
                [name, each["scores"][number], each["answers"][number]]
                for name, each in run.outcomes.items()
            ],
        }


def _verdict(grade: Json) -> Json:
    return {key: grade.get(key) for key in ("verdict", "answer")}


def _tags(verdict: str, rollouts: list[Json]) -> list[str]:
    tags = ["right" if verdict == "correct" else "not right"]
    if verdict not in ("correct", "wrong"):
        tags.append(verdict.replace("_", " "))
    verdicts = {rollout["verdict"] for rollout in rollouts}
    if verdict == "correct" and "wrong" in verdicts and "correct" not in verdicts:
        tags.append("right, though no rollout was")
    if verdict != "correct" and "correct" in verdicts:
        tags.append("not right, though a rollout was")
    return tags


def _rollout(record: Json, scored: Json, solution: Json) -> Json:
    text, steps = record["text"], scored.get("steps", [])
    uses = {
        number: use
        for use in ("evidence", "dropped")
        for sample, number in solution.get(use, ())
        if sample == record["sample"]
    }
    scores = scored.get("scores") or [None] * len(steps)
    shown: Json = {
        "steps": [
            [step, score and round(score, 4), uses.get(number)]
            for number, (step, score) in enumerate(zip(steps, scores, strict=True))
        ]
    }
    if "token_lengths" not in record:
        return shown | {"tokens": [text], "order": None}
    ends = [0, *(end for end in accumulate(record["token_lengths"]) if end < len(text)), len(text)]
    tokens = [text[start:end] for start, end in pairwise(ends)]
    return shown | {"tokens": tokens, "order": record["fill_order"][: len(tokens)]}
