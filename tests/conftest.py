import os

import pytest
from hypothesis import settings

import dlmjax
from tests.support import GOLDEN

# Most of the suite's time goes to compiling toy models, and this saves a third of that.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def golden_models():
    return {name: dlmjax.load(GOLDEN / name, dtype="float32") for name in ("dream", "llada")}


@pytest.fixture(scope="session")
def llada(golden_models):
    return golden_models["llada"]


@pytest.fixture(scope="session")
def small_qwen():
    return dlmjax.load("small-qwen", dtype="float32")


@pytest.fixture(scope="session")
def small_dream():
    return dlmjax.load("small-dream", dtype="float32")
