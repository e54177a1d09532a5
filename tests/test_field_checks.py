"""What has gone wrong for users of similar tools, where no other file already checks it.

Padding and batch size: test_batching. Endless loops, end-token floods, tied confidences and
whole-canvas logits: test_diffusion. The reward model: test_golden and test_scoring. Answer formats
and hung parsers: test_grading. Countdown's grader: test_tasks. Resuming: test_clusters and
test_run_folder. Time limits under load: test_sandbox. Unknown rotary settings: test_checkpoints.
"""

import json
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlmjax import DlmjaxError, presets, progress
from dlmjax.cli.main import main
from dlmjax.runtime import programs
from tests.support import MASK, ROOT, TINY, TINY_DIFFUSION, random_model, stub_model

LOVES_THE_MASK = np.tile(np.arange(TINY.vocab_size) == MASK, (TINY.vocab_size, 1))


@pytest.fixture(scope="module")
def mask_lover():
    return stub_model(TINY_DIFFUSION, 9.0 * LOVES_THE_MASK)


@settings(max_examples=12)
@given(
    length=st.sampled_from([6, 8]),
    block_length=st.sampled_from([1, 4, 8]),
    steps=st.sampled_from([1, 3, 8, 20]),
    cache=st.sampled_from(["none", "prefix", "dual"]),
)
def test_a_mix_of_settings_leaves_no_mask_or_is_refused_by_name(
    mask_lover, length, block_length, steps, cache
):
    try:
        sampler = presets.fastdllm_llada(
            length=length, block_length=block_length, steps=steps, cache=cache, threshold=None
        )
    except DlmjaxError as error:
        assert re.match("block_length|steps", str(error))
    else:
        [[generation]] = mask_lover.generate([[1]], sampler)
        assert len(generation.ids) == length
        assert MASK not in generation.ids


def test_converting_and_generating_need_no_pytorch(tmp_path):
    program = f"""
import sys
sys.modules["torch"] = None
from dlmjax.cli.main import main
assert main(["convert", "--source=small-draft", "--out={tmp_path}/m"]) == 0
assert main(["generate", "--model={tmp_path}/m", "--prompt=steps to 16 from 31 8 5 2:"]) == 0
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True
    ).stdout
    assert b"boxed" in printed


def test_a_run_describes_itself_shows_empty_answers_and_is_graded_again(tmp_path, capsys):
    (data := tmp_path / "data.jsonl").write_text('{"question": "?", "answer": "1"}')
    rows = [{"id": 0, "generation": text} for text in ("", "\\boxed{1}")]
    (traces := tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--task=custom", f"--data={data}"]
    assert (
        main(["stitch", *flags, "--models=small", f"--rollouts={traces}", f"--out={tmp_path}/run"])
        == 0
    )
    assert re.search(
        r"95% interval.*single +50\.0 .*no answer: single 50\.0%", capsys.readouterr().out, re.S
    )
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert (config["device"], config["settings"]["dtype"]) == ("cpu", "float32")
    assert {"dlmjax", "jax"} <= config["versions"].keys()
    assert {"samples": "paper", "threshold": "code", "seeds": "ours"}.items() <= config[
        "default_sources"
    ].items()

    assert main(["grade", *flags, f"--generations={tmp_path}/run/explore.jsonl"]) == 0
    verdicts = [json.loads(line)["verdict"] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["no_answer", "correct"]


def test_seconds_leave_out_compilation(monkeypatch):
    clock, compile_, compilations = time.perf_counter, programs._compile, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1e6 * len(compilations))
    monkeypatch.setattr(
        programs, "_compile", lambda *each: compilations.append(1) or compile_(*each)
    )
    model = random_model(TINY_DIFFUSION)
    [[generation]] = model.generate([[1]], presets.stitching(length=4, block_length=4))
    assert 0 < generation.cost.seconds < 1e6 < model.programs.compile_seconds


def test_the_published_speeds_have_their_command_and_method():
    page = (ROOT / "docs" / "speed.md").read_text()
    assert all(text in page for text in ("experiments/benchmark.py", "H100", "Tokens a pass"))
    table = (ROOT / "README.md").read_text().partition("## Speed")[2].partition("\n## ")[0]
    headlines = re.findall(r"\d\.\d\d\b", table)
    assert headlines
    assert all(f"| {seconds}" in page for seconds in headlines)


def test_progress_shows_the_time_left():
    with progress._bar(None, "work", total=4) as bar:
        bar.update(1)
        assert re.search(r"1/4 \[\d\d:\d\d<", str(bar))
