"""How a row of `--generations` or `--rollouts` finds its problem, and what is checked."""

import json
import shutil
from pathlib import Path

import datasets
import pytest

from dlmjax import DlmjaxError
from dlmjax.cli.main import main
from dlmjax.tasks import gym
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.generations import read_rollouts, read_solutions
from dlmjax.tasks.golds import gold_key
from dlmjax.tasks.task import DataFiles
from tests.support import reference

CASES = Path(__file__).parent / "cases" / "files"
RELEASED_RUN = Path(__file__).parent / "formats" / "stitch-1"
PROGRAMS = [
    {
        "task_id": f"Own/{number}",
        "prompt": f"def {name}(n):\n",
        "entry_point": name,
        "test": "def check(candidate): pass",
    }
    for number, name in enumerate(["double", "halve"])
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def problems(count=3, **ids):
    """Problem i asks `Qi?` and has the gold 10 * i."""
    return [
        {"question": f"Q{i}?", "answer": 10 * i} | {name: each[i] for name, each in ids.items()}
        for i in range(count)
    ]


@pytest.fixture
def find(tmp_path):
    def golds(rows, data=None, task="custom"):
        files = DataFiles(data and str(write(tmp_path / "data.jsonl", data)))
        path = write(tmp_path / "rows.jsonl", [{"generation": ""} | row for row in rows])
        found = read_solutions(path, TASKS[task], files)
        return [getattr(each.gold, "task_id", each.gold) for each in found]

    return golds


@pytest.fixture
def grade(capsys):
    def lines(task, generations, *flags):
        assert main(["grade", f"--task={task}", f"--generations={generations}", *flags]) == 0
        printed = capsys.readouterr()
        return list(map(json.loads, printed.out.splitlines())), printed.err

    return lines


@pytest.mark.parametrize(
    ("ids", "row", "gold"),
    [
        ({}, {"id": 1}, "10"),
        ({}, {"ID": "mine/001"}, "10"),
        ({}, {"id": 1.0, "gold": "Add. #### 10.0", "question": " Q1?\n"}, "10"),
        ({}, {"question": "Q2?"}, "20"),
        ({}, {"id": "gsm8k/1", "question": "Q1?"}, "10"),
        ({"id": [1, 2, 3]}, {"id": "1"}, "0"),
        ({"idx": [7, 0, 1]}, {"id": "custom/0"}, "10"),
        ({"task_id": ["a/5", "a/0", "a/1"]}, {"id": 1}, "20"),
        ({"id": ["a/1", "b/1", "c/1"]}, {"id": "b/1"}, "10"),
        ({"id": [2, 1, 0], "idx": [1, 2, 0]}, {"idx": 2}, "10"),
        ({"unique_id": ["x.json", "y.json", "z.json"]}, {"id": "z.json"}, "20"),
        ({"unique_id": ["x.json", "y.json", "z.json"]}, {"id": 1}, "10"),
        ({"id": [5, 5, None]}, {"id": 5, "question": "Q1?"}, "10"),
        ({"id": [5, 5, 0]}, {"id": 0}, "20"),
    ],
)
def test_a_row_finds_its_problem(ids, row, gold, find):
    assert find([row], problems(**ids)) == [gold]


@pytest.mark.parametrize(
    ("ids", "rows", "message"),
    [
        ({}, [{"id": 1, "gold": 0}], "gold '10', but the row's is '0'.*count from 1"),
        ({}, [{"id": 1, "question": "Q2?"}], r"question 'Q1\?', but the row's is 'Q2\?'"),
        ({}, [{"id": 1}, {"id": 2}, {"id": 3}], "line 3: .*count from 1"),
        ({}, [{"id": -1}], "from 0 to 2"),
        ({}, [{"id": "mine/0"}, {"id": "yours/0"}], "names the task 'yours'"),
        ({}, [{"id": "math500/0"}], "names the task 'math500'"),
        ({}, [{"question": "Q9?", "gold": 1}], "not among the problems"),
        ({}, [{"id": "", "gold": "(kg)"}], "no generation, `id` or `question`"),
        ({}, [{"note": 1}], "needs a `gold` or an `id`"),
        ({}, [{"id": "\x1b[2J"}], r"\\x1b\[2J"),
        ({"id": [1, 2, 3]}, [{"id": 0}], "no id '0'; their `id` has ids such as '1'"),
        ({"id": [5, 5, 0]}, [{"id": 5}], "fits 2 problems"),
        ({"id": [5, None, 0]}, [{"id": 1}], "no id '1'"),
        ({"id": ["q1", "q2", "q3"]}, [{"id": 1}], "such as 'q1'"),
        ({"id": ["a/0", "a/1", "a/2"]}, [{"id": "b/1"}], "no id 'b/1'"),
    ],
)
def test_a_row_that_disagrees_is_refused(ids, rows, message, find):
    with pytest.raises(DlmjaxError, match=message):
        find(rows, problems(**ids))


def test_the_first_of_many_problems_numbered_from_one_are_refused(find):
    with pytest.raises(DlmjaxError, match="the ids run from 1 to 20"):
        find([{"id": i} for i in range(1, 21)], problems(50))
    assert len(find([{"id": i, "gold": 10 * i} for i in range(1, 21)], problems(50))) == 20


def test_a_row_without_its_gold_is_named(find):
    with pytest.raises(DlmjaxError, match="line 2: its `gold` is missing"):
        find([{"id": 0, "gold": 0}, {"id": 1, "gold": None}])


def test_an_id_of_another_task_is_refused(find):
    assert find([{"id": "GSM8K/test/1"}], problems(), "gsm8k") == ["10"]
    with pytest.raises(DlmjaxError, match="names the task 'math'"):
        find([{"id": "math/1", "gold": 10}], problems(), "gsm8k")


def test_a_program_finds_its_task_and_may_not_name_another(find):
    rows = [{"task_id": "Own/1", "id": 0}, {"gold": "own/0", "question": "Reworded"}]
    assert find(rows, PROGRAMS, "humaneval") == ["Own/1", "Own/0"]
    for other in ({"gold": "Own/0"}, {"id": "Own/0"}, {"question": "def double(n):"}):
        with pytest.raises(DlmjaxError, match="finds task Own/1, but"):
            find([{"task_id": "Own/1"} | other], PROGRAMS, "humaneval")
    mbpp = [{"task_id": 4, "text": "Write it.", "test_list": ["assert f()"]}]
    assert find([{"id": "Mbpp/4"}, {"task_id": 4.0}], mbpp, "mbpp") == ["4", "4"]
    with pytest.raises(DlmjaxError, match="names the task 'humaneval'"):
        find([{"id": "HumanEval/4"}], mbpp, "mbpp")


@pytest.mark.parametrize("column", ["completion", "solution"])
def test_programs_as_other_harnesses_write_them(column, tmp_path):
    path = tmp_path / "samples.jsonl"
    path.write_text((CASES / "completion_column.jsonl").read_text().replace("completion", column))
    files = DataFiles(str(write(tmp_path / "data.jsonl", PROGRAMS)))
    [solution] = read_solutions(path, TASKS["humaneval"], files)
    assert (solution.text, solution.gold.task_id) == ("    return 2 * n\n", "Own/0")


def test_the_cases_are_graded(grade):
    lines, _ = grade("custom", CASES / "own_ids_gens.jsonl", f"--data={CASES}/own_ids_data.csv")
    lines += grade("custom", CASES / "float_gold.jsonl")[0]
    lines += grade("countdown_3to4", CASES / "indented.json")[0]
    assert [line["strict"] for line in lines] == [True] * 5


def test_spellings_of_a_gold_agree():
    groups = [
        ["1000", "1,000", "1000.0", "$1,000", "1e3", r"1{,}000"],
        ["0.5", "1/2", r"\dfrac{1}{2}"],
        [r"\left( 3, x \right)", "(3,x)"],
        ["2,5"],
        ["25"],
        ["1/0"],
    ]
    keys = [set(map(gold_key, group)) for group in groups]
    assert len(set().union(*keys)) == sum(map(len, keys)) == len(groups)


def test_rollouts_with_one_question_are_one_problem(tmp_path):
    task = TASKS["custom"]
    groups = read_rollouts(CASES / "rollouts_gold_spelling.jsonl", task, DataFiles())
    texts = [(problem, [each.text for each in group]) for problem, group in groups]
    assert texts == [(("q", "18"), [r"\boxed{18}"] * 3)]
    rows = [{"question": "q", "gold": gold, "generation": ""} for gold in (1, 2)]
    with pytest.raises(DlmjaxError, match="two golds"):
        read_rollouts(write(tmp_path / "rows.jsonl", rows), task, DataFiles())


@pytest.mark.parametrize(
    ("name", "task", "data"),
    [
        ("llada_gsm8k", "gsm8k", "gsm8k_test"),
        ("llada_math500", "math500", "math500_test"),
        ("llada_countdown", "countdown_3to4", "countdown_cd3_test"),
        ("qwen_math", "minerva_math", "math_test"),
        ("qwen_coder_humaneval", "humaneval", "humaneval_test"),
        ("qwen_coder_mbpp", "mbppplus", "mbppplus_test"),
    ],
)
def test_real_generations_agree_with_their_test_sets(name, task, data):
    path = reference(f"data/generations/{name}.jsonl.gz")
    files = DataFiles(str(reference(f"data/{data}.jsonl.gz")))
    assert all(each.gold for each in read_solutions(path, TASKS[task], files))


def test_countdown_from_the_hub_is_cut_short_but_every_id_is_found(monkeypatch, find):
    rows = [{"nums": [1, number], "target": number + 1} for number in range(400)]
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, split: rows)
    task = TASKS["countdown_3to4"]
    assert [len(task.problems(DataFiles(), limit)) for limit in (None, 300)] == [256, 300]
    assert find([{"id": "countdown/399"}], task="countdown_3to4")[0].target == 400
    with pytest.raises(DlmjaxError, match="the gold '3 from 2 1', but the row's is '3 from 3 1'"):
        find([{"id": 2, "gold": [[1, 3], 3]}], rows, "countdown_3to4")


def record(problem, text, sample=0, **more):
    return {"problem": problem, "seed": 0, "sample": sample, "text": text} | more


def test_a_released_runs_stage_gets_the_runs_verdicts(grade):
    def verdicts(lines):
        return {(each["problem"], each["sample"]): each["verdict"] for each in lines}

    stored = map(json.loads, (RELEASED_RUN / "grades.jsonl").read_text().splitlines())
    lines, _ = grade("countdown4", RELEASED_RUN / "explore.jsonl")
    assert verdicts(lines) == verdicts(each for each in stored if each["stage"] == "explore")


@pytest.fixture
def sharded_run(tmp_path):
    """A run on rows 2 and 0 of the data, with a record twice and a torn last line."""
    for shard, row in enumerate([2, 0]):
        listed = {"problem": shard, "question": f"Q{row}?", "gold": str(10 * row)}
        write(tmp_path / f"problems.shard-{shard}-of-2.jsonl", [listed])
    right = record(0, r"\boxed{20}", 1, finish="end_token")
    write(tmp_path / "explore.shard-0-of-2.jsonl", [right, record(0, r"\boxed{0}"), right])
    last = write(tmp_path / "explore.shard-1-of-2.jsonl", [record(1, "", finish="too_long")])
    last.write_text(last.read_text() + '{"problem": 1, "se')
    return tmp_path


def test_a_stage_is_graded_against_its_runs_own_problems(sharded_run, grade):
    data = write(sharded_run / "data.jsonl", problems())
    for flags in ([], [f"--data={data}"]):
        _, tally = grade("gsm8k", sharded_run / "explore.jsonl", *flags)
        assert tally.startswith("1 correct, 1 too_long, 1 wrong: accuracy 33.3%")
    assert len(grade("gsm8k", sharded_run / "explore.shard-0-of-2.jsonl")[0]) == 2


def test_a_stage_gives_rollouts_in_the_runs_order(sharded_run):
    groups = read_rollouts(sharded_run / "explore.jsonl", TASKS["gsm8k"], DataFiles())
    assert [(question, [each.finish for each in group]) for question, group in groups] == [
        (("Q2?", "20"), [None, "end_token"]),
        (("Q0?", "0"), ["too_long"]),
    ]


def test_a_stage_without_its_problems_or_of_another_kind_is_refused(tmp_path):
    path = Path(shutil.copy(RELEASED_RUN / "explore.jsonl", tmp_path))
    with pytest.raises(DlmjaxError, match="keep the file in its run folder"):
        read_solutions(path, TASKS["countdown4"], DataFiles())
    with pytest.raises(DlmjaxError, match="give --task=countdown4"):
        read_solutions(RELEASED_RUN / "explore.jsonl", TASKS["gsm8k"], DataFiles())


def test_a_code_runs_stage_finds_its_tests(tmp_path):
    write(tmp_path / "problems.jsonl", [{"problem": 0, "question": "?", "gold": "Own/1"}])
    path = write(tmp_path / "stitch.jsonl", [record(0, "pass")])
    files = DataFiles(str(write(tmp_path / "data.jsonl", PROGRAMS)))
    assert read_solutions(path, TASKS["humaneval"], files)[0].gold.task_id == "Own/1"


@pytest.mark.parametrize(
    ("task", "answer", "metadata"),
    [
        ("countdown", "1+2", {"numbers": [1, 2], "target": 3}),
        ("mini_sudoku", "1 2 3 4\n3 4 1 2\n2 1 4 3\n4 3 2 1", {"puzzle": [[0] * 4] * 4}),
    ],
)
def test_compute_matchings_answers_are_graded_as_its_runs_do(
    task, answer, metadata, tmp_path, grade
):
    problem = gym.GENERATORS[task].kind.from_metadata("?", answer, metadata)
    write(tmp_path / "problems.jsonl", [{"problem": 0} | vars(problem)])
    path = write(tmp_path / "ar_pool.jsonl", [record(0, answer), record(0, f"4\n\n{answer}", 1)])
    assert [line["verdict"] for line in grade(task, path)[0]] == ["correct", "wrong"]
