"""Records do not depend on devices, shards or interruptions."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from dlmjax import DlmjaxError, own_source
from dlmjax.cli import compute_match, slurm, stitch
from dlmjax.settings import ComputeMatch, Stitch
from tests.support import lasting_records

KILLS = int(os.environ.get("DLMJAX_KILLS", "1"))
DEVICES = os.environ.get("DLMJAX_DEVICES", "3").split(",")
EXPERIMENTS = {
    "stitch": (
        stitch,
        Stitch(
            models="small",
            limit=5,
            samples=2,
            length=32,
            block_length=16,
            methods=("vote", "stitch"),
        ),
    ),
    "compute-match": (
        compute_match,
        ComputeMatch(
            models="small", limit=5, calibration_problems=1, max_k=2, seeds=(1,), length=24, steps=1
        ),
    ),
}


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in EXPERIMENTS]
)
def unbroken(request, tmp_path_factory):
    """The command's name, and the folder of its run on one device."""
    command, settings = EXPERIMENTS[request.param]
    folder = tmp_path_factory.mktemp("unbroken")
    command.run_here(replace(settings, out=str(folder)))
    return request.param, folder


def start(unbroken, out, devices=1):
    """The saved flags alone repeat a run."""
    name, folder = unbroken
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    command = [
        sys.executable,
        "-m",
        "dlmjax",
        name,
        f"--flagfile={folder}/flags.txt",
        f"--out={out}",
    ]
    return subprocess.Popen(
        command, env=os.environ | {"XLA_FLAGS": flags}, stdout=subprocess.DEVNULL
    )


def assert_same_run(folder, unbroken):
    assert lasting_records(folder) == lasting_records(unbroken[1])
    found, expected = (
        json.loads((each / "summary.json").read_text()) for each in (folder, unbroken[1])
    )
    for row, other in zip(found["rows"], expected["rows"], strict=True):
        if row.get("budget", "flops") == "flops":
            assert row | {"seconds": 0} == other | {"seconds": 0}


def written(folder):
    return sum(path.stat().st_size for path in folder.glob("*.jsonl") if path.stem != "grades")


@pytest.mark.parametrize("devices", DEVICES)
def test_killed_runs_go_on_with_more_devices_to_the_same_records(unbroken, devices, tmp_path):
    moments, whole, kills = random.Random(0), written(unbroken[1]), 0
    while kills < KILLS:
        process, goal = start(unbroken, tmp_path), moments.uniform(written(tmp_path), whole)
        while process.poll() is None and written(tmp_path) <= goal:
            time.sleep(0.005)
        time.sleep(moments.uniform(0, 0.1))
        process.send_signal(moments.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        process.wait()
        if (tmp_path / "summary.json").exists():  # It got away, so begin again.
            assert_same_run(tmp_path, unbroken)
            shutil.rmtree(tmp_path)
        else:
            kills += 1
    with (tmp_path / "problems.jsonl").open("a") as torn:
        torn.write('{"problem": 0, "que')
    assert start(unbroken, tmp_path, devices).wait() == 0
    assert json.loads((tmp_path / "config.json").read_text())["device_count"] == int(devices)
    assert_same_run(tmp_path, unbroken)


def test_shards_through_submitit_and_a_dead_one_made_good_later(unbroken, tmp_path):
    command, settings = EXPERIMENTS[unbroken[0]]
    settings = replace(settings, out=str(tmp_path))
    jobs = slurm.submit(command.run_here, replace(settings, slurm=True, shards=3, gpus=0), "local")
    assert [job.result() for job in jobs] == [None] * 3
    assert_same_run(tmp_path, unbroken)

    for path in [tmp_path / "summary.json", *tmp_path.glob("*.shard-1-of-3.jsonl")]:
        path.unlink()
    command.run_here(replace(settings, shard="3/3"))
    assert not (tmp_path / "summary.json").exists()
    command.run_here(settings)
    assert_same_run(tmp_path, unbroken)


def test_a_preempted_job_is_submitted_again_as_it_was():
    _, settings = EXPERIMENTS["stitch"]
    job = slurm._Job(stitch.run_here)
    again = job.checkpoint(settings)
    assert (again.function, again.args) == (job, (settings,))


def test_a_job_may_use_the_commands_compiled_programs(monkeypatch):
    monkeypatch.setattr(own_source, "_snapshot", None)
    monkeypatch.setattr(slurm, "claim_most_memory", lambda: None)
    seen = []
    slurm._Job(lambda _: seen.append(own_source.digest()))(Stitch())
    assert seen[0] is not None


def test_slurm_without_sbatch_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DlmjaxError, match="sbatch"):
        stitch.run(Stitch(slurm=True, gpus=0))
