"""The papers' tables and figures."""

import csv
import json
import shlex
from functools import partial

import pytest

from dlmjax import Model, open_run
from dlmjax.cli.main import main
from dlmjax.cli.options import define_flags, read_flags
from dlmjax.papers.catalogue import EXHIBITS
from dlmjax.papers.sweep import Sweep
from dlmjax.runs.summary import Curve, ModelRecord, Row, Summary
from dlmjax.settings import STITCH_METHODS, ComputeMatch, Stitch
from dlmjax.stats import Crossover
from tests.support import reference


def figures(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def canned_summary(sweep, name):
    """Stands in for a run. Its accuracy tells the tasks apart."""
    settings = sweep.runs[name]
    figures = {"n": 9, "accuracy": len(settings.task) / 100, "ci": (0, 0.5), "latency": 0.5}
    row = partial(Row, **figures, steps=7.0, flops=9.0, solver_tokens=3.0, k=2, samples_used=2)
    rows, baseline = [row(method=method) for method in getattr(settings, "methods", ())], "stitch"
    for size in getattr(settings, "sizes", ()):
        rows += [row(method=f"{method} ({size})", size=size) for method in settings.methods]
    if isinstance(settings, ComputeMatch):
        budgets = ["paper"] * (settings.models == "paper") + ["sequential_full", "sequential_p75"]
        rows, baseline = [row(method="diffusion"), row(method="ar_greedy")], "diffusion"
        rows += [row(method="ar_best_of_k", budget=budget) for budget in budgets]
    return Summary(
        experiment="canned",
        task=settings.task,
        models={role: ModelRecord(role) for role in ("ar_model", "diffusion_model")},
        device="cpu",
        dtype="float32",
        seeds=[0],
        baseline=baseline,
        rows=rows,
        notes=["A note of the run's."],
        curves={"ar_best_of_k": Curve([1, 2], [0, 1], [(0, 1)] * 2)},
        crossover=Crossover(40, extrapolated=True),
    )


def test_every_exhibit_sets_ours_beside_the_papers(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Sweep, "_run", canned_summary)
    assert main(["reproduce", "--what=all", "--models=paper", f"--out={tmp_path}"]) == 0
    assert "A note of the run's." in capsys.readouterr().out
    for name, exhibit in EXHIBITS.items():
        suffixes = {".md", ".tex", ".csv"} | ({".png", ".pdf"} if exhibit.plot else set())
        assert {path.suffix for path in tmp_path.glob(f"{name}.*")} == suffixes
        text = (tmp_path / f"{name}.md").read_text().replace("\\", "")
        assert all(departure in text for departure in exhibit.departures)
    table = {(f["row"], f["column"]): f for f in figures(tmp_path / "stitch-table1.csv")}
    ours = table["LLaDA-8B-Instruct, stitched", "GSM8K"]
    assert [ours[key] for key in ("ours", "high", "paper")] == ["5.0", "50.0", "91.51"]
    assert table["LLaDA-8B-Instruct, stitched", "average"]["ours"] == "9.1667"
    quoted = table["TiDAR 8B, trust AR", "MBPP"]
    assert [quoted[key] for key in ("ours", "paper", "remark")] == ["", "65.4", "quoted"]
    assert "| d1-LLaDA | accuracy, quoted | 81.1 |" in (tmp_path / "stitch-table7.md").read_text()
    assert "40 (extrapolated)" in (tmp_path / "match-figure2.tex").read_text()


@pytest.mark.parametrize("suffix", [".md", ".tex", ".csv", ".png", ".pdf"])
def test_an_exhibit_replaces_only_its_own_files(suffix, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Sweep, "_run", canned_summary)
    monkeypatch.setattr("dlmjax.reports.plots.rendered", lambda figure, _: b"%d" % id(figure))
    command = ["reproduce", "--what=match-figure2", "--models=small", f"--out={tmp_path}"]
    assert main(command) == main([*command, "--limit=7"]) == 0
    assert "Only the first 7 problems" in (tmp_path / "match-figure2.md").read_text()

    (mine := tmp_path / f"match-figure2{suffix}").write_text("Mine")
    monkeypatch.delattr(Sweep, "_run")  # The refusal comes before hours of work.
    capsys.readouterr()
    assert main(command) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert str(mine) in line
    assert mine.read_text() == "Mine"


def test_a_row_says_when_its_model_is_a_stand_in(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Sweep, "_run", canned_summary)
    flags = ["--what=stitch-table7", "--model=GSAI-ML/LLaDA-8B-Instruct=small-llada"]
    assert main(["reproduce", *flags, "--models=paper", f"--out={tmp_path}"]) == 0
    assert "a stand-in for LLaDA-8B-Instruct, stitched" in capsys.readouterr().out


def test_the_small_models_are_never_set_against_a_paper(tmp_path, monkeypatch):
    monkeypatch.setattr(Sweep, "_run", canned_summary)
    monkeypatch.setattr("dlmjax.reports.plots.rendered", lambda *_: b"")
    assert main(["reproduce", "--what=all", "--models=small", f"--out={tmp_path}"]) == 0
    for name in EXHIBITS:
        found, text = figures(tmp_path / f"{name}.csv"), (tmp_path / f"{name}.md").read_text()
        assert found and not any(figure["paper"] for figure in found)
        assert "no reproduction" in text and "LLaDA" not in text and "GSM8K" not in text


@pytest.mark.parametrize(
    ("prefix", "paper"), [("match", "compute-matched"), ("stitch-t", "stitching")]
)
def test_the_quoted_figures_stand_in_the_papers(prefix, paper):
    text = reference(f"papers/{paper}.txt").read_text()
    for name, exhibit in EXHIBITS.items():
        for row in exhibit.rows if name.startswith(prefix) else ():
            accuracies = row.paper.get("accuracy", ())
            assert all(str(value) in text for value in accuracies), (name, row.label)
            assert len(accuracies) in (0, len(exhibit.columns) + exhibit.has_average)


def test_a_dry_run_prints_commands_that_count_steps_as_the_paper_does(tmp_path, capsys):
    (tmp_path / "my data.csv").touch()
    flags = [
        f"--data=gsm8k={tmp_path}/my data.csv",
        "--model=GSAI-ML/LLaDA-8B-Instruct=small-llada",
    ]
    flags += ["--what=stitch-table2,stitch-table8", "--models=paper", "--limit=7", "--dry_run"]
    assert main(["reproduce", *flags]) == 0
    _, gsm8k, _, _ = capsys.readouterr().out.splitlines()
    (values := define_flags(Stitch))(shlex.split(gsm8k)[1:])
    settings = read_flags(Stitch, values, [])
    assert settings.whole_canvas and settings.separate_single
    assert (settings.backbone, settings.limit) == ("small-llada", 7)
    assert settings.data.endswith("my data.csv")
    assert {"vote", "stitch"} < set(settings.methods) < set(STITCH_METHODS)


def test_a_sweep_draws_one_pool_and_resumes(tmp_path, monkeypatch):
    loaded, load, models = [], Model.from_checkpoint, {}

    def load_once(checkpoint, dtype):
        loaded.append(name := checkpoint.name)
        return models.get(name) or models.setdefault(name, load(checkpoint, dtype))

    monkeypatch.setattr(Model, "from_checkpoint", load_once)
    monkeypatch.setattr("dlmjax.papers.sweep.write_report", open_run)
    command = [
        "reproduce",
        "--what=stitch-table3",
        "--models=small",
        "--limit=1",
        f"--out={tmp_path}",
    ]
    assert main(command) == 0
    assert loaded == ["small-llada", "small-prm", *["small-qwen"] * 5]
    for samples in (1, 6):
        folder = tmp_path / "runs" / f"stitch-linked_sums-samples={samples}"
        rollouts = list(map(json.loads, (folder / "explore.jsonl").read_text().splitlines()))
        assert [len(rollout["ids"]) for rollout in rollouts] == [96] * samples
    table = (tmp_path / "stitch-table3.csv").read_text()
    monkeypatch.delattr(Model, "from_checkpoint")
    assert main(command) == 0
    assert (tmp_path / "stitch-table3.csv").read_text() == table
