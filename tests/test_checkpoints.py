"""Conversion, and the refusal of checkpoints that are damaged or need what we lack."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import dlmjax
from dlmjax import DlmjaxError
from dlmjax.benchmarks import shapes
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.families import FAMILIES
from dlmjax.checkpoints.hub_config import family_of, format_config, parse_config
from dlmjax.checkpoints.hub_weights import tensor_table
from dlmjax.checkpoints.orbax_weights import OrbaxWeights
from dlmjax.models.weights import parameter_count
from tests.stand_ins import edit_json, edit_tensors, read
from tests.support import ROOT, reference

FIXTURES = ROOT / "tests" / "golden"
NORM = "model.transformer.ln_f.weight"
HEAD, EMBEDDING = "model.transformer.ff_out.weight", "model.transformer.wte.weight"


def copy_of(family, tmp_path):
    return shutil.copytree(FIXTURES / family, tmp_path / "source")


@pytest.mark.parametrize(
    "name",
    [
        "Dream-v0-Instruct-7B",
        "LLaDA-8B-Base",
        "LLaDA-8B-Instruct",
        "LLaDA-1.5",
        "LLaDA2.0-mini",
        "SDAR-4B-Chat",
    ],
)
def test_the_tables_match_the_published_indexes(name):
    folder = reference(f"checkpoints/{name}")
    hub, index = read(folder / "config.json"), read(folder / "model.safetensors.index.json")
    table = tensor_table(parse_config(hub), family_of(hub))
    found = {tensor: shape for sources in table.values() for tensor, shape in sources.items()}
    assert found.keys() == index["weight_map"].keys()
    assert 2 * sum(map(np.prod, found.values())) == index["metadata"]["total_size"]


@pytest.mark.parametrize(
    ("name", "config", "parameters"),
    [
        ("Qwen2.5-7B", shapes.QWEN_7B, 7_615_616_512),
        ("Dream-v0-Instruct-7B", shapes.DREAM_7B, 7_615_616_512),
        ("LLaDA-8B-Instruct", shapes.LLADA_8B, 8_015_581_184),
        ("Qwen3-4B", shapes.QWEN3_4B, 4_022_468_096),
        ("LLaDA2.0-mini", replace(shapes.LLADA2_MINI, mask_id=None), 16_255_643_392),
    ],
)
def test_the_benchmark_has_the_published_shapes(name, config, parameters):
    assert parameter_count(config) == parameters
    assert parse_config(read(reference(f"checkpoints/{name}/config.json"))) == config


@pytest.mark.parametrize(
    ("family", "config"),
    list(zip(FAMILIES[1:4], (shapes.QWEN_7B, shapes.DREAM_7B, shapes.LLADA_8B), strict=True)),
)
def test_a_written_config_reads_back(family, config):
    assert parse_config(format_config(config, family)) == config


def test_every_published_config_has_its_stated_parameter_count():
    qwen, head = 7_615_616_512, 152_064 * 3584
    stated = {
        "AceCodeRM": qwen - head + 3584 + 1,
        "Dream": qwen,
        "LLaDA-": 8_015_581_184,
        "LLaDA2": 16_255_643_392,
        "Qwen2.5-Math-PRM": qwen - head + 3584 * 3584 + 3584 + 2 * 3584 + 2,
        "Qwen2.5": qwen,
        "Qwen3-4B": 4_022_468_096,
        "Qwen3-8B": 8_190_735_360,
        "phi-4": 14_659_507_200,
    }
    root = reference("checkpoints")
    configs = {path for name in stated for path in root.glob(f"{name}*/**/config*.json")}
    assert len(configs) >= 18
    for path in configs:
        count = next(count for name, count in stated.items() if f"/{name}" in str(path))
        assert parameter_count(parse_config(read(path))) == count, path


def test_the_receipt_accounts_for_every_tensor_and_weights_keep_their_bits(tmp_path):
    source = FIXTURES / "dream"
    dlmjax.convert(source, tmp_path / "out")
    receipt = read(tmp_path / "out" / "receipt.json")
    index = read(source / "model.safetensors.index.json")["weight_map"]
    assert receipt["format"] == 1
    assert {name: tensor["file"] for name, tensor in receipt["tensors"].items()} == index
    original, converted = (
        dlmjax.load(path, dtype="bfloat16") for path in (source, tmp_path / "out")
    )
    assert {tensor["into"] for tensor in receipt["tensors"].values()} == converted.weights.keys()
    assert converted.end_ids == original.end_ids == {280}
    for name, weight in original.weights.items():
        np.testing.assert_array_equal(converted.weights[name], weight)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop(NORM), f"missing tensors: {NORM}"),
        (lambda tensors: tensors.update(stray=np.ones(2)), "unexpected tensors: stray"),
        (lambda tensors: tensors.update({NORM: np.ones(3)}), rf"{NORM} is \[3\] where .* \[64\]"),
        (lambda tensors: tensors.update({NORM: np.ones(64, np.int8)}), f"{NORM} is I8"),
    ],
)
def test_a_wrong_tensor_is_named(edit, message, tmp_path):
    source = copy_of("llada", tmp_path)
    edit_tensors(source, edit)
    with pytest.raises(DlmjaxError, match=message):
        dlmjax.load(source)
    with pytest.raises(DlmjaxError, match=message):
        dlmjax.convert(source, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_cut_off_or_missing_shard_is_named(tmp_path):
    shard = copy_of("dream", tmp_path) / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DlmjaxError, match=f"{shard.name} is cut off"):
        dlmjax.load(shard.parent)
    shard.unlink()
    with pytest.raises(DlmjaxError, match=f"{shard.name} is missing"):
        dlmjax.load(shard.parent)


def test_a_stored_tied_head_must_equal_the_embedding(tmp_path):
    source = copy_of("llada", tmp_path)
    edit_json(source / "config.json", weight_tying=True)
    with pytest.raises(DlmjaxError, match="but they differ"):
        dlmjax.load(source)
    edit_tensors(source, lambda tensors: tensors.update({HEAD: tensors[EMBEDDING].copy()}))
    assert dlmjax.convert(source, tmp_path / "out")["tensors"][HEAD]["into"] == "embedding.weight"


def rename(tensors, new_name):
    for name in list(tensors):
        tensors[new_name(name)] = tensors.pop(name)


@pytest.mark.parametrize(
    "new_name",
    [
        "_orig_mod.{}".format,
        "module._orig_mod.{}".format,
        lambda name: name.replace("blocks.1.", "blocks.1._checkpoint_wrapped_module._orig_mod."),
    ],
)
def test_a_checkpoint_as_a_trainer_saves_it_is_the_same_model(new_name, tmp_path):
    source, leftover = copy_of("llada", tmp_path), "model.transformer.rotary_emb.inv_freq"
    edit_json(source / "config.json", architectures=["FSDPLLaDAModelLM"])
    edit_tensors(source, lambda tensors: tensors.update({leftover: np.ones(8)}))
    edit_tensors(source, lambda tensors: rename(tensors, new_name))
    assert dlmjax.convert(source, tmp_path / "out")["tensors"][new_name(leftover)]["into"] is None
    folders = source, tmp_path / "out", FIXTURES / "llada"
    assert len({open_checkpoint(folder).identity for folder in folders}) == 1


def test_a_tensor_under_two_names_is_refused(tmp_path):
    source = copy_of("llada", tmp_path)
    edit_tensors(source, lambda tensors: tensors.update({f"module.{NORM}": np.ones(64)}))
    with pytest.raises(DlmjaxError, match=f"{NORM} is stored twice"):
        open_checkpoint(source)


def test_a_tied_model_may_store_only_its_head(tmp_path):
    source = copy_of("llada", tmp_path)
    edit_json(source / "config.json", weight_tying=True)
    edit_tensors(source, lambda tensors: tensors.pop(HEAD))
    expected = open_checkpoint(source).identity
    edit_tensors(source, lambda tensors: tensors.update({HEAD: tensors.pop(EMBEDDING)}))
    assert dlmjax.convert(source, tmp_path / "out")["tensors"][HEAD]["into"] == "embedding.weight"
    assert (
        open_checkpoint(source).identity == open_checkpoint(tmp_path / "out").identity == expected
    )


def test_rope_scaling_makes_another_model(tmp_path):
    source, identities = copy_of("qwen2_prm", tmp_path), set()
    for scaling in (None, *({"type": "linear", "factor": factor} for factor in (2, 3))):
        edit_json(source / "config.json", rope_scaling=scaling)
        identities.add(open_checkpoint(source).identity)
    assert len(identities) == 3


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("dream", {"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling.*yarn"),
        ("dream", {"rope_parameters": {"rope_type": "llama3"}}, "rope_parameters.*llama3"),
        ("qwen2_prm", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "implement.*dynamic"),
        ("qwen2_prm", {"rope_scaling": {"type": "linear", "factor": 2, "new": 1}}, "implement"),
        ("qwen2_prm", {"rope_scaling": {"type": "linear", "factor": "2"}}, "a positive factor"),
        ("qwen2_prm", {"rope_scaling": {"type": "llama3", "factor": 2}}, "low_freq_factor"),
        ("qwen2_prm", {"rope_scaling": "yarn"}, "implement rope_scaling"),
        ("dream", {"use_sliding_window": True}, "use_sliding_window"),
        ("dream", {"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ("dream", {"hidden_act": "gelu"}, "hidden_act"),
        ("dream", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("dream", {"rope_theta": None}, "rope_theta is missing"),
        ("dream", {"hidden_size": "64"}, "hidden_size must be a whole number"),
        ("dream", {"mask_token_id": 288}, "mask_token_id 288"),
        ("dream", {"architectures": ["Qwen2ForSequenceClassification"]}, "SequenceClassification"),
        ("llada2_moe", {"n_group": 3}, "equal groups"),
        ("llada2_moe", {"score_function": "softmax"}, "score_function"),
        ("llada2_moe", {"partial_rotary_factor": 2}, "cannot rotate 32"),
        ("dream", {"architectures": ["Phi3ForCausalLM"], "sliding_window": 9}, "sliding_window"),
        ("llada", {"alibi": True}, "alibi"),
        ("llada", {"block_type": "sequential"}, "block_type"),
    ],
)
def test_a_config_that_we_do_not_implement_is_named(family, changes, message):
    with pytest.raises(DlmjaxError, match=message):
        parse_config(read(FIXTURES / family / "config.json") | changes)


def test_a_sliding_window_that_is_off_and_unknown_keys_are_ignored():
    hub = read(FIXTURES / "dream" / "config.json")
    assert parse_config(hub | {"sliding_window": 4, "novelty": 1}) == parse_config(hub)


def test_an_interrupted_conversion_leaves_nothing(tmp_path, monkeypatch):
    write = OrbaxWeights.write

    def interrupted(self, part, weights):
        write(self, part, weights)
        if part == "layer_1":
            raise KeyboardInterrupt

    monkeypatch.setattr(OrbaxWeights, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dlmjax.convert(FIXTURES / "llada", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_conversion_overwrites_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DlmjaxError, match="already exists"):
        dlmjax.convert(FIXTURES / "llada", tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_damaged_or_newer_converted_folder_is_refused(tmp_path):
    out = tmp_path / "out"
    dlmjax.convert(FIXTURES / "llada", out)
    files = [path for path in (out / "weights" / "layer_1").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(DlmjaxError, match="layer_1 is missing or cut off"):
        dlmjax.load(out)
    edit_json(out / "receipt.json", format=2)
    with pytest.raises(DlmjaxError, match="format 2"):
        dlmjax.load(out)


def test_a_converted_folder_that_was_changed_is_refused(tmp_path):
    out = tmp_path / "out"
    dlmjax.convert(FIXTURES / "llada", out)
    files = [path for path in (out / "weights" / "head").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(content[:9000] + bytes(100) + content[9100:])
    with pytest.raises(DlmjaxError, match="damaged"):
        dlmjax.load(out)
    shutil.rmtree(out / "weights" / "layer_1")
    with pytest.raises(DlmjaxError, match="layer_1 is missing"):
        open_checkpoint(out)
    edit_json(out / "config.json", n_layers=1)
    with pytest.raises(DlmjaxError, match=r"disagree on .*layers\.1"):
        open_checkpoint(out)


def test_a_folder_converted_by_the_first_release_is_its_source():
    """Both folders were written by dlmjax 0.1.0, which also gave these logits."""
    folders = [ROOT / "tests" / "formats" / name for name in ("converted-1", "converted-1-source")]
    converted, source = (dlmjax.load(folder, dtype="float32").logits("2+2") for folder in folders)
    np.testing.assert_array_equal(converted, source)
    np.testing.assert_allclose(converted[-1, :3], [0.22803, -0.04612, -2.27858], atol=1e-4)
    converted, source = map(open_checkpoint, folders)
    assert (converted.identity, converted.fingerprint) == (source.identity, source.fingerprint)
    assert converted.is_chat
