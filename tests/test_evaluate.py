"""`dlmjax.evaluate` and `dlmjax evaluate`, with methods, scorers and tasks of a user's own."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import dlmjax
from dlmjax import DlmjaxError, Model, Problem, Task, methods
from dlmjax.cli.main import main

pytestmark = [pytest.mark.xdist_group("evaluate"), pytest.mark.usefixtures("loads")]

SAMPLER = dlmjax.Autoregressive(length=64, draw=dlmjax.Draw(1.5))
ROLLOUTS = methods.Sample("small-qwen", SAMPLER, samples=3)
_MODELS = {}


@pytest.fixture
def loads(monkeypatch, tmp_path):
    """The names of the models that were loaded. Each compiles only once for all these tests."""
    names, load = [], Model.from_checkpoint

    def load_once(checkpoint, dtype):
        names.append(name := checkpoint.name)
        return _MODELS.get(name) or _MODELS.setdefault(name, load(checkpoint, dtype))

    monkeypatch.setattr(Model, "from_checkpoint", load_once)
    monkeypatch.setattr("dlmjax.reports.pages.frontier", lambda _: None)
    monkeypatch.chdir(tmp_path)
    return names


def evaluate(rows, **settings):
    return dlmjax.evaluate("countdown4", rows, **{"limit": 2, "out": "run"} | settings)


def rows_of(result):
    return {row["method"]: row for row in result.rows}


@dataclass(frozen=True)
class Twice(methods.Method):
    """Two tries in turn, after the rollouts."""

    rollouts: methods.Method
    model: methods.ModelName

    async def answer(self, attempt):
        tries = [(await attempt.generate(self.model, sampler=SAMPLER))[0] for _ in range(2)]
        costs = [vars(each.cost) for each in tries]
        return replace(tries[-1], details={"ids": [each.ids for each in tries], "costs": costs})


@dataclass(frozen=True)
class SideBySide(methods.Method):
    model: methods.ModelName

    async def answer(self, attempt):
        calls = (attempt.generate(self.model, sampler=SAMPLER, opening=o) for o in ("", "1"))
        [first], [second] = await attempt.together(*calls)
        return replace(second, details={"costs": [vars(first.cost), vars(second.cost)]})


def test_a_users_methods_are_charged_for_all_that_they_ask_and_for_their_inputs(loads):
    rows = {
        "pool": ROLLOUTS,
        "twice": Twice(ROLLOUTS, "small-qwen"),
        "both": SideBySide("small-qwen"),
    }
    result = evaluate(rows, baseline="pool")
    assert loads == ["small-qwen"]
    for name, steps in (("twice", sum), ("both", max)):
        for answer in result.answers(name):
            costs = answer.details["costs"]
            assert answer.cost.flops == sum(cost["flops"] for cost in costs)
            assert answer.cost.steps == steps(cost["steps"] for cost in costs)
    assert all(answer.text.startswith("1") for answer in result.answers("both"))
    pool, twice, found = result.answers("pool"), result.answers("twice"), rows_of(result)
    assert found["twice"]["flops"] == sum(each.cost.flops for each in pool + twice) / 2
    slowest = np.reshape([each.cost.steps for each in pool], (2, 3)).max(axis=1)
    assert found["twice"]["steps"] == slowest.mean() + np.mean([each.cost.steps for each in twice])
    assert found["twice"]["description"] == "Two tries in turn, after the rollouts"
    assert found["both"]["description"] == "SideBySide"


def test_a_retry_is_not_a_sample_that_was_already_drawn(monkeypatch):
    draws, stream = [], Model.stream_samples

    def watch(model, requests, *arguments, **options):
        draws.extend(draw for request in requests for draw in request.draws)
        return stream(model, requests, *arguments, **options)

    monkeypatch.setattr(Model, "stream_samples", watch)
    evaluate({"again": Twice(Twice(ROLLOUTS, "small-qwen"), "small-qwen")}, limit=1, seeds=(0, 1))
    assert len(draws) == len(set(draws)) == 2 * (3 + 2 + 2)


def test_equal_methods_run_once_and_a_finished_run_loads_nothing(loads):
    rows = {
        "single": ROLLOUTS,
        "vote": methods.Vote(replace(ROLLOUTS)),
        "two": replace(ROLLOUTS, samples=2),
    }
    result = evaluate(rows)
    assert result.stages == ["single"]
    assert len((result.folder / "single.jsonl").read_text().splitlines()) == 6
    loads.clear()
    assert evaluate(rows).rows == result.rows == dlmjax.open_run("run").rows
    assert not loads
    assert result.rows == json.loads((result.folder / "summary.json").read_text())["rows"]
    assert repr(result).startswith(result.finding[:40]) and "<pre>" in result._repr_html_()


def test_a_scorer_gets_the_problem_the_rollout_and_steps_with_their_tokens(small_qwen):
    def by_length(problem, rollout, steps):
        assert str(problem.gold.target) in problem.text
        assert "".join(step.text for step in steps) == rollout.text
        for step in steps:
            assert small_qwen.tokenizer.decode(rollout.ids[slice(*step.tokens)]) == step.text
        return np.array([1 / len(step.cleaned) for step in steps])

    class SeesTokens(methods.Best):
        def weights(self, attempt):
            assert all(answer.ids for answer in attempt.answers(self.rollouts))
            return super().weights(attempt)

    result = evaluate({"best": SeesTokens(methods.Score(ROLLOUTS, by_length))})
    for scored in result.answers("score"):
        assert "".join(step.text for step in scored.steps) == scored.text
        assert scored.scores == [1 / len(step.text.strip()) for step in scored.steps]


def test_shards_give_the_whole_runs_rows():
    rows = {"vote": methods.Vote(ROLLOUTS), "twice": Twice(ROLLOUTS, "small-qwen")}
    assert evaluate(rows, shard="1/2") is None
    sharded, whole = evaluate(rows, shard="2/2"), evaluate(rows, out="whole")
    assert [row | {"seconds": 0} for row in sharded.rows] == [
        row | {"seconds": 0} for row in whole.rows
    ]


def test_a_list_of_sampler_flags_makes_one_run_with_a_row_for_each(capsys, loads):
    flags = "--model=small-qwen --task=countdown4 --limit=2 --temperature=0,1.5 --length=9,64"
    assert main(["evaluate", *flags.split(), "--stop=\\n\\n", "--stop= x", "--out=grid"]) == 0
    result = dlmjax.open_run("grid")
    assert list(rows_of(result)) == [
        f"length={n} temperature={t}" for n in (9, 64) for t in (0, 1.5)
    ]
    assert [row["cut_off"] for row in result.rows] == [1, 1, 0, 0]
    assert capsys.readouterr().out.strip().startswith("length=64 temperature=")
    assert loads == ["small-qwen"]
    assert main(["evaluate", "--flagfile=grid/flags.txt", "--out=grid"]) == 0
    assert loads == ["small-qwen"]


def test_compute_matching_on_a_task_without_a_verifier_leads_with_the_vote(tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("question,answer\n16 from 31 8 5 2:,16\n")
    flags = "--task=custom --data=mine.csv --max_k=2 --seeds=0 --length=8 --steps=1 --out=run"
    assert main(["compute-match", *flags.split()]) == 0
    result = dlmjax.open_run("run")
    assert list(rows_of(result)) == ["diffusion", "ar_greedy", "ar_vote", "ar_best_of_k"]
    assert result.finding.index("ar_vote") < result.finding.index(
        "ar_best_of_k, which needs a verifier"
    )


SCRIPT = """
from dataclasses import dataclass
import dlmjax
from dlmjax import methods

@dataclass(frozen=True)
class Halve(methods.Method):
    async def answer(self, attempt):
        return f"\\\\boxed{{\\\\sqrt{{{attempt.problem.text}}}}}"

TASK = dlmjax.Task(name="roots", source=[dlmjax.Problem("8", "2\\\\sqrt2"), dlmjax.Problem("9", 2)])
METHODS = {"../my method": Halve()}
"""


def test_a_script_without_a_main_guard_and_the_script_flag_make_the_same_run(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    program = SCRIPT + "print('ran', dlmjax.evaluate(TASK, METHODS, out='run').rows[0]['accuracy'])"
    (tmp_path / "plain.py").write_text(program)
    done = subprocess.run([sys.executable, "plain.py"], capture_output=True, text=True, check=True)
    assert done.stdout == "ran 0.5\n"
    assert main(["evaluate", "--script=mine.py", "--out=run"]) == 0
    assert main(["evaluate", "--flagfile=run/flags.txt", "--out=run"]) == 0
    assert len((tmp_path / "run" / "my-method.jsonl").read_text().splitlines()) == 2


@dataclass(frozen=True)
class Says(methods.Method):
    text: object

    async def answer(self, attempt):
        return self.text


def test_a_task_with_its_own_grader_and_golds():
    task = Task(
        source=[Problem("a", ["x", "y"]), Problem("b", {"z": 1})], grade=lambda t, gold: t in gold
    )
    result = dlmjax.evaluate(
        task, {"x": Says("x"), "none": Says("")}, baseline="x", controls=["none"]
    )
    assert [(row["accuracy"], row["no_answer"]) for row in result.rows] == [(0.5, 0), (0, 1)]
    assert "the control none (0.0%)" in result.finding


@dataclass(frozen=True)
class Undeclared(methods.Method):
    model: str = "small-qwen"

    async def answer(self, attempt):
        return (await attempt.generate(self.model))[0]


class Blocking(methods.Method):
    def answer(self, attempt):
        return "1"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Undeclared(), "must name that model in a field of type methods.ModelName"),
        (Blocking(), "must be an `async def`"),
        (Says(3), "must return an Answer or a text"),
        (Says, "not an instance of methods.Method"),
        (methods.Best(Says("1")), "must be a methods.Score"),
        (methods.Score(Says("One. Two."), lambda *_: [2, 0]), "one score from 0 to 1"),
        (methods.Score(Says("1"), "small-qwen"), "not a reward model"),
        (methods.Best(methods.Score(ROLLOUTS, "small-prm"), k=4), "k=4, but its pool has only 3"),
        (methods.Sample("small-llada", SAMPLER), "needs an autoregressive one"),
        (methods.Sample("small-qwen", prompt="Solve it."), "must have {question}"),
    ],
)
def test_a_faulty_method_is_named(method, message):
    with pytest.raises(DlmjaxError, match=message):
        evaluate({"mine": method})


@dataclass(frozen=True)
class Forks(methods.Method):
    """Pauses after a step, and then forks twice from there."""

    model: methods.ModelName
    sampler: object

    async def answer(self, attempt):
        pause = dlmjax.Pause(strings=["\n"])
        [paused] = await attempt.generate(
            self.model, sampler=self.sampler, pause=pause, opening="7"
        )
        assert paused.finish == "paused"
        for mistake in ([paused], replace(paused, text="7-1")):
            with pytest.raises(DlmjaxError, match=r"one answer|an edited answer"):
                await attempt.resume(mistake)
        with pytest.raises(DlmjaxError, match="together takes calls"):
            await attempt.together([paused])
        paused = replace(paused, details={"depth": 1})
        forks = await attempt.resume(paused, samples=2) + await attempt.resume(paused)
        assert all(fork.details == paused.details for fork in forks)
        assert all(fork.text.startswith(paused.text) for fork in forks)
        assert await attempt.resume(forks[0], samples=2) == forks[:1] * 2
        flops = [each.cost.flops for each in (paused, *forks)]
        return replace(forks[0], details={"flops": flops, "ids": [fork.ids for fork in forks]})


@dataclass(frozen=True)
class Unbroken(Forks):
    async def answer(self, attempt):
        return (await attempt.generate(self.model, sampler=self.sampler, opening="7"))[0]


def test_what_forks_share_is_charged_once_and_the_first_is_the_unbroken_run():
    hot = replace(SAMPLER, draw=dlmjax.Draw(3.0))
    result = evaluate({"forks": Forks("small-qwen", hot), "whole": Unbroken("small-qwen", hot)})
    for forked, whole in zip(result.answers("forks"), result.answers("whole"), strict=True):
        shared, *forks = forked.details["flops"]
        assert forked.cost.flops == shared + sum(fork - shared for fork in forks)
        assert (forked.text, forks[0]) == (whole.text, whole.cost.flops)
        assert forked.log_probs == pytest.approx(whole.log_probs, abs=1e-3)
        assert len(forked.log_probs) == len(forked.ids) and max(forked.log_probs) <= 0
        assert len(set(map(tuple, forked.details["ids"]))) == 3


def test_the_new_fill_rules_have_flags(capsys):
    flags = "--model=small-llada --task=countdown4 --limit=1 --length=32 --editing_threshold=0,1"
    assert main(["evaluate", *flags.split(), "--threshold=0.1", "--out=run"]) == 0
    result = dlmjax.open_run("run")
    [edited], [unedited] = map(result.answers, result.stages)
    assert edited.revisions and not unedited.revisions
    for rule in ("factor", "entropy_bound", "kl_threshold", "editing_threshold"):
        assert main(["stitch", f"--{rule}=0.5", "--limit=1", "--dry_run"]) == 0
        assert f"--{rule}=0.5" in capsys.readouterr().out
