"""A problem that does not fit a model, and answers whose budget is their own problem's."""

import json
from dataclasses import replace

import pytest

import dlmjax
from dlmjax import Model
from dlmjax.checkpoints import families
from dlmjax.checkpoints.export import write_checkpoint
from dlmjax.cli.main import main
from dlmjax.training import alphabet
from tests.support import TINY, random_model

pytestmark = pytest.mark.xdist_group("first_run")

CONTEXT = 640
QUESTIONS = ["One?", "x" * 700, "y" * 450]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Random models that read characters and never end a text, and problems of three lengths."""
    home = tmp_path_factory.mktemp("first_run")
    config = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, context=CONTEXT, layers=1)
    kinds = {
        "llada": (families.LLADA, replace(config, mask_id=alphabet.MASK_ID)),
        "prm": (families.QWEN2_PRM, replace(config, **families.QWEN2_PRM.traits)),
        "solver": (families.LLAMA, config),
    }
    for name, (family, config) in kinds.items():
        tokenizer = alphabet.build_tokenizer()
        del tokenizer._settings["eos_token"]
        write_checkpoint(home / name, family, config, random_model(config).weights, tokenizer)
    rows = (json.dumps({"question": text, "answer": "1"}) for text in QUESTIONS)
    (home / "data.jsonl").write_text("\n".join(rows))
    return home


@pytest.fixture
def prompts(home, monkeypatch):
    """The length of every prompt that reached a model."""
    monkeypatch.chdir(home)
    lengths, stream = [], Model.stream_samples

    def watch(model, requests, *arguments, **options):
        lengths.extend(len(request.prompt) for request in requests)
        return stream(model, requests, *arguments, **options)

    monkeypatch.setattr(Model, "stream_samples", watch)
    return lengths


def run(command, flags, out):
    assert (
        main([command, "--task=custom", "--data=data.jsonl", *flags.split(), f"--out={out}"]) == 0
    )
    return dlmjax.open_run(out)


def test_stitching_counts_it_apart_in_every_method(prompts, tmp_path):
    models = "--backbone=./llada --prm=./prm --solver=./solver --draft=./solver"
    methods = "single,vote,prm_best,oracle,no_evidence,stitch,solver_vote,rsd"
    sizes = "--length=8 --block_length=8 --samples=1 --solver_length=4 --cache=none"
    result = run("stitch", f"{models} --methods={methods} {sizes} --latency", tmp_path)
    alone = ("solver_alone", "solver_vote", "rsd")
    for row in result.rows:
        assert row["too_long"] == pytest.approx(1 / 3 if row["method"] in alone else 2 / 3)
        assert row["n"] == 3 and row["flops"] > 0
    assert max(prompts) < CONTEXT
    assert [len(answer.ids or ()) for answer in result.answers("solver_alone")] == [4, 0, 4]
    assert "counted as too long" in repr(result) and "problem 1, 2" in repr(result)


def test_compute_matching_counts_it_apart_and_does_not_time_it(prompts, tmp_path):
    flags = "--ar_model=./solver --diffusion_model=./llada --length=4 --steps=1 --max_k=1 --seeds=0"
    result = run("compute-match", flags, tmp_path)
    assert all(row["too_long"] == pytest.approx(1 / 3) for row in result.rows)
    assert result.run.summary.timed_problems == 2


def test_an_answer_has_all_the_room_that_its_own_prompt_leaves(prompts, tmp_path):
    flags = "--methods=solver_alone --solver=./solver"
    short, _, long = run("stitch", flags, tmp_path / "whole").answers("solver_alone")
    assert [len(short.ids), len(long.ids)] == [CONTEXT - length for length in sorted(prompts)]
    capped = run("stitch", f"{flags} --length=4", tmp_path / "capped").answers("solver_alone")
    assert [answer.ids for answer in capped] == [short.ids[:4], None, long.ids[:4]]
