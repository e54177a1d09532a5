"""What made each stage's records, and whether a run may go on with them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dlmjax.errors import DlmjaxError
from dlmjax.files import Json

_RESERVED = ("problems", "grades")
_MOST_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Provenance:
    label: str | None = None
    """The name that the user gave the method, if any."""
    key: str
    """A digest of `settings`. Stages with the same key hold the same thing."""
    settings: Json
    """The method's fields, with digests for its models and inputs."""
    code: dict[str, str]
    """A digest of each module, class and function that the records depend on."""
    is_seeded: bool = True
    """Whether it has records for each seed, and not only for seed 0."""
    other_code: list[str] = field(default_factory=list)
    """The parts of `code` that were different when some of the records were made."""

    def changed_code(self, now: "Provenance") -> list[str]:
        return sorted(name for name in self.code if self.code[name] != now.code.get(name))

    def keeping(self, kept: "Provenance") -> "Provenance":
        """Returns this provenance for a stage that has taken over `kept`'s records."""
        other_code = {*self.other_code, *kept.other_code, *kept.changed_code(self)}
        return replace(self, other_code=sorted(other_code))


def merge_provenance(
    folder: Path,
    stored: Mapping[str, Provenance],
    wanted: Mapping[str, Provenance],
    has_records: Callable[[str], bool],
    keeps_records: bool,
    is_shared: bool,
) -> dict[str, Provenance]:
    """Gives each wanted stage a file's name, and refuses to mix its records with others.

    A stage without records can be made anew, unless other shards may be about to write some.
    """
    merged = {name: each for name, each in stored.items() if is_shared or has_records(name)}
    firsts: dict[str, str] = {}  # Pools that differ only in size are one stage.
    for wanted_name, new in wanted.items():
        if firsts.setdefault(new.key, wanted_name) != wanted_name:
            continue
        if name := next((name for name in merged if merged[name].key == new.key), None):
            if not keeps_records:
                require_same_code(folder, name, merged[name].changed_code(new))
            merged[name] = new.keeping(merged[name])
            continue
        for name, old in merged.items():
            if new.label and old.label == new.label:
                raise other_run(folder, f"in {name}, {differences(old.settings, new.settings)}")
        names = _file_names(wanted_name)
        merged[next(n for n in names if n not in (*_RESERVED, *merged) and not has_records(n))] = (
            new
        )
    return merged


def other_run(folder: Path, changes: str) -> DlmjaxError:
    """Returns the error for a folder whose run differs from ours, but may be reused in part."""
    return DlmjaxError(
        f"{folder} holds another run: {changes}. Choose another --out, "
        f"and give --from_run={folder} to reuse what is unchanged"
    )


def require_same_code(folder: Path, stage: str, changed: list[str]) -> None:
    if changed:
        raise DlmjaxError(
            f"the {stage} records in {folder} were made by other code: {listed(changed)} changed. "
            "Give --keep_records to use them anyway, or make them again in another --out"
        )


def differences(old: Json, new: Json) -> str:
    """Says what differs, or nothing."""
    before, after = dict(_flattened(old)), dict(_flattened(new))
    changes = [
        f"{name} was {before.get(name, 'not set')} and is now {after.get(name, 'not set')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return "; ".join(changes[:_MOST_NAMED])


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more


def _flattened(content: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, json.dumps(value)[:80]


def _file_names(name: str) -> Iterator[str]:
    """Yields names for a stage's file that are safe on any file system, the plainest first."""
    plain = re.sub(r"[^a-z0-9_=]+", "-", name.lower()).strip("-")[:80] or "stage"
    yield plain
    yield from (f"{plain}-{number}" for number in range(2, 2**31))
