"""Programs kept by source are reused without tracing, and only where that is safe."""

import os
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.compilation_cache import compilation_cache

from dlmjax import Autoregressive, Draw, own_source, presets
from dlmjax.decoding.fill_rules import LeftmostThen, Threshold
from dlmjax.runtime import program_cache, programs
from tests.support import TINY, TINY_DIFFUSION, outcome, random_model

GREEDY = Autoregressive(length=4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Generates with a new model, and gives the outcome and whether anything was traced."""
    lowered, lower = [], programs.Programs._lower
    monkeypatch.setattr(programs.Programs, "_lower", lambda *a: lowered.append(1) or lower(*a))
    monkeypatch.setattr(program_cache, "_can_save", lambda device: True)
    monkeypatch.setattr(own_source, "__file__", str(tmp_path / "own_source.py"))
    monkeypatch.setattr(own_source, "_snapshot", None)
    monkeypatch.setattr(own_source, "_has_run_user_code", False)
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
    own_source.take_snapshot()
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
    own_source.take_snapshot()
    os.utime(tmp_path / "models" / "layer.py", (0, 0))
    run()
    assert not (tmp_path / "by-source").exists()


def test_an_edited_fill_rule_of_a_users_never_gets_the_old_ones_program(run, tmp_path):
    def fill_order(first):
        @dataclass(frozen=True)
        class Rule:
            def __call__(self, block):
                return jnp.arange(4) == (first + block.passes) % 4

        sampler = presets.fastdllm_llada(length=4, block_length=4, cache="none")
        (_, _, order, *_), _ = run(TINY_DIFFUSION, replace(sampler, fill=LeftmostThen(Rule())))
        return order

    own_source.take_snapshot()
    assert (fill_order(0), fill_order(1)) == ([0, 1, 2, 3], [0, 3, 1, 2])
    assert not (tmp_path / "by-source").exists()


def test_only_plain_values_and_dlmjaxs_own_types_have_a_description():
    class Cutoff(float):
        pass

    namesake = type("Threshold", (Threshold,), {"__module__": Threshold.__module__})
    for foreign in (
        namesake(0.5),
        Threshold(Cutoff(0.5)),
        LeftmostThen(lambda block: block.masked),
    ):
        assert program_cache.describe({"rules": (Threshold(0.5), foreign)}) is None
    own = [presets.dream(alg_temp=0.1), presets.dream(alg_temp=0.2), presets.llada2(), TINY]
    assert len(set(map(program_cache.describe, own)) - {None}) == 4


def test_nothing_is_kept_or_reused_once_a_users_script_has_run(run):
    own_source.take_snapshot()
    assert [was_traced for _, was_traced in (run(), run())] == [True, False]
    own_source.note_user_code()
    own_source.take_snapshot()
    assert [was_traced for _, was_traced in (run(), run())] == [True, True]


def test_a_folder_belongs_to_one_source_precision_and_set_of_flags(run, tmp_path, monkeypatch):
    def folder(precision="default"):
        own_source.take_snapshot()
        return program_cache.open_cache(jax.local_devices(), precision, []).folder

    folders = [folder(), folder(), folder("highest")]
    (tmp_path / "models" / "layer.py").write_text("depth = 2")
    folders.append(folder())
    (tmp_path / "anywhere_else.py").write_text("rule = 1")
    folders.append(folder())
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "false")
    assert folders[0] == folders[1] and len({*folders, folder()}) == 5


def test_only_the_folders_used_last_are_kept(run, tmp_path):
    for age in range(10):
        (old := tmp_path / "by-source" / f"old-{age}").mkdir(parents=True)
        os.utime(old, (100 - age, 100 - age))
    own_source.take_snapshot()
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


@pytest.mark.parametrize(("copies", "tunes"), [(4, False), (6, True)])
def test_kernels_are_tuned_only_with_room_for_copies_of_the_weights(copies, tunes, monkeypatch):
    model, options, compile_ = random_model(TINY), [], jax.stages.Lowered.compile
    largest = max(weight.nbytes for weight in model.weights.values())
    monkeypatch.setattr(programs.devices, "free_bytes", lambda on: copies * largest)
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda *each: options.append(each[1]) or compile_(*each)
    )
    model.logits([1, 2, 3])
    assert ["xla_gpu_autotune_level" not in each for each in options] == [tunes]
