"""What a checkpoint is: the digest of its weights, its identity, and whether it is a chat model."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dlmjax
from dlmjax import DlmjaxError
from dlmjax.checkpoints import digests
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.sources import BUNDLED
from dlmjax.cli.main import main
from tests.stand_ins import edit_json, edit_tensors, stand_in
from tests.support import GOLDEN, SMOLLM


@pytest.fixture
def qwen(tmp_path):
    return shutil.copytree(BUNDLED / "small-qwen", tmp_path / "qwen")


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    """Remembers even a small model's digest, and lists the times that weights were hashed."""
    times, hashes = [], HubWeights.hashes
    monkeypatch.setattr(HubWeights, "hashes", lambda self: times.append(1) or hashes(self))
    monkeypatch.setattr(digests, "_LEAST_REMEMBERED_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return times


def flip_a_bit(path):
    """Changes the middle of a file, and keeps its inode, size and mtime."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        [byte] = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_rows_that_the_fingerprint_skips_make_another_model(qwen):
    original = open_checkpoint("small-qwen")
    assert open_checkpoint(qwen).identity == original.identity

    def zero_rows(tensors):
        for name in tensors:
            if name.endswith("v_proj.weight"):
                tensors[name][32:96] = 0

    edit_tensors(qwen, zero_rows)
    edited = open_checkpoint(qwen)
    assert edited.fingerprint == original.fingerprint
    assert edited.digest != original.digest and edited.identity != original.identity


@pytest.mark.parametrize("family", ["dream", "llada2_moe", "qwen2_prm"])
def test_a_conversion_has_its_sources_identity(family, tmp_path):
    dlmjax.convert(GOLDEN / family, tmp_path / "out")
    assert open_checkpoint(tmp_path / "out").identity == open_checkpoint(GOLDEN / family).identity


def test_weights_fused_from_two_precisions_have_their_conversions_digest(qwen, tmp_path):
    tensors = load_file(qwen / "model.safetensors")
    name = "model.layers.0.self_attn.k_proj.weight"
    save_file(tensors | {name: tensors[name].astype(np.float16)}, qwen / "model.safetensors")
    dlmjax.convert(qwen, tmp_path / "out")
    assert open_checkpoint(tmp_path / "out").digest == open_checkpoint(qwen).digest


def test_a_hub_model_has_the_identity_of_its_copy(tmp_path):
    hub = open_checkpoint(SMOLLM)
    assert (
        hub.identity == open_checkpoint(shutil.copytree(hub.source.folder, tmp_path / "a")).identity
    )
    assert hub.is_chat and hub.model_name == "SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("config.json", {"rope_theta": 17.0}),
        ("config.json", {"eos_token_id": 3}),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
        ("tokenizer_config.json", {"chat_template": "{{ messages[0].content }}"}),
    ],
)
def test_the_identity_covers_more_than_the_weights(qwen, file, changes):
    edit_json(qwen / file, **changes)
    edited, original = open_checkpoint(qwen), open_checkpoint("small-qwen")
    assert edited.digest == original.digest and edited.identity != original.identity


def test_a_digest_is_remembered_until_a_byte_changes(qwen, hashed):
    first = open_checkpoint(qwen).digest
    assert (open_checkpoint(qwen).digest, len(hashed)) == (first, 1)
    seen = []
    for _ in range(4):
        flip_a_bit(qwen / "model.safetensors")
        seen.append(open_checkpoint(qwen).digest)
    assert seen[1::2] == [first] * 2 and seen[0] == seen[2] != first


def test_a_damaged_or_unwritable_cache_does_no_harm(qwen, hashed, tmp_path):
    first = open_checkpoint(qwen).digest
    [entry] = (tmp_path / "cache").rglob("*.json")
    for damaged in (entry.read_text().replace(first, "0" * 16), "{", "[]", "{}"):
        entry.write_text(damaged)
        assert open_checkpoint(qwen).digest == first
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file, so nothing can be made in it")
    assert open_checkpoint(qwen).digest == first


def test_an_altered_conversion_never_gets_its_sources_digest(qwen, hashed, tmp_path):
    dlmjax.convert(qwen, out := tmp_path / "out")
    assert open_checkpoint(out).digest == open_checkpoint(qwen).digest
    files = open_checkpoint(out).store.files()
    flip_a_bit(max(files, key=lambda path: path.stat().st_size))
    with pytest.raises(DlmjaxError, match="damaged"):
        _ = open_checkpoint(out).digest


def test_a_tied_head_that_differs_gets_no_digest(tmp_path):
    source = shutil.copytree(GOLDEN / "llada", tmp_path / "source")
    edit_json(source / "config.json", weight_tying=True)
    with pytest.raises(DlmjaxError, match="but they differ"):
        _ = open_checkpoint(source).digest


BASE_END = {"eos_token": "<|endoftext|>"}


@pytest.mark.parametrize(
    ("model", "tokenizer", "changes", "folder", "is_chat"),
    [
        # The files tell, whatever the folder is called.
        ("Qwen2.5-7B", "qwen-bpe", BASE_END, "Qwen2.5-7B", False),
        ("Qwen3-4B-Base", "Qwen3-4B", BASE_END, "my-chat", False),
        ("LLaDA-8B-Base", "LLaDA-8B-Base", {}, "llada", False),
        ("Qwen2.5-7B-Instruct", "qwen-bpe", {}, "my-base", True),
        ("Qwen2.5-Math-7B-Instruct", "qwen-bpe", {}, "qwen", True),
        ("Qwen3-4B", "Qwen3-4B", {}, "Qwen3-4B", True),
        ("phi-4", "phi-4/2024-12", {}, "phi-4", True),
        ("phi-4/2024-12", "phi-4/2024-12", {}, "phi-4", True),
        ("Qwen2.5-Math-PRM-7B", "qwen-bpe", BASE_END, "prm", True),
        ("AceCodeRM-7B", "qwen-bpe", {}, "rm", True),
        # They cannot.
        ("Qwen3-8B-Base", "Qwen3-4B", {}, "Qwen3-8B-Base", False),
        ("Qwen3-8B-Base", "Qwen3-4B", {}, "Qwen3-8B-Base-SFT", True),
        ("Dream-v0-Base-7B", "Dream-v0-Instruct-7B", {}, "Dream-v0-Base-7B", False),
        ("Dream-v0-Base-7B", "Dream-v0-Instruct-7B", {}, "m--Dream-v0-Base-7B/snapshots/1", False),
        ("Dream-v0-Instruct-7B", "Dream-v0-Instruct-7B", {}, "my-base/dream", True),
        ("LLaDA-8B-Instruct", "LLaDA-8B-Instruct", {}, "LLaDA-8B-Instruct", True),
        ("LLaDA-1.5", "LLaDA-1.5", {}, "LLaDA-1.5", True),
        ("LLaDA2.0-mini", "LLaDA2.0-mini", {}, "LLaDA2.0-mini", True),
    ],
)
def test_chat_models_are_told_from_base_models(
    model, tokenizer, changes, folder, is_chat, tmp_path
):
    folder = stand_in(tmp_path / folder, model, tokenizer, **changes)
    assert open_checkpoint(folder).is_chat == is_chat


def test_a_base_model_stays_one_when_it_is_converted(tmp_path, monkeypatch):
    source = stand_in(tmp_path / "Dream-v0-Base-7B", "Dream-v0-Base-7B", "Dream-v0-Instruct-7B")
    monkeypatch.chdir(source)
    dlmjax.convert(".", out := tmp_path / "dream")
    assert not open_checkpoint(out).is_chat
    assert open_checkpoint(out).identity == open_checkpoint(source).identity

    # The receipts of 0.1 have only the source as it was typed.
    receipt = json.loads((out / "receipt.json").read_text())
    del receipt["model_name"]
    for typed, is_chat in [
        ("Dream-org/Dream-v0-Base-7B@refs/pr/1", False),
        ("a-base/dream/", True),
    ]:
        (out / "receipt.json").write_text(json.dumps(receipt | {"source": typed}))
        assert open_checkpoint(out).is_chat == is_chat


@pytest.mark.parametrize(
    ("model", "flags", "is_templated"),
    [("Qwen3-4B-Base", [], False), ("Qwen3-4B-Base", ["--chat"], True), ("Qwen3-4B", [], True)],
)
def test_generate_gives_a_base_model_a_plain_prompt(
    model, flags, is_templated, tmp_path, monkeypatch
):
    folder, prompts = stand_in(tmp_path / "model", model, "Qwen3-4B", **BASE_END), []
    monkeypatch.setattr(
        dlmjax.Model, "generate", lambda _, ids, *a, **k: prompts.extend(ids) or [[]]
    )
    assert main(["generate", f"--model={folder}", "--prompt=Hi", *flags]) == 0
    text = open_checkpoint(folder).tokenizer.decode(prompts[0].tolist())
    templated = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert text == (templated if is_templated else "Hi")
