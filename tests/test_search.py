"""The searches: worked examples on scripted models, and plain sampling at width 1 on real ones."""

import json
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

import dlmjax
from dlmjax import DlmjaxError, Problem, Task, methods, presets
from dlmjax.cli.main import main
from dlmjax.cost import Cost
from dlmjax.decoding.fill_rules import Quota, Threshold
from dlmjax.evaluation.graph import Graph
from dlmjax.methods.method import UnsuitableError
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import whole_steps
from dlmjax.papers import stitching
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.scoring import Scored
from dlmjax.settings import DEFAULT_METHODS, SEARCHES, Stitch
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.task import DataFiles
from tests.stand_ins import stand_in
from tests.support import lasting_records, stage_records

LLADA, QWEN, PRM = "small-llada", "small-qwen", "small-prm"
BLOCKS = replace(presets.stitching(length=64, block_length=16, cache="none"), stop=dlmjax.Stop())
SAMPLED = dlmjax.Autoregressive(length=64, draw=dlmjax.Draw(1.5))
TASK = Task(source=[Problem("16 from 31 8 5 2:", "1")])


class Script:
    """Stands in for every model. A character takes a step and a FLOP, and a scoring 100 FLOPs.

    `moves` has the texts that may follow each text, by the draw's number; one without a line's end
    ends the answer. `scores` has each step's score, where that is not 0.5.
    """

    def __init__(self, monkeypatch, moves, scores=()):
        self.moves, self.scores, self.samplers = moves, dict(scores), []
        self.tokenizer = Setup(TASK, DataFiles()).prompter(LLADA).tokenizer
        monkeypatch.setattr(dlmjax.Model, "from_checkpoint", lambda *_: self)

    def stream_samples(self, requests, sampler, batch_size, pause, is_round):
        self.samplers.append(sampler)
        yield [
            (index, sample, self.generation(request.prompt, number, sampler, pause))
            for index, request in enumerate(requests)
            for sample, (_, number) in enumerate(request.draws)
        ]

    def generation(self, prompt, number, sampler, pause):
        is_fork = isinstance(prompt, Generation)
        text = prompt.text if is_fork else ""
        opening = "" if is_fork else self.tokenizer.decode(prompt.tolist()).partition(":")[2]
        moves = self.moves(sampler) if callable(self.moves) else self.moves
        text += moves[opening + text][number]
        cost, finish = Cost(steps=len(text), flops=len(text)), "end_token"
        if text.endswith("\n") and (pause or sampler.stop.strings):
            text, finish = (text, "paused") if pause else (text[:-1], "stop_string")
        ids = self.tokenizer.encode("1" * cost.steps, start=False)
        return Generation(text, ids, [0] * len(ids), finish, cost, state=finish == "paused" or None)

    def score_with_costs(self, traces, after):
        scores = ([self.scores.get(step, 0.5) for step in steps] for _, steps in traces)
        return [Scored(each, Cost(passes=1, flops=100)) for each in scores]

    def scorer(self):
        scores = self.scores
        return lambda problem, rollout, steps: [scores.get(step.cleaned, 0.5) for step in steps]


def search(method, folder, **settings):
    """Returns a method's row, its first record, and that record's moves as tuples."""
    [row] = dlmjax.evaluate(TASK, {"row": method}, out=folder, **settings).rows
    record = stage_records(folder, row["stages"][0])[0]
    return row, record, [(m["round"], m["text"], m["fate"]) for m in record["moves"]]


TREE = {
    "": ["1\n", "1\n", "22\n", "3"],
    "1\n": ["11", "12\n"],
    "22\n": ["21\n", "23\n"],
    "1\n12\n": ["121", "122"],
    "22\n21\n": ["211", "21222"],
}
SCORES = {"1": 0.9, "22": 0.6, "3": 0.7, "11": 0.8, "12": 0.3, "21": 0.4, "23": 0.1, "21222": 0.95}


def test_beam_sets_finished_texts_aside_drops_duplicates_and_keeps_the_best(monkeypatch, tmp_path):
    Script(monkeypatch, TREE, SCORES)
    row, record, moves = search(methods.Beam(LLADA, PRM, branches=2), tmp_path)
    assert moves == [
        *[(0, "1\n", "kept"), (0, "1\n", "dropped"), (0, "22\n", "kept"), (0, "3", "finished")],
        *[(1, "11", "finished"), (1, "21\n", "kept"), (1, "12\n", "kept"), (1, "23\n", "dropped")],
        *[(2, "211", "finished"), (2, "121", "finished"), (2, "21222", "answer")],
        (2, "122", "finished"),
    ]
    assert [move.get("parent") for move in record["moves"]][4:] == [0, 2, 0, 2, 5, 6, 5, 6]
    assert record["text"] == "22\n21\n21222"
    # A round takes its slowest move and one scoring. The duplicate is written, but not scored.
    assert row["steps"] == (3 + 1) + (3 + 1) + (5 + 1)
    assert row["flops"] == sum(len(text) for _, text, _ in moves) + 100 * (len(moves) - 1)


def test_the_last_round_writes_to_the_end_and_scores_may_be_aggregated(monkeypatch, tmp_path):
    scorer = Script(monkeypatch, TREE, SCORES).scorer()
    row, _, moves = search(methods.Beam(QWEN, scorer, rounds=1), tmp_path / "one")
    assert [fate for _, _, fate in moves] == ["answer", "finished", "finished", "finished"]
    assert row["steps"] == 3  # A function is no pass of a model.
    lowest = methods.Beam(QWEN, scorer, branches=2, aggregate="min")
    assert search(lowest, tmp_path / "min")[1]["text"] == "1\n11"


def test_dvts_keeps_the_best_of_each_tree_however_poor(monkeypatch, tmp_path):
    script = Script(monkeypatch, TREE | {"": ["1\n", "22\n", "3", "4\n"]}, SCORES)
    _, record, moves = search(methods.DVTS(LLADA, script.scorer()), tmp_path)
    # The first tree has 1 and 3, and ends with 11. The second has 22 and 4.
    assert moves == [
        *[(0, "1\n", "kept"), (0, "22\n", "kept"), (0, "3", "dropped"), (0, "4\n", "dropped")],
        *[(1, "11", "finished"), (1, "12\n", "dropped"), (1, "21\n", "kept")],
        *[(1, "23\n", "dropped"), (2, "211", "finished"), (2, "21222", "answer")],
    ]
    assert record["text"] == "22\n21\n21222"


@pytest.mark.parametrize("kind", [methods.Beam, methods.DVTS])
@pytest.mark.parametrize(("candidates", "kept"), [(1, 1), (3, 1), (5, 2), (7, 3)])
def test_every_candidate_is_used_whatever_their_number(
    kind, candidates, kept, monkeypatch, tmp_path
):
    firsts = [f"{number}\n" for number in range(7)]
    Script(monkeypatch, {"": firsts} | dict.fromkeys(firsts, "0123456"))
    _, _, moves = search(kind(LLADA, PRM, candidates=candidates, branches=2), tmp_path)
    assert [number for number, _, _ in moves] == [0] * candidates + [1] * candidates
    assert [fate for _, _, fate in moves].count("kept") == kept


def test_smc_resamples_by_the_gain_in_score_and_not_by_the_score(monkeypatch, tmp_path):
    moves = {"": ["1\n", "2\n"], "1\n": ["11\n", "12\n"], "2\n": ["21\n", "22\n"]}
    moves |= {f"{a}\n{a}{b}\n": ["7", "8"] for a in "12" for b in "12"}
    scores = {"1": 0.9, "2": 0.1, "11": 0.8, "12": 0.8, "21": 0.7, "22": 0.7, "8": 1}
    Script(monkeypatch, moves, scores)
    drawn = []

    def choices(particles, weights, k):
        drawn.append(weights)
        return particles if len(drawn) == 1 else [particles[weights.index(1)]] * k

    chance = SimpleNamespace(choices=choices)
    monkeypatch.setattr("dlmjax.methods.smc.random", SimpleNamespace(Random=lambda _: chance))
    _, record, _ = search(methods.SMC(LLADA, PRM, candidates=2), tmp_path)
    assert drawn == [pytest.approx([1, math.exp(-8)]), pytest.approx([math.exp(-7), 1])]
    assert record["text"] == "2\n21\n8"


def test_smc_resamples_by_the_seed_and_the_problem_alone(monkeypatch, tmp_path):
    firsts = [f"{number}\n" for number in range(8)]
    Script(monkeypatch, {"": firsts} | dict.fromkeys(firsts, "01234567"))
    problems = [Problem(f"{target} from 31 8 5 2:", "1") for target in (16, 17)]

    def parents(problems, name):
        smc = {"smc": methods.SMC(LLADA, PRM, candidates=8)}
        dlmjax.evaluate(Task(source=problems), smc, seeds=(0, 1), out=tmp_path / name)
        return {
            (problems[each["problem"]], each["seed"]): tuple(m.get("parent") for m in each["moves"])
            for each in stage_records(tmp_path / name, "smc")
        }

    found = parents(problems, "forward")
    assert found == parents(problems[::-1], "backward") and len(set(found.values())) == 4


@pytest.mark.parametrize(("schedules", "accuracy", "blocks"), [(5, 1, [8, 16, 32]), (1, 0, [8])])
def test_schedule_vote_takes_the_commonest_answer(
    schedules, accuracy, blocks, monkeypatch, tmp_path
):
    texts = {8: "\\boxed{2}", 16: "\\boxed{1.0}", 32: "\\boxed{1}"}
    script = Script(monkeypatch, lambda sampler: {"": [texts[sampler.block]]})
    vote = methods.ScheduleVote(LLADA, sampler=replace(BLOCKS, length=96))
    row, _, _ = search(replace(vote, schedules=schedules), tmp_path)
    assert [(s.block, s.fill) for s in script.samplers] == [(b, Quota(b // 2)) for b in blocks]
    lengths = [len(texts[block]) for block in blocks]
    assert (row["accuracy"], row["steps"], row["flops"]) == (accuracy, max(lengths), sum(lengths))


LONG = "2" * 16
DRAFTS = {"": ["1\n0\n5"], f"1\n{LONG}\n": ["00\n6"], f"1\n{LONG}\n3\n": ["7"]}
SOLUTIONS = {"1\n": [f"{LONG}\n"], f"1\n{LONG}\n": ["3\n"]}


def repairing(monkeypatch, solutions=SOLUTIONS):
    def moves(sampler):
        return DRAFTS if isinstance(sampler, dlmjax.Diffusion) else solutions

    script = Script(monkeypatch, moves, {"1": 0.9, "7": 1})
    return script, methods.Repair(LLADA, PRM, QWEN, sampler=BLOCKS)


def test_repair_has_the_solver_rewrite_each_first_doubted_step_once(monkeypatch, tmp_path):
    script, repair = repairing(monkeypatch)
    row, record, moves = search(repair, tmp_path)
    assert moves == [
        *[(0, "1\n", "kept"), (0, "0\n5", "rewritten"), (0, f"{LONG}\n", "kept")],
        *[(1, "00\n6", "rewritten"), (1, "3\n", "kept"), (2, "7", "answer")],
    ]
    assert record["text"] == f"1\n{LONG}\n3\n7"
    assert [sampler.length for sampler in script.samplers[::2]] == [64, 48, 48]
    written = sum(len(text) for _, text, _ in moves)
    assert (row["solver_tokens"], row["steps"], row["flops"]) == (19, written + 3, written + 300)


def test_repair_ends_at_its_cap_at_the_canvas_end_or_with_the_solvers_text(monkeypatch, tmp_path):
    _, repair = repairing(monkeypatch)
    row, record, _ = search(replace(repair, rounds=1), tmp_path / "cap")
    assert record["text"] == f"1\n{LONG}\n00\n6" and row["flops"] < 200  # One scoring
    _, record, _ = search(replace(repair, sampler=replace(BLOCKS, length=16)), tmp_path / "full")
    assert (record["text"], record["finish"]) == (f"1\n{LONG}\n", "length")
    repairing(monkeypatch, {"1\n": ["9"]})
    _, record, _ = search(repair, tmp_path / "solved")
    assert (record["text"], record["finish"]) == ("1\n9", "end_token")


@pytest.mark.parametrize(
    ("task", "text", "whole"),
    [
        ("gsm8k", "It is 3. So it is 3.", ["It is 3."]),
        ("gsm8k", "One.\n\nTwo.\n\n", ["One.", "Two."]),
        ("gsm8k", "One.\n- ", ["One."]),
        ("gsm8k", "One. We have:\n", ["One."]),
        ("gsm8k", "a=2", []),
        ("mbpp", "def f(x):\n    y = x\n    return (y", ["def f(x):", "    y = x"]),
        ("mbpp", "def f(x):\n    return x\n", ["def f(x):", "    return x"]),
        ("humaneval", "So:\n```python\ndef f():\n    pass\n```\nIt", ["def f():", "    pass"]),
    ],
)
def test_a_paused_text_is_scored_up_to_its_last_whole_step(task, text, whole):
    steps = whole_steps(task_named(task), methods.Answer(text, "paused"))
    assert [step.cleaned for step in steps] == whole
    assert text.startswith("".join(step.text for step in steps))


def accept_all(problem, rollout, steps):
    return [1] * len(steps)


@pytest.mark.parametrize(("model", "sampler"), [(LLADA, BLOCKS), (QWEN, SAMPLED)])
def test_at_width_one_each_search_is_plain_sampling(model, sampler, tmp_path):
    kinds = {"beam": methods.Beam, "dvts": methods.DVTS, "smc": methods.SMC}
    rows = {name: kind(model, PRM, sampler=sampler, candidates=1) for name, kind in kinds.items()}
    if model == LLADA:
        rows["repair"] = methods.Repair(model, accept_all, QWEN, sampler=sampler)
    plain = {"plain": methods.Sample(model, sampler)}
    dlmjax.evaluate("countdown4", plain | rows, limit=2, seeds=3, out=tmp_path)

    def by_problem(name):
        return sorted(stage_records(tmp_path, name), key=lambda record: record["problem"])

    for name in rows:
        for found, sample in zip(by_problem(name), by_problem("plain"), strict=True):
            assert (found["ids"], found["text"]) == (sample["ids"], sample["text"])
            assert "".join(move["text"] for move in found["moves"]) == sample["text"]
            assert (len(found["moves"]) == 1) == (name == "repair")
            scorings = found["cost"]["passes"] - sample["cost"]["passes"]
            assert found["cost"]["steps"] == sample["cost"]["steps"] + scorings
            assert (scorings > 0) == (name != "repair")


def test_the_stitch_command_runs_and_resumes_every_search(monkeypatch, tmp_path):
    moves = {"": ["1\n", "2\n", "3\n"]} | dict.fromkeys(["1\n", "2\n", "3\n"], "456")
    script = Script(monkeypatch, moves)
    flags = ["--models=small", "--task=countdown4", "--limit=3", "--candidates=3", "--schedules=2"]
    command = ["stitch", *flags, f"--methods={','.join(SEARCHES)}", f"--out={tmp_path}"]
    assert main(command) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [row["method"] for row in summary["rows"]] == list(SEARCHES)
    assert list(summary["models"]) == ["backbone", "prm", "solver"]
    assert script.samplers[0].draw.temperature == 0.8
    whole = lasting_records(tmp_path)
    for name in SEARCHES:
        stage = tmp_path / f"{name}.jsonl"
        stage.write_text(stage.read_text().partition("\n")[0] + "\n")
    assert main(["stitch", f"--flagfile={tmp_path / 'flags.txt'}", f"--out={tmp_path}"]) == 0
    assert lasting_records(tmp_path) == whole


def prepared(method, task="countdown4", problem=TASK.source[0]):
    return Graph(Setup(task_named(task), DataFiles(), problems=[problem]), "float32").node(method)


def test_repair_is_by_default_greedy_and_careful_in_python_and_in_the_command():
    [problem] = task_named("linked_sums").problems(DataFiles(), 1)
    own = prepared(methods.Repair(LLADA, PRM, QWEN), "linked_sums", problem).method
    row = stitching.experiment(Stitch(models="small", limit=1)).rows["repair"]
    assert own.sampler == row.sampler
    assert (row.sampler.fill, row.sampler.draw.temperature) == (Threshold(0.9), 0)
    assert not row.draws_randomly


def test_repair_is_no_default_row_where_the_backbone_has_no_blocks():
    settings = Stitch(models="small", backbone="dream", length=100, limit=1)
    assert tuple(stitching.experiment(settings).rows) == DEFAULT_METHODS


def test_dream_searches_in_blocks_and_over_the_program_in_place_of_a_plan(tmp_path):
    dream = stand_in(tmp_path / "dream", "Dream-v0-Instruct-7B", "Dream-v0-Instruct-7B")
    beam = prepared(methods.Beam(dream, accept_all, prompt="explore"), "humaneval").method
    assert (beam.sampler.length, beam.sampler.block, beam.prompt) == (512, 32, "alone")
    with pytest.raises(UnsuitableError, match="programs have no vote"):
        prepared(methods.ScheduleVote(dream), "humaneval")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (methods.Beam(LLADA, PRM, candidates=0), "candidates must be a whole number"),
        (methods.DVTS(LLADA, PRM, branches=1.5), "branches must be a whole number"),
        (methods.SMC(LLADA, PRM, strength=-1), "strength must be"),
        (methods.Beam(LLADA, PRM, aggregate="mean"), "one of last, min, product"),
        (methods.Beam(LLADA, QWEN), "is not a reward model"),
        (methods.Beam(QWEN, PRM, sampler=BLOCKS), "needs a diffusion one"),
        (methods.ScheduleVote(QWEN), "needs a diffusion model"),
        (methods.ScheduleVote(LLADA, sampler=dlmjax.Diffusion(length=20)), "a multiple of 8"),
        (methods.Repair(QWEN, PRM, QWEN), "needs a diffusion model"),
        (methods.Repair(LLADA, PRM, LLADA), "needs an autoregressive one"),
        (methods.Repair(LLADA, PRM, QWEN, delta=2), "delta must be from 0 to 1"),
    ],
)
def test_bad_settings_are_refused_before_any_weights_load(method, message):
    with pytest.raises(DlmjaxError, match=message):
        prepared(method)
