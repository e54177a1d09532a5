"""Quick generators of solved problems, drawn as reasoning-gym draws its own.

reasoning-gym makes some 70 Countdown problems a second, and training needs millions.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain, permutations, product
from typing import NamedTuple

import numpy as np

from dlmjax.grading.countdown import Countdown
from dlmjax.grading.mini_sudoku import MiniSudoku, format_grid, is_solved
from dlmjax.grading.puzzle import Puzzle
from dlmjax.tasks.linked_sums import LinkedSums

SmallProblem = Puzzle | LinkedSums

_ATTEMPTS_AT_ONCE = 4096
_SYMBOLS = "+-*/"
_SUBTRACT, _DIVIDE = _SYMBOLS.index("-"), _SYMBOLS.index("/")


class Example(NamedTuple):
    """A problem, with the prompt and the completion to learn for it."""

    problem: SmallProblem
    prompt: str
    completion: str


class Chain(NamedTuple):
    """Numbers combined from left to right. `values[i]` is the result after `numbers[i]`."""

    numbers: list[int]
    symbols: list[str]
    values: list[int]

    def problem(self) -> Countdown:
        return Countdown("", "", tuple(sorted(self.numbers, reverse=True)), self.values[-1])

    def steps(self) -> list[str]:
        """Returns a line for each operation, then the boxed expression."""
        parts = zip(self.values, self.symbols, self.numbers[1:], self.values[1:], strict=False)
        lines = [f"{left}{symbol}{right}={value}" for left, symbol, right, value in parts]
        return [*lines, f"\\boxed{{{_expression(self)}}}"]


def countdown_answers(generator: np.random.Generator) -> Iterator[Example]:
    """Yields Countdown problems of four to six numbers, each with its expression alone."""
    by_size = [_chains(generator, size, targets=range(100, 1000)) for size in (4, 5, 6)]
    for each in chain.from_iterable(zip(*by_size, strict=True)):
        problem, expression = each.problem(), _expression(each)
        # A space in place of the leading plus keeps each number's position whatever the signs.
        completion = expression if expression.startswith("-") else f" {expression}"
        yield Example(problem, problem.compact_prompt, completion)


def countdown4_chains(generator: np.random.Generator) -> Iterator[Chain]:
    return _chains(generator, 4, targets=range(1, 101))


def sudoku_answers(generator: np.random.Generator) -> Iterator[Example]:
    """Yields mini Sudoku puzzles that have one solution, each with that solution."""
    grids = _solved_grids()
    while True:
        solutions = grids[generator.integers(len(grids), size=_ATTEMPTS_AT_ONCE)]
        # Few puzzles with many blanks have one solution, so try more of those.
        blanks = generator.choice(range(8, 13), (len(solutions), 1), p=[0.05, 0.06, 0.1, 0.2, 0.59])
        puzzles = solutions * (generator.random(solutions.shape).argsort(axis=1) >= blanks)
        fitting = np.all((puzzles[:, None] == 0) | (puzzles[:, None] == grids), axis=2).sum(axis=1)
        for puzzle, solution in zip(puzzles[fitting == 1], solutions[fitting == 1], strict=True):
            problem = MiniSudoku("", "", tuple(puzzle.tolist()))
            yield Example(problem, problem.compact_prompt, format_grid(solution.tolist()))


def _chains(generator: np.random.Generator, size: int, targets: range) -> Iterator[Chain]:
    """Yields random chains of `size` numbers whose result is among `targets`."""
    rows = np.arange(_ATTEMPTS_AT_ONCE)
    while True:
        numbers = generator.integers(1, 101, (len(rows), size))
        operations = generator.integers(4, size=(len(rows), size))
        values = numbers.copy()
        for i in range(1, size):
            # A division takes any number still to come that divides evenly, or else subtracts.
            value, remaining = values[:, i - 1], numbers[:, i:]
            divides = value[:, None] % remaining == 0
            divisor = remaining[rows, np.argmax(divides * generator.random(divides.shape), axis=1)]
            operations[(operations[:, i] == _DIVIDE) & ~divides.any(axis=1), i] = _SUBTRACT
            numbers[:, i] = number = np.where(operations[:, i] == _DIVIDE, divisor, numbers[:, i])
            results = [value + number, value - number, value * number, value // number]
            values[:, i] = np.choose(operations[:, i], results)
        kept = (values[:, -1] >= targets.start) & (values[:, -1] < targets.stop)
        symbols = np.array(list(_SYMBOLS))[operations[kept, 1:]]
        yield from map(Chain, numbers[kept].tolist(), symbols.tolist(), values[kept].tolist())


def _expression(each: Chain) -> str:
    """Spells the many orders of a sum in one way: any product first, then the terms by size."""
    factor, terms = "", [(each.numbers[0], "+")]
    for symbol, number in zip(each.symbols, each.numbers[1:], strict=True):
        if symbol in "+-":
            terms.append((number, symbol))
            continue
        left = _sum(factor, terms)
        if len(terms) + bool(factor) > 1:
            left = f"({left})"
        elif symbol == "*" and not factor and number > int(left):
            left, number = str(number), int(left)
        factor, terms = f"{left}{symbol}{number}", []
    return _sum(factor, terms)


def _sum(first: str, terms: Sequence[tuple[int, str]]) -> str:
    signed = (f"{sign}{number}" for number, sign in sorted(terms, reverse=True))
    return (first + "".join(signed)).removeprefix("+")


@functools.cache
def _solved_grids() -> np.ndarray:
    """Returns all 288: the twelve whose first row is 1 2 3 4, with digits renamed in every way."""
    rows = list(permutations((1, 2, 3, 4)))
    candidates = (sum(rest, rows[0]) for rest in product(rows, repeat=3))
    grids = np.array([cells for cells in candidates if is_solved(cells)])
    return np.concatenate([np.array(renaming, np.int8)[grids - 1] for renaming in rows])
