"""Checks at the published models' shapes, on random weights. They need a GPU of 80 GB.

python -m tests.published_shapes gradient
python -m tests.published_shapes checkpoint llada|dream|qwen|prm QWEN_TOKENIZER_FOLDER OUT
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from dlmjax.benchmarks import shapes
from dlmjax.benchmarks.measure import random_model
from dlmjax.checkpoints.export import write_checkpoint
from dlmjax.checkpoints.families import DREAM, LLADA, QWEN2, QWEN2_PRM
from dlmjax.checkpoints.tokenizer import STEP_MARKER, read_tokenizer
from dlmjax.models.weights import weight_shapes

MODELS = {
    "llada": (LLADA, shapes.LLADA_8B, "<|mdm_mask|>"),
    "dream": (DREAM, shapes.DREAM_7B, "<|mask|>"),
    "qwen": (QWEN2, shapes.QWEN_7B, None),
    "prm": (QWEN2_PRM, replace(shapes.QWEN_7B, scores_steps=True), STEP_MARKER),
}


def gradient(config=shapes.DREAM_7B):
    """Takes one gradient of a masked loss over 2 x 512 tokens, and checks every weight's."""

    def loss(module, ids, lengths):
        positions = jnp.arange(ids.shape[1])
        masked = (positions % 3 == 1) & (positions < lengths[:, None])
        logits = module(jnp.where(masked, config.mask_id, ids), lengths)
        return optax.softmax_cross_entropy_with_integer_labels(logits, ids).mean(where=masked)

    module = random_model(config, "bfloat16").module
    ids = np.random.default_rng(0).integers(500, size=(2, 512))
    gradients = nnx.jit(nnx.grad(loss))(module, ids, np.array([512, 400]))
    largest = np.array([float(jnp.abs(each).max()) for each in jax.tree.leaves(gradients)])
    assert np.isfinite(largest).all() and largest.all()
    print(f"All {len(largest)} gradients are finite on {jax.devices()[0].device_kind}.")


class RandomWeights(dict):
    """Makes each weight when it is asked for. Drawing billions of numbers would take minutes."""

    def __init__(self, config):
        self.shapes, self.generator = weight_shapes(config), np.random.default_rng(0)
        self.pool = self.generator.normal(0, 0.02, 10_000_019).astype(jnp.bfloat16)

    def __missing__(self, name):
        if not name.endswith(".weight"):
            return np.full(self.shapes[name], name.endswith(".scale"), jnp.bfloat16)
        turned = np.roll(self.pool, self.generator.integers(len(self.pool)))
        return np.resize(turned.view(np.uint16), self.shapes[name]).view(jnp.bfloat16)


def fit_tokenizer(folder, config, own_token):
    """Adds a model's own token to Qwen's tokenizer, which it cuts or pads to any mask's id."""
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    added = list(settings["added_tokens_decoder"].values())
    vocabulary = json.loads((folder / "vocab.json").read_text())
    gap = range(len(vocabulary) + len(added), config.mask_id or 0)
    own_tokens = [*(f"<|unused_{id_}|>" for id_ in gap), own_token] if own_token else []
    added += [added[0] | {"content": token} for token in own_tokens]
    size = config.mask_id + 1 - len(added) if config.mask_id else len(vocabulary)
    vocabulary = {token: id_ for token, id_ in vocabulary.items() if id_ < size}
    merges = (folder / "merges.txt").read_text().split("\n")
    merges = [line for line in merges if line.replace(" ", "") in vocabulary]
    settings["added_tokens_decoder"] = dict(enumerate(added, size))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("\n".join(merges))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def checkpoint(name, tokenizer_folder, out):
    """Writes a checkpoint of some 15 GB, for the commands' model flags."""
    family, config, own_token = MODELS[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "tokenizer"
        shutil.copytree(tokenizer_folder, folder, copy_function=shutil.copyfile)
        fit_tokenizer(folder, config, own_token)
        tokenizer = read_tokenizer(folder)
        end = tokenizer.token_id("<|im_end|>")
        weights = RandomWeights(config)
        write_checkpoint(Path(out), family, config, weights, tokenizer, {"eos_token_id": end})


if __name__ == "__main__":
    {"gradient": gradient, "checkpoint": checkpoint}[sys.argv[1]](*sys.argv[2:])
