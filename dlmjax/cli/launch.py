"""What the two experiments' commands share: a dry run, a submission to Slurm, or the run itself."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dlmjax.cli import slurm
from dlmjax.protocols import setup
from dlmjax.runs.folder import require_usable
from dlmjax.runtime import devices, memory


def launch(
    options: Any, make_plan: Callable[[Any], setup.Plan], run_here: Callable[[Any], None]
) -> None:
    """`run_here` must be a module's own function, so that a job can import it."""
    models, why = setup.choose_models(options.models)
    if options.slurm and not options.models:  # The jobs' devices count, not this machine's.
        models, why = (
            ("paper", "since the jobs have GPUs")
            if options.gpus
            else ("small", "since the jobs have no GPU")
        )
    print(f"Models: {models}, {why}.", flush=True)
    if options.slurm:
        dtype = options.dtype or ("bfloat16" if options.gpus else "float32")
        options = replace(options, models=models, dtype=dtype)
    if options.dry_run:
        plan = make_plan(options)
        _print_plan(plan)
        if setup.has_all_weights(plan):
            print(f"Run folder: {_checked_folder(plan)}")
    elif options.slurm:
        slurm.require_cluster()
        # This fetches the weights here too, since a cluster's nodes often have no network.
        folder = _checked_folder(make_plan(options)).resolve()
        jobs = slurm.submit(run_here, replace(options, out=str(folder)))
        print(f"Submitted jobs {', '.join(job.job_id for job in jobs)}.\nRun folder: {folder}")
    else:
        run_here(options)


def _checked_folder(plan: setup.Plan) -> Path:
    folder = setup.folder_of(plan, identity := plan.identity())
    if plan.settings.slurm:
        identity.pop("device", None)
    require_usable(folder, identity)
    return folder


def _print_plan(plan: setup.Plan) -> None:
    settings, downloads = plan.settings, {}
    print(f"Problems: {settings.limit:,} of {settings.task}", end="")
    owned = sum(map(settings.share.owns, range(settings.limit)))
    print(f", {owned:,} of them in this shard." if settings.shard else ".")
    sizes = {
        role: memory.weight_bytes(c.config, settings.dtype) for role, c in plan.checkpoints.items()
    }
    for role, checkpoint in plan.checkpoints.items():
        downloads[checkpoint.name] = missing = checkpoint.source.bytes_to_fetch()
        fetching = f"{_size(missing)} to download" if missing else "nothing to download"
        print(f"{role}: {checkpoint.name}, {_size(sizes[role])} in {settings.dtype}, {fetching}.")
    most = max([*sizes.values(), sum(sizes[role] for role in plan.resident_together)])
    print(f"Downloads: {_size(sum(downloads.values()))} in all.")
    print(f"Memory: at most {_size(most)} of weights on each device; batches use the rest.")
    if settings.slurm:
        print(f"Slurm: {settings.shards} jobs of {settings.gpus} GPUs each.")
    else:
        print(f"Devices: {devices.count()} x {devices.name()}, {_size(devices.free_bytes())} free.")
        setup.require_room(plan)
    print("Settings:", *(f"--{name}={value}" for name, value in settings.flags().items()))


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
