"""Runs the sweeps behind the two papers' tables and figures.

dlmjax reproduce --what=stitch-table2 --limit=20
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from dlmjax.errors import require
from dlmjax.files import user_path
from dlmjax.papers import catalogue
from dlmjax.settings import (
    BATCH_HELP,
    DTYPE_HELP,
    KEEP_HELP,
    MODELS_HELP,
    ComputeMatch,
    Grading,
    Stitch,
    flag_value,
    setting,
)

_OWN = ("what", "out", "dry_run", "data", "model")


@dataclass(frozen=True, kw_only=True)
class Options(Grading):
    what: tuple[str, ...] = setting((), f"Any of {', '.join(catalogue.NAMES)}.")
    models: str | None = setting(None, MODELS_HELP)
    out: str | None = setting(None, "The folder. Default: under runs/, named from the settings.")
    limit: int | None = setting(None, "Use the first N problems of each task.")
    seeds: tuple[int, ...] = setting((), "Sampling seeds. Default: each experiment's own.")
    max_k: int | None = setting(
        None, "Compute matching's samples a seed; raising it extends a run."
    )
    data: list[str] | None = setting(None, "TASK=FILE reads that task's problems from a file.")
    model: list[str] | None = setting(None, "HUB_ID=FOLDER reads that model from a checkpoint.")
    dtype: str | None = setting(None, DTYPE_HELP)
    batch_size: int | None = setting(None, BATCH_HELP)
    shard: str | None = setting(
        None, "I/N runs the I-th of N shares of every run's problems.", topic="Cluster"
    )
    keep_records: bool = setting(False, KEEP_HELP)
    dry_run: bool = setting(False, "Print the command of each run, and stop.")


def run(options: Options) -> None:
    from dlmjax.cli.console import show
    from dlmjax.papers import outputs
    from dlmjax.papers.models import choose_models
    from dlmjax.papers.results import Results
    from dlmjax.papers.sweep import Sweep

    models, why = choose_models(options.models)
    exhibits, folder = catalogue.select(options.what, models), _folder(options, models)
    shared = {k: v for k, v in vars(options).items() if k not in _OWN and v not in (None, ())}
    data, stand_ins = _pairs("data", options.data), _pairs("model", options.model)
    sweep = Sweep(exhibits.values(), folder, shared | {"models": models}, data, stand_ins)
    print(f"Models: {models}, {why}.", flush=True)
    if options.dry_run:
        print(*map(_command, sweep.runs.values()), sep="\n")
        return
    for name, exhibit in exhibits.items():
        outputs.require_ours(exhibit, folder / name)
    for name, exhibit in exhibits.items():
        print()
        if sweep.run(exhibit):
            show(outputs.write(Results(exhibit, sweep), folder / name))
            print(f"Files: {folder / name}.*", flush=True)
        else:
            print(f"{name} waits for other shards. Once all are done, run again without --shard.")


def _folder(options: Options, models: str) -> Path:
    if options.out:
        return user_path(options.out)
    given = {
        "limit": options.limit,
        "seeds": flag_value(options.seeds),
        "dtype": options.dtype,
    }
    parts = (f"{name}={value}" for name, value in given.items() if value)
    return Path("runs", "-".join(["reproduce", models, *parts]))


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = [each.partition("=")[::2] for each in given or ()]
    require(all(map(all, pairs)), f"--{flag} must be NAME=PATH")
    return dict(pairs)


def _command(settings: ComputeMatch | Stitch) -> str:
    defaults = type(settings)().flags()
    flags = [flag for flag in settings.flags() if flag not in defaults]
    name = "stitch" if isinstance(settings, Stitch) else "compute-match"
    return shlex.join(["dlmjax", name, *flags, f"--out={settings.out}"])
