"""Reads a stage of a run folder as generations, with the problems that the run listed."""

import dataclasses
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from dlmjax.errors import require
from dlmjax.files import Json, read_json
from dlmjax.grading.puzzle import Puzzle
from dlmjax.tasks import gym
from dlmjax.tasks.data_files import PlacedRow, TornLineError, errors_at, read_rows
from dlmjax.tasks.rows import cell

RECORD_LABELS = ("problem", "seed", "sample")


def is_record(row: Json) -> bool:
    """Whether the row is an answer in one of a run folder's stages."""
    return row.keys() >= {"text", *RECORD_LABELS} and str(row["problem"]).isdecimal()


def record_labels(record: Json) -> dict[str, int]:
    """Returns a record's problem number, seed and sample number."""
    return {name: _whole_number(record, name) for name in RECORD_LABELS}


class RunFolder:
    """The folder that a file of generations is in, which need not be a run's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._problem_files = _stage_files(folder / "problems.jsonl")
        self._problems: dict[int, Json] | None = None

    def rows(self, path: Path) -> list[PlacedRow]:
        """Returns a file's rows. A stage includes its shards' files, and each record once."""
        paths = (self._problem_files and _stage_files(path)) or [path]
        rows: dict[object, PlacedRow] = {}
        for number, (place, row) in enumerate(self._read(paths)):
            key: object = number
            if is_record(row):
                # Outside a run folder, the records of several runs may have been joined.
                key = repr([row[name] for name in RECORD_LABELS] if self._problem_files else row)
            rows[key] = place, row
        require(rows, f"{path} holds no rows")
        return list(rows.values())

    def problem(self, number: int) -> Json | None:
        """Returns the run's entry for a problem, or None if it has none."""
        if self._problems is None:
            self._problems = {}
            for place, row in self._read(self._problem_files):
                with errors_at(place):
                    self._problems[_whole_number(row, "problem")] = row
        return self._problems.get(number)

    def task_name(self) -> str | None:
        """Returns the run's `--task`, if the folder says it."""
        config = self._folder / "config.json"
        settings = read_json(config).get("settings") if config.exists() else None
        return str(settings.get("task")) if isinstance(settings, dict) else None

    def _read(self, paths: list[Path]) -> Iterator[PlacedRow]:
        for path in paths:
            is_stage = path in self._problem_files or ".shard-" in path.name
            try:
                for place, row in read_rows(path):
                    is_stage = is_stage or is_record(row)
                    yield place, row
            except TornLineError:
                # The run was killed there, or is still writing.
                if not (is_stage and self._problem_files):
                    raise


def gym_problem(listed: Json) -> Puzzle | None:
    """Returns a problem that compute matching listed, or None for another experiment's."""
    for task in gym.GENERATORS.values():
        names = [field.name for field in dataclasses.fields(task.kind)]
        if listed.keys() >= set(names):
            fields: Json = {name: listed[name] for name in names}
            fields |= {name: tuple(each) for name, each in fields.items() if isinstance(each, list)}
            return task.kind(**fields)
    return None


def _whole_number(row: Json, column: str) -> int:
    text = cell(row, column)
    require(re.fullmatch("-?[0-9]{1,30}", text), f"`{column}` must be a whole number")
    return int(text)


def _stage_files(path: Path) -> list[Path]:
    """Returns those that exist of a stage's own file and its shards' files."""
    shards = sorted(path.parent.glob(f"{glob.escape(path.stem)}.shard-*.jsonl"))
    return [path, *shards] if path.exists() else shards
