"""Records do not depend on devices, shards or interruptions."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from dlmjax import DlmjaxError, own_source
from dlmjax.cli import slurm
from dlmjax.cli.launch import launch, run_here
from dlmjax.cli.main import main
from dlmjax.papers import compute_matching, stitching
from dlmjax.settings import ComputeMatch, Stitch
from tests.support import lasting_records

KILLS = int(os.environ.get("DLMJAX_KILLS", "1"))
DEVICES = os.environ.get("DLMJAX_DEVICES", "3").split(",")
EXPERIMENTS = {
    "stitch": (
        stitching.experiment,
        Stitch(
            models="small",
            task="countdown4",
            limit=5,
            samples=2,
            length=32,
            block_length=16,
            methods=("vote", "stitch"),
        ),
    ),
    "compute-match": (
        compute_matching.experiment,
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
    plan, settings = EXPERIMENTS[request.param]
    folder = tmp_path_factory.mktemp("unbroken")
    run_here(replace(settings, out=str(folder)), plan)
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
    plan, settings = EXPERIMENTS[unbroken[0]]
    settings = replace(settings, out=str(tmp_path))
    jobs = slurm.submit(run_here, plan, replace(settings, slurm=True, shards=3, gpus=0), 0, "local")
    assert [job.result() for job in jobs] == [None] * 3
    assert_same_run(tmp_path, unbroken)

    for path in [tmp_path / "summary.json", *tmp_path.glob("*.shard-1-of-3.jsonl")]:
        path.unlink()
    run_here(replace(settings, shard="3/3"), plan)
    assert not (tmp_path / "summary.json").exists()
    run_here(settings, plan)
    assert_same_run(tmp_path, unbroken)


def test_a_preempted_job_is_submitted_again_as_it_was():
    plan, settings = EXPERIMENTS["stitch"]
    job = slurm._Job(run_here, plan, gpus=0)
    again = job.checkpoint(settings)
    assert (again.function, again.args) == (job, (settings,))


@pytest.fixture
def in_job(monkeypatch):
    """Undoes what a job does to its process."""
    monkeypatch.setattr(own_source, "_snapshot", None)
    monkeypatch.setattr(own_source, "_has_run_user_code", False)
    monkeypatch.setattr(slurm, "claim_most_memory", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_a_job_may_use_the_commands_compiled_programs(in_job):
    seen = []
    slurm._Job(lambda *_: seen.append(own_source.digest()), None, gpus=0)(Stitch())
    assert seen[0] is not None


def test_a_job_that_asked_for_gpus_and_sees_none_stops(in_job, monkeypatch):
    ran = []
    job = slurm._Job(lambda *_: ran.append(True), None, gpus=1)
    monkeypatch.setattr("dlmjax.runtime.devices.has_accelerator", lambda: False)
    with pytest.raises(SystemExit, match="error: this job asked for GPUs, and JAX sees none"):
        job(Stitch())
    assert not ran
    monkeypatch.setattr("dlmjax.runtime.devices.has_accelerator", lambda: True)
    job(Stitch())
    assert ran


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Submits to an `sbatch` that runs nothing, and returns the lines of the jobs' script."""
    (sbatch := tmp_path / "sbatch").write_text("#!/bin/sh\necho Submitted batch job 7\n")
    sbatch.chmod(0o755)
    (tmp_path / "srun").symlink_to(sbatch)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def script_lines(*flags):
        flags = ["--models=small", "--limit=2", "--slurm", "--shards=2", *flags]
        assert main(["stitch", *flags, f"--out={tmp_path}/run"]) == 0
        [script] = (tmp_path / "run" / "slurm").glob("*_submission.sh")
        return script.read_text().splitlines()

    return script_lines


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["--mem=25GB"]),
        (["--sbatch=mem=64G"], ["--mem=64G"]),
        (["--sbatch=--mem-per-gpu=40G"], ["--mem-per-gpu=40G"]),
        (["--sbatch=mem-bind=local"], ["--mem-bind=local", "--mem=25GB"]),
    ],
)
def test_jobs_ask_for_memory_once(flags, expected, submitted):
    options = [line.removeprefix("#SBATCH ") for line in submitted(*flags)]
    assert sorted(each for each in options if each.startswith("--mem")) == expected


def test_a_jobs_memory_holds_its_weights():
    assert slurm.memory_gb(Stitch(slurm=True, cpus=1), 48 * 10**9) > 48 + 8


def test_a_job_does_not_wait_on_the_hub(submitted, tmp_path):
    """The hub's libraries read their variables once, and reading a job may import them."""
    exports = [line for line in submitted("--gpus=0") if line.startswith("export ")]
    program = f"""
import dataclasses, pickle
job = pickle.load(open({str(min(tmp_path.glob("run/slurm/*_submitted.pkl")))!r}, "rb"))
dataclasses.replace(job.function, run=lambda *_: None)(*job.args)
import datasets, huggingface_hub
assert huggingface_hub.constants.HF_HUB_OFFLINE and datasets.config.HF_HUB_OFFLINE
"""
    online = {name: value for name, value in os.environ.items() if "OFFLINE" not in name}
    script = "\n".join([*exports, shlex.join([sys.executable, "-c", program])])
    subprocess.run(["sh", "-c", script], env=online, check=True)


def test_slurm_without_sbatch_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DlmjaxError, match="sbatch"):
        launch(Stitch(slurm=True, gpus=0), stitching.experiment)
