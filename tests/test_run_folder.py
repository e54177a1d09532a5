"""Records survive interruptions, and a folder holds one run."""

import json
import resource

import pytest

from dlmjax import DlmjaxError
from dlmjax.runs.folder import Config, Opening, opened
from dlmjax.runs.records import Answer
from dlmjax.runs.stage import Stage
from dlmjax.settings import WHOLE_RUN, Shard


def line(problem):
    return json.dumps({"text": "", "problem": problem, "seed": 0, "sample": 0}) + "\n"


def answers(*problems):
    return [Answer("", problem=problem) for problem in problems]


def open_folder(folder, shard=WHOLE_RUN, identity=None, **config):
    return opened(folder, Opening(Config(identity=identity or {}, **config), {}), shard)


def test_a_torn_last_line_is_dropped_before_appending(tmp_path):
    path = tmp_path / "stage.jsonl"
    path.write_text(line(1) + line(2)[:-2])
    stage, second = Stage(path, Answer), Answer("line\nbreak\u2028", problem=2)
    stage.append([second])
    assert list(stage) == [*answers(1), second]


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "stage.jsonl").write_text(line(1) + "{}\n" + line(3))
    with pytest.raises(DlmjaxError, match="line 2 is damaged"):
        list(Stage(tmp_path / "stage.jsonl", Answer))


def test_other_settings_are_refused_with_the_difference(tmp_path):
    identity = {"steps": 64, "seeds": (1, 2)}
    for device in ("first", "second"):
        with open_folder(tmp_path, identity=identity, device=device):
            pass
    stored = (tmp_path / "config.json").read_text()
    assert json.loads(stored)["earlier"] == [{"device": "first"}]
    refusal = pytest.raises(DlmjaxError, match=r": steps was 64 and is now 32\.")
    with refusal, open_folder(tmp_path, identity=identity | {"steps": 32}):
        pass
    assert (tmp_path / "config.json").read_text() == stored


def test_a_live_run_is_not_opened_twice(tmp_path):
    refusal = pytest.raises(DlmjaxError, match="another process")
    with open_folder(tmp_path), refusal, open_folder(tmp_path):
        pass


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "provenance.json"])
def test_a_folder_of_other_files_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DlmjaxError, match=r"choose another (--out|folder)"), open_folder(tmp_path):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "{}"}


def test_shards_share_a_folder_but_not_their_problems(tmp_path):
    with open_folder(tmp_path, Shard(0, 2)) as even, open_folder(tmp_path, Shard(1, 2)) as odd:
        even.answers("s").append(answers(0, 2))
        odd.answers("s").append(answers(1))
        for shard in (Shard(1, 2), Shard(2, 3), Shard()):
            refusal = pytest.raises(DlmjaxError, match=r"running shard ./2")
            with refusal, open_folder(tmp_path, shard):
                pass
    torn = tmp_path / "s.shard-1-of-2.jsonl"
    torn.write_text(torn.read_text() + line(5)[:-2])
    with open_folder(tmp_path, Shard(2, 3)) as third, third.whole() as whole:
        assert list(third.answers("s")) == answers(2)
        assert len(list(whole.answers("s"))) == 3


def test_a_full_disk_is_named_and_loses_only_the_record_in_hand(tmp_path):
    stage, limits = (
        Stage(tmp_path / "stage.jsonl", Answer),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    stage.append(answers(1))
    resource.setrlimit(resource.RLIMIT_FSIZE, (stage.path.stat().st_size + 5, limits[1]))
    try:
        with pytest.raises(DlmjaxError, match=r"cannot write .*stage\.jsonl"):
            stage.append(answers(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    stage.append(answers(3))
    assert list(stage) == answers(1, 3)


def test_replacing_a_shards_records_keeps_the_others_and_a_changed_run_has_no_summary(tmp_path):
    new = Answer("new", problem=1)
    with open_folder(tmp_path, settings={"delta": 1}) as run:
        run.replace(run.answers("s"), answers(0, 1, 2))
        (tmp_path / "summary.json").write_text("{}")
    with open_folder(tmp_path, Shard(1, 2), settings={"delta": 2}) as run:
        run.replace(run.answers("s"), [new])
        with run.whole() as whole:
            assert list(whole.answers("s")) == [*answers(0, 2), new]
    assert not (tmp_path / "summary.json").exists()
