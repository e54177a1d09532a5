"""A beam search as a workload: fork, score, and go on from each problem's best candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dlmjax.benchmarks.floors import Phase
from dlmjax.benchmarks.shapes import TOY_PROMPTS, toy
from dlmjax.benchmarks.work import Models, Needed
from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Diffusion, Pause, Sampler
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import ledger
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.model import Model
from dlmjax.runtime.scoring import MarkedTrace, Scored


class Step(NamedTuple):
    """One step of a search: each problem's candidates, after the one that they were forked from."""

    parents: Sequence[Generation | None]
    forks: Sequence[Sequence[Generation]]
    scored: Sequence[Scored]


@dataclass(frozen=True)
class Beam:
    """A search of width one on random prompts, in which every step has `step_length` tokens."""

    config: ModelConfig
    reward_config: ModelConfig
    prompt_lengths: tuple[int, ...]
    sampler: Sampler
    step_length: int
    candidates: int

    @property
    def configs(self) -> set[ModelConfig]:
        return {self.config, self.reward_config}

    def shrunk(self) -> Self:
        return replace(
            self,
            config=toy(self.config),
            reward_config=toy(self.reward_config),
            prompt_lengths=self.prompt_lengths[:TOY_PROMPTS],
        )

    def run(self, models: Models, seed: int) -> list[Step]:
        return search(self, models[self.config], models[self.reward_config], seed)

    def needed(self, results: Sequence[Step]) -> Needed:
        """Returns phases for each step, since it waits for the one before.

        A step is a first pass for each problem, the later passes of all its candidates, and a
        reward pass over their new tokens.
        """
        phases, cost, tokens = [], Cost(), 0
        for step in results:
            scoring = sum((each.cost for each in step.scored), Cost())
            phases.append(Phase(self.reward_config, scoring.flops, 1))
            cost += scoring
            if candidates := sum(map(len, step.forks)):
                opening, rest = generation_costs(self, step)
                passes = rest.passes // candidates
                cached = self._cached_positions(step, candidates, passes)
                phases.append(Phase(self.config, opening.flops, 1))
                phases.append(Phase(self.config, rest.flops, passes, cached))
                cost, tokens = cost + opening + rest, tokens + candidates * self.step_length
        return Needed(phases, cost, tokens)

    def _cached_positions(self, step: Step, candidates: int, passes: int) -> int:
        """Counts what a step's later passes fetch. Candidates fetch their shared cache once."""
        if isinstance(self.sampler, Diffusion):
            return passes * sum(map(self.sampler.end, self.prompt_lengths))
        written = sum(len(parent.ids) for parent in step.parents if parent)
        return passes * (sum(self.prompt_lengths) + written) + candidates * passes**2 // 2


def search(beam: Beam, model: Model, reward_model: Model, seed: int) -> list[Step]:
    """Runs the search. Its first step has no forks: it is the reward model's reading of prompts."""
    generator = np.random.default_rng(seed)
    ids = min(beam.config.vocab_size, beam.reward_config.vocab_size) // 2
    prompts = [generator.integers(ids, size=length) for length in beam.prompt_lengths]
    questions = [MarkedTrace(prompt, []) for prompt in prompts]
    read = reward_model.score_with_costs(questions, after=[None] * len(prompts))
    steps, best = [Step([], [], read)], list[Generation]()
    for end in range(beam.step_length, beam.sampler.length + 1, beam.step_length):
        pause = Pause(tokens=beam.step_length)
        if best:
            forks = model.resume(best, samples=beam.candidates, seed=seed, pause=pause)
        else:
            forks = model.generate(
                prompts, beam.sampler, samples=beam.candidates, seed=seed, pause=pause
            )
        ends = np.arange(beam.step_length, end + 1, beam.step_length)
        traces = [
            MarkedTrace(np.append(prompt, fork.ids), (len(prompt) + ends - 1).tolist())
            for prompt, own in zip(prompts, forks, strict=True)
            for fork in own
        ]
        after = [each.state for each in read for _ in range(beam.candidates)]
        scored = reward_model.score_with_costs(traces, after=after)
        steps.append(Step(best or [None] * len(prompts), forks, scored))
        rewards = np.reshape([(each.scores or [0])[-1] for each in scored], (len(prompts), -1))
        chosen = rewards.argmax(axis=1).tolist()
        best = [own[at] for own, at in zip(forks, chosen, strict=True)]
        read = [scored[number * beam.candidates + at] for number, at in enumerate(chosen)]
    return steps


def _opening_cost(beam: Beam, prompt: int, written: int) -> Cost:
    """Returns the cost of a step's first pass, which a problem's candidates need only once."""
    config, sampler = beam.config, beam.sampler
    if isinstance(sampler, Diffusion):
        positions, predicted = sampler.end(prompt), sampler.block
        attended = positions**2
    elif written:
        positions, attended, predicted = 1, prompt + written, 1
    else:
        return ledger.autoregressive_cost(config, prompt, 1, pays_for_prompt=True)
    flops = ledger.flops(config, positions=positions, attended=attended, predicted=predicted)
    return Cost(passes=1, positions=positions, flops=flops)


def generation_costs(beam: Beam, step: Step) -> tuple[Cost, Cost]:
    """Returns what a step's candidates add to their parents: first passes, and all else.

    A fork's own cost is that of its whole rollout, as if it had no siblings.
    """
    opening = rest = Cost()
    for prompt, parent, forks in zip(beam.prompt_lengths, step.parents, step.forks, strict=False):
        once = replace(_opening_cost(beam, prompt, len(parent.ids) if parent else 0), steps=0)
        opening += once
        for number, fork in enumerate(forks):
            # Of a prompt's samples, only the first is charged for the pass that they share.
            rest += _less(fork.cost, parent.cost + once if parent else Cost() if number else once)
    return opening, rest


def _less(whole: Cost, part: Cost) -> Cost:
    return Cost(**{name: value - vars(part)[name] for name, value in vars(whole).items()})
