"""`--data` files, as people save them."""

import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from dlmjax import DlmjaxError
from dlmjax.tasks import data_files
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.gym import TASKS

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
    return TASKS["countdown"].read(tmp_path / name)


GOOD = {
    "clean.jsonl": LINES,
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n\r\n").strip(),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "excel.csv": "\ufeff" + as_csv(),
    "semicolons.csv": as_csv(delimiter=";") + "  \n",
    "tabs.csv": as_csv(delimiter="\t"),
    "pandas.csv": as_csv(repr),
    "table.parquet": as_parquet(),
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
    "title.csv": ("My problems\n" + as_csv(), "line 1 must name the columns"),
    "broken.parquet": (as_parquet()[:-9], "cannot read"),
    "sheet.xlsx": ("", "must end in"),
}


@pytest.mark.parametrize("name", GOOD)
def test_every_form_gives_the_same_problems(name, tmp_path):
    assert read(tmp_path, name, GOOD[name]) == {"test": EXPECTED}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_the_cause(name, tmp_path):
    content, message = BAD[name]
    with pytest.raises(DlmjaxError, match=message):
        read(tmp_path, name, content)


def test_the_size_limit_applies_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_BYTES", 1000)
    with pytest.raises(DlmjaxError, match="over the limit"):
        read(tmp_path, "large.jsonl.gz", gzip.compress(b"\n" * 1001))
