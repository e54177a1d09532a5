"""Repair: diffusion drafts the whole answer, and the solver rewrites its first doubted step."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Self

from dlmjax.decoding.samplers import Autoregressive, Diffusion
from dlmjax.errors import require, require_count
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.method import ModelName
from dlmjax.methods.prompts import Prompter
from dlmjax.methods.sample import Sample
from dlmjax.methods.sampling import Sampling
from dlmjax.methods.search import Guided, require_diffusion
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import StepWriter, whole_steps
from dlmjax.runs.records import Answer, Move
from dlmjax.settings import REPAIR_ROUNDS


@dataclass(frozen=True)
class Repair(Guided):
    """The solver rewrites the first step under `delta`, and diffusion goes on from there."""

    solver: ModelName
    _: KW_ONLY
    delta: float = 0.9
    rounds: int = REPAIR_ROUNDS
    """The most steps that the solver rewrites."""

    size_field = "rounds"

    def prepared(self, setup: Setup) -> Self:
        require_count("rounds", self.rounds)
        is_valid = isinstance(self.delta, Real) and 0 <= self.delta <= 1
        require(is_valid, f"delta must be from 0 to 1, not {self.delta!r}")
        require_diffusion(setup, self.model)
        Autoregressive().fit(setup.checkpoint(self.solver).config, self.solver)
        return super().prepared(setup)

    def default_sampling(self, prompter: Prompter) -> Sampling:
        """Greedy and careful: a reward model misses some errors, so it pays to make few."""
        return Sampling(temperature=0).resolved(prompter).careful()

    async def answer(self, attempt: Attempt) -> Answer:
        [draft] = await attempt.generate(self.model, self.prompt, self.sampler, as_pool=True)
        moves: list[Move] = []
        opening, repairs, solver_tokens = "", 0, 0
        while repairs < self.rounds:
            steps = await self.scored(attempt, draft, whole_steps(attempt.setup.task, draft))
            draft = replace(draft, steps=steps)
            # The solver's own steps stand, since it would only write them again.
            later = range(_count_steps(attempt, opening), len(draft.scores))
            doubted = next((at for at in later if draft.scores[at] < self.delta), None)
            if doubted is None:
                break
            # A space belongs to the next word's token, so it is the solver's to write.
            kept = "".join(step.text for step in steps[:doubted]).rstrip(" ")
            cut = max(len(opening), len(kept))
            repaired, tokens = await self._write_step(attempt, draft.text[:cut])
            if not tokens:
                break
            moves += [Move(repairs, draft.text[len(opening) : cut], "kept")] * (cut > len(opening))
            moves.append(Move(repairs, draft.text[cut:], "rewritten", draft.scores[doubted]))
            moves.append(Move(repairs, repaired.text[cut:], "kept", by="solver"))
            opening, repairs, solver_tokens = repaired.text, repairs + 1, solver_tokens + tokens
            if repaired.finish != "paused" or not (rest := await self._go_on(attempt, opening)):
                draft = repaired
                break
            draft = rest
        moves.append(Move(repairs, draft.text[len(opening) :], "answer"))
        return replace(draft, moves=moves, solver_tokens=solver_tokens)

    def describe(self) -> str:
        return f"a rollout, with the solver on steps under {self.delta:g}"

    @property
    def draws_randomly(self) -> bool:
        return callable(self.scorer) or Sample(self.model, self.sampler).draws_randomly

    @property
    def _diffusion(self) -> Diffusion:
        assert isinstance(self.sampler, Diffusion)
        return self.sampler

    async def _write_step(self, attempt: Attempt, kept: str) -> tuple[Answer, int]:
        """Has the solver add lines up to a whole step. Returns the text, and its new tokens."""
        writer = StepWriter(attempt, self.solver, self.prompt, "\n", self._diffusion.length)
        answer, tokens, before = Answer(kept, "paused"), 0, _count_steps(attempt, kept)
        while answer.finish == "paused" and _count_steps(attempt, answer.text) <= before:
            if not (line := await writer.write(self.solver, answer.text, tokens)):
                break
            answer, tokens = Answer(line.text, line.finish or "paused"), tokens + line.tokens
        return answer, tokens

    async def _go_on(self, attempt: Attempt, opening: str) -> Answer | None:
        """Returns a rollout that begins with `opening`, or None if there is no room for one."""
        prompter, sampler = attempt.setup.prompter(self.model), self._diffusion
        asked = attempt.problem, prompter.template(self.prompt)
        used = len(prompter.ids(*asked, opening=opening)) - len(prompter.ids(*asked))
        if used >= sampler.length:
            return None
        # Each length is a compilation, so the canvas shrinks only by whole blocks.
        sampler = replace(
            sampler, length=sampler.length - max(0, used // sampler.block) * sampler.block
        )
        try:
            [rollout] = await attempt.generate(self.model, self.prompt, sampler, opening=opening)
        except TooLongError:
            return None
        return rollout


def _count_steps(attempt: Attempt, opening: str) -> int:
    return len(whole_steps(attempt.setup.task, Answer(opening, "paused")))
