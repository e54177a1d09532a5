"""Scores a small model on problems that training held out."""

from collections.abc import Sequence

from dlmjax import stats
from dlmjax.decoding import presets
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.final_answers import last_box, stated_answers
from dlmjax.grading.puzzle import Puzzle
from dlmjax.methods.sampling import SHORT_LENGTH, llada_setting
from dlmjax.runtime.loading import load
from dlmjax.runtime.model import Model
from dlmjax.tasks.steps import plain_steps
from dlmjax.tasks.wording import COMPACT, SMALL_LENGTHS
from dlmjax.training.examples import SmallProblem
from dlmjax.training.worked_tasks import WORKED_TASKS


def validate(
    model: Model, task: str, problems: Sequence[SmallProblem], explorer: str = "small-llada"
) -> float:
    """Returns greedy accuracy, or for a reward model its AUC on the explorer's rollouts' steps."""
    if model.config.scores_steps:
        return step_auc(model, load(explorer), task, problems)
    is_worked = task in WORKED_TASKS
    prompts = _explore_prompts(problems) if is_worked else [p.compact_prompt for p in problems]
    sampler = presets.greedy(model.config, SMALL_LENGTHS.get(task, SHORT_LENGTH))
    results = zip(problems, model.generate(prompts, sampler), strict=True)
    return sum(_is_right(p, str(each.text), is_worked) for p, [each] in results) / len(problems)


def step_auc(
    reward_model: Model, explorer: Model, task: str, problems: Sequence[SmallProblem]
) -> float:
    """Returns the chance that a right step of a real rollout outscores a wrong one."""
    (threshold, temperature), length = llada_setting(task, is_small=True), SMALL_LENGTHS[task]
    sampler = presets.stitching(length=length, threshold=threshold, temperature=temperature)
    rollouts = explorer.generate(_explore_prompts(problems), sampler)
    traces, labels = [], []
    for problem, [rollout] in zip(problems, rollouts, strict=True):
        steps = plain_steps(str(rollout.text))
        traces.append((COMPACT["score"].filled(problem.compact_prompt), steps))
        labels += WORKED_TASKS[task].check_steps(problem, steps)
    scores = [score for trace in reward_model.score_all(traces) for score in trace or ()]
    return stats.auc(scores, labels)


def _explore_prompts(problems: Sequence[SmallProblem]) -> list[str]:
    return [COMPACT["explore"].filled(problem.compact_prompt) for problem in problems]


def _is_right(problem: SmallProblem, text: str, is_worked: bool) -> bool:
    if not isinstance(problem, Puzzle):
        return last_box(text) == str(problem.answer)
    if is_worked and isinstance(problem, Countdown):
        return problem.grade_stated(stated_answers(text)).verdict == "correct"
    return problem.grade(text).verdict == "correct"
