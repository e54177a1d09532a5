"""Takes over the records of another run's stages whose settings are unchanged."""

from dlmjax.errors import require
from dlmjax.files import Json, read_json, user_path
from dlmjax.progress import say
from dlmjax.protocols.sampling import key_of
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.runs.folder import Run
from dlmjax.settings import Stitch


def other_run(settings: Stitch) -> Run | None:
    if not settings.from_run:
        return None
    folder = user_path(settings.from_run)
    config = read_json(folder / "config.json")
    require(config.get("stage_keys"), f"{folder} is not a stitching run")
    return Run(folder, config, settings.share)


def copy_unchanged(plan: Plan, other: Run, run: Run) -> None:
    theirs = other.config["stage_keys"]
    names = [name for name, key in plan.stage_keys().items() if theirs.get(name) == key]
    if plan.has_rollouts and "explore" not in names:
        say(f"The rollouts in {other.folder} have other settings, so they are made again.")
    # A problem whose records differ from ours has later stages that were made from other input.
    differing: set[int] = set()
    for name in names:
        own = {key_of(record): _content(record) for record in run.stage(name)}
        if name in ("explore", "score"):
            differing |= {
                record["problem"]
                for record in other.stage(name)
                if own.get(key_of(record), _content(record)) != _content(record)
            }
        say(f"Reusing {name} from {other.folder}")
        run.stage(name).append(
            record
            for record in other.stage(name)
            if key_of(record) not in own and record["problem"] not in differing
        )


def _content(record: Json) -> int:
    return hash(repr((record.get("text"), record.get("scores"))))
