"""The models of stitching, each with how it is prompted and decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.errors import require, require_choice
from dlmjax.files import user_path
from dlmjax.protocols.setup import OnDemand, choose_models
from dlmjax.protocols.stitching.prompts import WORDINGS, Prompter
from dlmjax.protocols.stitching.selection import (
    Evidence,
    Selector,
    Step,
    Trace,
    within_limits,
    write_evidence,
)
from dlmjax.runtime import devices
from dlmjax.runtime.scoring import Scored
from dlmjax.settings import STITCH_MODELS, Stitch
from dlmjax.tasks.final_answers import first_box_end
from dlmjax.tasks.questions import QUESTION_TASKS, Question

OTHER_DRAW = Draw(0.7, top_p=0.95)

SMALL_LENGTH = 64

_ANSWER_LENGTH = 256
_PROGRAM_LENGTH = 512
_REASONING_CONTEXT = 4096


def resolve(settings: Stitch) -> Stitch:
    """Fills in the defaults that need no checkpoint."""
    models, _ = choose_models(settings.models)
    task = settings.task or ("gsm8k" if models == "paper" else "countdown4")
    require_choice("task", task, QUESTION_TASKS)
    is_paper_code = models == "paper" and QUESTION_TASKS[task].is_code
    scores_programs = is_paper_code and QUESTION_TASKS[task].style == "program"

    def named(name: str) -> str:
        small = ", ".join(STITCH_MODELS["small"])
        is_known = name in STITCH_MODELS[models] or name not in STITCH_MODELS["paper"]
        require(is_known, f"there is no small {name}; use one of {small}, or --models=paper")
        return STITCH_MODELS[models].get(name, name)

    return replace(
        settings,
        models=models,
        task=task,
        backbone=named(settings.backbone),
        prm=named(settings.prm or ("acecode" if scores_programs else "prm")),
        solver=named(settings.solver or ("coder" if is_paper_code else "qwen")),
        draft=named(settings.draft),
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
        self.style = QUESTION_TASKS[str(settings.task)].style
        wording = WORDINGS[self.style]
        if settings.prompts:
            wording = wording.updated(user_path(settings.prompts))
        self.prompter = Prompter.of(self.checkpoint, wording)
        self.model = OnDemand(self.checkpoint, settings.dtype)
        self.config = self.checkpoint.config
        self.is_small = bool(known)


class RewardModel(Role):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(str(settings.prm), settings)
        require(self.config.scores_steps, f"{settings.prm} is not a reward model")

    def score(self, traces: Sequence[tuple[Question, Sequence[str]]]) -> list[Scored]:
        if not traces:
            return []
        return self.model().score_with_costs(
            [(self.prompter.score(asked), steps) for asked, steps in traces]
        )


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


class Writer(Role):
    """An autoregressive model that can reason for itself."""

    def __init__(self, name: str, settings: Stitch) -> None:
        super().__init__(name, settings)
        Autoregressive().fit(self.config, name)
        self.reasoning_context = min(self.config.context, _REASONING_CONTEXT)

    def alone_sampler(self, longest_prompt: int) -> Autoregressive:
        room = self.reasoning_context - longest_prompt
        require(
            room > 0, f"a question of {longest_prompt} tokens leaves {self.checkpoint.name} no room"
        )
        return Autoregressive(length=min(room, SMALL_LENGTH) if self.is_small else room)


class Solver(Writer):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(str(settings.solver), settings)
        self.opening = self.prompter.wording.solve_opening
        if self.style == "solution":
            length = SMALL_LENGTH if self.is_small else _ANSWER_LENGTH
            self.sampler = Autoregressive(length=length, stop=Stop(closer=_FirstBox(self.opening)))
        else:
            is_in_block = self.opening.count("```") % 2
            stop = Stop(["\n```"] if is_in_block else [])
            self.sampler = Autoregressive(length=_PROGRAM_LENGTH, stop=stop)

    def brief(self, question: Question, pool: Sequence[Trace], selector: Selector) -> Brief:
        def prompt(steps: Sequence[Step]) -> list[int] | None:
            ids = self.prompter.solve(question, write_evidence(steps))
            return ids if len(ids) + self.sampler.length <= self.config.context else None

        evidence = within_limits(selector(pool), pool, lambda steps: prompt(steps) is not None)
        return Brief(evidence, prompt(evidence.kept))
