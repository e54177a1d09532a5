"""Compares a model with PyTorch's reading of the checkpoint that it came from.

Greedy tokens are decoded here and replayed there, pass by pass, so the reference needs no sampler.
"""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dlmjax.checkpoints.adapters import Adapter
from dlmjax.checkpoints.checkpoint import RECEIPT_FILE, Checkpoint, open_checkpoint
from dlmjax.checkpoints.sources import Source, locate
from dlmjax.checkpoints.tokenizer import read_tokenizer
from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.errors import DlmjaxError, require, require_choice, require_count
from dlmjax.files import Json, read_json, user_path
from dlmjax.progress import say
from dlmjax.reference.environment import environment_for
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.model import Model
from dlmjax.runtime.prompts import checked_ids

# Rounding stays well below these, and a wrong weight or setting is far above.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05, "fp8": 0.2, "int8": 0.1}
_MOST_TOKENS = 4096
_MOST_NEW_TOKENS = 256
_RANDOM_IDS = 64

_Pass = tuple[list[int], list[int]]
"""A sequence, and the rows of its logits that are wanted."""


class Reference(NamedTuple):
    """What PyTorch loads, and how. None means the model's own source, and this Python."""

    source: str | None
    python: str | None
    trusts_code: bool


class Check(NamedTuple):
    name: str
    has_passed: bool
    finding: str


def verify(name: str, reference: Reference, text: str, length: int, dtype: str) -> list[Check]:
    """Returns the checks of a model's tokenizer, logits and greedy tokens against PyTorch."""
    require_choice("dtype", dtype, _TOLERANCES)
    require_count("length", length, _MOST_NEW_TOKENS)
    checkpoint = open_checkpoint(name)
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    random = np.random.default_rng(0).integers(config.vocab_size // 2, size=_RANDOM_IDS)
    ids = checked_ids(
        tokenizer.encode(text) if tokenizer else random, length, config, name
    ).tolist()
    require(len(ids) <= _MOST_TOKENS, f"--prompt must be at most {_MOST_TOKENS:,} tokens")
    request = _request(checkpoint, reference, text if tokenizer else None)
    environment = environment_for(reference.python, request["trust_remote_code"])
    if reference.python or request["trust_remote_code"]:
        say("Checking that PyTorch can read the checkpoint.")
        environment.run(request)

    model = Model.from_checkpoint(checkpoint, dtype)
    ours = model.logits(ids)
    tokens, passes = ([], []) if config.scores_steps else _decode(model, ids, length)
    del model
    say("Running the reference in PyTorch, in float32 on the CPU.")
    result = environment.run(request | {"passes": [(ids, list(range(len(ids)))), *passes]})
    theirs, *replayed = (result[f"logits_{number}"] for number in range(1 + len(passes)))
    require(theirs.shape == ours.shape, f"{name} and its reference have other vocabularies")

    checks = [_tokenizer_check(ids, result["ids"].tolist())] if tokenizer else []
    checks.append(_logits_check(ours, theirs, dtype))
    if tokens:
        allowed = Endings(config, tokenizer, checkpoint.end_ids, Stop()).roles.allowed
        logits = np.where(allowed, np.concatenate(replayed), -np.inf)
        rounding = min(abs(ours - theirs).max(), _TOLERANCES[dtype] * abs(theirs).max())
        checks.append(_tokens_check(tokens, logits, 2 * rounding))
    return checks


def _original(checkpoint: Checkpoint) -> str:
    """Returns the name of what a checkpoint was converted from, or else its own."""
    if checkpoint.receipt is None:
        return checkpoint.name
    name, revision = checkpoint.receipt["source"], checkpoint.revision
    return f"{checkpoint.origin}@{revision}" if revision and not Path(name).is_dir() else name


def _request(checkpoint: Checkpoint, reference: Reference, text: str | None) -> Json:
    """Returns what forward.py is to load, or refuses a checkpoint that PyTorch cannot run."""
    name = reference.source or _original(checkpoint)
    try:
        source = locate(name)
    except DlmjaxError as error:
        raise DlmjaxError(f"give the original checkpoint as --reference: {error}") from error
    adapter = None
    if source.is_adapter:
        adapter, name = source, Adapter(source).base
        source = locate(name)
    is_converted = (source.folder / RECEIPT_FILE).exists()
    require(not is_converted, f"{name} is converted; --reference must be the original")
    family, hub = checkpoint.family, read_json(source.folder / "config.json")
    own = [
        auto
        for auto, path in hub.get("auto_map", {}).items()
        if str(path).endswith(f".{family.architecture}")
    ]
    needs_code = not checkpoint.config.causal or checkpoint.config.scores_steps
    require(
        own or not needs_code,
        f"transformers has no {family.architecture}, and {name} brings no code for it",
    )
    require(
        reference.trusts_code or not needs_code,
        f"only {name}'s own code runs it in PyTorch; read that, then give --trust_remote_code",
    )
    # A hub id stays one, so that transformers fetches the code that dlmjax never does.
    is_local = user_path(name).is_dir() or source.revision is None
    return {
        "source": str(source.folder) if is_local else name.partition("@")[0],
        "revision": None if is_local else source.revision,
        "auto_class": own[0] if needs_code else "AutoModelForCausalLM",
        "tokenizer_class": _tokenizer_class(source.folder / "tokenizer_config.json"),
        "trust_remote_code": needs_code,
        # A checkpoint that transformers 5 saved has code that works with it.
        "needs_transformers_4": needs_code and str(hub.get("transformers_version", 4))[:1] <= "4",
        "text": text,
        "block_length": checkpoint.config.attention_block,
    } | (_adapter_request(adapter, checkpoint.config.vocab_size) if adapter else {})


def _adapter_request(adapter: Source, vocab_size: int) -> Json:
    """Returns what forward.py needs in order to put an adapter on its base, with peft."""
    folder = adapter.folder
    request: Json = {"adapter": str(folder), "vocab_size": vocab_size}
    if read_tokenizer(folder):
        request["tokenizer_source"] = str(folder)
        request["tokenizer_class"] = _tokenizer_class(folder / "tokenizer_config.json")
    return request


def _tokenizer_class(settings: Path) -> str:
    """Returns the plain class if it is named, since AutoTokenizer would at times overrule it."""
    named = read_json(settings).get("tokenizer_class") if settings.exists() else None
    return str(named) if named == "PreTrainedTokenizerFast" else "AutoTokenizer"


def _decode(model: Model, ids: list[int], length: int) -> tuple[list[int], list[_Pass]]:
    """Returns greedy tokens in the order of their writing, and the passes that chose them."""
    sampler = presets.greedy(model.config, length)
    if isinstance(sampler, Diffusion) and sampler.aligned:
        length = sampler.end(len(ids)) - len(ids)  # All of the last block is then returned.
    sampler = replace(sampler, length=length, stop=Stop(early=False))
    [[written]] = model.generate([ids], sampler)
    if not isinstance(sampler, Diffusion):
        return written.ids, [(ids + written.ids[:-1], [len(ids) - 1 + at for at in range(length)])]
    new, order = np.array(written.ids), np.array(written.fill_order)
    tokens, passes = [], []
    for step in np.unique(order):
        canvas = ids + np.where(order < step, new, np.array(model.config.mask_id)).tolist()
        filled = np.flatnonzero(order == step)
        tokens += new[filled].tolist()
        passes.append((canvas, (len(ids) + filled - model.config.shifted).tolist()))
    return tokens, passes


def _tokenizer_check(ours: list[int], theirs: list[int]) -> Check:
    if ours == theirs:
        return Check("tokenizer", True, f"the same {len(ours)} ids")
    first = next(at for at, pair in enumerate(zip_longest(ours, theirs)) if pair[0] != pair[1])
    return Check("tokenizer", False, f"the ids differ from token {first} on")


def _logits_check(ours: np.ndarray, theirs: np.ndarray, dtype: str) -> Check:
    # An offset that all logits share must not hide an error.
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - theirs.mean())
    agreeing = np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    finding = (
        f"relative error {error:.1e} (limit {_TOLERANCES[dtype]:.0e}); "
        f"the same likeliest at {agreeing:.1%} of {len(ours)} positions"
    )
    if ours.shape[1] > 1:  # A value head gives no distribution.
        finding += f"; mean KL divergence {_divergence(theirs, ours):.2g}"
    return Check("logits", bool(error <= _TOLERANCES[dtype]), finding)


def _divergence(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Returns KL(exact || rounded) in nats, as a mean over rows of logits."""

    def of_row(*rows: np.ndarray) -> float:
        p, q = (row - np.logaddexp.reduce(row) for row in np.array(rows, np.float64))
        return np.exp(p) @ (p - q)

    return max(0.0, fmean(map(of_row, exact, rounded)))


def _tokens_check(tokens: list[int], logits: np.ndarray, rounding: float) -> Check:
    behind = logits.max(axis=1) - logits[range(len(tokens)), tokens]
    same, ties = int(np.sum(behind == 0)), int(np.sum((behind > 0) & (behind <= rounding)))
    finding = f"{same} of {len(tokens)} greedy tokens are PyTorch's choice"
    finding += f", and {ties} within rounding of it" if ties else ""
    return Check("tokens", same + ties == len(tokens), finding)
