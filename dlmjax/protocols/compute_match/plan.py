"""Resolves settings into problems, prompts and samplers, refusing bad input before weights load."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from dlmjax.checkpoints.checkpoint import Checkpoint, open_checkpoint
from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Autoregressive, Sampler, Stop
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, digest, user_path
from dlmjax.protocols import sampling, setup
from dlmjax.runtime import devices
from dlmjax.runtime.model import checked_ids
from dlmjax.settings import MODEL_SETS, ComputeMatch
from dlmjax.tasks.gym import TASKS, require_disjoint
from dlmjax.tasks.problem import BLANK_LINE, Problem

_SMALL_LIMIT = 100
_DEFAULT_POOLS = {"paper": 128, "small": 32}
_DEFAULT_TIMED = {"paper": 50, "small": 20}


@dataclass(frozen=True)
class Contender:
    """One of the two models, with what it reads and how it decodes."""

    checkpoint: Checkpoint
    greedy: Sampler
    sampled: Sampler
    prompt_format: str
    prompts: dict[str, list[np.ndarray]]
    """By split."""

    def describe(self) -> Json:
        return setup.describe(self.checkpoint) | {"prompt": self.prompt_format}

    def identity(self) -> Json:
        prompts = [[ids.tolist() for ids in split] for split in self.prompts.values()]
        return setup.model_identity(self.checkpoint) | {"prompts": digest(prompts)}


@dataclass(frozen=True)
class Plan:
    settings: ComputeMatch
    """With every default resolved."""
    problems: list[Problem]
    pool: int
    autoregressive: Contender
    diffusion: Contender

    @property
    def contenders(self) -> dict[str, Contender]:
        return {"ar_model": self.autoregressive, "diffusion_model": self.diffusion}

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {role: contender.checkpoint for role, contender in self.contenders.items()}

    @property
    def resident_together(self) -> Sequence[str]:
        return ()

    def answer_draws(self) -> dict[str, sampling.Draws]:
        """The stages that hold answers, each with its draws for every problem."""
        seeds = self.settings.seeds
        return {
            "diffusion": sampling.SINGLE,
            "diffusion_pool": sampling.pool(seeds, self.settings.diffusion_samples),
            "ar_greedy": sampling.SINGLE,
            "ar_pool": sampling.pool(seeds, self.pool),
            "random": sampling.pool(seeds, self.pool),
        }

    def details(self) -> Json:
        return {"models": self.models()}

    def identity(self) -> Json:
        return {
            "experiment": "compute_match",
            **self.settings.identifying(),
            "data": digest([asdict(problem) for problem in self.problems]),
            **{role: contender.identity() for role, contender in self.contenders.items()},
            # Timings from two kinds of device cannot be compared.
            "device": devices.name(),
        }

    def models(self) -> dict[str, Json]:
        return {role: contender.describe() for role, contender in self.contenders.items()}


def make_plan(settings: ComputeMatch) -> Plan:
    models, _ = setup.choose_models(settings.models)
    names, pool = MODEL_SETS[models], settings.max_k or _DEFAULT_POOLS[models]
    limit = settings.limit or (_SMALL_LIMIT if models == "small" and not settings.data else None)
    timed = _DEFAULT_TIMED[models]
    settings = replace(
        settings,
        models=models,
        ar_model=names.get(settings.ar_model, settings.ar_model),
        diffusion_model=names.get(settings.diffusion_model, settings.diffusion_model),
        limit=limit,
        calibration_problems=settings.calibration_problems or min(timed, limit or timed),
        max_k=pool,
        dtype=devices.resolve_dtype(settings.dtype),
    )
    # The paper stops Qwen at any blank line, but strips Dream's output before cutting it there.
    stop = Stop(BLANK_LINE)
    autoregressive = Autoregressive(length=settings.length, stop=stop)
    dream = presets.dream(
        length=settings.length, steps=settings.steps, top_k=settings.diffusion_top_k
    )
    diffusion = replace(dream, stop=replace(stop, in_leading_space=False))
    splits = _splits(settings)
    settings = replace(
        settings, limit=len(splits["test"]), calibration_problems=len(splits["calibration"])
    )
    return Plan(
        settings,
        splits["test"],
        pool,
        _contender(settings.ar_model, autoregressive, settings, splits),
        _contender(settings.diffusion_model, diffusion, settings, splits),
    )


def _splits(settings: ComputeMatch) -> dict[str, list[Problem]]:
    task = TASKS[settings.task]
    given = task.read(user_path(settings.data)) if settings.data else {}
    limits = {"test": settings.limit, "calibration": settings.calibration_problems, "fewshot": None}
    splits = {
        name: given[name][:limit] if name in given else task.generate(name, limit)
        for name, limit in limits.items()
    }
    require_disjoint(splits)
    return splits


def _contender(
    name: str, greedy: Sampler, settings: ComputeMatch, splits: dict[str, list[Problem]]
) -> Contender:
    draw = replace(greedy.draw, temperature=settings.temperature, top_p=settings.top_p)
    sampled, task = replace(greedy, draw=draw), settings.task
    checkpoint = open_checkpoint(name)
    greedy.fit(checkpoint.config, name)
    tokenizer, known_tasks = checkpoint.tokenizer, checkpoint.trained_tasks
    if tokenizer is None:
        raise DlmjaxError(f"{name} has no tokenizer")
    require(known_tasks is None or task in known_tasks, f"{name} was not trained on {task}")
    shots = splits["fewshot"]

    def ids(problem: Problem) -> np.ndarray:
        text = problem.compact_prompt if known_tasks else problem.few_shot_prompt(shots)
        return checked_ids(
            tokenizer.encode(text, start=False), greedy.length, checkpoint.config, name
        )

    prompts = {split: list(map(ids, splits[split])) for split in ("test", "calibration")}
    prompt_format = "compact zero-shot" if known_tasks else f"{len(shots)}-shot"
    return Contender(checkpoint, greedy, sampled, prompt_format, prompts)
