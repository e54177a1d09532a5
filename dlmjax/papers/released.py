"""Recognises the stages of a run folder of format 1, so that they can be resumed and reused."""

from dataclasses import asdict, fields, replace

from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.evaluation.experiment import Experiment
from dlmjax.files import Json, digest
from dlmjax.papers import compute_matching, stitching
from dlmjax.runs import format_1
from dlmjax.runs.folder import Run
from dlmjax.runs.provenance import Provenance
from dlmjax.settings import STITCH_METHODS, ComputeMatch, Stitch

# Format 1 identified a config by these fields, and by any other only where it was set.
_ALWAYS_IDENTIFYING = ("qkv_bias", "tied_head", "mask_id", "shifted", "scores_steps")


def recognise(run: Run, ours: Experiment) -> dict[str, Provenance]:
    """Returns what each stage is, by planning the run again from its settings with our models.

    A stage whose models are not among ours gets a key that matches nothing.
    """
    identity, settings = run.config.identity, dict(run.config.settings)
    unknown = set()
    for role in (role for role in identity if isinstance(identity[role], dict)):
        same = [each.name for each in ours.checkpoints.values() if _is_same(each, identity[role])]
        settings[role] = same[0] if same else settings[role]
        unknown |= set() if same else {settings[role]}
    if settings["task"] == ours.settings.task:  # Its files may have moved since.
        settings |= {"data": ours.settings.data, "base_data": ours.settings.base_data}
    if identity["experiment"] == "stitch":
        present = [name for name in STITCH_METHODS if not run.answers(name).is_empty()]
        settings["methods"] = {*settings["methods"], *present}
        settings["separate_single"] |= "single" in present
        then = stitching.experiment(Stitch(**settings))
    else:
        then = compute_matching.experiment(ComputeMatch(**settings))
    stages = {}
    for node in then.nodes:
        if unknown.intersection(name for each in node.lineage for name in each.models):
            other: Json = {"model": "another"}
            node.provenance = Provenance(key=digest(id(node)), settings=other, code={})
    for name, stage in then.stages().items():
        name = "latency" if name == "latency_stitch" else name
        stages[name] = replace(stage, code=format_1.CODE)
    return stages


def _is_same(checkpoint: Checkpoint, identity: Json) -> bool:
    config = asdict(checkpoint.config)
    for field in fields(checkpoint.config):
        if config[field.name] == field.default and field.name not in _ALWAYS_IDENTIFYING:
            del config[field.name]
    is_same_config = digest([config, sorted(checkpoint.end_ids)]) == identity["config"]
    return is_same_config and checkpoint.fingerprint == identity["weights"]
