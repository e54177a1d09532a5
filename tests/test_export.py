"""The way back to the hub's layout."""

import shutil
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import dlmjax
from dlmjax import DlmjaxError
from dlmjax.checkpoints import export as writing
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.families import FAMILIES, QWEN2
from dlmjax.checkpoints.sources import NOTES_FILE
from dlmjax.cli.main import main
from dlmjax.models.weights import weight_shapes
from dlmjax.training.alphabet import build_tokenizer
from tests.stand_ins import edit_json, edit_tensors, read, stand_in
from tests.support import GOLDEN, ROOT, SMOLLM, TINY, TINY_EXPERTS, random_model

DRAFT = ROOT / "dlmjax" / "bundled" / "small-draft"


def tensors_in(folder):
    tensors = (
        load_file(path).items() for path in folder.glob("*.safetensors") if "model" in path.name
    )
    return {name: (t.dtype, t.shape, t.tobytes()) for each in tensors for name, t in each}


def write_random(folder, family, config):
    generator = np.random.default_rng(0)
    weights = {
        name: generator.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16)
        for name, shape in weight_shapes(config).items()
    }
    writing.write_checkpoint(folder, family, config, weights, build_tokenizer())
    return folder


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.architecture)
def test_a_round_trip_gives_the_same_bytes_in_every_family(family, tmp_path, monkeypatch):
    has_experts = "experts.count" in family.config_keys
    config = replace(TINY_EXPERTS if has_experts else TINY, vocab_size=136, **family.traits)
    config = replace(config, mask_id=129 if "mask_id" in family.config_keys else config.mask_id)
    hub = write_random(tmp_path / "hub-mdlm", family, config)
    monkeypatch.setattr(writing, "_SHARD_BYTES", 9000)
    dlmjax.convert(hub, tmp_path / "converted")
    assert main(["export", f"--model={tmp_path}/converted", f"--out={tmp_path}/back"]) == 0
    assert (tmp_path / "back" / "model.safetensors.index.json").exists()
    assert tensors_in(tmp_path / "back") == tensors_in(hub)
    assert open_checkpoint(tmp_path / "back").identity == open_checkpoint(hub).identity


@pytest.mark.parametrize("name", ["dream", "llada2_moe"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_loading_in_any_dtype_changes_no_exported_byte(name, dtype, tmp_path):
    model = dlmjax.load(GOLDEN / name, dtype=dtype)
    _ = model.module
    dlmjax.export(model, tmp_path / "back")
    assert tensors_in(tmp_path / "back") == tensors_in(GOLDEN / name)


def test_tensors_of_unlike_dtypes_that_were_fused_come_back_as_they_were(tmp_path):
    hub, name = shutil.copytree(DRAFT, tmp_path / "hub"), "model.layers.0.self_attn.k_proj.weight"
    edit_tensors(hub, lambda tensors: tensors.update({name: tensors[name].astype(np.float16)}))
    dlmjax.convert(hub, tmp_path / "converted")
    dlmjax.export(tmp_path / "converted", tmp_path / "back")
    assert tensors_in(tmp_path / "back") == tensors_in(hub)


def test_transformers_gets_a_changed_models_logits_and_stops_where_we_do(tmp_path):
    hub = shutil.copytree(DRAFT, tmp_path / "hub")
    edit_json(hub / "config.json", eos_token_id=0, dtype="bfloat16")  # Only the tokenizer knows.
    model = dlmjax.load(hub, dtype="float32")
    model.module.norm.scale[...] *= 1.001  # Too little for bfloat16
    dlmjax.export(model, out := tmp_path / "out")
    before, after = tensors_in(hub), tensors_in(out)
    assert [name for name in before if before[name] != after[name]] == ["model.norm.weight"]

    reference = transformers.AutoModelForCausalLM.from_pretrained(out)
    prompt = "steps to 16 from 31 8 5 2:"
    ids = transformers.PreTrainedTokenizerFast.from_pretrained(out)(
        prompt, return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        np.testing.assert_allclose(reference(ids).logits[0], model.logits(prompt), atol=2e-4)
    [[ours]] = model.generate([prompt])
    assert ours.finish == "end_token"
    assert reference.generate(ids, max_new_tokens=64)[0, ids.shape[1] :].tolist() == ours.ids


def test_transformers_reads_a_small_models_text_as_dlmjax_does(small_qwen, tmp_path):
    dlmjax.export("small-qwen", tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    text = "".join(map(chr, range(128))) + " 16 from 31 8:\n\n"
    assert tokenizer(text).input_ids == small_qwen.tokenizer.encode(text) == [*map(ord, text)]
    assert tokenizer.decode([*map(ord, text)]) == text


@pytest.mark.needs_smollm
def test_smollm2_comes_back_with_its_tensors_and_its_chat_template(tmp_path):
    dlmjax.export(SMOLLM, out := tmp_path / "out")
    assert open_checkpoint(out).identity == open_checkpoint(SMOLLM).identity
    turn = [{"role": "user", "content": "Why is the sky blue?"}]
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (out, SMOLLM))
    assert ours.apply_chat_template(turn) == theirs.apply_chat_template(turn)


@pytest.mark.parametrize("stage", ["Base", "Instruct"])
def test_an_export_is_prompted_as_its_source_is_whatever_its_folder_is_called(stage, tmp_path):
    source = stand_in(
        tmp_path / f"Dream-v0-{stage}-7B", f"Dream-v0-{stage}-7B", "Dream-v0-Instruct-7B"
    )
    dlmjax.export(source, out := tmp_path / "base-chat")
    before, after = open_checkpoint(source), open_checkpoint(out)
    assert after.is_chat == before.is_chat == (stage == "Instruct")
    assert (after.identity, after.model_name) == (before.identity, source.name)
    assert read(out / "generation_config.json")["eos_token_id"] == sorted(before.end_ids)
    assert {"vocab.json", "merges.txt"} <= {path.name for path in out.iterdir()}


@pytest.mark.parametrize(
    ("stage", "saved_as", "is_chat"),
    [("Base", "my-sft", True), ("Base", "my-base", False), ("Instruct", "my-base", False)],
)
def test_what_a_trainer_makes_of_an_export_is_judged_afresh(stage, saved_as, is_chat, tmp_path):
    name = f"Dream-v0-{stage}-7B"
    dlmjax.export(stand_in(tmp_path / name, name, "Dream-v0-Instruct-7B"), out := tmp_path / "out")
    # A trainer saves weights, configs and a tokenizer, and keeps the configs' unknown keys.
    trained = shutil.copytree(out, tmp_path / saved_as, ignore=shutil.ignore_patterns(NOTES_FILE))
    transformers.GenerationConfig.from_pretrained(out).save_pretrained(trained)
    assert open_checkpoint(trained).is_chat == is_chat
    edit_json(out / "config.json", eos_token_id=open_checkpoint(out).tokenizer.turn_end_id)
    assert open_checkpoint(out).is_chat


def test_memory_holds_a_layer_or_two_and_not_the_model(tmp_path, monkeypatch):
    config = replace(TINY, vocab_size=136, layers=24, mlp_width=4096, **QWEN2.traits)
    hub = write_random(tmp_path / "hub", QWEN2, config)
    monkeypatch.setattr(writing, "_SHARD_BYTES", 1)
    tracemalloc.start()
    dlmjax.export(hub, tmp_path / "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (hub / "model.safetensors").stat().st_size / 5


def test_what_cannot_be_exported_is_refused_and_nothing_is_lost(tmp_path):
    (tmp_path / "mine.txt").write_text("Mine")
    with pytest.raises(DlmjaxError, match="already exists"):
        dlmjax.export("small-draft", tmp_path)
    with pytest.raises(DlmjaxError, match="it was not loaded"):
        dlmjax.export(random_model(TINY), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
