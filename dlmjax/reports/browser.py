"""What the problem browser of a stitching report shows, for the run's first seed."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from dlmjax.files import Json
from dlmjax.reports.finished_run import SOLVED, FinishedRun
from dlmjax.settings import SEEDLESS

_BY_PREFERENCE = ("stitch", "above", "best_cot", "all_cot", "solver_alone", "rsd", "no_evidence")


def shown_method(run: FinishedRun) -> str:
    """The one whose evidence, prompt and outcome the browser follows."""
    return next(method for method in (*_BY_PREFERENCE, *run.rows) if method in run.rows)


def problems(run: FinishedRun) -> Iterator[Json]:
    method = shown_method(run)

    def on_first_seed(stage: str) -> Iterator[Json]:
        for record in run.stage(stage):
            if record["seed"] == run.summary["seeds"][0] or record.get("stage", stage) in SEEDLESS:
                yield record

    def by_problem(stage: str) -> dict[int, dict[int, Json]]:
        found: dict[int, dict[int, Json]] = defaultdict(dict)
        for record in on_first_seed(stage):
            found[record["problem"]][record["sample"]] = record | {"ids": None}
        return found

    explored, scored, solved = map(by_problem, ("explore", "score", method))
    grades = {
        (each["stage"], each["problem"], each["sample"]): each for each in on_first_seed("grades")
    }
    for number, asked in enumerate(run.questions):
        solution = solved[number].get(0, {})
        rollouts = [
            _rollout(record, scored[number].get(sample, {}), solution)
            | _outcome(grades.get(("explore", number, sample), {}))
            for sample, record in sorted(explored[number].items())
        ]
        answer = _outcome(grades.get((method, number, 0), {}))
        is_solved = run.outcomes[method]["scores"][number] >= SOLVED
        yield {
            "question": asked["question"],
            "gold": str(asked["gold"]),
            "tags": _tags(answer["outcome"] or ("correct" if is_solved else "wrong"), rollouts),
            "rollouts": rollouts,
            "solution": answer | {key: solution.get(key) for key in ("prompt", "text")},
            "methods": [
                [name, each["scores"][number], each["answers"][number]]
                for name, each in run.outcomes.items()
            ],
        }


def _outcome(grade: Json) -> Json:
    return {key: grade.get(key) for key in ("outcome", "answer")}


def _tags(outcome: str, rollouts: list[Json]) -> list[str]:
    tags = ["right" if outcome == "correct" else "not right"]
    if outcome not in ("correct", "wrong"):
        tags.append(outcome.replace("_", " "))
    outcomes = {rollout["outcome"] for rollout in rollouts} - {None}
    if outcome == "correct" and outcomes and "correct" not in outcomes:
        tags.append("right, though no rollout was")
    if outcome != "correct" and "correct" in outcomes:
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
