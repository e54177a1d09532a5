"""Records survive interruptions, and a folder holds one run."""

import json
import resource

import pytest
from dlmjax.protocols.setup import version_notes

from dlmjax import DlmjaxError
from dlmjax.runs.folder import open_run
from dlmjax.runs.stage import Stage
from dlmjax.settings import Shard


def test_a_torn_last_line_is_dropped_before_appending(tmp_path):
    path = tmp_path / "stage.jsonl"
    path.write_text('{"problem": 1}\n{"problem": 2')
    stage = Stage(path)
    stage.append([{"problem": 2, "text": "line\nbreak\u2028"}])
    assert list(stage) == [{"problem": 1}, {"problem": 2, "text": "line\nbreak\u2028"}]


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "stage.jsonl").write_text('{"problem": 1}\n{}\n{"problem": 3}\n')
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


def test_shards_share_a_folder_but_not_their_problems(tmp_path):
    with (
        open_run(tmp_path, {}, {}, Shard(0, 2)) as even,
        open_run(tmp_path, {}, {}, Shard(1, 2)) as odd,
    ):
        even.stage("s").append([{"problem": 0}, {"problem": 2}])
        odd.stage("s").append([{"problem": 1}])
        for shard in (Shard(1, 2), Shard(2, 3), Shard()):
            with (
                pytest.raises(DlmjaxError, match=r"running shard ./2"),
                open_run(tmp_path, {}, {}, shard),
            ):
                pass
    torn = tmp_path / "s.shard-1-of-2.jsonl"
    torn.write_text(torn.read_text() + '{"problem": 5')
    with open_run(tmp_path, {}, {}, Shard(2, 3)) as third, third.whole() as whole:
        assert list(third.stage("s")) == [{"problem": 2}]
        assert len(list(whole.stage("s"))) == 3


def test_a_full_disk_is_named_and_loses_only_the_record_in_hand(tmp_path):
    stage, limits = Stage(tmp_path / "stage.jsonl"), resource.getrlimit(resource.RLIMIT_FSIZE)
    stage.append([{"problem": 1}])
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(DlmjaxError, match=r"cannot write .*stage\.jsonl"):
            stage.append([{"problem": 2}])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    stage.append([{"problem": 3}])
    assert list(stage) == [{"problem": 1}, {"problem": 3}]


def test_records_from_two_versions_are_noted(tmp_path):
    with open_run(tmp_path, {}, {"versions": 1}) as run:
        assert not list(version_notes(run))
    with open_run(tmp_path, {}, {"versions": 2}) as run:
        assert "other versions" in next(version_notes(run))


def test_replacing_a_shards_records_keeps_the_others_and_a_changed_run_has_no_summary(tmp_path):
    with open_run(tmp_path, {}, {"settings": 1}) as run:
        run.replace("grades", [{"problem": number} for number in range(3)])
        (tmp_path / "summary.json").write_text("{}")
    with open_run(tmp_path, {}, {"settings": 2}, Shard(1, 2)) as run:
        run.replace("grades", [{"problem": 1, "new": True}])
        with run.whole() as whole:
            assert list(whole.stage("grades")) == [
                {"problem": 0},
                {"problem": 2},
                {"problem": 1, "new": True},
            ]
    assert not (tmp_path / "summary.json").exists()
