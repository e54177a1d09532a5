"""Stitching for one question, end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from dlmjax.errors import DlmjaxError, require, require_choice
from dlmjax.protocols.setup import choose_models
from dlmjax.protocols.stitching.explorer import Explorer
from dlmjax.protocols.stitching.roles import RewardModel, Role, Solver, resolve
from dlmjax.protocols.stitching.selection import Confident, Selector, Step, Trace, as_trace
from dlmjax.protocols.stitching.splitting import steps_of
from dlmjax.runtime.slots import Generation
from dlmjax.settings import Stitch
from dlmjax.tasks.code.programs import program_in
from dlmjax.tasks.final_answers import last_box
from dlmjax.tasks.questions import Question

_SETTINGS = (
    *("models", "task", "backbone", "prm", "solver", "prompts", "dtype", "batch_size", "seeds"),
    *("samples", "length", "block_length", "temperature", "threshold", "cache", "delta"),
)


class Scorer(Protocol):
    def __call__(self, question: str, steps: Sequence[str]) -> Sequence[float]:
        """A score from 0 to 1 for each step."""


@dataclass(frozen=True)
class Stitched:
    answer: str | None
    """The content of the solver's box, or its program."""
    text: str
    rollouts: list[Generation]
    pool: list[Trace]
    """Each rollout's scored steps; none for one too long for the reward model."""
    evidence: list[Step]


def stitch(
    question: str,
    *,
    scorer: Scorer | None = None,
    selector: Selector | None = None,
    **settings: Any,
) -> Stitched:
    """Answers a question, with one model in memory at a time."""
    require(isinstance(question, str) and question.strip(), "the question must be a text")
    for name in settings:
        require_choice("a setting", name, _SETTINGS)
    is_paper = choose_models(settings.get("models"))[0] == "paper"
    settings.setdefault("task", "custom" if is_paper else None)
    resolved = resolve(Stitch(**settings))
    roles = Explorer(resolved), scorer or RewardModel(resolved), Solver(resolved)
    selector = selector or Confident(resolved.delta)
    return answer(Question(question, ""), *roles, selector, resolved, keeps_models=False)


def answer(
    question: Question,
    explorer: Explorer,
    scorer: RewardModel | Scorer,
    solver: Solver,
    selector: Selector,
    settings: Stitch,
    *,
    keeps_models: bool,
) -> Stitched:
    def finish_with(role: object) -> None:
        if isinstance(role, Role) and not keeps_models:
            role.model.release()

    [rollouts] = explorer.model().generate(
        [explorer.prompter.explore(question)],
        explorer.sampler,
        samples=settings.samples,
        seed=settings.seeds[0],
        batch_size=settings.batch_size,
    )
    finish_with(explorer)
    traces = [steps_of(str(rollout.text), explorer.style) for rollout in rollouts]
    scores: Sequence[Sequence[float] | None]
    if isinstance(scorer, RewardModel):
        scores = [scored.scores for scored in scorer.score([(question, steps) for steps in traces])]
    else:
        scores = [scorer(question.text, steps) for steps in traces]
        require(all(each is not None for each in scores), "the scorer returned None")
    finish_with(scorer)
    pool = list(map(as_trace, range(len(traces)), traces, scores))
    evidence, prompt = solver.brief(question, pool, selector)
    if prompt is None:
        raise DlmjaxError(f"the question exceeds the context of {solver.checkpoint.name}")
    [[solution]] = solver.model().generate([prompt], solver.sampler)
    text = solver.opening + str(solution.text)
    stated = last_box(text) if solver.style == "solution" else program_in(text)
    return Stitched(stated, text, rollouts, pool, evidence.kept)
