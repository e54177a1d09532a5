"""A checkpoint of any origin, opened and checked without reading or fetching its weights."""

import functools
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dlmjax.checkpoints import digests
from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_config import family_of, parse_config
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.sources import Source, locate, model_name
from dlmjax.checkpoints.tokenizer import Tokenizer, read_tokenizer
from dlmjax.errors import require
from dlmjax.files import Json, digest, read_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

if TYPE_CHECKING:
    from dlmjax.checkpoints.orbax_weights import OrbaxWeights

FORMAT = 1
RECEIPT_FILE = "receipt.json"
TASKS_KEY = "dlmjax_tasks"
PARTS_READ_AHEAD = 4
"""How many layers are read while one is used, each by a thread. Each holds host memory."""

_TRAINING_STAGE = re.compile(r"(?<![a-z])(base|instruct|chat|sft)(?![a-z])")


@dataclass(frozen=True)
class Checkpoint:
    """A model's config, tokenizer and files. `open_checkpoint` makes one."""

    name: str
    source: Source
    family: Family
    receipt: Json | None
    """A converted folder's record of its source and its weights' checksums."""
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
        """The hub's commit that it came from, if that is known."""
        return self.receipt["revision"] if self.receipt else self.source.revision

    @property
    def model_name(self) -> str:
        """The name of its repository or folder, or of the one that it was converted from."""
        if self.receipt:
            return self.receipt.get("model_name") or model_name(self.receipt.get("source", ""))
        return model_name(os.path.abspath(self.source.folder))  # noqa: PTH100  (keeps links' names)

    @functools.cached_property
    def is_chat(self) -> bool:
        """Whether the model was trained on its chat template. Base models often ship one too.

        A model that was trained on it ends a text at the template's end of a turn. Where the
        files cannot tell, it is a chat model unless it has a name like `Dream-v0-Base-7B`.
        """
        if self.tokenizer is None or not self.tokenizer.has_chat_template:
            return False
        turn_end = self.tokenizer.turn_end_id
        if self.config.scores_steps or turn_end in _stated_end_ids(self.source.folder):
            return True
        if turn_end is not None and turn_end not in self.end_ids:
            return False
        # Only the tokenizer or the family names the turn's end, as for base and tuned models alike.
        names = [self.model_name]
        if turn_end != self.tokenizer.named_id("eos_token"):  # Trainers set that, and not the name.
            saved_as = read_json(self.source.folder / "config.json").get("_name_or_path")
            names.insert(0, model_name(str(saved_as)))
        stages = _TRAINING_STAGE.findall(" ".join(names).lower())
        return stages[-1:] != ["base"]

    @functools.cached_property
    def identity(self) -> str:
        """A digest of all that decides the model's outputs, wherever its files are."""
        tokenizer = self.tokenizer and self.tokenizer.digest
        prompting = tokenizer, sorted(self.end_ids), self.is_chat, self.trained_tasks
        return digest([self.digest, asdict(self.config), *prompting])

    @functools.cached_property
    def digest(self) -> str:
        """A digest of every byte of the weights, the same for a folder and for its conversion.

        It fetches and reads them the first time, and is then remembered in the user's cache.
        """
        layout = self.family.architecture, weight_shapes(self.config), self.receipt
        return digests.remembered(self.store.files(), layout, lambda: digest(self._hashes()))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of some rows of each tensor. It serves only to recognise the records of 0.1."""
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
        """Yields the weights a layer at a time, while `ahead` more layers are being read."""
        parts = parts_of(self.config)
        waiting = iter(parts.items())
        with ThreadPoolExecutor(1 + ahead) as pool:
            reads = deque(pool.submit(self.store.read, *each) for each in islice(waiting, ahead))
            for part in parts:
                reads.extend(pool.submit(self.store.read, *each) for each in islice(waiting, 1))
                yield part, reads.popleft().result()

    def _hashes(self) -> dict[str, str]:
        """Returns each weight's hash. A converted folder's weights are held to their checksums."""
        if isinstance(self.store, HubWeights):
            return self.store.hashes()
        parts = (weights.items() for _, weights in self.read_parts(PARTS_READ_AHEAD))
        return {name: digests.hash_array(weight) for part in parts for name, weight in part}


def parts_of(config: ModelConfig) -> dict[str, list[str]]:
    """Groups the names of the weights by layer."""
    parts = defaultdict(list)
    for name in weight_shapes(config):
        path = name.split(".")
        parts[f"layer_{path[1]}" if path[0] == "layers" else path[0]].append(name)
    return parts


def open_checkpoint(name: str | os.PathLike[str]) -> Checkpoint:
    """Opens a bundled name, a folder or a hub id. A hub model's weights are not fetched yet."""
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
        end_ids=_end_ids(folder, family, tokenizer),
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


def _end_ids(folder: Path, family: Family, tokenizer: Tokenizer | None) -> frozenset[int]:
    """Returns every token that ends a text: the configs', the tokenizer's and the family's."""
    if tokenizer is None:
        return _stated_end_ids(folder)
    named = tokenizer.named_id("eos_token"), tokenizer.token_id(family.turn_end or "")
    return _stated_end_ids(folder) | {id_ for id_ in named if id_ is not None}


def _stated_end_ids(folder: Path) -> frozenset[int]:
    """Returns the end tokens of `config.json` and `generation_config.json`."""
    ids: list[object] = []
    for path in filter(Path.exists, (folder / "config.json", folder / "generation_config.json")):
        stated = read_json(path).get("eos_token_id")
        ids += stated if isinstance(stated, list) else [stated]
    return frozenset(id_ for id_ in ids if isinstance(id_, int))
