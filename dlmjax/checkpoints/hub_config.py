"""Translates between a hub `config.json` and a `ModelConfig`."""

import json
import math
from operator import attrgetter

from dlmjax.checkpoints.families import FAMILIES, Family
from dlmjax.checkpoints.hub_rope import format_rope_scaling, parse_rope_scaling
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.files import Json
from dlmjax.models.config import ExpertsConfig, ModelConfig

_LIMITS = {"layers": 1024, "experts.count": 4096}
_MOVED_KEYS = ("rope_theta", "partial_rotary_factor")


def family_of(hub: Json) -> Family:
    """Finds the family of a `config.json`, or refuses an unknown one."""
    # The architecture decides, since reward models share their `model_type` with chat models.
    architectures = hub.get("architectures")
    for family in FAMILIES:
        # FSDP saves the name of the class that it wraps a model in.
        if architectures in ([family.architecture], [f"FSDP{family.architecture}"]):
            return family
        if not architectures and hub.get("model_type") == family.model_type:
            return family
    known = ", ".join(family.architecture for family in FAMILIES)
    found = architectures or hub.get("model_type")
    raise DlmjaxError(f"config.json: the architecture {found} is not one of {known}")


def parse_config(hub: Json) -> ModelConfig:
    """Reads a `config.json`, and refuses one that is incomplete or needs maths that we lack."""
    family = family_of(hub)
    for rope in map(hub.get, ("rope_parameters", "rope_scaling")):
        if isinstance(rope, dict):  # transformers 5 moved these there.
            hub = hub | {key: rope[key] for key in _MOVED_KEYS if key in rope}
    _refuse_unimplemented(hub, family)
    keys = family.config_keys
    fields = {name: hub[key] for name, key in keys.items() if hub.get(key) is not None}
    for name, key in keys.items():
        if name in fields:
            _check_value(name, key, fields[name])
        else:
            is_implied = name in ("kv_heads", "head_width", "tied_head", *family.traits)
            require(is_implied, f"config.json: {key} is missing")
    fields.setdefault("kv_heads", fields["heads"])
    fields.setdefault("head_width", fields["width"] // fields["heads"])
    experts = {name.partition(".")[2]: fields.pop(name) for name in keys if "." in name}
    scaling = parse_rope_scaling(hub, fields["context"], family.scales_rope)
    if scaling and scaling.kind == "yarn":  # Qwen's cards add YaRN, and leave the context as it is.
        fields["context"] = max(fields["context"], int(scaling.factor * scaling.original_context))
    fields = {**family.traits, **fields, "rope_scaling": scaling}
    config = ModelConfig(**fields, experts=_experts(experts) if experts else None)
    require(
        config.heads % config.kv_heads == 0,
        f"config.json: {keys['heads']} must be a multiple of {keys['kv_heads']}",
    )
    require(
        config.mask_id is None or config.mask_id < config.vocab_size,
        f"config.json: mask_token_id {config.mask_id} is outside the vocabulary",
    )
    rotated = int(config.head_width * config.rotary_share)
    require(
        rotated in range(2, config.head_width + 1, 2) and config.head_width % rotated == 0,
        f"config.json: cannot rotate {rotated} of a head's {config.head_width} channels",
    )
    window = hub.get(family.window_key or "")
    require(
        window is None or (isinstance(window, int) and window >= config.context),
        f"config.json: dlmjax does not implement {family.window_key} = {window}",
    )
    return config


def format_config(config: ModelConfig, family: Family) -> Json:
    """Returns the `config.json` that `parse_config` would read back as `config`."""
    required = {key: values[0] for key, values in family.implemented.items() if None not in values}
    sizes = {key: attrgetter(name)(config) for name, key in family.config_keys.items()}
    if config.rope_scaling:
        sizes["rope_scaling"] = format_rope_scaling(config.rope_scaling)
    return {"architectures": [family.architecture], "model_type": family.model_type} | (
        sizes | required
    )


def _experts(fields: Json) -> ExpertsConfig:
    experts = ExpertsConfig(**fields)
    each, left_over = divmod(experts.count, experts.groups)
    require(
        not left_over and experts.chosen <= each * min(experts.chosen_groups, experts.groups),
        "config.json: the experts must form equal groups, with enough of them in the chosen ones",
    )
    return experts


def _check_value(name: str, key: str, value: object) -> None:
    if name in ("rope_theta", "norm_eps", "rotary_share", "experts.scale"):
        is_valid = isinstance(value, int | float) and 0 < value < math.inf
        require(is_valid, f"config.json: {key} must be a positive number, not {value!r}")
    elif name == "tied_head":
        require(isinstance(value, bool), f"config.json: {key} must be true or false, not {value!r}")
    elif name in ("mask_id", "experts.first_layer"):
        is_valid = isinstance(value, int) and value >= 0
        require(is_valid, f"config.json: {key} must be 0 or more, not {value!r}")
    else:
        require_count(f"config.json: {key}", value, _LIMITS.get(name))


def _refuse_unimplemented(hub: Json, family: Family) -> None:
    refused = [key for key, values in family.implemented.items() if hub.get(key) not in values]
    if any(kind != "full_attention" for kind in hub.get("layer_types") or ()):
        refused.append("layer_types")
    settings = ", ".join(f"{key} = {json.dumps(hub.get(key))}" for key in refused)
    require(not refused, f"config.json: dlmjax does not implement {settings}")
