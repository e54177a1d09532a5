"""A checkpoint of any origin, opened and checked without reading or fetching its weights."""

import functools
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
from dlmjax.checkpoints.sources import Source, locate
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
    source: Source
    family: Family
    receipt: Json | None
    """That of a converted folder."""
    config: ModelConfig
    tokenizer: Tokenizer | None
    end_ids: frozenset[int]
    trained_tasks: tuple[str, ...] | None
    """For a small model, the only tasks that it knows; it reads their compact prompts."""

    @property
    def origin(self) -> str:
        """Its name, or that of what it was converted from, without a revision."""
        return (self.receipt or {}).get("source", self.name).partition("@")[0]

    @property
    def revision(self) -> str | None:
        return self.receipt["revision"] if self.receipt else self.source.revision

    @functools.cached_property
    def fingerprint(self) -> str:
        if isinstance(self.store, HubWeights):
            return self.store.fingerprint()
        return (self.receipt or {})["fingerprint"]

    @functools.cached_property
    def store(self) -> "HubWeights | OrbaxWeights":
        """The weights' files, fetched and checked."""
        self.source.fetch_weights()
        if self.receipt is None:
            return HubWeights(self.source.folder, self.config, self.family)
        from dlmjax.checkpoints.orbax_weights import OrbaxWeights  # It takes a second to import.

        store = OrbaxWeights(self.source.folder, self.config, self.receipt["checksums"])
        store.check(self.receipt["part_bytes"])
        return store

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


def open_checkpoint(name: str | os.PathLike[str]) -> Checkpoint:
    source = locate(name)
    folder = source.folder
    hub = read_json(folder / "config.json")
    family, config, tokenizer = family_of(hub), parse_config(hub), read_tokenizer(folder)
    if tokenizer and config.attention_block:  # LLaDA 2.0's config does not name its mask.
        config = replace(config, mask_id=tokenizer.named_id("mask_token"))
    checkpoint = Checkpoint(
        name=os.fspath(name),
        source=source,
        family=family,
        receipt=_read_receipt(folder) if (folder / RECEIPT_FILE).exists() else None,
        config=config,
        tokenizer=tokenizer,
        end_ids=_end_ids(folder, hub, family, tokenizer),
        trained_tasks=tuple(hub[TASKS_KEY]) if TASKS_KEY in hub else None,
    )
    if source.repository is None:
        _ = checkpoint.store  # Files that are here are checked at once.
    return checkpoint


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
