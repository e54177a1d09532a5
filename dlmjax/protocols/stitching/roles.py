"""The three models of stitching, each with how it is prompted and decoded."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.decoding import presets
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.samplers import Autoregressive, Sampler, Stop
from dlmjax.errors import require
from dlmjax.protocols.setup import OnDemand, choose_models
from dlmjax.protocols.stitching.prompts import Prompter, Wording
from dlmjax.protocols.stitching.selection import (
    Evidence,
    Selector,
    Step,
    Trace,
    within_limits,
    write_evidence,
)
from dlmjax.runtime import devices, ledger
from dlmjax.runtime.scoring import mark_steps
from dlmjax.settings import STITCH_MODELS, Stitch
from dlmjax.tasks.final_answers import first_box_end
from dlmjax.tasks.questions import Question

# Threshold and temperature from the authors' code. They suit LLaDA, which reads confidence before
# temperature; other backbones get our own draw.
_LLADA_SETTINGS = {"gsm8k": (0.7, 1.7), "math500": (0.7, 0.8), "minerva_math": (0.7, 0.8)}
_LLADA_OTHERWISE = (0.9, 0.7)
# Ours, from the validation problems: stitching is as accurate as at 0.7, in far fewer steps.
_SMALL_LLADA = (0.5, 1.7)
OTHER_DRAW = Draw(0.7, top_p=0.95)

_SMALL_LENGTH = 64
_EXPLORE_LENGTH = 512
_SOLVE_LENGTH = 256
_ALONE_CONTEXT = 4096


def resolve(settings: Stitch) -> Stitch:
    """Fills in the defaults that need no checkpoint."""
    models, _ = choose_models(settings.models)
    names = STITCH_MODELS[models]
    require(
        settings.backbone in names or settings.backbone not in STITCH_MODELS["paper"],
        f"there is no small {settings.backbone}; use llada, dream or qwen, or --models=paper",
    )
    return replace(
        settings,
        models=models,
        task=settings.task or ("gsm8k" if models == "paper" else "countdown4"),
        backbone=names.get(settings.backbone, settings.backbone),
        prm=names.get(settings.prm, settings.prm),
        solver=names.get(settings.solver, settings.solver),
        dtype=devices.resolve_dtype(settings.dtype),
    )


class Role:
    def __init__(self, name: str, settings: Stitch) -> None:
        self.checkpoint = open_checkpoint(name)
        known = self.checkpoint.trained_tasks
        require(not known or settings.task in known, f"{name} was not trained on {settings.task}")
        require(
            not (known and settings.prompts), f"{name} knows only its own prompts, not --prompts"
        )
        wording = (
            Wording.read(Path(settings.prompts).expanduser()) if settings.prompts else Wording()
        )
        self.prompter = Prompter.of(self.checkpoint, wording)
        self.model = OnDemand(self.checkpoint, settings.dtype)
        self.config = self.checkpoint.config
        self.is_small = bool(known)


class Explorer(Role):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(settings.backbone, settings)
        self.settings = self._with_defaults(settings)
        self.sampler = self._sampler(self.settings)
        self.sampler.fit(self.config, settings.backbone)

    def _with_defaults(self, settings: Stitch) -> Stitch:
        threshold, temperature = _LLADA_SETTINGS.get(str(settings.task), _LLADA_OTHERWISE)
        if self.is_small:
            threshold, temperature = _SMALL_LLADA
        is_llada = not (self.config.causal or self.config.shifted)
        threshold_given = settings.threshold is not None
        require(
            not (self.config.causal and (threshold_given or settings.cache)),
            "--threshold and --cache are only for diffusion backbones",
        )
        require(
            is_llada or threshold_given or not settings.cache, "Dream's --cache needs --threshold"
        )
        temperature = temperature if is_llada else OTHER_DRAW.temperature
        return replace(
            settings,
            length=settings.length or (_SMALL_LENGTH if self.is_small else _EXPLORE_LENGTH),
            temperature=temperature if settings.temperature is None else settings.temperature,
            threshold=threshold if is_llada and not threshold_given else settings.threshold,
            cache=settings.cache or ("prefix" if is_llada or threshold_given else None),
        )

    def _sampler(self, settings: Stitch) -> Sampler:
        given = {name: getattr(settings, name) for name in ("length", "temperature")}
        blocks = {name: getattr(settings, name) for name in ("block_length", "threshold", "cache")}
        sampler: Sampler
        if self.config.causal:
            draw = replace(OTHER_DRAW, temperature=given["temperature"])
            sampler = Autoregressive(length=given["length"], draw=draw)
        elif not self.config.shifted:
            sampler = presets.stitching(**given, **blocks)
        elif settings.threshold is None:
            sampler = presets.dream(**given, top_p=OTHER_DRAW.top_p)
        else:
            sampler = presets.fastdllm_dream_cached(**given, **blocks, top_p=OTHER_DRAW.top_p)
        return replace(sampler, stop=Stop(early=not settings.whole_canvas))


class Scored(NamedTuple):
    scores: list[float] | None
    """None for a trace too long for the reward model."""
    cost: ledger.Cost


class RewardModel(Role):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(settings.prm, settings)
        require(self.config.scores_steps, f"{settings.prm} is not a reward model")

    def score(self, traces: Sequence[tuple[Question, Sequence[str]]]) -> list[Scored]:
        tokenizer, model = self.prompter.tokenizer, self.model()
        marked = [
            mark_steps(tokenizer, self.prompter.score(asked), steps) for asked, steps in traces
        ]
        started = time.perf_counter() - model.programs.compile_seconds
        rewards = model.score_all(marked)
        seconds = time.perf_counter() - model.programs.compile_seconds - started
        lengths = [0 if r is None else len(m.ids) for m, r in zip(marked, rewards, strict=True)]
        each_position = seconds / max(1, sum(lengths))
        return [
            Scored(scores, ledger.scoring_cost(self.config, length, length * each_position))
            for scores, length in zip(rewards, lengths, strict=True)
        ]


@dataclass(frozen=True)
class _FirstBox:
    opening: str
    last_characters: str = "}"

    def __call__(self, text: str) -> int | None:
        end = first_box_end(self.opening + text)
        return None if end is None else max(0, end - len(self.opening))


class Brief(NamedTuple):
    evidence: Evidence
    prompt: list[int] | None
    """None if the question and the anchor alone exceed the solver's context."""


class Solver(Role):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(settings.solver, settings)
        self.opening = self.prompter.wording.solve_opening
        length = _SMALL_LENGTH if self.is_small else _SOLVE_LENGTH
        self.sampler = Autoregressive(length=length, stop=Stop(closer=_FirstBox(self.opening)))
        self.sampler.fit(self.config, settings.solver)

    def brief(self, question: Question, pool: Sequence[Trace], selector: Selector) -> Brief:
        def prompt(steps: Sequence[Step]) -> list[int] | None:
            ids = self.prompter.solve(question, write_evidence(steps))
            return ids if len(ids) + self.sampler.length <= self.config.context else None

        evidence = within_limits(selector(pool), pool, lambda steps: prompt(steps) is not None)
        return Brief(evidence, prompt(evidence.kept))

    def alone_sampler(self, longest_prompt: int) -> Autoregressive:
        room = min(self.config.context, _ALONE_CONTEXT) - longest_prompt
        require(room > 0, f"a question of {longest_prompt} tokens leaves the solver no room")
        return Autoregressive(length=min(room, _SMALL_LENGTH) if self.is_small else room)
