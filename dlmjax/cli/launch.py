"""What the experiments' commands share: a dry run, a submission to Slurm, or the run itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dlmjax.cli import slurm
from dlmjax.cli.console import show_result
from dlmjax.errors import printable
from dlmjax.evaluation.execution import Execution
from dlmjax.evaluation.experiment import Experiment
from dlmjax.papers.models import choose_models
from dlmjax.papers.released import recognise
from dlmjax.runtime import devices, memory

Planner = Callable[[Any], Experiment]
"""Makes an experiment of its settings. It must be a module's own function, for a job to import."""


def launch(options: Any, plan: Planner) -> None:
    """Does what the options ask with the experiment."""
    if hasattr(options, "models"):
        models, why = choose_models(options.models)
        if options.slurm and not options.models:  # The jobs' devices count, not this machine's.
            models = "paper" if options.gpus else "small"
            why = f"since the jobs have {'GPUs' if options.gpus else 'no GPU'}"
        print(f"Models: {models}, {why}.", flush=True)
        options = replace(options, models=models)
    if options.slurm:
        options = replace(
            options, dtype=options.dtype or ("bfloat16" if options.gpus else "float32")
        )
    if options.dry_run:
        execution = Execution(plan(options), recognise)
        _print_plan(execution)
        if execution.has_all_weights:
            execution.check_folder()
            print(printable(f"Run folder: {execution.folder}"))
    elif options.slurm:
        slurm.require_cluster()
        execution = Execution(plan(options), recognise)
        execution.check_folder()  # This fetches the weights, since nodes often have no network.
        options = replace(options, out=str(execution.folder.resolve()))
        jobs = slurm.submit(run_here, plan, options, _most_weight_bytes(execution.experiment))
        print(f"Submitted jobs {', '.join(job.job_id for job in jobs)}.")
        print(printable(f"Run folder: {options.out}"))
    else:
        run_here(options, plan)


def run_here(options: Any, plan: Planner) -> None:
    execution = Execution(plan(options), recognise)
    is_complete = execution.run()  # First, since naming the folder fetches the weights.
    show_result(execution.folder, is_complete=is_complete)


def _print_plan(execution: Execution) -> None:
    experiment, settings, downloads = execution.experiment, execution.settings, {}
    count = len(experiment.graph.setup.problems)
    owned = f", {len(settings.share.problems(count)):,} of them in this shard" * bool(
        settings.shard
    )
    lines = [
        f"Problems: {count:,} of {settings.task}{owned}.",
        f"Rows: {', '.join(experiment.rows)}.",
    ]
    for role, checkpoint in experiment.checkpoints.items():
        downloads[checkpoint.name] = missing = checkpoint.source.bytes_to_fetch()
        size = _size(memory.weight_bytes(checkpoint.config, str(settings.dtype)))
        fetching = f"{_size(missing)} to download" if missing else "nothing to download"
        name = f"{role}: " * (role != checkpoint.name) + checkpoint.name
        lines.append(f"{name}, {size} in {settings.dtype}, {fetching}.")
    most = _most_weight_bytes(experiment)
    lines.append(f"Downloads: {_size(sum(downloads.values()))} in all.")
    lines.append(f"Memory: at most {_size(most)} of weights on each device; batches use the rest.")
    if settings.slurm:
        memory_gb = slurm.memory_gb(settings, most)
        asked = f" and {memory_gb} GB" * bool(memory_gb)
        lines.append(f"Slurm: {settings.shards} jobs, each of {settings.gpus} GPUs{asked}.")
    else:
        lines.append(
            f"Devices: {devices.count()} x {devices.name()}, {_size(devices.free_bytes())} free."
        )
    print(printable("\n".join([*lines, " ".join(["Settings:", *settings.flags()])])))
    if not settings.slurm:
        execution.require_room()


def _most_weight_bytes(experiment: Experiment) -> int:
    dtype = str(experiment.settings.dtype)
    sets = experiment.resident_models()
    return max(sum(memory.weight_bytes(each.config, dtype) for each in models) for models in sets)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
