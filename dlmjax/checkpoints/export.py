"""Writes weights as a hub-layout folder."""

from pathlib import Path

from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_config import format_config
from dlmjax.checkpoints.hub_weights import write_hub_weights
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.files import Json, require_vacant, staged, write_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights


def export(
    out: Path,
    family: Family,
    config: ModelConfig,
    weights: Weights,
    tokenizer: Tokenizer,
    extra_config: Json | None = None,
) -> None:
    """Writes a config, weights and a tokenizer to `out`, whole or not at all."""
    require_vacant(out)
    with staged(out) as draft:
        draft.mkdir()
        write_json(draft / "config.json", format_config(config, family) | (extra_config or {}))
        write_hub_weights(draft, weights, config, family)
        tokenizer.save(draft)
