"""Scores a small model on problems that training held out."""

from collections.abc import Sequence

from dlmjax import stats
from dlmjax.decoding import presets
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.countdown_steps import check_steps
from dlmjax.grading.final_answers import stated_answers
from dlmjax.grading.puzzle import Puzzle
from dlmjax.methods.sampling import SMALL_LLADA
from dlmjax.runtime.model import Model, load
from dlmjax.tasks.steps import plain_steps
from dlmjax.tasks.wording import COMPACT
from dlmjax.training.recipes import CANVAS


def validate(model: Model, task: str, problems: Sequence[Puzzle]) -> float:
    """Returns greedy accuracy, or for a reward model its AUC on small-llada's rollouts' steps."""
    sampler = presets.greedy(model.config, CANVAS)
    if task != "countdown4":
        results = model.generate([problem.compact_prompt for problem in problems], sampler)
        grades = [p.grade(str(g.text)) for p, [g] in zip(problems, results, strict=True)]
    else:
        puzzles = [problem for problem in problems if isinstance(problem, Countdown)]
        if model.config.scores_steps:
            return step_auc(model, load("small-llada"), puzzles)
        results = model.generate(
            [COMPACT["explore"].filled(p.compact_prompt) for p in puzzles], sampler
        )
        stated = (stated_answers(str(generation.text)) for [generation] in results)
        grades = [
            puzzle.grade_stated(places) for puzzle, places in zip(puzzles, stated, strict=True)
        ]
    return sum(grade.verdict == "correct" for grade in grades) / len(grades)


def step_auc(reward_model: Model, explorer: Model, problems: Sequence[Countdown]) -> float:
    """Returns the chance that a right step of a real rollout outscores a wrong one."""
    threshold, temperature = SMALL_LLADA
    sampler = presets.stitching(length=CANVAS, threshold=threshold, temperature=temperature)
    prompts = [COMPACT["explore"].filled(problem.compact_prompt) for problem in problems]
    traces, labels = [], []
    for problem, [rollout] in zip(problems, explorer.generate(prompts, sampler), strict=True):
        steps = plain_steps(str(rollout.text))
        traces.append((COMPACT["score"].filled(problem.compact_prompt), steps))
        labels += check_steps(problem, steps)
    scores = [score for trace in reward_model.score_all(traces) for score in trace or ()]
    return stats.auc(scores, labels)
