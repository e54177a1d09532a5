"""Examples for the reward model and the solver, from right traces and imitations of wrong ones."""

import random
from collections.abc import Iterator

import numpy as np

from dlmjax.grading.countdown_steps import check_steps
from dlmjax.methods.selectors import (
    AllTraces,
    BestTrace,
    Confident,
    ScoredStep,
    Selector,
    write_evidence,
)
from dlmjax.tasks.wording import COMPACT
from dlmjax.training.alphabet import RIGHT_STEP_ID, WRONG_STEP_ID
from dlmjax.training.examples import Chain, Example, countdown4_chains

_ROLLOUTS = 4
# The share of steps whose imitated score is random, as a reward model's sometimes is.
_MISJUDGED = 0.05


def labelled_traces(generator: np.random.Generator) -> Iterator[Example]:
    """Yields right and flawed traces, with a marker after each step that carries its label."""
    rng = random.Random(int(generator.integers(2**62)))
    for chain in countdown4_chains(generator):
        problem = chain.problem()
        steps = chain.steps() if rng.random() < 0.4 else _flawed_steps(chain, rng)
        marked = (
            step + chr(RIGHT_STEP_ID if is_right else WRONG_STEP_ID)
            for step, is_right in zip(steps, check_steps(problem, steps), strict=True)
        )
        yield Example(problem, COMPACT["score"].filled(problem.compact_prompt), "".join(marked))


def answers_from_evidence(generator: np.random.Generator) -> Iterator[Example]:
    """Yields a solver's prompts, with evidence from imitated rollouts, and their right answers."""
    rng = random.Random(int(generator.integers(2**62)))
    choices: list[Selector] = [
        AllTraces(),
        BestTrace(),
        Confident(keeps_best_trace=False),
        Confident(),
        Confident(),
    ]
    for chain in countdown4_chains(generator):
        skill = rng.uniform(0.1, 0.8)
        pool = [_scored_trace(n, chain, rng.random() < skill, rng) for n in range(_ROLLOUTS)]
        yield _solved(chain, write_evidence(rng.choice(choices)(pool)))


def answers_without_evidence(generator: np.random.Generator) -> Iterator[Example]:
    return (_solved(chain, "") for chain in countdown4_chains(generator))


def _solved(chain: Chain, evidence: str) -> Example:
    problem = chain.problem()
    prompt = COMPACT["solve"].filled(problem.compact_prompt, evidence) + COMPACT["solve"].opening
    return Example(problem, prompt, chain.steps()[-1].removeprefix(COMPACT["solve"].opening))


def _scored_trace(
    number: int, chain: Chain, is_right: bool, rng: random.Random
) -> list[ScoredStep]:
    """Returns a right or a flawed trace, with scores like a reward model's."""
    steps = chain.steps() if is_right else _flawed_steps(chain, rng)
    scored = []
    for index, label in enumerate(check_steps(chain.problem(), steps)):
        doubt = rng.random() if rng.random() < _MISJUDGED else rng.betavariate(0.2, 5)
        scored.append(ScoredStep(number, index, steps[index], 1 - doubt if label else doubt))
    return scored


def _flawed_steps(chain: Chain, rng: random.Random) -> list[str]:
    """Returns the right trace with a typo, or a near miss that mostly fakes its result."""
    if rng.random() < 0.3:
        steps = chain.steps()
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(steps))
            steps[index] = _with_typo(steps[index], rng)
        return steps
    target = chain.values[-1]
    attempts = [_random_chain(chain, rng) for _ in range(rng.randint(1, 12))]
    near = min(attempts, key=lambda attempt: abs(attempt.values[-1] - target))
    values, numbers = list(near.values), list(near.numbers)
    miss, fault = target - values[-1], rng.randint(1, 3)
    if rng.random() < 0.85:
        values[fault:] = [value + miss for value in values[fault:]]
        if rng.random() < 0.25 and near.symbols[fault - 1] in "+-":  # Or an operand, instead.
            numbers[fault] = abs(values[fault] - values[fault - 1])
    return Chain(numbers, near.symbols, values).steps()


def _random_chain(chain: Chain, rng: random.Random) -> Chain:
    numbers = rng.sample(chain.numbers, len(chain.numbers))
    symbols, values = [], numbers[:1]
    for number in numbers[1:]:
        value = values[-1]
        [symbol] = rng.choices("+-*/", (4, 5, 1, 4 if value % number == 0 else 0.3))
        results = {"+": value + number, "-": value - number, "*": value * number}
        symbols.append(symbol)
        values.append(results.get(symbol, value // number))
    return Chain(numbers, symbols, values)


def _with_typo(step: str, rng: random.Random) -> str:
    """Changes, drops or adds a character, mostly for one of its own kind."""
    at = rng.randrange(len(step))
    is_digit = step[at].isdigit() == (rng.random() < 0.8)
    other = rng.choice("0123456789" if is_digit else "+++---**//=()}")
    return step[:at] + rng.choice([other, other, other, "", step[at] + other]) + step[at + 1 :]
