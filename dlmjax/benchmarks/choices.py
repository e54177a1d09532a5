"""Multiple choice as a workload: the log-likelihood of each answer after its question."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlmjax.benchmarks.floors import Phase
from dlmjax.benchmarks.shapes import TOY_PROMPTS, toy
from dlmjax.benchmarks.work import Models, Needed
from dlmjax.cost import Cost
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import ledger


@dataclass(frozen=True)
class Choices:
    """Random questions, each with `answers` of `answer_length` tokens."""

    config: ModelConfig
    prompt_lengths: tuple[int, ...]
    answers: int = 4
    answer_length: int = 12
    draws: int = 16
    """A diffusion model's passes for each answer."""

    @property
    def configs(self) -> set[ModelConfig]:
        return {self.config}

    def shrunk(self) -> Self:
        lengths = self.prompt_lengths[:TOY_PROMPTS]
        return replace(self, config=toy(self.config), prompt_lengths=lengths)

    def run(self, models: Models, seed: int) -> None:
        generator, ids = np.random.default_rng(seed), self.config.vocab_size // 2
        questions = [generator.integers(ids, size=length) for length in self.prompt_lengths]
        pairs = [
            (question, answer)
            for question in questions
            for answer in generator.integers(ids, size=(self.answers, self.answer_length))
        ]
        models[self.config].log_likelihood(pairs, draws=self.draws, seed=seed)

    def needed(self, results: None) -> Needed:
        """Returns one phase, since no pass waits for another."""
        flops = sum(map(self._question_flops, self.prompt_lengths))
        return Needed([Phase(self.config, flops, 1)], Cost(flops=flops))

    def _question_flops(self, prompt: int) -> int:
        """Counts a causal model's question once, and a diffusion model's in every draw."""
        config, tokens = self.config, self.answer_length
        if config.causal:
            each = ledger.autoregressive_cost(config, prompt, tokens, pays_for_prompt=True)
            return self.answers * (each.flops - each.prompt_flops) + each.prompt_flops
        width, masks = prompt + tokens, (tokens + 1) // 2
        draw = ledger.flops(config, positions=width, attended=width**2, predicted=masks)
        return self.answers * self.draws * draw
