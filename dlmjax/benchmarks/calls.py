"""One call of `generate` or `score_all` as a workload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlmjax.benchmarks.floors import Phase
from dlmjax.benchmarks.shapes import TOY_PROMPTS, toy
from dlmjax.benchmarks.work import Models, Needed
from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Diffusion, Sampler, Stop
from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import ledger
from dlmjax.runtime.canvases import Blank, Canvas
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.scoring import MarkedTrace

Results = Sequence[Sequence[Generation]]


@dataclass(frozen=True)
class Call:
    """A call on random prompts of these lengths."""

    config: ModelConfig
    prompt_lengths: tuple[int, ...]
    sampler: Sampler | None
    """None scores the prompts with a reward model."""
    samples: int = 1
    blanks: tuple[int, ...] = ()
    """The lengths of the runs to fill, evenly spaced in each prompt."""

    @property
    def configs(self) -> set[ModelConfig]:
        return {self.config}

    def shrunk(self) -> Self:
        config, sampler = toy(self.config), self.sampler
        if sampler and sampler.stop.ids:
            sampler = replace(sampler, stop=ragged_ends(config))
        lengths = self.prompt_lengths[:TOY_PROMPTS]
        return replace(self, config=config, prompt_lengths=lengths, sampler=sampler)

    def run(self, models: Models, seed: int) -> Results:
        model, generator = models[self.config], np.random.default_rng(seed)
        ids = self.config.vocab_size // 2
        prompts = [generator.integers(ids, size=length) for length in self.prompt_lengths]
        if self.sampler is None:
            model.score_all([MarkedTrace(each, range(len(each) - 1, 0, -30)) for each in prompts])
            return []
        asked = [_with_blanks(each, self.blanks) for each in prompts] if self.blanks else prompts
        return model.generate(asked, self.sampler, samples=self.samples, seed=seed)

    def needed(self, results: Results) -> Needed:
        if self.sampler is None:
            flops = sum(ledger.scoring_cost(self.config, n).flops for n in self.prompt_lengths)
            return Needed([Phase(self.config, flops, 1)], Cost(flops=flops))
        generations = [each for row in results for each in row]
        cost = sum((each.cost for each in generations), Cost())
        longest = max(each.cost.passes for each in generations)
        if not isinstance(self.sampler, Diffusion):
            phases = self._prefill_and_tokens(results, cost, longest)
        elif self.sampler.cache in ("none", "blocks"):
            phases = [Phase(self.config, cost.flops, longest)]
        else:
            phases = self._full_passes_and_windows(self.sampler, results, cost, longest)
        return Needed(phases, cost, sum(len(each.ids) for each in generations))

    def _prefill_and_tokens(self, results: Results, cost: Cost, longest: int) -> list[Phase]:
        cached = 0
        for prompt, row in zip(self.prompt_lengths, results, strict=True):
            written = [len(each.ids) for each in row]
            cached += prompt * max(written) + sum(count**2 // 2 for count in written)
        return [
            Phase(self.config, cost.prompt_flops, 1),
            Phase(self.config, cost.flops - cost.prompt_flops, longest - 1, cached),
        ]

    def _full_passes_and_windows(
        self, sampler: Diffusion, results: Results, cost: Cost, longest: int
    ) -> list[Phase]:
        opening, cached, most_blocks = 0.0, 0, 0
        for prompt, row in zip(self.prompt_lengths, results, strict=True):
            for each in row:
                own, blocks = each.cost, ceil_div(len(each.ids), sampler.block)
                full_passes = blocks - (own.steps > own.passes)
                opening += own.flops * full_passes * sampler.end(prompt) / max(own.positions, 1)
                cached += (own.passes - full_passes) * sampler.end(prompt)
                most_blocks = max(most_blocks, blocks)
        return [
            Phase(self.config, opening, most_blocks),
            Phase(self.config, cost.flops - opening, longest - most_blocks, cached),
        ]


def ragged_ends(config: ModelConfig) -> Stop:
    """Returns a stop by which, from the hundredth token on, one in 200 ends the answer."""
    return Stop(ids=range(100, config.vocab_size, 200), earliest=100)


def _with_blanks(ids: np.ndarray, blanks: Sequence[int]) -> Canvas:
    first, *later = np.array_split(ids, len(blanks) + 1)
    parts: list[np.ndarray | Blank] = [first]
    for blank, text in zip(blanks, later, strict=True):
        parts += [Blank(blank), text]
    return Canvas(*parts)
