"""Programs kept by source are reused without tracing, and only where that is safe."""

import os
from dataclasses import replace

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from dlmjax import Autoregressive, Draw, own_source, presets
from dlmjax.runtime import program_cache, programs
from tests.support import TINY, TINY_DIFFUSION, outcome, random_model

GREEDY = Autoregressive(length=4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Generates with a new model, and gives the outcome and whether anything was traced."""
    lowered, lower = [], programs.Programs._lower
    monkeypatch.setattr(programs.Programs, "_lower", lambda *a: lowered.append(1) or lower(*a))
    monkeypatch.setattr(program_cache, "_can_shelve", lambda device: True)
    monkeypatch.setattr(own_source, "__file__", str(tmp_path / "own_source.py"))
    monkeypatch.setattr(own_source, "_vouched", None)
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "layer.py").write_text("depth = 1")

    def generate(config=TINY, sampler=GREEDY):
        lowered.clear()
        [[generation]] = random_model(config).generate([[1, 2]], sampler)
        return outcome(generation), bool(lowered)

    # On a GPU, programs also pass through JAX's own cache; on a CPU they would not survive that.
    least_seconds = 0 if jax.default_backend() == "gpu" else 1e9
    before = dict(jax.config.values)
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": least_seconds,
    }

    def configure(values):
        for name in settings:
            jax.config.update(name, values[name])
        compilation_cache.reset_cache()

    configure(settings)
    yield generate
    configure(before)


def test_a_second_start_traces_nothing_unless_a_setting_differs(run, tmp_path):
    run()
    own_source.vouch()
    diffusion = TINY_DIFFUSION, presets.stitching(length=4, block_length=4)
    (greedy, _), (filled, _) = run(), run(*diffusion)
    assert (run(), run(*diffusion)) == ((greedy, False), (filled, False))
    sampled, was_traced = run(sampler=replace(GREEDY, draw=Draw(9.0)))
    assert was_traced and sampled != greedy

    for path in tmp_path.glob("by-source/*/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert (run(), run()) == ((greedy, True), (greedy, False))


def test_programs_are_kept_only_for_dlmjaxs_own_unchanged_source(run, tmp_path):
    run()
    own_source.vouch()
    os.utime(tmp_path / "models" / "layer.py", (0, 0))
    run()
    assert not (tmp_path / "by-source").exists()


def test_a_shelf_belongs_to_one_source_precision_and_set_of_flags(run, tmp_path, monkeypatch):
    def folder(precision="default"):
        own_source.vouch()
        return program_cache.open_shelf(random_model(TINY).programs.devices, precision).folder

    folders = [folder(), folder(), folder("highest")]
    (tmp_path / "models" / "layer.py").write_text("depth = 2")
    folders.append(folder())
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "false")
    assert folders[0] == folders[1] and len({*folders, folder()}) == 4


def test_only_the_shelves_used_last_are_kept(run, tmp_path):
    for age in range(10):
        (shelf := tmp_path / "by-source" / f"old-{age}").mkdir(parents=True)
        os.utime(shelf, (100 - age, 100 - age))
    own_source.vouch()
    assert [was_traced for _, was_traced in (run(), run())] == [True, False]
    assert sorted(path.name[-1] for path in tmp_path.glob("*/old-*")) == list("0123456")

    [own] = tmp_path.glob("by-source/[!o]*")
    os.utime(own, (0, 0))
    run()
    assert max(own.parent.iterdir(), key=os.path.getmtime) == own


def test_what_an_interrupted_pip_left_behind_does_no_harm(tmp_path, monkeypatch):
    (left := tmp_path / "~vidia_gone-1.dist-info").mkdir()
    (left / "METADATA").write_text("Name: nvidia-gone\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert f"jax {jax.__version__}" in program_cache._versions.__wrapped__()
