"""Runs the stages in order, with one model in memory at a time unless latency is timed."""

import filecmp
import shutil
from pathlib import Path

from dlmjax.errors import require
from dlmjax.files import Json, read_json, staged, write_json
from dlmjax.progress import say
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.stitching import stages
from dlmjax.protocols.stitching.grades import grade
from dlmjax.protocols.stitching.plan import Plan, make_plan
from dlmjax.protocols.stitching.summary import summarise
from dlmjax.runs.folder import Run, open_run
from dlmjax.settings import Stitch


def run_stitching(settings: Stitch) -> tuple[Path, Json]:
    """Runs or resumes the experiment, and returns its run folder and summary."""
    plan = make_plan(settings)
    reusable = _reusable_stages(plan)
    identity = plan.identity()
    folder = setup.run_folder(settings.out, identity["task"], identity)
    details = setup.run_details(plan.settings, plan.models()) | {"stage_keys": plan.stage_keys()}
    with open_run(folder, identity, details) as run:
        for file in reusable:
            if not (folder / file.name).exists():
                say(f"Reusing {file}")
                with staged(folder / file.name) as draft:
                    shutil.copyfile(file, draft)
            elif file.stem in ("explore", "score") and not filecmp.cmp(
                file, folder / file.name, False
            ):
                break  # The other run's later stages were made from other records than ours.
        golds = [getattr(question.gold, "target", question.gold) for question in plan.questions]
        listed = zip(plan.questions, golds, strict=True)
        sampling.list_problems(
            run, [{"question": asked.text, "gold": gold} for asked, gold in listed]
        )
        _run_models(plan, run)
        answered = ["explore", *plan.settings.methods]
        grade(plan, run, answered)
        summary = summarise(plan, run, answered)
        write_json(folder / "summary.json", summary)
    return folder, summary


def _run_models(plan: Plan, run: Run) -> None:
    explorer, prm, solver = plan.explorer, plan.prm, plan.solver

    def make_room() -> None:
        for role in () if plan.settings.latency else plan.roles.values():
            role.model.release()

    if plan.settings.latency and explorer and prm and solver:
        stages.time_answers(plan, run, explorer, prm, solver)
    stages.explore(plan, run)
    make_room()
    if prm:
        stages.score(plan, run, prm)
        make_room()
    if solver:
        stages.solve(plan, run, solver)


def _reusable_stages(plan: Plan) -> list[Path]:
    if not plan.settings.from_run:
        return []
    other = Path(plan.settings.from_run).expanduser()
    keys = read_json(other / "config.json").get("stage_keys", {})
    require(keys, f"{other} is not a stitching run")
    files = [
        other / f"{name}.jsonl" for name, key in plan.stage_keys().items() if keys.get(name) == key
    ]
    if not any(file.stem == "explore" for file in files):
        say(f"The rollouts in {other} have other settings, so they are made again.")
    return list(filter(Path.exists, files))
