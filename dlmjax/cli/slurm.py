"""Submits an experiment's shards through submitit. The jobs share only the run folder."""

import importlib.util
import shutil
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from dlmjax import own_source
from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.machine import claim_most_memory
from dlmjax.runs.folder import CLUSTER_LOGS
from dlmjax.settings import Launch

# Every requeue goes on where the job stopped, so this only bounds a run that makes no progress.
_MOST_TIMEOUTS = 50


@dataclass(frozen=True)
class _Job:
    run: Callable[[Any], object]

    def __call__(self, options: Launch) -> None:
        own_source.take_snapshot()  # A job is a new process, whatever submitted it.
        claim_most_memory()
        self.run(options)

    def checkpoint(self, options: Launch) -> Any:
        """submitit calls this on pre-emption and at the time limit, and requeues the result."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, options)


def require_cluster() -> None:
    has_extra = importlib.util.find_spec("submitit")
    require(has_extra, "--slurm needs submitit: install dlmjax with its `slurm` extra")
    require(shutil.which("sbatch"), "--slurm needs Slurm's sbatch, which is not on the PATH")


def submit(run: Callable[[Any], object], options: Launch, cluster: str = "slurm") -> list[Any]:
    """`cluster="local"` runs the shards as processes on this machine."""
    import submitit

    extra = {}
    for option in options.sbatch or ():
        name, _, value = option.lstrip("-").partition("=")
        extra[name] = value or True
    logs = Path(str(options.out), CLUSTER_LOGS)
    executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(
        name="dlmjax",
        timeout_min=options.minutes,
        cpus_per_task=options.cpus,
        gpus_per_node=options.gpus or None,
        slurm_partition=options.partition,
        slurm_array_parallelism=options.shards,
        slurm_signal_delay_s=30,
        slurm_additional_parameters={"requeue": True} | extra,
    )
    in_job: Any = {each.name: each.default for each in fields(Launch)} | {"out": options.out}
    shards = [
        replace(options, **in_job | {"shard": f"{number}/{options.shards}"})
        for number in range(options.shards)
    ]
    try:
        return executor.map_array(_Job(run), shards)
    except submitit.core.utils.FailedJobError as error:
        raise DlmjaxError(f"Slurm refused the jobs: {one_line(error)}") from error
