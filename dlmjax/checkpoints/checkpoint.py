"""A checkpoint of any origin, opened and checked without reading its weights."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_config import family_of, parse_config
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.sources import locate
from dlmjax.checkpoints.tokenizer import Tokenizer, read_tokenizer
from dlmjax.errors import require
from dlmjax.files import Json, read_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

if TYPE_CHECKING:
    from dlmjax.checkpoints.orbax_weights import OrbaxWeights

FORMAT = 1
RECEIPT_FILE = "receipt.json"
TASKS_KEY = "dlmjax_tasks"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None
    fingerprint: str
    config: ModelConfig
    tokenizer: Tokenizer | None
    end_ids: frozenset[int]
    trained_tasks: tuple[str, ...] | None
    """For a small model, the only tasks that it knows; it reads their compact prompts."""
    store: "HubWeights | OrbaxWeights"

    def read_parts(self, ahead: int = 0) -> Iterator[tuple[str, Weights]]:
        """The weights a layer at a time. The host holds that one, and `ahead` more being read."""
        parts = parts_of(self.config)
        waiting = iter(parts.items())
        with ThreadPoolExecutor(1 + ahead) as pool:
            reads = deque(pool.submit(self.store.read, *each) for each in islice(waiting, ahead))
            for part in parts:
                reads.extend(pool.submit(self.store.read, *each) for each in islice(waiting, 1))
                yield part, reads.popleft().result()


def parts_of(config: ModelConfig) -> dict[str, list[str]]:
    """The names of the weights, by layer."""
    parts = defaultdict(list)
    for name in weight_shapes(config):
        path = name.split(".")
        parts[f"layer_{path[1]}" if path[0] == "layers" else path[0]].append(name)
    return parts


def open_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    folder, revision = locate(source)
    hub = read_json(folder / "config.json")
    family, config = family_of(hub), parse_config(hub)
    store: HubWeights | OrbaxWeights
    if (folder / RECEIPT_FILE).exists():
        from dlmjax.checkpoints import orbax_weights  # Orbax takes a second to import.

        receipt = _read_receipt(folder)
        store = orbax_weights.OrbaxWeights(folder, config, receipt["checksums"])
        store.check(receipt["part_bytes"])
        revision, fingerprint = receipt["revision"], receipt["fingerprint"]
    else:
        store = HubWeights(folder, config, family)
        fingerprint = store.fingerprint()
    tokenizer = read_tokenizer(folder)
    if tokenizer and config.attention_block:  # LLaDA 2.0's config does not name its mask.
        config = replace(config, mask_id=tokenizer.named_id("mask_token"))
    return Checkpoint(
        name=os.fspath(source),
        folder=folder,
        revision=revision,
        fingerprint=fingerprint,
        config=config,
        tokenizer=tokenizer,
        end_ids=_end_ids(folder, hub, family, tokenizer),
        trained_tasks=tuple(hub[TASKS_KEY]) if TASKS_KEY in hub else None,
        store=store,
    )


def _read_receipt(folder: Path) -> Json:
    receipt = read_json(folder / RECEIPT_FILE)
    require(
        receipt.get("format") == FORMAT,
        f"{folder} has format {receipt.get('format')}, and this dlmjax reads {FORMAT}; upgrade it",
    )
    is_complete = {"revision", "fingerprint", "checksums", "part_bytes"} <= receipt.keys()
    require(is_complete, f"{folder / RECEIPT_FILE} is incomplete")
    return receipt


def _end_ids(
    folder: Path, hub: Json, family: Family, tokenizer: Tokenizer | None
) -> frozenset[int]:
    generation = folder / "generation_config.json"
    ids: list[object] = []
    for settings in (hub, read_json(generation) if generation.exists() else {}):
        stated = settings.get("eos_token_id")
        ids += stated if isinstance(stated, list) else [stated]
    if tokenizer is not None:
        ids += [tokenizer.named_id("eos_token"), tokenizer.token_id(family.turn_end or "")]
    return frozenset(id_ for id_ in ids if isinstance(id_, int))
