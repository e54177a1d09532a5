from types import SimpleNamespace

import pytest

from dlmjax.evaluation.timing import warm_seconds
from dlmjax.runtime import devices


@pytest.mark.parametrize(("has_accelerator", "slow_runs"), [(False, 1), (True, 2)])
def test_a_programs_slow_runs_are_not_the_timed_one(has_accelerator, slow_runs, monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: has_accelerator)
    model, runs = SimpleNamespace(programs=set()), []

    def call():
        model.programs.add("program")
        runs.append(None)
        return len(runs)

    assert warm_seconds(call, [model])[0] == slow_runs + 1
    assert warm_seconds(call, [model])[0] == slow_runs + 2
