"""What is fetched from the hub and what is not, and folders that hold more or less than a model."""

import fnmatch
import shutil
import socket
from types import SimpleNamespace

import huggingface_hub
import pytest

from dlmjax import DlmjaxError
from dlmjax.checkpoints.checkpoint import open_checkpoint
from tests.stand_ins import write_adapter
from tests.support import GOLDEN, SMOLLM

SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub that serves the folder `repository` into the folder `cached`."""
    repository = shutil.copytree(GOLDEN / "qwen2_prm", tmp_path / "repository")
    (cached := tmp_path / "models--someone--model" / "snapshots" / ("0" * 40)).mkdir(parents=True)

    def snapshot_download(_, allow_patterns, dry_run=False, **__):
        files = [
            SimpleNamespace(
                filename=path.name,
                file_size=path.stat().st_size,
                will_download=not (cached / path.name).exists(),
            )
            for path in repository.iterdir()
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns)
        ]
        for file in [] if dry_run else files:
            shutil.copy(repository / file.filename, cached)
        return files

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda _, name, **__: shutil.copy(repository / name, cached),
    )
    return SimpleNamespace(repository=repository, cached=cached)


def test_only_the_shards_that_the_index_names_are_counted_and_fetched(hub):
    for name in ("model-00001-of-00007.safetensors", "pytorch_model.bin"):
        (hub.repository / name).write_bytes(bytes(1000))
    checkpoint = open_checkpoint("someone/model")
    needed = sum((hub.repository / name).stat().st_size for name in SHARDS)
    assert checkpoint.source.bytes_to_fetch() == needed
    assert checkpoint.digest == open_checkpoint(GOLDEN / "qwen2_prm").digest
    assert sorted(path.name for path in hub.cached.iterdir() if path.suffix != ".json") == SHARDS
    assert checkpoint.source.bytes_to_fetch() == 0


def test_a_single_file_wins_over_an_index_left_from_an_earlier_save(hub):
    (hub.repository / SHARDS[0]).unlink()
    with pytest.raises(DlmjaxError, match=f"someone/model: the shard {SHARDS[0]} is missing"):
        open_checkpoint("someone/model").source.bytes_to_fetch()
    (hub.repository / "model.safetensors").write_bytes(bytes(7))
    assert open_checkpoint("someone/model").source.bytes_to_fetch() == 7


@pytest.mark.parametrize("is_local", [True, False])
def test_an_adapter_beside_full_weights_is_refused_with_both_readings(hub, is_local):
    (hub.repository / "adapter_config.json").write_text("{}")
    with pytest.raises(DlmjaxError, match=r"LoRA adapter.*If they do, .*adapter_\*.*if not, merge"):
        open_checkpoint(hub.repository if is_local else "someone/model")


@pytest.mark.parametrize("has_config", [False, True])
def test_an_adapter_alone_is_fetched_and_opens_as_its_folder_does(hub, has_config):
    for path in hub.repository.glob("model*" if has_config else "*"):
        path.unlink()
    write_adapter(hub.repository, GOLDEN / "qwen2_prm")
    checkpoint = open_checkpoint("someone/model")
    assert checkpoint.identity == open_checkpoint(hub.repository).identity
    assert (checkpoint.revision, checkpoint.source.bytes_to_fetch()) == ("0" * 40, 0)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model-00001-of-00002.bin"])
@pytest.mark.parametrize("is_local", [True, False])
def test_pickled_weights_alone_are_refused_with_the_way_to_safetensors(hub, is_local, name):
    for path in hub.repository.glob("model*"):
        path.unlink()
    (hub.repository / name).write_bytes(bytes(1000))
    with pytest.raises(DlmjaxError, match=r"make safetensors.*save_pretrained"):
        _ = open_checkpoint(hub.repository if is_local else "someone/model").store
    assert not (hub.cached / name).exists()


def test_a_cached_model_opens_offline_without_touching_the_network(monkeypatch):
    online = open_checkpoint(SMOLLM)
    assert not (online.source.folder / "chat_template.jinja").exists()  # An optional file.
    identity, attempts = online.identity, []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    for revision in ("", "@main", f"@{online.revision}"):
        offline = open_checkpoint(SMOLLM + revision)
        assert (offline.identity, offline.source.bytes_to_fetch()) == (identity, 0)
    with pytest.raises(DlmjaxError, match="HF_HUB_OFFLINE forbids"):
        open_checkpoint(f"{SMOLLM}@not-cached")
    assert not attempts
