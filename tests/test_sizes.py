"""Methods at several sizes, and at equal cost."""

from dataclasses import dataclass, replace

import pytest

import dlmjax
from dlmjax import DlmjaxError, methods
from dlmjax.cli.main import main
from dlmjax.evaluation.budgets import largest_size
from dlmjax.papers import stitching
from dlmjax.settings import STITCH_METHODS, Stitch
from tests.test_evaluate import ROLLOUTS, evaluate, loads, rows_of  # noqa: F401

pytestmark = [pytest.mark.xdist_group("evaluate"), pytest.mark.usefixtures("loads")]

FOUR_TOKENS = dlmjax.Autoregressive(length=4)


def words(result):
    """The table's text, whatever the terminal's width."""
    return " ".join(str(result).split())


@dataclass(frozen=True)
class Tries(methods.Method):
    """Takes four steps for each try."""

    model: methods.ModelName = "small-qwen"
    tries: int = 1

    size_field = "tries"

    async def answer(self, attempt):
        for _ in range(self.tries):
            [answer] = await attempt.generate(self.model, sampler=FOUR_TOKENS)
        return answer


@dataclass(frozen=True)
class FixedTries(Tries):
    size_field = None


def test_a_budget_gives_each_method_the_largest_size_that_fits(loads):  # noqa: F811
    rows = {"tries": Tries(), "short": FixedTries(tries=2), "long": FixedTries(tries=6)}
    result = evaluate(rows, budget="steps:23", calibration_problems=2)
    found = [(row.get("size"), row["steps"], row["over_budget"]) for row in result.rows]
    assert found == [(5, 20, False), (None, 8, False), (None, 24, True)]
    assert "on 2 calibration problems is within 23.0 steps" in words(result)

    calibration = dlmjax.open_run("run-calibration")
    assert {"tries (5)", "tries (6)"} <= rows_of(calibration).keys()
    asked = [(run.folder / "problems.jsonl").read_text() for run in (result, calibration)]
    assert not set(asked[0].splitlines()) & set(asked[1].splitlines())

    loads.clear()
    assert evaluate(rows, budget="steps:23", calibration_problems=2).rows == result.rows
    assert not loads
    with pytest.raises(DlmjaxError, match='budget was "steps:23" and is now "steps:9"'):
        evaluate(rows, budget="steps:9", calibration_problems=2)
    with pytest.raises(DlmjaxError, match=r"run holds another run: in long.*--from_run=\S*run to"):
        evaluate(rows | {"long": FixedTries(tries=7)}, budget="steps:23", calibration_problems=2)
    same = evaluate(rows, budget="steps:23.5", calibration_problems=2, from_run="run", out="next")
    assert same.rows == result.rows and not loads


@pytest.mark.parametrize("unit", ["flops", "steps"])
def test_a_row_can_set_the_budget_and_keeps_its_own_size(unit):
    rows = {"three": Tries(tries=3), "other": Tries(tries=9)}
    result = evaluate(rows, budget=f"{unit}:three", calibration_problems=2)
    assert [row["size"] for row in result.rows] == [3, 3]


def test_a_pool_grows_under_its_vote_up_to_the_largest_size():
    rows = {"single": ROLLOUTS, "vote": methods.Vote(ROLLOUTS)}
    result = evaluate(rows, budget="seconds:1000", calibration_problems=2, max_size=4)
    assert [row.get("size") for row in result.rows] == [None, 4]
    assert len(result.answers("single")) == 2 * 4
    assert "at any size up to --max_size: vote" in words(result)


def test_each_size_gets_a_row_from_one_pool():
    rows = {"single": ROLLOUTS, "any": methods.Oracle(ROLLOUTS)}
    result = evaluate(rows, sizes=[4, 1, 3], baseline="any")
    assert list(rows_of(result)) == ["single", "any (1)", "any (3)", "any (4)"]
    assert result.finding.startswith("any (3) solves")
    assert result.stages == ["single"]
    plain = evaluate({"any": methods.Oracle(replace(ROLLOUTS, samples=4))}, out="plain")
    for key in ("accuracy", "steps", "flops"):
        assert result.rows[-1][key] == plain.rows[0][key]


def test_every_row_of_stitching_that_can_grow_has_its_size():
    settings = Stitch(models="small", task="countdown4", limit=1, methods=STITCH_METHODS)
    rows = stitching.experiment(replace(settings, sizes=(2, 8))).rows
    fixed = {name for name in rows if "(" not in name}
    assert fixed == {"single", "no_evidence", "solver_alone", "rsd"}
    assert rows["stitch (8)"].scored.rollouts.samples == 8
    assert rows["solver_vote (8)"].rollouts.samples == rows["repair (8)"].rounds == 8
    assert (rows["ar_beam (8)"].model, rows["ar_beam (8)"].candidates) == ("small-qwen", 8)
    # Only four block lengths divide a canvas of 64.
    assert [name for name in rows if "schedule" in name] == [
        "schedule_vote (2)",
        "schedule_vote (4)",
    ]


def test_the_search_for_a_size_never_leaps():
    tried = []
    found = largest_size(lambda size: tried.append(size) or 10 * size, 205, 32, most_growth=4)
    assert found.k == 20
    assert all(size <= 4 * max(tried[:at]) for at, size in enumerate(tried) if at)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget=1e10", "flops, steps or seconds, a colon"),
        ("--budget=flops:-1", "above 0"),
        ("--budget=flops:nan", "above 0"),
        ("--budget=flops:stich", "the row in --budget"),
        ("--budget=steps:9 --sizes=2", "not both"),
        ("--budget=seconds:1 --shard=0/2", "shards would time different sizes"),
        ("--budget=steps:9 --latency", "--latency takes no"),
        ("--sizes=0", "a size must be"),
        ("--sizes=2 --methods=single", "none of single has a size"),
        ("--max_size=8", "only for --budget"),
    ],
)
def test_a_bad_budget_is_refused_before_any_weights_load(flags, message, capsys, loads):  # noqa: F811
    assert main(["stitch", "--models=small", "--limit=1", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not loads


def test_a_dry_run_with_a_budget_runs_nothing(capsys, loads, tmp_path):  # noqa: F811
    flags = ["--models=small", "--limit=1", "--methods=beam", "--budget=flops:stitch", "--dry_run"]
    assert main(["stitch", *flags]) == 0
    assert "Rows: stitch, beam." in capsys.readouterr().out
    assert not loads and not list(tmp_path.iterdir())


def test_a_flag_that_no_row_reads_is_named(capsys):
    settings = Stitch(models="small", limit=1, methods=("beam",), candidates=8)
    planned = stitching.experiment(settings)
    stitching.experiment(planned.settings)  # As from its flags.txt
    assert "reads" not in capsys.readouterr().err
    stitching.experiment(replace(settings, temperature=0.0))
    assert "No row of this run reads --temperature." in capsys.readouterr().err


def test_a_vote_over_schedules_takes_a_canvas_that_the_default_block_does_not_divide():
    settings = Stitch(models="small", limit=1, methods=("schedule_vote",), length=48)
    assert stitching.experiment(settings).rows["schedule_vote"].schedules == 2
