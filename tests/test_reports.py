"""What reports say and refuse, and the comparison of runs. test_browser.py reads the pages."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dlmjax.cli.main import main
from dlmjax.reports import markup
from dlmjax.reports.comparison import Comparison
from dlmjax.reports.finding import finding
from dlmjax.reports.overview import Overview
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.summary import Row
from tests.support import SMALL_STITCH, edit_records

pytestmark = pytest.mark.xdist_group("stitch")


@pytest.fixture
def folder(stitch_run, tmp_path):
    return shutil.copytree(stitch_run[0], tmp_path / "run")


def test_a_report_needs_no_jax_and_no_other_file(folder):
    program = f"""
import sys
from dlmjax.cli.main import main
assert main(["report", {str(folder)!r}]) == 0 and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    links = re.findall(r'(?:src|href)="([^#].{4})', (folder / "report.html").read_text())
    assert links == ["data:"]


def with_scores(folder, scores):
    outcomes = json.loads((folder / "outcomes.json").read_text())
    rows = [row | {"scores": scores} for row in outcomes["rows"]]
    (folder / "outcomes.json").write_text(json.dumps({"rows": rows}))
    return folder


def test_the_outcomes_are_those_that_the_summary_averages(folder):
    run = FinishedRun(folder)
    for name, row in run.rows.items():
        assert np.mean(run.outcomes[name].scores) == pytest.approx(row.accuracy)


def test_two_runs_are_paired_by_problem_and_their_devices_named(folder, tmp_path):
    other = shutil.copytree(with_scores(folder, [1, 1, 0, 0, 0.5]), tmp_path / "other")
    with_scores(other, [0, 1, 1, 1, 0])
    edit_records(other / "problems.jsonl", lambda record: {"problem": 4 - record["problem"]})
    summary = json.loads((other / "summary.json").read_text())
    (other / "summary.json").write_text(json.dumps(summary | {"device": "H100"}))
    comparison = Comparison(FinishedRun(folder), FinishedRun(other))
    flips = [(flip.problems[0], flip.is_gain) for flip in comparison.flips["stitch"]]
    assert flips == [(0, False), (2, True), (3, True), (4, False)]
    sheet = comparison.sheet()
    _, first, second, difference, gained, lost = sheet.tables[0].rows[0]
    assert (first, second, difference[:5], gained, lost) == ("50.0", "60.0", "+10.0", "2", "2")
    assert any("cpu and the second's H100" in remark for remark in sheet.remarks)


def test_each_seeds_score_and_pick_agree_with_the_verdicts(folder):
    run = FinishedRun(folder)
    verdicts = {grade.key: grade.outcome == "correct" for grade in run.grades}
    for name in ("vote", "prm_best", "stitch"):
        outcomes, stage = run.outcomes[name], run.rows[name].stages[-1]
        for problem, tries in enumerate(outcomes.tries):
            assert np.mean([score for score, _ in tries]) == outcomes.scores[problem]
            for seed, (score, sample) in zip(run.summary.seeds, tries, strict=True):
                assert score == verdicts.get((stage, problem, seed, sample), False)


def test_any_number_of_runs_go_on_one_frontier_over_the_problems_they_share(folder, tmp_path):
    others = [shutil.copytree(with_scores(folder, [1, 1, 0, 0, 0]), tmp_path / n) for n in "bc"]
    edit_records(others[1] / "problems.jsonl", lambda r: {"gold": "0"} if r["problem"] < 1 else {})
    overview = Overview([FinishedRun(each) for each in (folder, *others)])
    sheet = overview.sheet()
    assert sheet.heading[0].endswith("4 problems in all 3 runs")
    assert {row[2] for row in sheet.tables[0].rows} == {"25.0"}
    drawn = {line.get_label().strip(): line for line in overview.frontier().axes[0].lines}
    assert [list(drawn[f"stitch, {name}"].get_ydata()) for name in ("run", "b", "c")] == [[25]] * 3


def test_runs_with_nothing_to_pair_or_no_summary_are_refused(folder, tmp_path, capsys):
    other = shutil.copytree(folder, tmp_path / "other")
    edit_records(other / "problems.jsonl", lambda _: {"question": "another"})
    assert main(["report", str(folder), str(other)]) == 1
    (other / "summary.json").unlink()
    assert main(["report", str(other)]) == main(["report", str(tmp_path)]) == 1
    errors = capsys.readouterr().err
    assert "no problem in common" in errors and "run its command again" in errors
    assert f"such as {other}" in errors


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ({"a": (0.1, 0.2, False), "b": (0.1, 0.3, True)}, "is ahead under every budget."),
        (
            {"a": (-0.2, -0.1, False), "b": (0.1, 0.3, False)},
            "is behind under a, but ahead under b.",
        ),
        (
            {"a": (-0.2, 0.1, False), "b": (-0.2, -0.1, True)},
            "is within noise under every budget shown.",
        ),
        ({"a": (-0.2, -0.1, True)}, "needs a larger pool to tell."),
    ],
)
def test_the_finding_says_whether_the_budget_decides(intervals, expected):
    diffusion = Row(method="diffusion", n=9, accuracy=0.5, ci=(0, 1))
    best = replace(diffusion, method="best", needs_verifier=True, samples_used=4)
    rows = [
        replace(best, budget=name, difference_ci=ci, lower_bound=is_bound, k=4 + is_bound)
        for name, (*ci, is_bound) in intervals.items()
    ]
    assert finding(SimpleNamespace(rows=[diffusion, *rows], baseline="diffusion")) == (
        "diffusion solves 50.0% of the problems. At the same compute, best, which needs a "
        f"verifier, {expected}"
    )


def test_the_best_method_is_not_said_to_beat_a_control_that_ties_with_it():
    mine = Row(method="mine", n=9, accuracy=0.5, ci=(0, 1))
    rows = [mine, replace(mine, method="blind", is_control=True)]
    sentence = finding(SimpleNamespace(rows=rows, baseline=None))
    assert sentence.endswith("and is level with the control blind (50.0%).")


def error_line(capsys, *arguments):
    assert main(list(map(str, arguments))) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    return line


@pytest.mark.parametrize("stage", ["explore", "score", "stitch", "grades", "problems"])
@pytest.mark.parametrize("kept", [0, 3])
def test_a_folder_that_lacks_a_stage_or_part_of_one_is_refused(stage, kept, folder, capsys):
    path = folder / f"{stage}.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:kept])) if kept else path.unlink()
    line = error_line(capsys, "report", folder)
    assert "lacks" in line and path.name in line
    assert not (folder / "report.html").exists()


def test_a_folder_that_lacks_a_stage_which_the_browser_does_not_show_is_refused(folder, capsys):
    (folder / "solver_alone.jsonl").unlink()
    assert "solver_alone.jsonl" in error_line(capsys, "report", folder)


@pytest.mark.parametrize(
    ("stage", "damage"),
    [
        *(
            ("explore", line)
            for line in ('{"text": ', "{}", "[1]", "null", "7", '"text"', "\udcff")
        ),
        ("explore", {"text": None}),
        ("explore", {"problem": "0"}),
        ("explore", {"problem": -1}),
        ("explore", {"finish": "done"}),
        ("explore", {"ids": "1 2"}),
        ("explore", {"cost": {"steps": 1}}),
        ("explore", {"cost": []}),
        ("score", {"steps": ["a step"]}),
        ("score", {"steps": [{"text": "a", "cleaned": "a", "score": 2}]}),
        ("stitch", {"evidence": [1]}),
        ("problems", {"question": 7}),
    ],
)
def test_a_damaged_record_gets_one_line(stage, damage, folder, capsys):
    path = folder / f"{stage}.jsonl"
    first, second, *rest = path.read_text().splitlines()
    second = damage if isinstance(damage, str) else json.dumps(json.loads(second) | damage)
    path.write_text("\n".join([first, second, *rest, ""]), errors="surrogateescape")
    for command in (["report", folder], ["stitch", *SMALL_STITCH.flags(), f"--out={folder}"]):
        assert f"{path}, line 2 is damaged" in error_line(capsys, *command)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(
            (name, text)
            for name in ("summary", "outcomes", "config", "provenance")
            for text in ("", '{"rows": [', "[]", "{}", '{"rows": [{}]}')
        ),
        ("summary", {"rows": []}),
        ("summary", {"rows": None}),
        ("summary", {"seeds": []}),
        ("summary", {"format": 1, "rows": [{"method": "mine"}]}),
        ("summary", {"models": {"solver": "small-qwen"}}),
        ("summary", {"rows": [{"method": "m", "n": 5, "accuracy": 1, "ci": [0, 1]}]}),
        ("summary", {"curves": {"m": {"k": [], "accuracy": [], "ci": []}}}),
        ("summary", {"median_seconds": {"m": 1}}),
        ("outcomes", {"rows": []}),
        ("outcomes", {"rows": [{"scores": ["1"], "answers": [1]}]}),
        ("config", {"settings": []}),
        ("config", {"identity": None}),
        ("config", {"format": [2]}),
    ],
)
def test_a_damaged_file_gets_one_line(name, damage, folder, capsys):
    path = folder / f"{name}.json"
    content = json.loads(path.read_text())
    path.write_text(damage if isinstance(damage, str) else json.dumps(content | damage))
    assert path.name in error_line(capsys, "report", folder)


def test_a_damaged_verdict_gets_one_line_and_the_runs_command_mends_it(folder, capsys):
    edit_records(folder / "grades.jsonl", lambda _: {"verdict": True})
    assert "grades.jsonl, line 1 is damaged" in error_line(capsys, "report", folder)
    assert main(["stitch", *SMALL_STITCH.flags(), f"--out={folder}"]) == 0


def test_a_comparison_replaces_only_a_comparison(folder, tmp_path, capsys):
    other, page = shutil.copytree(folder, tmp_path / "other"), tmp_path / "page.html"
    command = ["report", str(folder), str(other), f"--out={page}"]
    assert main(command) == 0
    first = page.read_text()
    with_scores(other, [0] * 5)
    assert main(command) == 0
    assert page.read_text() != first
    page.write_text("<p>Mine</p>")
    assert "choose another --out" in error_line(capsys, *command)
    assert page.read_text() == "<p>Mine</p>"
    page.unlink()
    page.with_suffix(".png").write_text("Mine")
    assert "page.png is not of a comparison" in error_line(capsys, *command)


def test_markdown_and_latex_keep_text_as_text():
    sheet = Sheet(["t"], [Table(["a", "b"], [[["x|<b>[y](z)", r"\input{f} 5% & $"]]])], [])
    assert r"| x\|\<b\>[y]\(z) | " in markup.markdown(sheet)
    assert r" & \textbackslash{}input\{f\} 5\% \& \$ \\" in markup.latex(sheet)
