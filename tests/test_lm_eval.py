"""dlmjax under lm-eval: its answers, its cache, its code tasks and its command."""

import json
from dataclasses import fields
from pathlib import Path

import lm_eval
import numpy as np
import pytest
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM, TemplateLM

import dlmjax
from dlmjax import DlmjaxError
from dlmjax.cli.lm_eval import Options
from dlmjax.cli.main import main
from dlmjax.decoding.sampler_flags import SamplerFlags
from dlmjax.lm_eval import DlmjaxLM
from tests.lm_eval_peer import answers, peer, write_task, write_tasks
from tests.support import SMOLLM

pytestmark = pytest.mark.xdist_group("lm_eval")  # Its imports take seconds, so once.

PROMPTS = ["185 from 99 74 29 17:", "246 from 84 60 11 2:"]
ASKED = {"until": ["\n\n"], "max_gen_toks": 16, "do_sample": False}
OWN_TASKS = Path(lm_eval.__file__).parent / "tasks"


@pytest.fixture(autouse=True)
def no_environment_report(monkeypatch):
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)  # It runs pip.


@pytest.fixture
def tasks(tmp_path):
    documents = [{"prompt": prompt} for prompt in PROMPTS]
    shared = {"doc_to_text": "prompt", "doc_to_target": "0"}
    write_task(tmp_path, "puzzles", documents, **shared, generation_kwargs=ASKED)
    write_task(tmp_path, "unsafe", documents, **shared, generation_kwargs=ASKED, unsafe_code=True)
    evaluates = "!function lm_eval.tasks.score.math.utils_math.process_results"  # Unmarked
    write_task(tmp_path, "evaluates", documents, **shared, process_results=evaluates)
    write_task(tmp_path, "beams", documents, **shared, generation_kwargs={"num_beams": 4})
    write_task(tmp_path, "lost", documents, **shared)
    (tmp_path / "lost.jsonl").unlink()
    return tmp_path


def requests(kind, *arguments):
    return [Instance(kind, {}, each, 0) for each in arguments]


def repeated(count):
    return requests("generate_until", *[(PROMPTS[1], ASKED)] * count)


def command(folder, *flags):
    places = f"--include_path={folder}", f"--out={folder / 'out'}"
    return main(["lm-eval", "--model=small-qwen", "--tasks=puzzles", *places, *flags])


def test_smollm_answers_as_under_lm_evals_transformers_model(tmp_path):
    problems = [{"question": f"What is {n} + 2?", "answer": f"It is {n + 2}."} for n in (1, 5)]
    write_tasks(tmp_path, problems, length=6)
    ours = DlmjaxLM(SMOLLM, dtype="float32", max_length=64)
    # PyTorch's float32 softmax drifts by about 1e-5 a token, which adds up in a long text.
    theirs = peer(max_length=64, softmax_dtype="float64")
    chat = {"apply_chat_template": True, "system_instruction": "Add.", "num_fewshot": 1, "limit": 1}
    assert answers(ours, tmp_path, "generation", **chat) == answers(
        theirs, tmp_path, "generation", **chat
    )
    opened = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well,"}]
    assert ours.apply_chat_template(opened, False) == theirs.apply_chat_template(opened, False)
    long, city = "One and two. " * 18, "The capital of France is"
    pairs = [
        (city, " Paris"),
        (city, " a big dog."),
        (city + " ", "Rome"),
        ("", "Hi"),
        (long, " A"),
    ]
    for kind, arguments in (("loglikelihood", pairs), ("loglikelihood_rolling", [(long,)])):
        found, expected = (
            getattr(each, kind)(requests(kind, *arguments)) for each in (ours, theirs)
        )
        assert np.array(found) == pytest.approx(np.array(expected), abs=1e-3)
        assert kind != "loglikelihood" or [each[1] for each in found[:2]] == [True, False]


def test_every_sampler_flag_is_a_flag_and_replaces_the_tasks_setting(small_dream):
    assert {each.name for each in fields(SamplerFlags)} <= {each.name for each in fields(Options)}
    flags = {"length": 32, "block_length": 16, "threshold": 0.5, "cache": "dual"}
    sampler = DlmjaxLM(small_dream, **flags).sampler(ASKED | {"do_sample": True, "top_p": 0.9})
    built = SamplerFlags(**flags, temperature=1.0, top_p=0.9).build(small_dream.config)
    assert vars(sampler) == vars(built) | {"stop": dlmjax.Stop(["\n\n"])}


def test_a_diffusion_model_gives_the_librarys_answers(small_dream):
    model = DlmjaxLM(small_dream, draws=4, max_length=32)
    [[expected]] = small_dream.generate([PROMPTS[1][-8:]], model.sampler(ASKED))
    asked = requests("generate_until", (PROMPTS[1][-8:], ASKED))
    assert model.generate_until(asked) == [expected.text]
    [value] = small_dream.log_likelihood([("185:", "99+74")], draws=4, check_greedy=True)
    [found] = model.loglikelihood(requests("loglikelihood", ("185:", "99+74")))
    assert found == (pytest.approx(value), value.is_greedy)
    text = "99+74=173\n" * 6
    ids, start = model.tok_encode(text), [model.prefix_token_id]
    windows = [(start, ids[:30]), (ids[29:30], ids[30:60]), (ids[-31:60], ids[60:])]
    [total] = model.loglikelihood_rolling(requests("loglikelihood_rolling", (text,)))
    assert total == pytest.approx(sum(small_dream.log_likelihood(windows, draws=4)), rel=1e-5)


def test_encoding_all_pairs_at_once_gives_what_lm_eval_gives_for_each(small_qwen, monkeypatch):
    model = DlmjaxLM(small_qwen)
    monkeypatch.setattr(model, "_loglikelihood_tokens", lambda encoded, **_: encoded)
    pairs = [(context, rest) for context in ("", "16 from", "16 from \n") for rest in (" 3", "1 8")]
    asked = requests("loglikelihood", *pairs)
    assert model.loglikelihood(asked) == TemplateLM.loglikelihood(model, asked)


def test_repeats_get_further_samples_and_a_stopped_run_resumes(small_qwen, tmp_path, monkeypatch):
    def cached():
        return CachingLM(DlmjaxLM(small_qwen, temperature=2.0), str(tmp_path / "cache.db"))

    sampler = cached().sampler(ASKED)
    [samples] = small_qwen.generate([PROMPTS[1]], sampler, samples=4)
    expected, stream, drawn = [each.text for each in samples], small_qwen.stream_samples, []
    assert len(set(expected)) > 2

    def stopped_after_one(requests, *arguments, **options):
        drawn.append(len(requests[0].draws))
        yield next(stream(requests, *arguments, **options))[:1]
        if drawn[-1] > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(small_qwen, "stream_samples", stopped_after_one)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            (model := cached()).generate_until(repeated(4))
        model.dbdict.close()
    assert cached().generate_until(repeated(4)) == expected
    assert cached().generate_until(repeated(4)) == expected
    assert drawn == [4, 3, 2, 1]


def test_a_cache_serves_only_its_own_model_and_settings(small_qwen, small_dream, tmp_path):
    file = str(tmp_path / "cache.db")
    CachingLM(DlmjaxLM(small_dream), file)  # With no answers yet, it belongs to nobody.
    cache = CachingLM(DlmjaxLM(small_qwen), file).dbdict
    cache["request"] = "answer"
    others = {"model": {"model": small_dream}, "seed": {"seed": 1}, "length": {"length": 8}}
    for name, changed in others.items():
        with pytest.raises(DlmjaxError, match=f"differ in {name}"):
            CachingLM(DlmjaxLM(**{"model": small_qwen} | changed), file)
    del cache["dlmjax"]
    with pytest.raises(DlmjaxError, match="not dlmjax's"):
        CachingLM(DlmjaxLM(small_qwen), file)
    assert dict(cache) == {"request": "answer"}


def test_a_model_that_is_trained_further_leaves_its_cache(tmp_path):
    model = DlmjaxLM(dlmjax.load("small-draft"))
    cache = CachingLM(model, str(tmp_path / "cache.db")).dbdict
    before, saved = model.generate_until(repeated(1)), dict(cache)
    model.model.module.norm.scale[...] *= -1
    assert model.generate_until(repeated(1)) != before
    model.loglikelihood(requests("loglikelihood", ("1+", "1")))
    assert dict(cache) == saved and len(saved) == 2


@pytest.mark.needs_sandbox
def test_humaneval_runs_its_programs_in_the_sandbox(small_qwen, tmp_path, monkeypatch):
    private = tmp_path / "private"
    private.touch()
    bodies = {"right": "1", "wrong": "2", "isolated": f"1 + os.path.exists({str(private)!r})"}
    documents = [
        {
            "prompt": f"import os\ndef {name}():\n    return {body}",
            "entry_point": name,
            "test": "def check(f):\n    assert f() == 1",
        }
        for name, body in bodies.items()
    ]
    write_task(tmp_path, "code", documents, include=str(OWN_TASKS / "humaneval" / "humaneval.yaml"))
    monkeypatch.setattr(
        DlmjaxLM,
        "_generate",
        lambda self, sampler, by_prompt: ((own[0], "\n") for own in by_prompt.values()),
    )
    assert command(tmp_path, "--tasks=code", "--length=16") == 0
    samples = (tmp_path / "out" / "samples_code.jsonl").read_text().splitlines()
    assert [json.loads(line)["pass@1"] for line in samples] == [1, 0, 1]


def test_simple_evaluate_cannot_be_told_to_run_code_outside_the_sandbox(small_qwen, tasks):
    with pytest.raises(DlmjaxError, match="outside the sandbox"):
        answers(DlmjaxLM(small_qwen), tasks, "unsafe", confirm_run_unsafe_code=True)


def test_the_command_writes_results_resumes_and_keeps_them_from_other_runs(
    tasks, small_qwen, capsys, monkeypatch
):
    assert command(tasks) == 0
    assert "exact_match" in capsys.readouterr().out
    monkeypatch.setattr(dlmjax.Model, "from_checkpoint", None)  # A finished run needs no weights.
    assert command(tasks) == 0
    written = (tasks / "out" / "results.json").read_text()
    results = json.loads(written)
    assert results["results"]["puzzles"]["exact_match,none"] == 0
    assert results["n-samples"]["puzzles"]["effective"] == 2 and results["task_hashes"]["puzzles"]
    assert results["model_name"] == results["config"]["model_args"]["model"] == "small-qwen"
    expected = small_qwen.generate(PROMPTS, DlmjaxLM(small_qwen).sampler(ASKED))
    samples = (tasks / "out" / "samples_puzzles.jsonl").read_text().splitlines()
    assert [json.loads(line)["resps"] for line in samples] == [[[own.text]] for [own] in expected]
    for flag, message in (
        ("--temperature=1", "temperature"),
        ("--num_fewshot=1", "other tasks"),
        ("--limit=0.5", "2 documents of puzzles, more than --limit"),
    ):
        assert command(tasks, flag) == 1 and message in capsys.readouterr().err
    assert (tasks / "out" / "results.json").read_text() == written


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--tasks=unsafe", "outside the sandbox"),
        ("--tasks=evaluates", "outside the sandbox"),
        ("--tasks=beams", "no num_beams"),
        ("--tasks=lost", "cannot load lost"),
        ("--include_path=nowhere", "must be a folder"),
        ("--threshold=0.9", "only for diffusion"),
        ("--length=768", "no room for a prompt"),
        ("--limit=0", "limit must be"),
        ("--limit=2.5", "limit must be"),
        ("--model=small-prm", "reward model"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tasks, capsys, flag, message):
    assert command(tasks, flag) == 1
    assert message in capsys.readouterr().err and not (tasks / "out").exists()


def test_a_task_that_shuffles_as_it_loads_gets_lm_evals_seed(tmp_path):
    (tmp_path / "shuffled.py").write_text(
        "import random\n"
        "def documents(data):\n"
        "    return data.select(random.sample(range(len(data)), len(data)))\n"
    )
    write_task(
        tmp_path,
        "shuffled",
        [{"prompt": f"{number}:"} for number in range(9)],
        process_docs="!function shuffled.documents",
        doc_to_text="prompt",
        doc_to_target="0",
        generation_kwargs=ASKED,
    )
    expected = answers(DlmjaxLM("small-qwen"), tmp_path, "shuffled", limit=2)
    assert command(tmp_path, "--tasks=shuffled", "--limit=2") == 0
    samples = (tmp_path / "out" / "samples_shuffled.jsonl").read_text().splitlines()
    assert [json.loads(line)["resps"][0][0] for line in samples] == expected
