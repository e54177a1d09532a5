"""Takes over the records of another run's stages whose settings are unchanged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dlmjax.errors import require
from dlmjax.files import Json, read_json, user_path
from dlmjax.progress import say
from dlmjax.protocols.sampling import key_of
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.runs.folder import Run

# A rollout does not depend on how many others there are.
_OF_ANY_POOL = ("explore", "score", "single")


def other_runs(plan: Plan, earlier: Sequence[Path]) -> list[Run]:
    settings = plan.settings
    named = [user_path(settings.from_run)] if settings.from_run else []
    runs = [
        Run(each, read_json(each / "config.json"), settings.share) for each in (*named, *earlier)
    ]
    for run in runs:
        require(run.config.get("stage_keys"), f"{run.folder} is not a stitching run")
    return runs


def copy_unchanged(plan: Plan, other: Run, run: Run) -> None:
    names = _unchanged(plan, other)
    if plan.settings.from_run and plan.has_rollouts and "explore" not in names:
        say(f"The rollouts in {other.folder} have other settings, so they are made again.")

    def theirs(name: str) -> Iterator[Json]:
        return (r for r in other.stage(name) if plan.given or r["sample"] < plan.settings.samples)

    # A problem whose records differ from ours has later stages that were made from other input.
    differing: set[int] = set()
    for name in names:
        own = {key_of(record): _content(record) for record in run.stage(name)}
        if name in ("explore", "score"):
            differing |= {
                record["problem"]
                for record in theirs(name)
                if own.get(key_of(record), _content(record)) != _content(record)
            }
        if new := [
            r for r in theirs(name) if key_of(r) not in own and r["problem"] not in differing
        ]:
            say(f"Reusing {name} from {other.folder}")
            run.stage(name).append(new)


def _unchanged(plan: Plan, other: Run) -> list[str]:
    theirs, samples = other.config["stage_keys"], other.config["settings"]["samples"]
    resized = replace(plan, settings=replace(plan.settings, samples=samples)).stage_keys()
    keys = plan.stage_keys() | {name: resized[name] for name in _OF_ANY_POOL if name in resized}
    wanted = {"score", *plan.answer_draws()}
    return [name for name, key in keys.items() if name in wanted and theirs.get(name) == key]


def _content(record: Json) -> int:
    return hash(repr((record.get("text"), record.get("scores"))))
