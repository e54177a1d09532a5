import gc
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

import dlmjax
from tests.support import GOLDEN, SMALL_STITCH, run_experiment

pytest_plugins = ["tests.skips"]

# Most of the suite's time goes to compiling toy models, which this does in a third of the time.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    slow = Path(__file__).with_name("slow.txt").read_text().splitlines()
    for item in items:
        if f"{item.path.name}::{item.name}" in slow:
            item.add_marker("slow")


def pytest_collection_finish():
    """Keeps the objects of PyTorch and the other imports out of every later garbage collection."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def golden_models(tmp_path_factory):
    names = ("dream", "llada", "llada2_moe", "sdar", "a2d_qwen3")
    folders = {name: GOLDEN / name for name in names}
    folders["a2d_qwen3"] = tmp_path_factory.mktemp("golden") / "a2d_qwen3-mdlm"  # Its name decides.
    folders["a2d_qwen3"].symlink_to(GOLDEN.resolve() / "a2d_qwen3")
    return {name: dlmjax.load(folder, dtype="float32") for name, folder in folders.items()}


@pytest.fixture(scope="session")
def llada(golden_models):
    return golden_models["llada"]


@pytest.fixture(scope="session")
def small_qwen():
    return dlmjax.load("small-qwen", dtype="float32")


@pytest.fixture(scope="session")
def small_dream():
    return dlmjax.load("small-dream", dtype="float32")


@pytest.fixture(scope="session")
def stitch_run(tmp_path_factory):
    """A finished run's folder and summary. Its users share the `stitch` group, so it runs once."""
    return run_experiment(replace(SMALL_STITCH, out=str(tmp_path_factory.mktemp("stitch"))))
