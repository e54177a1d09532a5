"""Runs tasks of EleutherAI's lm-eval, and writes results.json. Run it again to resume.

dlmjax lm-eval --model=GSAI-ML/LLaDA-8B-Instruct --tasks=gsm8k --block_length=32 --out=runs/gsm8k
"""

from copy import copy
from dataclasses import MISSING, asdict, dataclass, fields, make_dataclass
from typing import Any

from dlmjax.cli import generate
from dlmjax.cli.console import show
from dlmjax.errors import require, require_count
from dlmjax.files import Json, user_path
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.settings import BATCH_HELP, setting

# `generate`'s flags for the model and its sampler, so that the two commands have the same ones.
_ModelFlags: Any = make_dataclass(
    "_ModelFlags",
    [
        (field.name, field.type, copy(field))
        for field in fields(generate.Options)
        if field.name not in ("prompt", "chat", "samples", "stop")
    ],
    frozen=True,
    kw_only=True,
)
_PROMPTING = ("num_fewshot", "apply_chat_template", "fewshot_as_multiturn", "system_instruction")


@dataclass(frozen=True, kw_only=True)
class Options(_ModelFlags):
    tasks: tuple[str, ...] = setting(MISSING, "Names of lm-eval's tasks, groups or tags.")
    out: str = setting(MISSING, "The folder for the results, the samples and the request cache.")
    include_path: str | None = setting(None, "A folder of your own task files.")
    limit: float | None = setting(None, "Use so many of each task's documents, or under 1 a share.")
    num_fewshot: int | None = setting(None, "Shots in each prompt. Default: the task's.")
    apply_chat_template: bool = setting(False, "Use the model's chat template.")
    fewshot_as_multiturn: bool = setting(True, "In a chat, give each shot turns of its own.")
    system_instruction: str | None = setting(None, "A system prompt.")
    length: int | None = setting(None, "The most new tokens. Default: the task's, or else 256.")
    temperature: float | None = setting(None, "0 takes the likeliest token. Default: the task's.")
    top_p: float | None = setting(None, "The probability to draw from. Default: the task's.")
    draws: int = setting(128, "Diffusion: the most passes for a likelihood.")
    cfg_scale: float = setting(0.0, "Diffusion: classifier-free guidance, for likelihoods.")
    max_length: int | None = setting(None, "Tokens of context. Default: the model's.")
    batch_size: int | None = setting(None, BATCH_HELP)


def run(options: Options) -> None:
    flags = asdict(options)
    names, out, include_path, limit = map(flags.pop, ("tasks", "out", "include_path", "limit"))
    prompting = {name: flags.pop(name) for name in _PROMPTING}
    require(names, "--tasks is required")
    require((options.num_fewshot or 0) >= 0, "--num_fewshot must be 0 or more")
    if limit is not None and not 0 < limit < 1:
        require_count("limit", limit := int(limit) if limit.is_integer() else limit)

    from dlmjax.lm_eval import DlmjaxLM
    from dlmjax.lm_eval.runs import run_tasks

    folders = {"out": user_path(out), "include_path": include_path and user_path(include_path)}
    results = run_tasks(DlmjaxLM(**flags), names, limit=limit, **folders, **prompting)
    show(Sheet([], [_table(results)], [f"Results and samples: {out}"]))


def _table(results: Json) -> Table:
    """Returns a row for each metric. lm-eval's own table would fork beside JAX's threads."""
    rows = []
    for task, scores in results["results"].items():
        for key, value in scores.items():
            metric, _, filter_ = key.partition(",")
            if filter_ and not metric.endswith("_stderr"):
                error, shots = scores.get(f"{metric}_stderr,{filter_}"), results["n-shot"].get(task)
                rows.append([task, filter_, metric, *map(_cell, (shots, value, error))])
    return Table(["task", "filter", "metric", "shots", "value", "stderr"], [rows], labels=3)


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)
