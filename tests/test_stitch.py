"""The stitching experiment, end to end on the small models."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import dlmjax
from dlmjax import DlmjaxError, Model, Problem, methods
from dlmjax.cli.main import main
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.selectors import ScoredStep
from dlmjax.methods.setup import Setup
from dlmjax.settings import DEFAULT_METHODS, TIMED_METHODS, Stitch
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.task import DataFiles
from dlmjax.tasks.wording import WORDINGS, read_wording
from tests.support import ROOT, SMALL_STITCH, SMOLLM, reference, run_experiment, stage_records

pytestmark = pytest.mark.xdist_group("stitch")

CASES = ROOT / "tests" / "cases" / "files"
QUESTION = "16 from 31 8 5 2:"


def records(folder, stage):
    return sorted(
        stage_records(folder, stage), key=lambda r: (r["seed"], r["problem"], r["sample"])
    )


def rows_of(summary):
    return {row["method"]: row for row in summary["rows"]}


def test_every_row_follows_from_the_records(stitch_run):
    folder, summary = stitch_run
    rows = rows_of(summary)
    assert list(rows) == list(DEFAULT_METHODS)
    grades = [grade for grade in records(folder, "grades") if grade["stage"] == "explore"]
    correct = np.reshape([grade["verdict"] == "correct" for grade in grades], (10, 2))
    assert rows["single"]["accuracy"] == pytest.approx(correct.mean())
    assert rows["oracle"]["accuracy"] == pytest.approx(correct.any(axis=1).mean())
    assert rows["stitch"]["accuracy"] > 0.5

    steps = np.reshape([record["cost"]["steps"] for record in records(folder, "explore")], (10, 2))
    tokens = np.mean([len(record["ids"]) for record in records(folder, "stitch")])
    assert rows["stitch"]["steps"] == pytest.approx(steps.max(axis=1).mean() + tokens)
    assert rows["stitch"]["passes"] == pytest.approx(steps.sum(axis=1).mean() + 2 + tokens)
    assert rows["stitch"]["solver_tokens"] == pytest.approx(tokens)
    assert all(record["text"].endswith("}") for record in records(folder, "stitch"))
    for row in rows.values():
        shares = (
            row[key] for key in ("accuracy", "wrong", "no_answer", "cut_off", "timeout", "too_long")
        )
        assert sum(shares) == pytest.approx(1)
        assert row.get("difference", 0) == pytest.approx(
            row["accuracy"] - rows["stitch"]["accuracy"]
        )


def test_the_command_summarises_a_finished_run_without_weights(
    stitch_run, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(stitch_run[0], tmp_path / "run")
    monkeypatch.delattr(Model, "from_checkpoint")
    flags = "--models=small --task=countdown4 --limit=5 --samples=2 --seeds=1,2 --cache=none"
    flags += f" --methods={','.join(DEFAULT_METHODS)}"
    assert main(["stitch", *flags.split(), f"--out={folder}"]) == 0
    assert "backbone: small-llada" in capsys.readouterr().out
    assert json.loads((folder / "summary.json").read_text()) == stitch_run[1]


def test_from_run_redoes_only_what_changed_with_one_model_at_a_time(
    stitch_run, tmp_path, monkeypatch
):
    loaded, load = [], Model.from_checkpoint
    monkeypatch.setattr(Model, "from_checkpoint", lambda c, d: loaded.append(c.name) or load(c, d))
    changed = replace(SMALL_STITCH, delta=0.0, from_run=str(stitch_run[0]), out=str(tmp_path))
    run_experiment(replace(changed, methods=("best_cot", "stitch")))
    assert loaded == ["small-qwen"]
    assert records(tmp_path, "best_cot") == records(stitch_run[0], "best_cot")
    steps = sum(len(record["steps"]) for record in records(tmp_path, "score"))
    assert sum(len(record["evidence"]) for record in records(tmp_path, "stitch")) == steps


def test_from_run_reuses_the_problems_that_another_limit_shares(stitch_run, tmp_path, monkeypatch):
    def reusing(source, limit):
        options = {"from_run": source, "limit": limit, "out": tmp_path / str(limit)}
        return run_experiment(replace(SMALL_STITCH, methods=("prm_best", "stitch"), **options))[0]

    with monkeypatch.context() as without_models:
        without_models.delattr(Model, "from_checkpoint")
        fewer = reusing(stitch_run[0], 3)
    more = reusing(fewer, 4)
    for stage in ("explore", "score", "stitch"):
        # Each record has the seconds that it took, so an equal one is a copy.
        shared = [record for record in records(stitch_run[0], stage) if record["problem"] < 3]
        assert records(fewer, stage) == shared
        assert [record for record in records(more, stage) if record["problem"] < 3] == shared
        assert len(records(more, stage)) == len(shared) * 4 // 3


def test_a_record_that_appears_twice_counts_once(stitch_run, tmp_path, monkeypatch):
    folder = shutil.copytree(stitch_run[0], tmp_path / "run")
    for path in list(folder.glob("*.jsonl")):
        lines = path.read_text().splitlines(keepends=True)
        even = [line for line in lines if json.loads(line)["problem"] % 2 == 0]
        path.with_suffix(".shard-0-of-2.jsonl").write_text("".join(even))
        path.write_text("".join([*lines, lines[0]]))
    assert len(dlmjax.open_run(folder).answers("explore")) == 5 * 2 * 2
    monkeypatch.delattr(Model, "from_checkpoint")
    assert run_experiment(replace(SMALL_STITCH, out=folder))[1] == stitch_run[1]


@pytest.mark.parametrize("stray", [{"problem": 99}, {"seed": 99}])
def test_a_record_of_no_problem_or_seed_of_the_run_is_not_counted(stray, stitch_run, tmp_path):
    folder = shutil.copytree(stitch_run[0], tmp_path / "run")
    for stage in ("explore", "score", "stitch"):
        with (folder / f"{stage}.jsonl").open("a") as lines:
            lines.write(json.dumps(records(folder, stage)[0] | stray) + "\n")
    assert run_experiment(replace(SMALL_STITCH, out=folder))[1] == stitch_run[1]


def test_copied_records_keep_the_device_that_made_them(stitch_run, tmp_path):
    source = shutil.copytree(stitch_run[0], tmp_path / "source")
    explore = source / "explore.jsonl"
    explore.write_text(explore.read_text().replace('"device": "cpu"', '"device": "H100"'))
    settings = replace(SMALL_STITCH, methods=("vote",), from_run=str(source), out=f"{tmp_path}/run")
    assert run_experiment(settings)[1]["device"] == "H100"
    _, summary = run_experiment(replace(settings, methods=("prm_best",)))
    assert any("come from H100 and cpu" in note for note in summary["notes"])


def test_a_smaller_pool_is_the_first_rollouts_of_a_larger_one(stitch_run, tmp_path, monkeypatch):
    monkeypatch.delattr(Model, "from_checkpoint")
    fewer = replace(SMALL_STITCH, samples=1, methods=("prm_best",), out=str(tmp_path))
    run_experiment(fewer, earlier=[stitch_run[0]])
    for stage in ("explore", "score"):
        first = [record for record in records(stitch_run[0], stage) if record["sample"] == 0]
        assert records(tmp_path, stage) == first


def test_resuming_with_fewer_samples_deletes_no_record(stitch_run, tmp_path):
    folder = shutil.copytree(stitch_run[0], tmp_path / "run")
    run_experiment(replace(SMALL_STITCH, samples=1, methods=("prm_best",), out=folder))
    for stage in ("explore", "score"):
        assert records(folder, stage) == records(stitch_run[0], stage)


def test_an_autoregressive_backbone_with_latency_and_the_solvers_vote(tmp_path):
    settings = Stitch(models="small", backbone="qwen", limit=1, latency=True, out=str(tmp_path))
    _, summary = run_experiment(replace(settings, methods=("solver_vote",), timed=TIMED_METHODS))
    rows = rows_of(summary)
    assert all(rows[method]["latency"] > 0 for method in TIMED_METHODS)
    timed = {
        "latency_stitch": "stitch",
        "latency_single": "explore",
        "latency_solver_alone": "solver_alone",
    }
    for timing, stage in timed.items():
        [timed_answer] = stage_records(tmp_path, timing)
        assert timed_answer["text"] == records(tmp_path, stage)[0]["text"]
    assert (
        len(records(tmp_path, "solver_vote"))
        == rows["stitch"]["flops"] // rows["solver_alone"]["flops"]
    )


@pytest.mark.parametrize(("threshold", "writer"), [(0, "draft"), (1, "solver")])
def test_rsd_at_either_extreme_is_one_model_alone(threshold, writer, tmp_path):
    alone = {"draft": "small-draft", "solver": "small-qwen"}[writer]
    settings = Stitch(models="small", limit=2, methods=("rsd",), rsd_threshold=threshold)
    _, summary = run_experiment(replace(settings, out=f"{tmp_path}/rsd"))
    baseline = replace(settings, solver=alone, methods=("solver_alone",), out=f"{tmp_path}/alone")
    assert list(run_experiment(baseline)[1]["models"]) == ["solver"]
    found, expected = records(tmp_path / "rsd", "rsd"), records(tmp_path / "alone", "solver_alone")
    assert [each["text"] for each in found] == [each["text"] for each in expected]
    assert {step["by"] for each in found for step in each["steps"]} == {writer}
    [row], tokens = summary["rows"], np.mean([len(each["ids"]) for each in expected])
    assert row["solver_tokens"] == (tokens if writer == "solver" else 0)
    assert row["steps"] == tokens if writer == "draft" else row["steps"] > tokens
    # Each of its three models reads the text once, but for the last step that it was shown.
    for own, alone in zip(found, expected, strict=True):
        assert (
            own["cost"]["positions"]
            < (2.5 if writer == "draft" else 6) * alone["cost"]["positions"]
        )


def test_votes_on_traces_made_elsewhere_join_equal_answers(tmp_path):
    answers = {"0.5": ["2", r"\frac{1}{2}", "0.50", "3"], "3": ["3", "1,000", "1000"], "9": ["8"]}
    rows = [
        {"question": f"Find {gold}.", "gold": gold, "generation": f"\\boxed{{{answer}}}"}
        for gold, group in answers.items()
        for answer in group
    ]
    (tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = Stitch(
        models="small", task="custom", rollouts=f"{tmp_path}/traces.jsonl", seeds=range(5)
    )
    _, summary = run_experiment(replace(settings, out=f"{tmp_path}/run"))
    accuracies = {method: row["accuracy"] for method, row in rows_of(summary).items()}
    assert accuracies == pytest.approx(
        {"single": (2 / 4 + 1 / 3) / 3, "vote": 1 / 3, "oracle": 2 / 3}
    )
    assert summary["rows"][0]["steps"] is None


@pytest.mark.parametrize(
    ("gold", "traces", "expected"),
    [
        ("2516_8", [r"\boxed{2516}", r"\boxed{2516_9}", r"\boxed{2516_9}"], {"accuracy": 0}),
        (
            "18",
            ["She has 16 eggs, so", "She has 16 eggs, so", r"\boxed{18}<|eot_id|>"],
            {"accuracy": 1},
        ),
        ("18", ["She has 16 eggs, so", "No idea.<|eot_id|>"], {"accuracy": 0, "wrong": 0}),
    ],
)
def test_a_vote_is_not_swayed_by_loose_matches_or_cut_off_traces(gold, traces, expected, tmp_path):
    rows = [{"question": "?", "gold": gold, "generation": trace} for trace in traces]
    (tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = Stitch(models="small", task="custom", rollouts=f"{tmp_path}/traces.jsonl")
    _, summary = run_experiment(replace(settings, out=f"{tmp_path}/run"))
    assert expected.items() <= rows_of(summary)["vote"].items()


def test_fewer_methods_resume_and_other_rollouts_borrow_no_scores(stitch_run, tmp_path):
    folder = shutil.copytree(stitch_run[0], tmp_path / "run")
    (folder / "score.jsonl").unlink()
    explore = folder / "explore.jsonl"
    explore.write_text(explore.read_text().replace("boxed", "other"))
    options = {"methods": ("prm_best",), "from_run": str(stitch_run[0]), "out": str(folder)}
    run_experiment(replace(SMALL_STITCH, **options))
    assert "boxed" not in (folder / "score.jsonl").read_text()


def test_vote_and_oracle_on_real_traces(tmp_path):
    traces = str(reference("data/generations/llada_countdown.jsonl.gz"))
    _, summary = run_experiment(
        Stitch(models="small", task="countdown_3to4", rollouts=traces, out=str(tmp_path))
    )
    rows = rows_of(summary)
    assert rows["single"]["accuracy"] == pytest.approx((31 + 26 + 24) / 441, abs=0.01)
    assert rows["vote"]["accuracy"] < rows["oracle"]["accuracy"]


def test_one_call_with_a_users_own_scorer_and_selector():
    class PrefersBoxes:
        def __call__(self, question, steps):
            return [0.99 if "boxed" in step else 0.5 for step in steps]

    class LastSteps:
        def __call__(self, pool):
            return [trace[-1] for trace in pool]

    options = {"models": "small", "backbone": "qwen"}
    result = dlmjax.stitch(QUESTION, scorer=PrefersBoxes(), selector=LastSteps(), **options)
    assert result.answer == "31-8-5-2"
    assert [step.score for step in result.evidence] == [0.99] * 4


def test_a_chat_solver_gets_its_template_an_opened_turn_and_evidence_that_fits():
    problems = [Problem("What is {evidence}?", "1"), Problem("long " * 300, "1")]
    setup = Setup(task_named("gsm8k"), DataFiles(), problems=problems)
    prompter, steps = setup.prompter(SMOLLM), range(20)
    config = replace(prompter.checkpoint.config, context=256 + 200)
    prompter.checkpoint = replace(prompter.checkpoint, config=config)
    solver = methods.NoEvidence(SMOLLM).prepared(setup)
    trace = [ScoredStep(0, n, f"Step {n} says <|im_end|> {{question}}.", 0.95) for n in steps]

    solving = solver.solve(Attempt(setup, None, 0, 0), [trace], trace)
    [request] = solving.send(None).requests
    ids = request.prompt.tolist()
    request.results[0] = dlmjax.Generation("", [], [], "length", dlmjax.Cost(), [])
    with pytest.raises(StopIteration) as finished:
        solving.send(None)
    answer = finished.value.value
    assert answer.prompt == prompter.tokenizer.decode(ids)
    assert len(ids) <= 200
    assert answer.dropped
    assert "[c=0.95] Step 19 says <|im_end|> {question}.\n" in answer.prompt
    assert "user\nWhat is {evidence}?\n" in answer.prompt
    assert answer.prompt.endswith("assistant\n</reasoning><answer>")
    assert ids.count(prompter.tokenizer.token_id("<|im_end|>")) == 2
    with pytest.raises(TooLongError):
        solver.solve(Attempt(setup, None, 1, 0), [trace], trace).send(None)
    assert solver.sampler.stop.closer(r" \boxed{\frac{1}{2}") is None
    assert solver.sampler.stop.closer(r" \boxed{\frac{1}{2}} more") == 20


def test_wording_comes_from_a_file(tmp_path):
    (tmp_path / "good.json").write_text('{"alone": "Solve {question} in \\\\boxed{}"}')
    wording = read_wording(tmp_path / "good.json", WORDINGS["solution"])
    assert wording["alone"].filled("it") == r"Solve it in \boxed{}"
    (tmp_path / "bad.json").write_text('{"solve": "{question}"}')
    with pytest.raises(DlmjaxError, match="placeholders"):
        read_wording(tmp_path / "bad.json", WORDINGS["solution"])


def test_a_backslash_that_json_would_eat_is_refused(tmp_path):
    settings = Stitch(models="small", prompts=CASES / "prompts_backslash.json", out=tmp_path)
    with pytest.raises(DlmjaxError, match=r"in solve, double the backslash of \\boxed"):
        run_experiment(settings)
    assert not list(tmp_path.iterdir())


def run_on_traces(path, out, **settings):
    settings = {"task": "custom"} | settings
    return rows_of(run_experiment(Stitch(models="small", rollouts=path, out=out, **settings))[1])


def test_a_vote_without_voters_is_cut_off(tmp_path):
    vote = run_on_traces(CASES / "rollouts_all_cut_off.jsonl", tmp_path)["vote"]
    assert (vote["n"], vote["accuracy"], vote["cut_off"]) == (2, 0.5, 0.5)
    assert dlmjax.open_run(tmp_path).run.outcomes["vote"].scores == [0, 1]


def test_three_spellings_of_a_gold_are_one_problem(tmp_path):
    single = run_on_traces(CASES / "rollouts_gold_spelling.jsonl", tmp_path)["single"]
    assert (single["n"], single["accuracy"], single["strict_accuracy"]) == (1, 1, 1)
    assert len(records(tmp_path, "explore")) == 3


@pytest.mark.parametrize("with_data", [False, True])
def test_grading_a_run_on_some_of_the_problems_gives_its_verdicts(with_data, tmp_path, capsys):
    data, traces, folder = tmp_path / "data.csv", tmp_path / "traces.jsonl", tmp_path / "run"
    data.write_text("question,answer\n" + "".join(f"Q{n}?,{n}\n" for n in range(9)))
    rows = [{"id": n, "generation": f"\\boxed{{{box}}}"} for n in (7, 4) for box in (n, n, 0)]
    traces.write_text("\n".join(map(json.dumps, rows)))
    single = run_on_traces(traces, folder, task="gsm8k", data=data)["single"]
    assert single["accuracy"] == pytest.approx(2 / 3)

    flags = [f"--generations={folder}/explore.jsonl", *[f"--data={data}"] * with_data]
    assert main(["grade", "--task=gsm8k", *flags]) == 0
    found, stored = (
        {(grade["problem"], grade["sample"]): grade["verdict"] for grade in grades}
        for grades in (
            map(json.loads, capsys.readouterr().out.splitlines()),
            records(folder, "grades"),
        )
    )
    assert found == stored


def test_records_from_two_versions_are_noted(tmp_path, monkeypatch):
    settings = Stitch(
        models="small", task="custom", rollouts=CASES / "rollouts_gold_spelling.jsonl", out=tmp_path
    )
    assert not any("versions" in note for note in run_experiment(settings)[1]["notes"])
    monkeypatch.setattr(dlmjax, "__version__", "9.9")
    assert any("other versions" in note for note in run_experiment(settings)[1]["notes"])
