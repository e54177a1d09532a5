"""`--data` files, as people save them."""

import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from dlmjax import DlmjaxError, Problem, Task
from dlmjax.grading.countdown import Countdown
from dlmjax.tasks import data_files
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.task import DataFiles

CASES = Path(__file__).parent / "cases" / "files"

ROWS = [
    {
        "question": "Make 3,\n“please”",
        "answer": "1+2",
        "metadata": {"numbers": [1, 2], "target": 3},
    },
    {"question": "Make 8", "answer": "2*4", "metadata": {"numbers": [2, 4], "target": 8}},
]
EXPECTED = [Countdown(ROWS[0]["question"], "1+2", (2, 1), 3), Countdown("Make 8", "2*4", (4, 2), 8)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(spell=json.dumps, **dialect):
    text = io.StringIO()
    rows = [[row["question"], row["answer"], spell(row["metadata"])] for row in ROWS]
    csv.writer(text, **dialect).writerows(
        [["Question", "answer ", "metadata"], *rows, ["", "", ""]]
    )
    return text.getvalue()


def as_parquet():
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), content)
    return content.getvalue()


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return golds(tmp_path / name, "countdown")


GOOD = {
    "clean.jsonl": LINES,
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n\r\n").strip(),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "excel.csv": "\ufeff" + as_csv(),
    "semicolons.csv": as_csv(delimiter=";") + "  \n",
    "tabs.csv": as_csv(delimiter="\t"),
    "pandas.csv": as_csv(repr),
    "table.parquet": as_parquet(),
    "array.json": json.dumps(ROWS, indent=1),
    "array.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=1),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "capitals.jsonl": LINES.replace('"question"', '"Question "').replace("metadata", "METADATA"),
    "title.csv": "My problems, second try\nSaved on:,Monday\n\n" + as_csv(),
    "sep.csv": "sep=;\n" + as_csv(delimiter=";"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "joined.csv": as_csv().replace("\r\nMake 8", "\r\n\ufeffQuestion,answer,metadata\r\nMake 8"),
}
BAD = {
    "empty.jsonl": ("", "holds no rows"),
    "torn.jsonl": (LINES[:-9], "line 2: expected one JSON object a line"),
    "wide.jsonl": (LINES.encode("utf-16"), "not UTF-8"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-9], "cannot read"),
    "column.jsonl": (LINES.replace("answer", "gold"), "line 1: `answer` is missing"),
    "target.jsonl": (LINES.replace('"target": 8', '"target": 9'), "line 2: .* does not solve"),
    "numbers.jsonl": (LINES.replace("[2, 4]", '"2 4"'), "line 2: .*`numbers`"),
    "split.jsonl": (LINES.replace('{"q', '{"split": "dev", "q'), "split must be one of"),
    "no_header.csv": ("My problems\n", "has no header"),
    "twice.jsonl": (LINES.replace('{"q', '{"Answer": "9", "q'), "two columns are named `Answer`"),
    "comma.csv": ("question,answer,\nHalf of 5?,2,5\n", "line 2: .* holds a comma"),
    "quotes.csv": ('question,answer\n"Open,1\n', "line 1: the next row's quotes"),
    "totals.csv": (as_csv() + "Total,11,\n", "row of totals"),
    "numbers.json": ("[1, 2]", "item 1: expected one JSON object"),
    "broken.parquet": (as_parquet()[:-9], "cannot read"),
    "sheet.xlsx": ("", "must end in"),
}


@pytest.mark.parametrize("name", GOOD)
def test_every_form_gives_the_same_problems(name, tmp_path):
    assert read(tmp_path, name, GOOD[name]) == EXPECTED


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_the_cause(name, tmp_path):
    content, message = BAD[name]
    with pytest.raises(DlmjaxError, match=message):
        read(tmp_path, name, content)


def test_the_size_limit_applies_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_BYTES", 1000)
    with pytest.raises(DlmjaxError, match="over the limit"):
        read(tmp_path, "large.jsonl.gz", gzip.compress(b"\n" * 1001))


def golds(path, task="custom"):
    return [question.gold for question in TASKS[task].problems(DataFiles(str(path)))]


def gold_of(tmp_path, text, delimiter, task="custom"):
    with (tmp_path / "data.csv").open("w") as file:
        rows = [["question", "problem", "answer"], ["?", "?", text]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return golds(tmp_path / "data.csv", task)[0]


@pytest.mark.parametrize(
    "name", ["array.json", "title.csv", "blank_first.csv", "tabs.tsv", "caps.jsonl"]
)
def test_files_as_people_save_them(name):
    assert golds(CASES / name) == ["18", "4"]


@pytest.mark.parametrize(
    ("name", "message"), [("dupcol.csv", "two columns"), ("decimal_comma.csv", "line 4: .*comma")]
)
def test_an_ambiguous_file_is_refused(name, message):
    with pytest.raises(DlmjaxError, match=message):
        golds(CASES / name)


@pytest.mark.parametrize(
    ("text", "delimiter", "gold"),
    [
        ("18.0", ",", "18"),
        ("1,250.00", ",", "1250"),
        ("1.80E+01", ",", "18"),
        ("\u2212\uff13", ",", "-3"),
        ("1.250", ",", "1.250"),
        ("1\u00a0250", ";", "1250"),
        ("0.125", ";", "0.125"),
        ("2, 5", ";", "2, 5"),
        ("(2,5)", ";", "(2,5)"),
        ("Add up. #### 1,250", ";", "1,250"),
        (r"So it is \boxed{7}.", ",", "7"),
    ],
)
def test_a_spreadsheets_clear_number_is_read(text, delimiter, gold, tmp_path):
    assert gold_of(tmp_path, text, delimiter) == gold


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        *((text, ";") for text in ("1.250", "1,250", "-2,5", "12,5%", "2,50 €", "1,25E+03")),
        *((text, ",") for text in ("2,5", "0,125", "1.250,5", "1.250.000", "1 250,5")),
    ],
)
def test_a_number_that_reads_two_ways_is_refused(text, delimiter, tmp_path):
    with pytest.raises(DlmjaxError, match="comma"):
        gold_of(tmp_path, text, delimiter)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("(3)", "negative"), ("3-", "negative"), ("1.23457E+11", "rounded"), ("#N/A", "missing")],
)
def test_a_cell_that_a_spreadsheet_may_have_changed_is_refused(text, cause, tmp_path):
    with pytest.raises(DlmjaxError, match=cause):
        gold_of(tmp_path, text, ",")


def test_a_list_is_no_decimal_in_json_or_in_a_maths_set(tmp_path):
    assert gold_of(tmp_path, "-2,1", ",", "math500") == "-2,1"
    (tmp_path / "data.jsonl").write_text('{"question": "?", "answer": "2,5"}')
    assert golds(tmp_path / "data.jsonl") == ["2,5"]


@pytest.mark.parametrize(
    ("answer", "message"), [(r'"\frac{1}{2}"', "double each backslash"), ("[1]", "one value")]
)
def test_a_gold_that_json_garbled_is_refused(answer, message, tmp_path):
    (tmp_path / "data.jsonl").write_text(f'{{"question": "?", "answer": {answer}}}')
    with pytest.raises(DlmjaxError, match=message):
        golds(tmp_path / "data.jsonl")


def test_a_task_of_ones_own_tells_cases_apart_and_hears_of_a_missing_column(tmp_path):
    task = Task(lambda row: Problem(row["a"], row["A"]), source=None)
    files = DataFiles(str(tmp_path / "data.jsonl"))
    (tmp_path / "data.jsonl").write_text('{"a": "small", "A": "large"}')
    assert task.problems(files) == [("small", "large")]
    (tmp_path / "data.jsonl").write_text('{"b": 1}')
    with pytest.raises(DlmjaxError, match="line 1: 'a' is missing"):
        task.problems(files)


@pytest.mark.parametrize("flag", ["data", "base_data"])
def test_an_empty_file_name_is_refused(flag):
    with pytest.raises(DlmjaxError, match=f"--{flag} is empty"):
        DataFiles(**{flag: ""})


def test_single_precision_keeps_its_digits(tmp_path):
    answers = pyarrow.array([0.1, 18], pyarrow.float32())
    table = pyarrow.table({"question": ["a", "b"], "answer": answers})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    assert golds(tmp_path / "data.parquet") == ["0.1", "18"]


LONG = "x" * 10_000
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pyarrow.array([LONG] * 200), {}),
        (pyarrow.array([LONG] * 200, pyarrow.large_string()), {}),
        (pyarrow.array([LONG] * 200, pyarrow.binary(len(LONG))), {}),
        (pyarrow.array([LONG] * 200).dictionary_encode(), {}),
        (pyarrow.array([[LONG] * 200]), {}),
        (pyarrow.array([{"texts": [LONG], "number": 1}] * 200), {}),
        (pyarrow.array([LONG] * 200), DELTA),
        (pyarrow.array([[1] * 250_000]), {}),
    ],
)
def test_parquet_is_measured_as_it_unpacks(column, options, tmp_path, monkeypatch):
    path = tmp_path / "data.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"value": column}), path, **options)
    monkeypatch.setattr(data_files, "MAX_BYTES", 2_100_000)
    assert len(data_files.read_each(path, dict)) == len(column)
    monkeypatch.setattr(data_files, "MAX_BYTES", 1_900_000)
    with pytest.raises(DlmjaxError, match="over the limit"):
        data_files.read_each(path, dict)


def test_parquet_that_unpacks_to_a_terabyte_is_refused(tmp_path):
    column = pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, 10**6), ["x" * 10**6])
    table = pyarrow.table({"question": column})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet", store_schema=False)
    with pytest.raises(DlmjaxError, match="over the limit of 256 MiB"):
        golds(tmp_path / "data.parquet")
