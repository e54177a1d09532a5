"""Programs kept by source are reused without tracing, and only where that is safe."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dlmjax import Autoregressive, Draw, own_source, presets
from dlmjax.runtime import program_cache, programs
from tests.support import TINY, TINY_DIFFUSION, outcome, random_model

GREEDY = Autoregressive(length=4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Generates with a new model, and gives the outcome and whether anything was traced."""
    lowered, lower = [], programs.Programs._lower
    monkeypatch.setattr(programs.Programs, "_lower", lambda *a: lowered.append(1) or lower(*a))
    monkeypatch.setattr(program_cache, "devices", SimpleNamespace(has_accelerator=lambda: True))
    monkeypatch.setattr(program_cache, "_folder", lambda: str(tmp_path))
    monkeypatch.setattr(own_source, "__file__", str(tmp_path / "own_source.py"))
    monkeypatch.setattr(own_source, "_vouched", None)
    (tmp_path / "model.py").write_text("depth = 1")

    def generate(config=TINY, sampler=GREEDY):
        lowered.clear()
        [[generation]] = random_model(config).generate([[1, 2]], sampler)
        return outcome(generation), bool(lowered)

    return generate


def test_a_second_start_traces_nothing_unless_a_setting_differs(run, tmp_path):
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
    (tmp_path / "model.py").write_text("depth = 2")
    run()
    assert not (tmp_path / "by-source").exists()


def test_a_shelf_belongs_to_one_source_precision_and_set_of_flags(run, tmp_path, monkeypatch):
    def folder(precision="default"):
        own_source.vouch()
        return program_cache.open_shelf(random_model(TINY).programs.devices, precision).folder

    folders = [folder(), folder(), folder("highest")]
    (tmp_path / "model.py").write_text("depth = 2")
    folders.append(folder())
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "false")
    assert folders[0] == folders[1] and len({*folders, folder()}) == 4
