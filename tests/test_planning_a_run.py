"""Dry runs, and the refusals that come before any weights are fetched or loaded."""

import shutil
from types import SimpleNamespace

import huggingface_hub.errors
import pytest

from dlmjax import Model
from dlmjax.checkpoints.sources import BUNDLED
from dlmjax.cli.main import main
from dlmjax.runtime import devices

FLAGS = ["stitch", "--models=small", "--limit=3", "--solver=someone/solver"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in hub with one model, whose weights must not be fetched."""
    snapshot = tmp_path / "snapshots" / ("0" * 40)
    shutil.copytree(BUNDLED / "small-qwen", snapshot, ignore=shutil.ignore_patterns("model*"))

    def snapshot_download(repository, revision, allow_patterns, dry_run=False, **_):
        assert dry_run or "model.safetensors" not in allow_patterns
        size = 15_200_000_000
        return [SimpleNamespace(filename="model.safetensors", file_size=size, will_download=True)]

    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: snapshot / "config.json"
    )
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.delattr(Model, "from_checkpoint")
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    yield
    assert not list((tmp_path / "home").iterdir())


def test_a_dry_run_prints_the_plan(hub, capsys):
    assert main([*FLAGS, "--dry_run", "--latency", "--shard=2/2"]) == 0
    printed = capsys.readouterr().out
    assert "Problems: 3 of linked_sums, 2 of them in this shard." in printed
    assert "solver_alone, repair." in printed
    assert "solver: someone/solver, 11 MB in float32, 15.2 GB to download." in printed
    assert "Memory: at most 33 MB" in printed
    assert "--threshold=0.5" in printed


@pytest.mark.parametrize(
    ("free", "flags", "names"),
    [(5e6, [], "small-llada take"), (2e7, ["--latency"], "and someone/solver take")],
)
def test_models_that_will_not_fit_are_refused(hub, free, flags, names, monkeypatch, capsys):
    monkeypatch.setattr(devices, "free_bytes", lambda on=None: int(free))
    assert main(FLAGS + flags) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert names in line
    assert "--dtype=bfloat16" in line


class Gated(huggingface_hub.errors.GatedRepoError):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("error", "message"), [(Gated(), "is gated"), (OSError("no\nroute"), "hub: no route")]
)
def test_a_gated_or_unreachable_repository_is_named(hub, error, message, monkeypatch, capsys):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    assert main(FLAGS) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: someone/solver ")
    assert message in line
