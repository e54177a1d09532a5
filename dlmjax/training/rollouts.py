"""Examples for the reward model and the solver, from a diffusion model's real rollouts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from dlmjax.decoding import presets
from dlmjax.decoding.fill_rules import Quota, Threshold
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.methods.selectors import (
    AllTraces,
    BestTrace,
    Confident,
    ScoredStep,
    Selector,
    Trace,
    within_limits,
    write_evidence,
)
from dlmjax.progress import track
from dlmjax.runtime.model import Model
from dlmjax.tasks.steps import plain_steps
from dlmjax.tasks.wording import COMPACT, SMALL_LENGTHS
from dlmjax.training.alphabet import RIGHT_STEP_ID, WRONG_STEP_ID
from dlmjax.training.examples import Example
from dlmjax.training.worked_tasks import Solved, WorkedTask

_PROBLEMS_A_CALL = 2048
# Fill rules and temperatures from careless to careful, so that no one sampler's errors are learned.
_SAMPLING = (
    (Threshold(0.3), 1.0),
    (Threshold(0.5), 1.7),
    (Quota(3), 1.0),
    (Threshold(0.9), 0.7),
    (Quota(3), 1.7),
)
_SELECTORS: tuple[Selector, ...] = (
    AllTraces(),
    BestTrace(),
    Confident(keeps_best_trace=False),
    Confident(),
    Confident(),
)
# Each pool gives an example for each size. The largest repeats its rollouts.
_POOL_SIZES = ((1, 2), (3, 4), (4,), (4, 8))


class Pool(NamedTuple):
    """A problem, and the steps of each of its rollouts."""

    solved: Solved
    rollouts: list[list[str]]


def explore(
    explorer: Model, task: WorkedTask, problems: Sequence[Solved], samples: int, seed: int
) -> list[Pool]:
    """Draws `samples` rollouts of each problem, with the samplers in turn."""
    pools = []
    for batch, sampler in zip(_in_calls(problems, "drawing rollouts"), cycle(_samplers(task))):
        prompts = [COMPACT["explore"].filled(each.problem.compact_prompt) for each in batch]
        drawn = explorer.generate(prompts, sampler, samples=samples, seed=seed)
        for solved, own in zip(batch, drawn, strict=True):
            pools.append(Pool(solved, [plain_steps(str(rollout.text)) for rollout in own]))
    return pools


def labelled_traces(task: WorkedTask, pools: Sequence[Pool]) -> Iterator[Example]:
    """Yields each rollout, with a marker after each step that carries its label."""
    for (problem, _), rollouts in pools:
        prompt = COMPACT["score"].filled(problem.compact_prompt)
        for steps in filter(None, rollouts):
            marked = (
                step + chr(RIGHT_STEP_ID if is_right else WRONG_STEP_ID)
                for step, is_right in zip(steps, task.check_steps(problem, steps), strict=True)
            )
            yield Example(problem, prompt, "".join(marked))


def answers_from_evidence(
    reward_model: Model, pools: Sequence[Pool], width: int, seed: int
) -> Iterator[Example]:
    """Yields the solver's prompts, with evidence as the reward model scores it, and the answers."""
    rng = random.Random(seed)
    for batch in _in_calls(pools, "scoring rollouts"):
        traces = [
            (COMPACT["score"].filled(solved.problem.compact_prompt), steps)
            for solved, rollouts in batch
            for steps in rollouts
        ]
        scores = iter(reward_model.score_all(traces))
        for solved, rollouts in batch:
            scored = [list(zip(steps, next(scores) or (), strict=False)) for steps in rollouts]
            for sizes in _POOL_SIZES:
                chosen = (2 * rng.sample(scored, len(scored)))[: rng.choice(sizes)]
                pool = [
                    [ScoredStep(trace, number, *step) for number, step in enumerate(steps)]
                    for trace, steps in enumerate(chosen)
                ]
                yield _stitched(solved, pool, rng.choice(_SELECTORS), width)


def _stitched(solved: Solved, pool: Sequence[Trace], selector: Selector, width: int) -> Example:
    """Returns an example with as much of the selected evidence as fits `width`."""
    _, prompt, completion = solved.answer_from("")
    room = width - len(prompt) - len(completion)
    kept, _ = within_limits(selector(pool), pool, lambda steps: len(write_evidence(steps)) < room)
    return solved.answer_from(write_evidence(kept))


def _samplers(task: WorkedTask) -> Iterator[Diffusion]:
    for fill, temperature in _SAMPLING:
        sampler = presets.stitching(length=SMALL_LENGTHS[task.name], temperature=temperature)
        yield replace(sampler, fill=fill, stop=Stop())


def _in_calls[Item](items: Sequence[Item], label: str) -> Iterator[Sequence[Item]]:
    for start in track(range(0, len(items), _PROBLEMS_A_CALL), label):
        yield items[start : start + _PROBLEMS_A_CALL]
