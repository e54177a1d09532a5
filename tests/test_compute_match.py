"""The experiment, end to end on the small models."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from dlmjax import DlmjaxError, Model
from dlmjax.checkpoints.sources import BUNDLED
from dlmjax.errors import DoesNotFitError
from dlmjax.evaluation import calibration
from dlmjax.evaluation.calibration import Calibration
from dlmjax.papers.compute_matching import experiment
from dlmjax.runs.records import Timing
from dlmjax.runs.stage import Stage
from dlmjax.settings import ComputeMatch
from tests.support import ROOT, SMOLLM, reference_rows, run_experiment, stage_records

pytestmark = pytest.mark.xdist_group("compute_match")

BUDGETS = ["sequential", "sequential_p75", "sequential_full", "batched", "flops"]
FLAGS = ["--limit=6", "--calibration_problems=2", "--max_k=4", "--seeds=1,2", "--length=32"]
FLAGS += ["--steps=8", "--diffusion_samples=2", "--models=small"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The run folder of the script, and what it printed."""
    home = tmp_path_factory.mktemp("script")
    command = [sys.executable, ROOT / "experiments" / "compute_match.py", *FLAGS]
    printed = subprocess.run(command, cwd=home, check=True, capture_output=True, text=True).stdout
    [folder] = (home / "runs").iterdir()
    return folder, printed


@pytest.fixture
def copied(finished, tmp_path):
    """A copy of the run, and the settings that its config.json alone gives."""
    folder = shutil.copytree(finished[0], tmp_path / "run")
    stored = json.loads((folder / "config.json").read_text())["settings"]
    return folder, ComputeMatch(**stored | {"out": str(folder)})


def answers(folder, stage):
    return sorted(
        (r["problem"], r["seed"], r["sample"], r["ids"]) for r in stage_records(folder, stage)
    )


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_the_script_prints_and_saves_every_method_and_budget(finished):
    folder, printed = finished
    assert printed.startswith("Models: small, as asked.\n")
    assert all(text in printed for text in ["small-qwen", "small-dream", *BUDGETS])
    assert "steps is 8, not 64" in " ".join(printed.split())
    assert (folder / "scaling.png").read_bytes().startswith(b"\x89PNG")
    finding = (folder / "report.html").read_text().partition('id="finding">')[2].partition("<")[0]
    assert "At the same compute, ar_best_of_k, which needs a verifier," in finding
    rows = summary_of(folder)["rows"]
    assert [(row["method"], row.get("budget")) for row in rows] == [
        ("diffusion", None),
        ("ar_greedy", None),
        ("diffusion_best_of_k", None),
        *(
            (method, budget)
            for method in ("ar_best_of_k", "ar_vote", "random")
            for budget in BUDGETS
        ),
    ]
    assert all(row["n"] == 6 and row["ci"][0] <= row["accuracy"] <= row["ci"][1] for row in rows)


def test_the_default_tables_hold_no_row_over_its_pool(finished):
    folder, printed = finished
    rows = summary_of(folder)["rows"]
    covered = {(r["method"], r["budget"]) for r in rows if "budget" in r and r["k"] <= 4}
    assert ("ar_best_of_k", "flops") not in covered
    for text in (printed, re.sub("<.*?>", " ", (folder / "report.html").read_text())):
        assert set(re.findall(rf"^ *(\w+) +({'|'.join(BUDGETS)}) +\d", text, re.M)) == covered
        assert f"--max_k={max(row['k'] for row in rows)} extends" in " ".join(text.split())


def test_a_passing_lack_of_memory_does_not_cap_k_for_good(copied, monkeypatch):
    folder, settings = copied
    timings = [each for each in stage_records(folder, "calibration") if each["measure"] != "batch"]
    lines = (json.dumps(each | {"seconds": 1.0}) + "\n" for each in timings)
    (folder / "calibration.jsonl").write_text("".join(lines))

    def batched(most):
        """The batched budget where 20 samples take as long as diffusion, and `most` fit."""

        def timed(call, _):
            if (k := call.keywords["samples"]) > most:
                raise DoesNotFitError("out of memory")
            return None, k / 20

        monkeypatch.setattr(calibration, "warm_seconds", timed)
        row = next(r for r in run_experiment(settings)[1]["rows"] if r.get("budget") == "batched")
        return row["k"], row["memory_bound"]

    assert batched(most=3) == (3, True)
    assert batched(most=1000) in [(19, False), (20, False)]


def test_the_summary_follows_from_the_records(finished):
    folder, _ = finished
    grades = stage_records(folder, "grades")

    def correct(stage):
        own = sorted(
            (g for g in grades if g["stage"] == stage), key=lambda g: (g["seed"], g["problem"])
        )
        return np.array([grade["verdict"] == "correct" for grade in own])

    summary = summary_of(folder)
    rows = {(row["method"], row.get("budget")): row for row in summary["rows"]}
    by_seed = correct("ar_pool").reshape(2, 6, 4).any(axis=2).mean(axis=1)
    assert 0 < correct("ar_pool").mean() < 1
    assert rows["ar_greedy", None]["accuracy"] == correct("ar_greedy").mean()
    assert summary["curves"]["ar_best_of_k"]["accuracy"][0] == pytest.approx(
        correct("ar_pool").mean()
    )
    over_pool = rows["ar_best_of_k", "flops"]
    assert over_pool["k"] > over_pool["samples_used"] == 4
    assert over_pool["lower_bound"]
    assert 0.98 < over_pool["flops"] / rows["diffusion", None]["flops"] <= 1
    assert over_pool["accuracy"] == pytest.approx(by_seed.mean())
    assert over_pool["seed_deviation"] == pytest.approx(abs(by_seed[0] - by_seed[1]) / 2)
    assert over_pool["difference"] == pytest.approx(by_seed.mean() - correct("diffusion").mean())


def test_a_finished_run_is_summarised_again_without_weights(copied, monkeypatch):
    folder, settings = copied
    before = summary_of(folder)
    monkeypatch.delattr(Model, "from_checkpoint")
    run_experiment(settings)
    assert summary_of(folder) == before


def test_an_interrupted_run_resumes_and_a_larger_pool_extends_it(copied):
    folder, settings = copied
    unbroken = answers(folder, "ar_pool")
    pool = folder / "ar_pool.jsonl"
    pool.write_bytes(pool.read_bytes()[: pool.stat().st_size // 3])
    _, summary = run_experiment(replace(settings, max_k=5))
    resumed = answers(folder, "ar_pool")
    assert len(resumed) == 6 * 2 * 5
    assert [answer for answer in resumed if answer[2] < 4] == unbroken
    assert summary["curves"]["ar_best_of_k"]["k"] == [1, 2, 3, 4, 5]


def test_other_settings_do_not_mix_into_a_run(copied):
    with pytest.raises(DlmjaxError, match=r"temperature was 1\.2 and is now 0\.7"):
        run_experiment(replace(copied[1], temperature=0.7))


def test_a_real_model_gets_the_eight_shot_prompt():
    setup = experiment(ComputeMatch(models="small", ar_model=SMOLLM, limit=1)).graph.setup
    [problem] = setup.problems
    real, small = (
        each.tokenizer.decode(each.ids(problem, each.template("alone")).tolist())
        for each in map(setup.prompter, (SMOLLM, "small-dream"))
    )
    assert real.count("\nOutput:") == 9
    assert real.endswith(problem.text.strip() + "\nOutput:")
    assert "<|" not in real
    assert small == "902 from 89 60 37 31 26:"


def test_a_small_model_is_refused_on_a_task_that_it_does_not_know(tmp_path):
    folder = shutil.copytree(BUNDLED / "small-qwen", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dlmjax_tasks": ["mini_sudoku"]}))
    with pytest.raises(DlmjaxError, match="not trained on countdown"):
        experiment(ComputeMatch(models="small", ar_model=str(folder), limit=1))


def budgets_from(tmp_path, diffusion, greedy, full_greedy):
    stage = Stage(tmp_path / "calibration.jsonl", Timing)
    timings = {
        "diffusion": diffusion,
        "diffusion_full": diffusion,
        "greedy": greedy,
        "greedy_full": full_greedy,
    }
    stage.append(
        Timing(measure=measure, problem=problem, seconds=seconds)
        for measure, times in timings.items()
        for problem, seconds in enumerate(times)
    )
    return {name: budget.k for name, budget in Calibration(stage).sequential_budgets().items()}


def test_budgets_by_a_worked_example(tmp_path):
    found = budgets_from(tmp_path, [10, 10, 10, 10, 99], [1, 2, 3, 4, 5], [20] * 5)
    assert found == {"sequential": 3, "sequential_p75": 2, "sequential_full": 1}


@pytest.mark.parametrize(("row", "median", "p75"), [(0, 35, 34), (1, 39, 39)])
def test_the_papers_timings_give_the_papers_k(row, median, p75, tmp_path):
    timings = reference_rows("data/compute_matched_measurements.jsonl.gz")[row]
    found = budgets_from(tmp_path, timings["dream_seconds"], *[timings["qwen_seconds"]] * 2)
    assert (found["sequential"], found["sequential_p75"]) == (median, p75)
