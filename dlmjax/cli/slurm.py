"""Submits an experiment's shards through submitit. The jobs share only the run folder."""

import importlib.util
import math
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlmjax import own_source
from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.machine import claim_most_memory
from dlmjax.runs.folder import CLUSTER_LOGS
from dlmjax.settings import SLURM_ONLY, Running

# Every requeue goes on where the job stopped, so this only bounds a run that makes no progress.
_MOST_TIMEOUTS = 50
# Estimates of a job's host memory: Python, JAX and the records; a compiler's or a grader's work on
# each core; and the weights, with the layers that are being read.
_BASE_GB = 8
_GB_FOR_A_CORE = 2
_WEIGHT_COPIES = 1.25
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")


@dataclass(frozen=True)
class _Job:
    """What each of the array's jobs calls, in a new process."""

    run: Callable[[Any, Any], object]
    plan: object
    gpus: int

    def __call__(self, options: Running) -> None:
        own_source.take_snapshot()
        claim_most_memory()
        # Submitting fetched all files, and asking the hub about them could wait for minutes.
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
        from dlmjax.runtime import devices

        try:
            require(
                not self.gpus or devices.has_accelerator(),
                "this job asked for GPUs, and JAX sees none: install dlmjax's `cuda` extra, or "
                "check the node's driver",
            )
            self.run(options, self.plan)
        except DlmjaxError as error:
            sys.exit(f"error: {one_line(error)}")

    def checkpoint(self, options: Running) -> Any:
        """submitit calls this on pre-emption and at the time limit, and requeues the result."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, options)


def require_cluster() -> None:
    has_extra = importlib.util.find_spec("submitit")
    require(has_extra, "--slurm needs submitit: install dlmjax with its `slurm` extra")
    require(shutil.which("sbatch"), "--slurm needs Slurm's sbatch, which is not on the PATH")


def memory_gb(options: Running, weight_bytes: int) -> int | None:
    """Returns the host memory that a job asks for, unless --sbatch says how much."""
    if any(name.replace("_", "-") in _MEMORY_OPTIONS for name in _sbatch_options(options)):
        return None
    return _BASE_GB + _GB_FOR_A_CORE * options.cpus + math.ceil(_WEIGHT_COPIES * weight_bytes / 1e9)


def submit(
    run: Callable[[Any, Any], object],
    plan: object,
    options: Running,
    weight_bytes: int,
    cluster: str = "slurm",
) -> list[Any]:
    """Submits a job for each shard. `cluster="local"` runs them as processes on this machine."""
    import submitit

    logs = Path(str(options.out), CLUSTER_LOGS)
    executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(
        name="dlmjax",
        timeout_min=options.minutes,
        mem_gb=memory_gb(options, weight_bytes),
        cpus_per_task=options.cpus,
        gpus_per_node=options.gpus or None,
        slurm_partition=options.partition,
        slurm_array_parallelism=options.shards,
        slurm_signal_delay_s=30,
        slurm_additional_parameters={"requeue": True} | _sbatch_options(options),
    )
    in_job: Any = {name: getattr(Running, name) for name in ("slurm", *SLURM_ONLY)}
    shards = [
        replace(options, **in_job | {"shard": f"{number}/{options.shards}"})
        for number in range(options.shards)
    ]
    try:
        return executor.map_array(_Job(run, plan, options.gpus), shards)
    except submitit.core.utils.FailedJobError as error:
        raise DlmjaxError(f"Slurm refused the jobs: {one_line(error)}") from error


def _sbatch_options(options: Running) -> dict[str, object]:
    pairs = (option.lstrip("-").partition("=") for option in options.sbatch or ())
    return {name: value or True for name, _, value in pairs}
