"""Translates between a config's RoPE settings, as transformers reads them, and a `RopeScaling`."""

import json
import math

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json
from dlmjax.models.config import RopeScaling

_ORIGINAL = "original_max_position_embeddings"
_SHARED_KEYS = {"rope_type", "type", "rope_theta", "partial_rotary_factor", _ORIGINAL}
# For each kind, its keys for `RopeScaling.slow_turns` and `fast_turns`.
_TURN_KEYS = {"llama3": ("low_freq_factor", "high_freq_factor"), "yarn": ("beta_slow", "beta_fast")}
_YARN_KEYS = ("attention_factor", "mscale", "mscale_all_dim", "truncate", "finetuned")
_KEYS_BY_KIND = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", *_TURN_KEYS["llama3"]),
    "yarn": ("factor", *_TURN_KEYS["yarn"], *_YARN_KEYS),
}


def parse_rope_scaling(hub: Json, context: int, may_scale: bool) -> RopeScaling | None:
    """Reads the scaling of a `config.json`, if any, and refuses one that we do not implement."""
    key = "rope_scaling" if hub.get("rope_scaling") else "rope_parameters"
    rope = hub.get(key) or {}
    refusal = f"config.json: dlmjax does not implement {key} = {json.dumps(rope)}"
    require(isinstance(rope, dict), refusal)
    kind = str(rope.get("rope_type", rope.get("type", "default")))
    require(kind in _KEYS_BY_KIND and rope.keys() <= {*_SHARED_KEYS, *_KEYS_BY_KIND[kind]}, refusal)
    if kind == "default":
        return None
    require(may_scale, f"{refusal} for this family")

    def number(name: str, default: float | None = None) -> float:
        value = default if rope.get(name) is None else rope[name]
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise DlmjaxError(f"config.json: {key} needs a positive {name}, not {value!r}")
        return float(value)

    if kind == "linear":
        return RopeScaling(kind=kind, factor=number("factor"))
    if hub.get(_ORIGINAL):  # In transformers, this one wins.
        rope = rope | {_ORIGINAL: hub[_ORIGINAL]}
    original, is_yarn = number(_ORIGINAL, context), kind == "yarn"
    factor = number("factor", context / original if is_yarn else None)
    slow, fast = map(number, _TURN_KEYS[kind], (1, 32) if is_yarn else (None, None))
    require(slow < fast, "config.json: {} must be below {}".format(*_TURN_KEYS[kind]))
    magnitude = _yarn_magnitude(factor) if is_yarn else 1.0
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        magnitude = _yarn_magnitude(factor, number("mscale"))
        magnitude /= _yarn_magnitude(factor, number("mscale_all_dim"))
    return RopeScaling(
        kind=kind,
        factor=factor,
        original_context=int(original),
        slow_turns=slow,
        fast_turns=fast,
        magnitude=number("attention_factor", magnitude),
        truncate=bool(rope.get("truncate", True)),
    )


def format_rope_scaling(scaling: RopeScaling) -> Json:
    """Returns the `rope_scaling` that `parse_rope_scaling` would read back as `scaling`."""
    rope: Json = {"rope_type": scaling.kind, "factor": scaling.factor}
    if scaling.kind in _TURN_KEYS:
        rope[_ORIGINAL] = scaling.original_context
        rope |= zip(_TURN_KEYS[scaling.kind], (scaling.slow_turns, scaling.fast_turns), strict=True)
    if scaling.kind == "yarn":
        rope |= {"attention_factor": scaling.magnitude, "truncate": scaling.truncate}
    return rope


def _yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
