"""Records survive interruptions, and a folder holds one run."""

import json

import pytest

from dlmjax import DlmjaxError
from dlmjax.runs.folder import open_run
from dlmjax.runs.stage import Stage


def test_a_torn_last_line_is_dropped_before_appending(tmp_path):
    path = tmp_path / "stage.jsonl"
    path.write_text('{"a": 1}\n{"a": 2')
    stage = Stage(path)
    stage.append([{"a": "line\nbreak\u2028"}])
    assert list(stage) == [{"a": 1}, {"a": "line\nbreak\u2028"}]


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "stage.jsonl").write_text('{"a": 1}\nnoise\n{"a": 3}\n')
    with pytest.raises(DlmjaxError, match="line 2 is damaged"):
        list(Stage(tmp_path / "stage.jsonl"))


def test_other_settings_are_refused_with_the_difference(tmp_path):
    with open_run(tmp_path, {"steps": 64, "seeds": (1, 2)}, {"note": "first"}):
        pass
    with open_run(tmp_path, {"steps": 64, "seeds": (1, 2)}, {"note": "second"}):
        pass
    stored = (tmp_path / "config.json").read_text()
    assert json.loads(stored)["earlier"] == [{"note": "first"}]
    refusal = pytest.raises(DlmjaxError, match=r": steps was 64 and is now 32\.")
    with refusal, open_run(tmp_path, {"steps": 32, "seeds": (1, 2)}, {}):
        pass
    assert (tmp_path / "config.json").read_text() == stored


def test_a_live_run_is_not_opened_twice(tmp_path):
    refusal = pytest.raises(DlmjaxError, match="another process")
    with open_run(tmp_path, {}, {}), refusal, open_run(tmp_path, {}, {}):
        pass


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_a_folder_of_other_files_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DlmjaxError, match="choose another --out"), open_run(tmp_path, {}, {}):
        pass
    assert (tmp_path / name).read_text() == "{}"
