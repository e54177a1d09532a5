"""Translates between a hub `config.json` and a `ModelConfig`."""

import json
import math

from dlmjax.checkpoints.families import FAMILIES, Family
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig

_MAX_LAYERS = 1024


def family_of(hub: Json) -> Family:
    # The architecture decides, since reward models share their `model_type` with chat models.
    architectures = hub.get("architectures")
    for family in FAMILIES:
        if architectures == [family.architecture]:
            return family
        if not architectures and hub.get("model_type") == family.model_type:
            return family
    known = ", ".join(family.architecture for family in FAMILIES)
    found = architectures or hub.get("model_type")
    raise DlmjaxError(f"config.json: the architecture {found} is not one of {known}")


def parse_config(hub: Json) -> ModelConfig:
    family = family_of(hub)
    _refuse_unimplemented(hub, family)
    # transformers 5 moved the theta into `rope_parameters`.
    hub = hub | (hub.get("rope_parameters") or {})
    keys = family.config_keys
    fields = {name: hub[key] for name, key in keys.items() if hub.get(key) is not None}
    for name, key in keys.items():
        if name in fields:
            _check_value(name, key, fields[name])
        else:
            is_implied = name in ("kv_heads", "head_width", "tied_head")
            require(is_implied, f"config.json: {key} is missing")
    fields.setdefault("kv_heads", fields["heads"])
    fields.setdefault("head_width", fields["width"] // fields["heads"])
    config = ModelConfig(**fields, **family.traits)
    require(
        config.heads % config.kv_heads == 0,
        f"config.json: {keys['heads']} must be a multiple of {keys['kv_heads']}",
    )
    require(
        config.mask_id is None or config.mask_id < config.vocab_size,
        f"config.json: mask_token_id {config.mask_id} is outside the vocabulary",
    )
    return config


def format_config(config: ModelConfig, family: Family) -> Json:
    """The inverse of `parse_config`."""
    required = {key: values[0] for key, values in family.implemented.items() if None not in values}
    sizes = {key: getattr(config, name) for name, key in family.config_keys.items()}
    return {"architectures": [family.architecture], "model_type": family.model_type} | (
        sizes | required
    )


def _check_value(name: str, key: str, value: object) -> None:
    if name in ("rope_theta", "norm_eps"):
        is_valid = isinstance(value, int | float) and 0 < value < math.inf
        require(is_valid, f"config.json: {key} must be a positive number, not {value!r}")
    elif name == "tied_head":
        require(isinstance(value, bool), f"config.json: {key} must be true or false, not {value!r}")
    elif name == "mask_id":
        is_valid = isinstance(value, int) and value >= 0
        require(is_valid, f"config.json: {key} must be a token id, not {value!r}")
    else:
        require_count(f"config.json: {key}", value, _MAX_LAYERS if name == "layers" else None)


def _refuse_unimplemented(hub: Json, family: Family) -> None:
    refused = [key for key, values in family.implemented.items() if hub.get(key) not in values]
    refused += [key for key in ("rope_scaling", "rope_parameters") if not _is_plain(hub.get(key))]
    if any(kind != "full_attention" for kind in hub.get("layer_types") or ()):
        refused.append("layer_types")
    settings = ", ".join(f"{key} = {json.dumps(hub.get(key))}" for key in refused)
    require(not refused, f"config.json: dlmjax does not implement {settings}")


def _is_plain(rope: object) -> bool:
    if not isinstance(rope, dict):
        return rope is None
    plain = {"rope_type": "default", "type": "default", "partial_rotary_factor": 1}
    return all(key == "rope_theta" or plain.get(key) == value for key, value in rope.items())
