"""Tiny checkpoints with the published models' families, end tokens and chat templates."""

import json
from dataclasses import replace

import numpy as np
import tokenizers
from safetensors.numpy import load_file, save_file

from dlmjax.checkpoints.export import write_checkpoint
from dlmjax.checkpoints.hub_config import family_of, parse_config
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.models.weights import weight_shapes
from tests.support import TINY_EXPERTS, reference

_SIZES = ("width", "layers", "heads", "kv_heads", "head_width", "mlp_width")
# LLaDA 2.0 lists its tokens only in its tokenizer.json, which is not among the reference files.
_LLADA2_TOKENS = {
    id_: {"content": f"<|{name}|>", "special": True}
    for id_, name in {156892: "endoftext", 156895: "mask", 156900: "role_end"}.items()
}


def read(path):
    return json.loads(path.read_text())


def edit_json(path, **changes):
    path.write_text(json.dumps(read(path) | changes))


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def write_adapter(folder, base, **settings):
    """Writes, as peft would, a LoRA adapter of one matrix of a Qwen that is 64 wide."""
    folder.mkdir(exist_ok=True)
    name = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight"
    factors = {name.format("A"): np.ones((2, 64), "f"), name.format("B"): np.ones((64, 2), "f")}
    save_file(factors, folder / "adapter_model.safetensors")
    plain = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2}
    (folder / "adapter_config.json").write_text(json.dumps(plain | settings))
    return folder


def stand_in(folder, model, tokenizer, **tokenizer_changes):
    """Writes a checkpoint from the config of one reference folder and the tokenizer of another.

    The weights are zeros, and the vocabulary is bytes and the added tokens, numbered anew.
    """
    files = reference(f"checkpoints/{model}")
    hub = read(next(files.glob("config*.json")))
    settings = read(reference(f"checkpoints/{tokenizer}/tokenizer_config.json")) | tokenizer_changes
    listed = settings.pop("added_tokens_decoder", _LLADA2_TOKENS)
    added = {int(id_): token for id_, token in listed.items()}
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_tokens([tokenizers.AddedToken(**token) for token in added.values()])

    def end_ids(config):
        stated = np.ravel(config.get("eos_token_id", []))
        return {"eos_token_id": [backend.token_to_id(added[id_]["content"]) for id_ in stated]}

    config = parse_config(hub)
    config = replace(
        config,
        **{name: getattr(TINY_EXPERTS, name) for name in _SIZES},
        vocab_size=backend.get_vocab_size(),
        mask_id=config.mask_id and 0,
        experts=config.experts and TINY_EXPERTS.experts,
    )
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(config).items()}
    write_checkpoint(
        folder, family_of(hub), config, weights, Tokenizer(backend, settings), end_ids(hub)
    )
    if (generation := files / "generation_config.json").exists():
        (folder / generation.name).write_text(json.dumps(end_ids(read(generation))))
    return folder
