"""Where test data lives, and helpers that several test files share."""

import gzip
import json
import os
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import dlmjax
from dlmjax.evaluation.execution import Execution
from dlmjax.files import read_json
from dlmjax.models.config import ExpertsConfig, ModelConfig
from dlmjax.models.weights import random_weights
from dlmjax.papers import compute_matching, stitching
from dlmjax.papers.released import recognise
from dlmjax.runs.folder import SUMMARY
from dlmjax.settings import DEFAULT_METHODS, Stitch

ROOT = Path(__file__).parent.parent
GOLDEN = Path(os.environ.get("DLMJAX_GOLDEN") or ROOT / "tests" / "golden")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_STITCH = Stitch(
    models="small",
    task="countdown4",
    limit=5,
    samples=2,
    seeds=(1, 2),
    cache="none",
    methods=DEFAULT_METHODS,
)

TINY = ModelConfig(
    vocab_size=24,
    width=32,
    layers=2,
    heads=4,
    kv_heads=2,
    head_width=8,
    mlp_width=48,
    context=512,
    rope_theta=1e4,
    norm_eps=1e-9,
)
MASK = 23
TINY_DIFFUSION = replace(TINY, mask_id=MASK)
TINY_EXPERTS = replace(
    TINY_DIFFUSION,
    attention_block=4,
    qk_norm=True,
    rotary_share=0.5,
    experts=ExpertsConfig(
        count=8, chosen=2, groups=2, chosen_groups=1, shared=1, width=8, scale=2.5, first_layer=0
    ),
)


def reference(relative):
    """A file of other people's that is not part of this repository."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"the reference file ../shared/{relative} is absent")
    return path


def reference_rows(relative):
    with gzip.open(reference(relative)) as lines:
        return [json.loads(line) for line in lines]


def reference_data(name):
    return str(reference(f"data/{name}.jsonl.gz"))


def run_experiment(settings, earlier=()):
    """Runs either paper's settings. Returns the folder, and the summary if no shard is left."""
    paper = stitching if isinstance(settings, Stitch) else compute_matching
    execution = Execution(paper.experiment(settings), recognise, earlier)
    return execution.folder, read_json(execution.folder / SUMMARY) if execution.run() else None


def stage_records(folder, stage):
    """A stage's lines, from every shard's file, as dictionaries."""
    paths = sorted([*folder.glob(f"{stage}.jsonl"), *folder.glob(f"{stage}.shard-*.jsonl")])
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def edit_records(path, change):
    records = map(json.loads, path.read_text().splitlines())
    path.write_text("".join(json.dumps(record | change(record)) + "\n" for record in records))


def lasting_records(folder):
    """Every stage's records, less what depends on the clock or on the batch."""
    stages = {path.name.partition(".")[0] for path in folder.glob("*.jsonl")} - {"calibration"}
    found = {name: stage_records(folder, name) for name in stages}
    for record in (record for records in found.values() for record in records):
        record.pop("inputs", None)  # A digest of unrounded scores
        record["log_probs"] = len(record.get("log_probs", ()))  # Their last digits vary.
        for name in ("seconds", "computed_positions"):
            record.get("cost", {}).pop(name, None)
        for step in record.get("steps", ()):
            if "score" in step:
                step["score"] = round(step["score"], 2)
    return {name: sorted(map(json.dumps, records)) for name, records in found.items()}


def outcome(generation):
    """All of a generation that must not depend on how it was batched."""
    cost = generation.cost
    return generation.text, generation.ids, generation.fill_order, cost.steps, cost.flops


def random_model(config, seed=0, tokenizer=None, end_ids=(), edit=None):
    """Weights large enough that attention is sharp and every token is some prompt's answer."""
    weights = random_weights(config, seed, "float32")
    weights = {name: w * 12 if w.ndim > 1 else w for name, w in weights.items()}
    return dlmjax.Model(
        "random", config, edit(weights) if edit else weights, tokenizer, frozenset(end_ids)
    )


def stub_model(config, logits_by_token, **arguments):
    """A model whose logits at a position are `logits_by_token[token there]`, in any context."""
    table = np.zeros((config.vocab_size, config.width), np.float32)
    table[:, : config.vocab_size] = np.transpose(logits_by_token) / config.width**0.5

    def edit(weights):
        silent = {name: w * 0 if w.ndim == 2 else w for name, w in weights.items()}
        one_hot = jnp.eye(config.vocab_size, config.width)
        return silent | {"embedding.weight": one_hot, "head.weight": jnp.asarray(table)}

    return random_model(config, edit=edit, **arguments)


def mixed_prompts(lengths, vocabulary):
    generator = np.random.default_rng(0)
    return [generator.integers(vocabulary, size=length).tolist() for length in lengths]
