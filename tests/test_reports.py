"""Reports, read in headless Chromium, and the comparison of two runs."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import dlmjax
from dlmjax import methods
from dlmjax.cli.main import main
from dlmjax.reports import markup
from dlmjax.reports.comparison import Comparison
from dlmjax.reports.finding import finding
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.records import Move
from dlmjax.runs.summary import Row
from tests.support import SMALL_STITCH, stage_records

pytestmark = pytest.mark.xdist_group("stitch")

HOSTILE = "</script><img src=x onerror=\"document.title='hit'\"><!-- {{ 1 }} & 🦜"


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def folder(stitch_run, tmp_path):
    return shutil.copytree(stitch_run[0], tmp_path / "run")


def open_report(chromium, folder):
    assert main(["report", str(folder)]) == 0
    chromium.get((folder / "report.html").as_uri())


def texts(chromium, selector):
    found = chromium.find_elements("css selector", selector)
    return [element.get_property("textContent") for element in found]


def first_seeds(folder, stage, problem=0):
    records = (r for r in stage_records(folder, stage) if r["problem"] == problem)
    return sorted((r for r in records if r["seed"] == 1), key=lambda record: record["sample"])


def edit(path, change):
    records = map(json.loads, path.read_text().splitlines())
    path.write_text("".join(json.dumps(record | change(record)) + "\n" for record in records))


def test_the_browser_shows_a_searchs_moves_by_round_and_as_text(chromium, tmp_path):
    moves = [
        Move(0, "So ", "kept", 0.9),
        Move(0, HOSTILE, "dropped", 0.2),
        Move(1, "1", "answer", parent=0, by="solver"),
    ]
    rows = {"mine": methods.Given({0: [methods.Answer("So 1", moves=moves)]})}
    dlmjax.evaluate(dlmjax.Task(source=[dlmjax.Problem("?", "1")]), rows, out=tmp_path)
    open_report(chromium, tmp_path)
    assert texts(chromium, "#searches li:first-child .added") == ["So ", HOSTILE]
    labels = ["#0 · kept", "#1 · dropped", "#2 · from #0 · solver · answer"]
    assert texts(chromium, "#searches .label") == labels
    assert texts(chromium, "#searches .answer .badge") == ["correct: 1"]
    answer = chromium.find_element("css selector", "#searches .answer")
    webdriver.ActionChains(chromium).move_to_element(answer).perform()
    assert texts(chromium, "#searches .path .added") == ["So ", "1"]
    assert chromium.title != "hit" and not chromium.get_log("browser")


def test_the_browser_shows_the_evidence_prompt_and_answer(chromium, folder):
    open_report(chromium, folder)
    chromium.find_element("id", "next").click()
    [solved], scored = first_seeds(folder, "stitch", 1), first_seeds(folder, "score", 1)
    steps = [scored[sample]["steps"][step] for sample, step in sorted(solved["evidence"])]
    evidence = [f"{step['score']:.2f}{step['cleaned']}" for step in steps]
    assert texts(chromium, "#rollouts .evidence") == evidence
    assert texts(chromium, "#prompt, #answer") == [solved["prompt"], solved["text"]]
    assert solved["prompt"].count("[c=") == len(evidence)
    assert chromium.execute_script("return document.images[0].naturalWidth") > 0
    assert not chromium.get_log("browser")


def test_the_slider_replays_the_order_of_filling(chromium, folder):
    open_report(chromium, folder)
    rollouts = first_seeds(folder, "explore")
    assert texts(chromium, "#canvases pre") == [rollout["text"] for rollout in rollouts]
    assert not texts(chromium, ".masked")
    chromium.find_element("id", "slider").send_keys(Keys.HOME, Keys.RIGHT)
    filled = [
        character
        for rollout in rollouts
        for character, step in zip(rollout["text"], rollout["fill_order"], strict=False)
        if step == 0
    ]
    assert texts(chromium, "#canvases span:not(.masked)") == filled
    assert texts(chromium, ".masked")


def test_the_replay_shows_a_token_that_was_masked_again_and_rewritten(chromium, folder):
    def revised(record):
        order = [0, *record["fill_order"][1:]]
        return {"fill_order": order, "revisions": [[1, 0, "old"], [2, 0, None]]}

    edit(folder / "explore.jsonl", revised)
    open_report(chromium, folder)
    first, seen = chromium.find_element("css selector", "#canvases .revised"), []
    final = first.get_property("textContent")
    for key in (Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT):
        chromium.find_element("id", "slider").send_keys(key)
        is_masked = "masked" in first.get_attribute("class")
        seen.append(None if is_masked else first.get_property("textContent"))
    assert seen == [None, "old", None, final]


def test_the_filter_lists_the_problems_with_an_outcome(chromium, folder):
    edit(
        folder / "grades.jsonl",
        lambda r: {
            "outcome": "wrong" if (r["stage"], r["problem"]) == ("stitch", 3) else "correct"
        },
    )
    open_report(chromium, folder)
    Select(chromium.find_element("id", "filter")).select_by_value("not right, though a rollout was")
    [listed] = texts(chromium, "#problem option")
    assert listed.startswith("3. " + texts(chromium, "#question")[0][:40])


def test_text_from_models_and_users_stays_text(chromium, folder, tmp_path):
    edit(folder / "problems.jsonl", lambda _: {"question": HOSTILE, "gold": HOSTILE})
    step = {"text": HOSTILE, "cleaned": HOSTILE, "score": 0.5}
    edit(folder / "score.jsonl", lambda record: {"steps": [step] * len(record["steps"])})
    edit(folder / "grades.jsonl", lambda _: {"answer": HOSTILE})
    for stage in ("explore", "score", "stitch"):
        edit(folder / f"{stage}.jsonl", lambda _: {"text": HOSTILE, "prompt": HOSTILE})
    summary = json.loads((folder / "summary.json").read_text())
    summary["models"]["solver"]["name"] = summary["notes"][0] = HOSTILE
    (folder / "summary.json").write_text(json.dumps(summary))
    open_report(chromium, folder)
    assert set(texts(chromium, "#question, #gold, #prompt, #answer, #canvases pre")) == {HOSTILE}
    assert set(texts(chromium, "#rollouts .step")) == {f"0.50{HOSTILE}"}
    assert len(texts(chromium, "img")) == 1

    other = with_scores(shutil.copytree(folder, tmp_path / "other"), [0] * 5)
    assert main(["report", str(folder), str(other)]) == 0
    chromium.get(next(other.glob("versus-run-*.html")).as_uri())
    assert HOSTILE in texts(chromium, ".flips td")
    assert not texts(chromium, "img")


def test_a_report_needs_no_jax_and_no_other_file(folder):
    program = f"""
import sys
from dlmjax.cli.main import main
assert main(["report", {str(folder)!r}]) == 0 and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    links = re.findall(r'(?:src|href)="(.{5})', (folder / "report.html").read_text())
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
    edit(other / "problems.jsonl", lambda record: {"problem": 4 - record["problem"]})
    summary = json.loads((other / "summary.json").read_text())
    (other / "summary.json").write_text(json.dumps(summary | {"device": "H100"}))
    comparison = Comparison(FinishedRun(folder), FinishedRun(other))
    flips = [(flip.problem, flip.is_gain) for flip in comparison.flips["stitch"]]
    assert flips == [(0, False), (2, True), (3, True), (4, False)]
    sheet = comparison.sheet()
    _, first, second, difference, gained, lost = sheet.tables[0].rows[0]
    assert (first, second, difference[:5], gained, lost) == ("50.0", "60.0", "+10.0", "2", "2")
    assert any("cpu and the second's H100" in remark for remark in sheet.remarks)


def test_runs_with_nothing_to_pair_or_no_summary_are_refused(folder, tmp_path, capsys):
    other = shutil.copytree(folder, tmp_path / "other")
    edit(other / "problems.jsonl", lambda _: {"question": "another"})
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
    edit(folder / "grades.jsonl", lambda _: {"verdict": True})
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


def test_markdown_and_latex_keep_text_as_text():
    sheet = Sheet(["t"], [Table(["a", "b"], [[["x|<b>[y](z)", r"\input{f} 5% & $"]]])], [])
    assert r"| x\|\<b\>[y]\(z) | " in markup.markdown(sheet)
    assert r" & \textbackslash{}input\{f\} 5\% \& \$ \\" in markup.latex(sheet)
