"""A finished run, as a report reads it."""

from pathlib import Path

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json
from dlmjax.reports import cells
from dlmjax.runs.folder import FORMAT, OUTCOMES, SUMMARY, Run
from dlmjax.settings import EXPLORING, STITCH_ROLES

SOLVED = 0.5
"""A score is a mean over seeds or rollouts; from this one on, the problem counts as solved."""


class FinishedRun(Run):
    def __init__(self, folder: Path) -> None:
        _require_run(folder)
        super().__init__(folder, read_json(folder / "config.json"))
        is_known = self.config.get("format") == FORMAT and "identity" in self.config
        require(is_known, f"{folder} is not a run folder of format {FORMAT}")
        for name in (SUMMARY, OUTCOMES):
            require(
                (folder / name).exists(),
                f"{folder} has no {name}; run its command again, which keeps all finished work",
            )
        self.summary = read_json(folder / SUMMARY)
        self.rows = {cells.row_name(row): row for row in self.summary["rows"]}
        outcomes = read_json(folder / OUTCOMES)["rows"]
        self.outcomes: dict[str, Json] = dict(zip(self.rows, outcomes, strict=True))
        """For each row, every problem's `scores` and `answers`."""
        self.questions = sorted(self.stage("problems"), key=lambda record: record["problem"])
        is_whole = len(self.questions) == len(outcomes[0]["scores"])
        require(is_whole, f"{folder} has lost some of problems.jsonl; run its command again")

    @property
    def settings(self) -> Json:
        """Without those of the models that it did not use."""
        unused = set(STITCH_ROLES) - self.summary["models"].keys()
        if self.summary["experiment"] == "stitch" and "backbone" in unused:
            unused.update(EXPLORING)
        return {
            name: value for name, value in self.config["settings"].items() if name not in unused
        }


def _require_run(folder: Path) -> None:
    require(folder.exists(), f"{folder} does not exist")
    if not (folder / "config.json").is_file():
        inside = [*folder.glob("*/flags.txt"), *folder.glob("runs/*/flags.txt")]
        hint = f"; it holds some, such as {min(inside).parent}" if inside else ""
        raise DlmjaxError(f"{folder} is not a run folder{hint}")
