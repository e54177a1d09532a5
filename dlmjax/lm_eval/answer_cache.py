"""Keeps answers in lm-eval's request cache, and mends what would make that cache wrong.

lm-eval keys an answer by its request alone. It would return another model's or sampler's answer,
and one sample for all the repeats of a request.
"""

from collections import Counter
from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

from lm_eval.api.instance import Instance
from lm_eval.api.model import hash_args

from dlmjax.errors import require
from dlmjax.files import Json

_OWNER_KEY = "dlmjax"
_SAMPLE_PREFIX = "dlmjax/"


class Sample(NamedTuple):
    """Names one generation."""

    request: str
    """lm-eval's key for its request."""
    number: int
    """How many equal requests come before it."""

    @property
    def key(self) -> str:
        return f"{_SAMPLE_PREFIX}{self.request}/{self.number}"


def numbered(requests: Sequence[Instance]) -> list[Sample]:
    """Names each request's generation. A repeated request gets the next sample."""
    seen: Counter[str] = Counter()
    samples = []
    for request in requests:
        key = hash_args("generate_until", request.args)
        samples.append(Sample(key, seen[key]))
        seen[key] += 1
    return samples


def claim(cache: MutableMapping[str, Any], owner: Json) -> None:
    """Marks a cache as that of one model and its settings, or refuses one with others' answers."""
    keys = [key for key in cache if key != _OWNER_KEY]
    earlier = cache.get(_OWNER_KEY, {})
    differing = [name for name in owner | earlier if owner.get(name) != earlier.get(name)]
    difference = f"that differ in {', '.join(differing)}" if earlier else "that are not dlmjax's"
    require(
        not (keys and differing),
        f"{getattr(cache, 'filename', 'the request cache')} has the answers of a model and "
        f"settings {difference}; choose another --out or use_cache, or delete that file",
    )
    cache[_OWNER_KEY] = owner
    # Without its own copy of a generation, lm-eval asks again, and gets each repeat's own sample.
    generated = {key.split("/")[1] for key in keys if key.startswith(_SAMPLE_PREFIX)}
    for key in generated.intersection(keys):
        del cache[key]
