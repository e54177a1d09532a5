"""Run folders that release 0.1.0 made open whole, and are reused only when asked.

Those named `resumable` are that release's code run on today's small models, with their flags.txt.
"""

import json
import shutil

import pytest

import dlmjax
from dlmjax import Model, methods
from dlmjax.checkpoints.sources import BUNDLED
from dlmjax.cli.main import main
from tests.stand_ins import edit_json
from tests.support import ROOT


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Copies a released folder, in a process that can load no model."""
    monkeypatch.delattr(Model, "from_checkpoint")
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(ROOT / "tests" / "formats" / name, tmp_path / "old")


def stored_rows(folder):
    return json.loads((folder / "summary.json").read_text())["rows"]


def assert_same_figures(rows, before, ignored=()):
    for row, old in zip(rows, before, strict=True):
        for name in old.keys() - set(ignored):
            assert row[name] == pytest.approx(old[name]), (old["method"], name)


@pytest.mark.parametrize("command", ["stitch", "compute-match"])
def test_it_opens_whole_without_a_flag_and_is_left_as_it_was(command, released, capsys):
    folder = released(f"{command}-1")
    files = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["report", "old"]) == 0
    result = dlmjax.open_run("old")
    assert result.finding[:30] in capsys.readouterr().out
    assert_same_figures(result.rows, stored_rows(folder))
    for stage in result.stages:
        answers = result.answers(stage)
        assert len(answers) == len(files[folder / f"{stage}.jsonl"].splitlines())
        assert all("".join(step.text for step in a.steps) == a.text for a in answers if a.steps)
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize("command", ["stitch", "compute-match"])
def test_it_resumes_only_with_the_flag_and_the_report_says_so(command, released, capsys):
    before = stored_rows(folder := released(f"{command}-1-resumable"))
    flags = [command, "--flagfile=old/flags.txt", "--out=old"]
    assert main(flags) == 1
    assert "release 0.1.0" in capsys.readouterr().err
    assert main([*flags, "--keep_records", "--temperature=0.3"]) == 1
    assert "temperature was" in capsys.readouterr().err
    assert main([*flags, "--keep_records"]) == main(flags) == 0
    # These were the pool's shares, and are now those of the answers that a row picks.
    ignored = ("cut_off", "no_answer") if command == "compute-match" else ()
    assert_same_figures(stored_rows(folder), before, ignored)
    assert "kept from other code" in (folder / "report.html").read_text()


@pytest.mark.parametrize("command", ["stitch", "compute-match"])
def test_one_of_the_earlier_small_models_is_not_resumed_with_todays(command, released, capsys):
    files = {path: path.read_bytes() for path in released(f"{command}-1").iterdir()}
    assert main([command, "--flagfile=old/flags.txt", "--out=old", "--keep_records"]) == 1
    assert "holds another run" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in files.items())


def test_it_is_reused_only_with_the_flag(released, capsys):
    folder = released("stitch-1-resumable")
    flags = [
        "stitch",
        "--task=countdown4",
        "--samples=2",
        "--limit=1",
        "--from_run=old",
        "--out=new",
        "--methods=stitch",
    ]
    assert main(flags) == 1
    assert "--keep_records" in capsys.readouterr().err
    assert main([*flags, "--keep_records"]) == 0
    assert dlmjax.open_run("new").answers("stitch") == dlmjax.open_run("old").answers("stitch")[:1]

    rollouts = methods.Sample("small-llada", samples=2, prompt="explore")
    rows = {"vote": methods.Vote(rollouts)}
    result = dlmjax.evaluate("countdown4", rows, limit=2, from_run=folder, keep_records=True)
    assert result.rows[0]["flops"] == stored_rows(folder)[1]["flops"]


def test_the_flag_does_not_hand_its_records_to_another_model_or_other_problems(
    released, tmp_path, capsys
):
    released("stitch-1-resumable")
    edit_json(
        shutil.copytree(BUNDLED / "small-qwen", tmp_path / "edited") / "config.json", rope_theta=9.0
    )
    flags = ["stitch", "--flagfile=old/flags.txt", "--out=old", "--keep_records"]
    assert main([*flags, "--solver=./edited"]) == 1
    assert "holds another run" in capsys.readouterr().err
    row = {"metadata": {"numbers": [1, 2, 3, 4], "target": 10}}
    (tmp_path / "other.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    assert main([*flags, "--data=other.jsonl"]) == 1
    assert "other problems" in capsys.readouterr().err
