"""Samples of one model."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Self

from dlmjax.decoding import confidences, fill_rules
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Sampler
from dlmjax.errors import require, require_count, require_type
from dlmjax.methods.attempt import Attempt, least_room
from dlmjax.methods.method import Method, ModelName, sizing
from dlmjax.methods.sampling import default_sampler
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer
from dlmjax.settings import MAX_SAMPLES
from dlmjax.tasks.wording import Template

_RANDOM = (confidences.RandomConfidence, confidences.Perturbed, fill_rules.RandomSchedule)


@dataclass(frozen=True)
class Sample(Method):
    """Draws `samples` answers from a model. Its row is that of one, as the mean over all."""

    model: ModelName
    sampler: Sampler | None = None
    """By default the family's own for the task, which is greedy for a single sample."""
    samples: int = sizing(1)
    prompt: str | Template = "alone"
    """The name of one of the task's templates, or a text with `{question}` in it."""

    size_field = "samples"

    def prepared(self, setup: Setup) -> Self:
        require_count("samples", self.samples, MAX_SAMPLES)
        prompter = setup.prompter(self.model)
        sampler = self.sampler or default_sampler(prompter, self.samples)
        require_type("sampler", sampler, Autoregressive, Diffusion)
        config = sampler.fit(prompter.checkpoint.config, self.model)
        template = prompter.template(self.prompt)
        require("{question}" in template.text, "a prompt must have {question} in it")
        lengths = (len(prompter.ids(problem, template)) for problem in setup.problems)
        require(
            any(length + least_room(sampler) <= config.context for length in lengths),
            f"no problem's prompt leaves room for {least_room(sampler)} new tokens in "
            f"{self.model}'s context of {config.context}; lower the length or the shots",
        )
        return replace(self, sampler=sampler, prompt=template)

    def answer_count(self, attempt: Attempt) -> int:
        return self.samples

    async def answer(self, attempt: Attempt) -> Answer:
        [answer] = await attempt.generate(self.model, self.prompt, self.sampler, as_pool=True)
        return answer

    def describe(self) -> str:
        kind = "sample" if self.draws_randomly else "greedy answer"
        mean = f", mean of {self.samples}" * (self.samples > 1)
        own = ""
        if isinstance(self.sampler, Diffusion) and not _is_built_in(self.sampler.fill):
            own = f" by {type(self.sampler.fill).__name__}"
        return f"one {kind} of {PurePath(self.model).name}{own}{mean}"

    @property
    def draws_randomly(self) -> bool:
        sampler = self.sampler
        parts = (sampler.confidence, sampler.fill) if isinstance(sampler, Diffusion) else ()
        is_greedy = sampler is not None and not sampler.draw.temperature
        return not is_greedy or any(map(_may_be_random, parts))

    @property
    def writes_plans(self) -> bool:
        return isinstance(self.prompt, Template) and self.prompt.is_plan

    @property
    def pool_name(self) -> str:
        return f"{self.samples} {'' if self.draws_randomly else 'identical '}samples"


def _may_be_random(part: object) -> bool:
    """Whether a confidence or a fill rule may read its key, as any of a user's may."""
    if isinstance(part, fill_rules.LeftmostThen):
        return _may_be_random(part.rule)
    return isinstance(part, _RANDOM) or not _is_built_in(part)


def _is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("dlmjax.")
