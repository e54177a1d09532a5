"""The built-in tasks, and how each reads a row of its data."""

import re
from dataclasses import replace

from dlmjax.errors import require, require_choice
from dlmjax.files import Json
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.final_answers import last_box, stated_answers
from dlmjax.grading.puzzle import BLANK_LINE
from dlmjax.tasks import code_problems as code
from dlmjax.tasks import gym
from dlmjax.tasks.golds import gold_cell
from dlmjax.tasks.linked_sums import LINKED_SUMS
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.rows import cell, object_cell
from dlmjax.tasks.task import HubData, Task

_MATH_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)
_COUNTDOWN_QUESTION = (
    "Write an expression that equals {target} and uses each of the numbers "
    "{numbers} exactly once, with + - * / and brackets."
)


def _problem_and_answer(row: Json) -> Problem:
    return Problem(cell(row, "problem"), gold_cell(row, "answer", has_lists=True))


def _problem_and_solution(row: Json) -> Problem:
    # Two of MATH's solutions write `\boxed 2`.
    solution = re.sub(r"\\boxed (\w+)", r"\\boxed{\1}", cell(row, "solution"))
    # Boxes that one sentence joins are a list.
    boxes = (stated.text for stated in stated_answers(solution) if stated.place == "box")
    gold = next(boxes, None) or last_box(solution)
    require(gold, "its `solution` has no boxed answer")
    return Problem(cell(row, "problem"), str(gold))


def numbers_and_target(row: Json) -> Problem:
    """Reads a Countdown row. The hub's has `nums` and `target`; d1's, `input` and `output`."""
    columns = (
        ("input", "output")
        if "input" in row
        else ("nums" if "nums" in row else "numbers", "target")
    )
    numbers, target = cell(row, columns[0]), cell(row, columns[1]).removesuffix(".0")
    require(
        re.fullmatch(r"[\[\]\d, ]{1,200}", numbers) and re.fullmatch(r"-?\d{1,30}", target),
        f"`{columns[0]}` must list whole numbers, and `{columns[1]}` must be one",
    )
    listed = [int(number) for number in re.findall(r"\d+", numbers)]
    text = _COUNTDOWN_QUESTION.format(target=target, numbers=", ".join(map(str, listed)))
    return Problem(
        text, Countdown.from_metadata(text, "", {"numbers": listed, "target": int(target)})
    )


def countdown_asked_in(text: str) -> Problem | None:
    """Returns the Countdown problem of a question in `numbers_and_target`'s wording, or None."""
    pattern = re.escape(_COUNTDOWN_QUESTION)
    for name in ("target", "numbers"):
        pattern = pattern.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>[-0-9, ]{{1,200}})")
    found = re.fullmatch(pattern, text.strip())
    return numbers_and_target(found.groupdict()) if found else None


def _gym_countdown(row: Json) -> Problem:
    return numbers_and_target(object_cell(row, "metadata"))


def _humaneval(source: HubData, base: Task | None = None) -> Task:
    def read_row(row: Json) -> Problem:
        return Problem(*code.humaneval(row, is_plus=base is not None))

    return Task(read_row, source, style="plan", base=base, aliases=("humaneval",))


def _mbpp(source: HubData, *, is_plus: bool = False) -> Task:
    def read_row(row: Json) -> Problem:
        return Problem(*code.mbpp(row, is_plus=is_plus))

    return Task(read_row, source, style="program", aliases=("mbpp",))


def _puzzles(generator: gym.Generator) -> Task:
    """Returns a task that is asked as in the compute-matching paper."""

    def read_row(row: Json) -> Problem:
        puzzle = generator.read_row(row)
        return Problem(puzzle.question, puzzle)

    return Task(read_row, generator, style="answer", stop=[BLANK_LINE], shots=8, chat=False)


_HUMANEVAL = _humaneval(HubData("openai/openai_humaneval"))

TASKS = {
    "gsm8k": Task(None, HubData("openai/gsm8k", ("main",), shot_split="train")),
    "math500": Task(_problem_and_answer, HubData("HuggingFaceH4/MATH-500"), has_lists=True),
    "minerva_math": Task(
        _problem_and_solution,
        HubData("EleutherAI/hendrycks_math", _MATH_SUBJECTS, shot_split="train"),
        aliases=("math", "hendrycks_math"),
        has_lists=True,
    ),
    "countdown_3to4": Task(
        numbers_and_target,
        HubData("Jiayi-Pan/Countdown-Tasks-3to4", split="train"),
        is_countdown=True,
        default_limit=256,  # Of 490,364 rows. The paper evaluates on as many.
        aliases=("countdown",),
    ),
    "countdown4": Task(
        _gym_countdown, gym.GENERATORS["countdown4"], is_countdown=True, aliases=("countdown",)
    ),
    "linked_sums": Task(None, LINKED_SUMS),
    "countdown": _puzzles(gym.GENERATORS["countdown"]),
    "mini_sudoku": _puzzles(gym.GENERATORS["mini_sudoku"]),
    "humaneval": _HUMANEVAL,
    "humanevalplus": _humaneval(HubData("evalplus/humanevalplus"), base=_HUMANEVAL),
    "mbpp": _mbpp(HubData("google-research-datasets/mbpp", ("full",), shot_split="prompt")),
    "mbpp_all": _mbpp(
        HubData("google-research-datasets/mbpp", ("full",), "prompt+test+validation+train")
    ),
    "mbppplus": _mbpp(HubData("evalplus/mbppplus"), is_plus=True),
    "custom": Task(),
}


def task_named(name: str) -> Task:
    require_choice("task", name, TASKS)
    return replace(TASKS[name], name=name)


def is_built_in(name: str) -> bool:
    """Whether it names a task that has problems of its own."""
    return name in TASKS and TASKS[name].source is not None
