"""A checkpoint of any origin, opened and checked without reading or fetching its weights."""

import functools
import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dlmjax.checkpoints import digests
from dlmjax.checkpoints.adapters import Adapter, MergedWeights
from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_config import family_of, parse_config
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.objectives import require_mdlm
from dlmjax.checkpoints.sources import Source, locate, model_name
from dlmjax.checkpoints.tokenizer import Tokenizer, read_tokenizer
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, digest, read_json, write_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

if TYPE_CHECKING:
    from dlmjax.checkpoints.orbax_weights import OrbaxWeights

FORMAT = 1
RECEIPT_FILE = "receipt.json"
TASKS_KEY = "dlmjax_tasks"
ADDED_ENDS_KEY = "dlmjax_added_eos_token_id"
"""In `generation_config.json`: the end tokens that an export added, and no training did."""
PARTS_READ_AHEAD = 4
"""How many layers are read while one is used, each by a thread. Each holds host memory."""

_CONFIG_FILES = ("config.json", "generation_config.json")
_TRAINING_STAGE = re.compile(r"(?<![a-z])(base|instruct|chat|sft)(?![a-z])")


@dataclass(frozen=True)
class Checkpoint:
    """A model's config, tokenizer and files. `open_checkpoint` makes one."""

    name: str
    source: Source
    """Where its config and weights are. For an adapter, those are its base's."""
    family: Family
    receipt: Json | None
    """A converted folder's record of its source and its weights' checksums."""
    config: ModelConfig
    tokenizer: Tokenizer | None
    end_ids: frozenset[int]
    trained_tasks: tuple[str, ...] | None
    """For a small model, the only tasks that it knows; it reads their compact prompts."""
    merge: "Merge | None" = None
    """Set for a LoRA adapter."""

    @property
    def origin(self) -> str:
        """Its name, or that of what it was converted from, without a revision."""
        return (self.receipt or {}).get("source", self.name).partition("@")[0]

    @property
    def revision(self) -> str | None:
        """The hub's commit that it came from, if that is known."""
        if self.merge:
            return self.merge.adapter.source.revision
        return self.receipt["revision"] if self.receipt else self.source.revision

    @property
    def has_adapter(self) -> bool:
        """Whether a LoRA adapter is merged into its weights, or was when it was converted."""
        return bool(self.merge) or "adapter" in (self.receipt or {})

    @property
    def model_name(self) -> str:
        """The name of its repository or folder, or of the one that it came from.

        An adapter's follows its base's, since a name may say what the files do not.
        """
        if self.merge:
            return f"{self.merge.base.model_name}+{_folder_name(self.merge.adapter.source)}"
        if self.receipt:
            return self.receipt.get("model_name") or model_name(self.receipt.get("source", ""))
        return str(self.source.notes.get("model_name") or _folder_name(self.source))

    @property
    def notes(self) -> Json:
        """What its conversion or export must record, since the files do not say it."""
        objective = {"objective": "mdlm"} if self.config.own_sampler == "mdlm" else {}
        return {"model_name": self.model_name} | objective

    @property
    def trained_end_ids(self) -> frozenset[int]:
        """The end tokens that its configs state, but for those that an export added."""
        return _stated_end_ids(self.source.folder, but=ADDED_ENDS_KEY)

    @functools.cached_property
    def is_chat(self) -> bool:
        """Whether the model was trained on its chat template. Base models often ship one too.

        A model that was trained on it ends a text at the template's end of a turn. Where the
        files cannot tell, it is a chat model unless it has a name like `Dream-v0-Base-7B`.
        """
        if self.tokenizer is None or not self.tokenizer.has_chat_template:
            return False
        hub, turn_end = read_json(self.source.folder / "config.json"), self.tokenizer.turn_end_id
        if self.config.scores_steps or turn_end in self.trained_end_ids:
            return True
        if turn_end is not None and turn_end not in _named_end_ids(self.family, self.tokenizer):
            return False
        # Only the tokenizer or the family names the turn's end, as for base and tuned models alike.
        names = [self.model_name]
        if turn_end != self.tokenizer.named_id("eos_token"):  # Trainers set that, and not the name.
            names.insert(0, model_name(str(hub.get("_name_or_path"))))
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
        if self.merge:  # Merged weights would differ in their last bits from machine to machine.
            return digest([self.merge.base.digest, self.merge.adapter.digest()])
        layout = self.family.architecture, weight_shapes(self.config), self.receipt
        own = digests.remembered(self.store.files(), layout, lambda: digest(self._hashes()))
        return (self.receipt or {}).get("adapter", {}).get("digest", own)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of some rows of each tensor. It serves only to recognise the records of 0.1."""
        if self.merge:
            return self.digest  # That release had no adapters.
        if isinstance(self.store, HubWeights):
            return self.store.fingerprint()
        return (self.receipt or {})["fingerprint"]

    @functools.cached_property
    def store(self) -> "HubWeights | OrbaxWeights":
        """The weights' files, fetched and checked. For an adapter, those are its base's."""
        if self.merge:
            return self.merge.base.store
        self.source.fetch_weights()
        if self.receipt is None:
            return HubWeights(self.source.folder, self.config, self.family)
        from dlmjax.checkpoints.orbax_weights import OrbaxWeights  # It takes a second to import.

        store = OrbaxWeights(self.source.folder, self.config, self.receipt["checksums"])
        store.check(self.receipt["part_bytes"])
        return store

    def write_configs(self, folder: Path) -> None:
        """Copies `config.json` and `generation_config.json`, with what an adapter changes."""
        for name in _CONFIG_FILES:
            if (self.source.folder / name).exists():
                shutil.copyfile(self.source.folder / name, folder / name)
        if self.merge and self.merge.config_changes:
            path = folder / "config.json"
            write_json(path, read_json(path) | self.merge.config_changes)

    def read_parts(self, ahead: int = 0) -> Iterator[tuple[str, Weights]]:
        """Yields the weights a layer at a time, while `ahead` more layers are being read."""
        parts, read = parts_of(self.config), self.store.read
        if self.merge:
            unties = self.merge.base.config.tied_head and not self.config.scores_steps
            read = MergedWeights(
                self.store, self.merge.adapter, self.config, self.family, unties
            ).read
        waiting = iter(parts.items())
        with ThreadPoolExecutor(1 + ahead) as pool:
            reads = deque(pool.submit(read, *each) for each in islice(waiting, ahead))
            for part in parts:
                reads.extend(pool.submit(read, *each) for each in islice(waiting, 1))
                yield part, reads.popleft().result()

    def _hashes(self) -> dict[str, str]:
        """Returns each weight's hash. A converted folder's weights are held to their checksums."""
        if isinstance(self.store, HubWeights):
            return self.store.hashes()
        parts = (weights.items() for _, weights in self.read_parts(PARTS_READ_AHEAD))
        return {name: digests.hash_array(weight) for part in parts for name, weight in part}


class Merge(NamedTuple):
    """A LoRA adapter, and the model that it is merged into."""

    adapter: Adapter
    base: Checkpoint
    config_changes: Json
    """What it changes in the base's `config.json`."""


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
    checkpoint = (_open_adapter if source.is_adapter else _open_model)(os.fspath(name), source)
    if checkpoint.config.own_sampler == "mdlm":
        names = f"{checkpoint.model_name} {_folder_name(source)}"
        require_mdlm(checkpoint.name, names, _noted_objective(checkpoint))
    if checkpoint.source.repository is None:
        _ = checkpoint.store  # Files that are here are checked at once.
    return checkpoint


def _open_model(name: str, source: Source) -> Checkpoint:
    folder = source.folder
    hub = read_json(folder / "config.json")
    family = family_of(hub)
    tokenizer = read_tokenizer(folder, family.chat_options)
    return Checkpoint(
        name=name,
        source=source,
        family=family,
        receipt=_read_receipt(folder) if (folder / RECEIPT_FILE).exists() else None,
        config=_with_mask(parse_config(hub), tokenizer),
        tokenizer=tokenizer,
        end_ids=_end_ids(folder, family, tokenizer),
        trained_tasks=tuple(hub[TASKS_KEY]) if TASKS_KEY in hub else None,
    )


def _open_adapter(name: str, source: Source) -> Checkpoint:
    """Opens an adapter as its base, with the adapter's own tokenizer if it has one."""
    adapter = Adapter(source)
    base_name = adapter.base
    try:
        base_source = locate(base_name)
        require(not base_source.is_adapter, f"{base_name} is an adapter too")
        base = _open_model(base_name, base_source)
    except DlmjaxError as error:
        raise DlmjaxError(
            f"{name} is a LoRA adapter, and the base_model_name_or_path in its adapter_config.json "
            f"cannot be opened: {error}"
        ) from error
    folder, family = base.source.folder, base.family
    changes = adapter.config_changes(base.config, family)
    tokenizer = read_tokenizer(source.folder, family.chat_options) or base.tokenizer
    config = _with_mask(parse_config(read_json(folder / "config.json") | changes), tokenizer)
    adapter.fit(config, base.config, family)
    return replace(
        base,
        name=name,
        receipt=None,
        config=config,
        tokenizer=tokenizer,
        end_ids=_end_ids(folder, family, tokenizer),
        merge=Merge(adapter, base, changes),
    )


def _with_mask(config: ModelConfig, tokenizer: Tokenizer | None) -> ModelConfig:
    """Takes a diffusion model's mask from its tokenizer, if its config does not name it."""
    if config.causal or config.mask_id is not None or tokenizer is None:
        return config
    return replace(config, mask_id=tokenizer.named_id("mask_token"))


def _noted_objective(checkpoint: Checkpoint) -> object:
    """Returns the objective in its notes or its receipt. An adapter without one has its base's."""
    if merge := checkpoint.merge:
        return merge.adapter.source.notes.get("objective") or _noted_objective(merge.base)
    return ((checkpoint.receipt or {}) | checkpoint.source.notes).get("objective")


def _folder_name(source: Source) -> str:
    return model_name(os.path.abspath(source.folder))  # noqa: PTH100  (keeps links' names)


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
    return _stated_end_ids(folder) | (_named_end_ids(family, tokenizer) if tokenizer else set())


def _named_end_ids(family: Family, tokenizer: Tokenizer) -> set[int]:
    return _ids([tokenizer.named_id("eos_token"), tokenizer.token_id(family.turn_end or "")])


def _stated_end_ids(folder: Path, but: str = "") -> frozenset[int]:
    """Returns the end tokens of the two configs, each without those under its key `but`."""
    configs = map(read_json, filter(Path.exists, (folder / name for name in _CONFIG_FILES)))
    stated = (_ids(each.get("eos_token_id")) - _ids(each.get(but)) for each in configs)
    return frozenset().union(*stated)


def _ids(stated: object) -> set[int]:
    """Reads an id, a list of them, or none."""
    listed = stated if isinstance(stated, list) else [stated]
    return {id_ for id_ in listed if isinstance(id_, int)}
