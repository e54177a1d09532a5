"""A run is of exactly one thing: one set of weights, settings and code."""

import gc
import os
import shutil
import signal
import string
import subprocess
import sys
import threading
import time
import types
from dataclasses import dataclass

import numpy as np
import pytest

import dlmjax
from dlmjax import DlmjaxError, Problem, Task, methods
from dlmjax.checkpoints.sources import BUNDLED
from dlmjax.evaluation.graph import Graph
from dlmjax.interrupts import interruptible
from dlmjax.methods.setup import Setup
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.task import DataFiles
from tests.stand_ins import edit_tensors
from tests.support import ROOT

TASK = Task(source=[Problem("a", "1"), Problem("b", "2")])
CELL = """
from dataclasses import dataclass
from dlmjax import methods
VALUE = 1
def boxed(value):
    return "\\\\boxed{%d}" % value
@dataclass(frozen=True)
class Mine(methods.Method):
    '''Says a number.'''
    async def answer(self, attempt):
        return boxed(VALUE)  # Always.
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mine(old="", new=""):
    """Returns the method of a notebook's cell, whose source is in no file."""
    exec(CELL.replace(old, new), cell := {"__name__": "__main__"})
    return cell["Mine"]()


def accuracy(method, **settings):
    return dlmjax.evaluate(TASK, {"mine": method}, **settings).rows[0]["accuracy"]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("VALUE = 1", "VALUE = 3", "Mine"),
        ("% value", "% (value + 2)", "boxed"),
        ("(VALUE)", "(3)", "Mine"),
    ],
)
def test_an_edited_method_is_never_given_the_old_ones_records(old, new, named, capsys):
    assert accuracy(mine(), out="run") == accuracy(mine()) == 0.5
    with pytest.raises(DlmjaxError, match=f"other code: .*{named}.* changed. Give --keep_records"):
        accuracy(mine(old, new), out="run")
    assert accuracy(mine(old, new)) == accuracy(mine(old, new), from_run="run", out="new") == 0
    assert "Not reusing mine from run" in capsys.readouterr().err

    for settings in ({"out": "run"}, {"out": "kept", "from_run": "run"}):
        kept = dlmjax.evaluate(TASK, {"mine": mine(old, new)}, keep_records=True, **settings)
        assert kept.rows[0]["accuracy"] == 0.5
        assert (
            "Records in mine were kept from other code" in (kept.folder / "report.html").read_text()
        )
    os.remove("run/mine.jsonl")  # noqa: PTH107
    redone = dlmjax.evaluate(TASK, {"mine": mine(old, new)}, out="run")
    assert redone.rows[0]["accuracy"] == 0 and "other code" not in repr(redone)


def test_a_helper_module_is_part_of_the_code_and_an_unrelated_variable_is_not(
    tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    keys = []
    for value, unrelated in ((1, ""), (1, "number = 7\n"), (22, "")):
        (tmp_path / "my_helper.py").write_text(f"number = {value}")
        monkeypatch.delitem(sys.modules, "my_helper", raising=False)
        line = f"import my_helper; return boxed(my_helper.number)\n{unrelated}#"
        node = Graph(Setup(TASK, DataFiles()), "float32").node(mine("return boxed(VALUE)", line))
        keys.append(node.provenance.code)
    assert keys[0] == keys[1] != keys[2]


def test_comments_and_docstrings_are_not_code():
    accuracy(mine(), out="run")
    assert accuracy(mine("Always.", "\n\n"), out="run") == accuracy(
        mine("Says a", "One"), out="run"
    )


def test_an_edit_of_dlmjax_is_refused_by_name_unless_it_is_of_a_report_or_a_comment(tmp_path):
    package = tmp_path / "dlmjax"
    shutil.copytree(ROOT / "dlmjax", package, ignore=shutil.ignore_patterns("bundled"))
    program = (
        CELL
        + """
import dlmjax
task = dlmjax.Task(source=[dlmjax.Problem("a", "1")])
for settings in ({"out": "run"}, {"out": "other", "from_run": "run"}):
    try:
        dlmjax.evaluate(task, {"mine": Mine()}, **settings)
    except dlmjax.DlmjaxError as error:
        print(error)
"""
    )

    def errors_after(**additions):
        for name, text in additions.items():
            with (package / f"{name.replace('__', '/')}.py").open("a") as source:
                source.write(text)
        shutil.rmtree("other", ignore_errors=True)
        command = [sys.executable, "-c", program]
        return subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stdout.splitlines()

    assert not errors_after()
    edits = {
        "reports__table": "X = 1\n",
        "models__transformer": "# Why.\n",
        "methods__rsd": "X = 1\n",
    }
    errors = errors_after(**edits, decoding__draws="X = 1\n")
    assert len(errors) == 2
    assert all("other code: dlmjax/decoding/draws.py changed." in error for error in errors)


def key_of(method):
    setup = Setup(task_named("countdown4"), DataFiles(), limit=1)
    return Graph(setup, "float32").node(method).provenance.key


def test_a_model_is_known_by_every_byte_of_its_weights_and_not_by_its_name(tmp_path):
    def zero_some_rows(tensors):
        for name in (name for name in tensors if name.endswith("v_proj.weight")):
            tensors[name] = tensors[name].copy()
            tensors[name][32:96] = 0

    copy = shutil.copytree(BUNDLED / "small-qwen", tmp_path / "copy")
    assert key_of(methods.Sample(copy)) == key_of(methods.Sample("small-qwen"))
    edit_tensors(copy, zero_some_rows)
    assert key_of(methods.Sample(copy)) != key_of(methods.Sample("small-qwen"))


def test_what_a_scorer_holds_or_closes_over_is_part_of_its_identity():
    class Holding:
        def __init__(self, value):
            self.value = value

        def __call__(self, *_):
            return self.value

    def keys(make):
        return [key_of(methods.Score(mine(), make(value))) for value in (0, 0, 1)]

    for make in (
        Holding,
        lambda value: Holding(string.Template(f"$a {value}")),
        lambda value: Holding(np.random.default_rng(value)),
        lambda value: Holding([threading.Lock(), np.vectorize(lambda x: x * value)]),
        lambda value: lambda *_: value,
        lambda value: Holding({"a": [value]}).__call__,
    ):
        first, same, other = keys(make)
        assert first == same != other


@dataclass(frozen=True)
class Reads(methods.Method):
    """Stands for a model whose output is not the same twice."""

    async def answer(self, attempt):
        return os.environ["ANSWER"]


@dataclass(frozen=True)
class Repeats(methods.Method):
    rollouts: methods.Method

    async def answer(self, attempt):
        return attempt.answers(self.rollouts)[0]


def test_answers_are_made_again_if_their_inputs_were(monkeypatch, tmp_path):
    monkeypatch.setenv("ANSWER", "1")
    assert accuracy(Repeats(Reads()), out="run") == 0.5
    (tmp_path / "run" / "reads.jsonl").unlink()
    monkeypatch.setenv("ANSWER", "3")
    assert accuracy(Repeats(Reads()), out="run") == 0
    assert len((tmp_path / "run" / "mine.jsonl").read_text().splitlines()) == 2


def test_ctrl_c_while_a_model_is_freed_stops_the_run():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    for seconds in (0, 5):
        went_on = False
        with pytest.raises(KeyboardInterrupt), interruptible():
            cycle = types.SimpleNamespace(held=Finalised())
            cycle.itself = cycle
            del cycle
            gc.collect()
            for _ in range(100 * seconds):
                time.sleep(0.01)
            went_on = bool(seconds)
        assert not went_on
