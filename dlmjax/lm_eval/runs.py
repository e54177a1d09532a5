"""Runs lm-eval's tasks into a folder, which holds the results and the cache that resumes them."""

import contextlib
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.evaluator import simple_evaluate
from lm_eval.evaluator_utils import get_sample_size
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from lm_eval.utils import handle_non_serializable, hash_string

from dlmjax import own_source
from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.files import Json, read_json, write_text
from dlmjax.lm_eval.code_tasks import require_sandboxed
from dlmjax.lm_eval.model import DlmjaxLM

RESULTS_FILE = "results.json"


class _LoadedOnce(TaskManager):
    """Gives `simple_evaluate` the very tasks that were loaded to be checked."""

    _loaded: Json | None = None

    def load(self, task_list: list[str]) -> Json:
        self._loaded = self._loaded or super().load(task_list)
        return self._loaded


def run_tasks(
    model: DlmjaxLM,
    names: Sequence[str],
    out: Path,
    *,
    include_path: Path | None = None,
    limit: float | None = None,
    **prompting: Any,
) -> Json:
    """Evaluates tasks, writes their results and samples, and returns the results.

    `prompting` goes to `simple_evaluate`.
    """
    require(not out.is_file(), f"{out} is a file; --out must name a folder")
    protocol = {"tasks": sorted(names), **prompting}
    earlier = read_json(out / RESULTS_FILE) if (out / RESULTS_FILE).exists() else None
    require(
        earlier is None or earlier.get("config", {}).get("protocol") == protocol,
        f"{out} has the results of other tasks or prompts; choose another --out",
    )
    if prompting.get("apply_chat_template"):
        model.chat_template()
    own_source.note_user_code()  # A task may bring Python of its own.
    manager, tracker = _task_manager(names, include_path), EvaluationTracker()
    # Some tasks shuffle their choices as they load, so lm-eval's seeds are set now and not later.
    random.seed(DEFAULT_RANDOM_SEED)
    np.random.seed(DEFAULT_OTHER_SEED)
    with _as_error(f"cannot load {', '.join(names)}"):
        loaded = manager.load(list(names))
    require_sandboxed(loaded["tasks"])
    if earlier and limit:
        _require_no_fewer_documents(out, earlier, loaded["tasks"], limit)
    for task in loaded["tasks"].values():
        if task.get_config("output_type") == "generate_until":
            model.sampler(task.get_config("generation_kwargs"))
    with _as_error("lm-eval failed"):
        results = simple_evaluate(
            model,
            model_args=model.get_model_info()["model_args"],
            tasks=list(names),
            task_manager=manager,
            evaluation_tracker=tracker,
            limit=limit,
            use_cache=str(out / "requests"),
            confirm_run_unsafe_code=True,
            random_seed=None,
            numpy_random_seed=None,
            torch_random_seed=None,
            **prompting,
        )
    tracker.general_config_tracker.log_end_time()
    seeds = {"random_seed": DEFAULT_RANDOM_SEED, "numpy_seed": DEFAULT_OTHER_SEED}
    results["config"] |= seeds | {"protocol": protocol}
    results |= asdict(tracker.general_config_tracker) | {"model_source": "dlmjax"}
    _write(out, results)
    return results


def _require_no_fewer_documents(out: Path, earlier: Json, tasks: Json, limit: float) -> None:
    for name, task in tasks.items():
        done = earlier.get("n-samples", {}).get(name, {}).get("effective", 0)
        require(
            get_sample_size(task, limit) >= done,
            f"{out} has the results of {done} documents of {name}, more than --limit allows; "
            "choose another --out",
        )


def _task_manager(names: Sequence[str], include_path: Path | None) -> TaskManager:
    """Returns an index that has the names. That of lm-eval's own tasks takes seconds to build."""
    if include_path is not None:
        require(include_path.is_dir(), f"--include_path must be a folder, not {include_path}")
        local = _LoadedOnce(include_path=include_path, include_defaults=False)
        if set(names) <= set(local.all_subtasks):
            return local
    manager = _LoadedOnce(include_path=include_path)
    for name in names:
        if name not in manager.all_tasks and not Path(name).is_file():
            alike = " or ".join(get_close_matches(name, manager.all_tasks))
            hint = f"did you mean {alike}?" if alike else "is its file under --include_path?"
            raise DlmjaxError(f"lm-eval has no task {name!r}; {hint}")
    return manager


@contextlib.contextmanager
def _as_error(prefix: str) -> Iterator[None]:
    """Reports what a task's files, data or functions raise, which may be anything."""
    try:
        yield
    except DlmjaxError:
        raise
    except Exception as error:
        raise DlmjaxError(f"{prefix}: {type(error).__name__}: {one_line(error)}") from error


def _write(out: Path, results: Json) -> None:
    """Writes each task's samples, and then the results as lm-eval's own command shapes them."""
    results["task_hashes"] = {}
    for name, samples in results.pop("samples").items():
        lines = (json.dumps(sample, default=handle_non_serializable) + "\n" for sample in samples)
        write_text(out / f"samples_{name.replace('/', '_')}.jsonl", "".join(lines))
        hashes = (each["doc_hash"] + each["prompt_hash"] + each["target_hash"] for each in samples)
        results["task_hashes"][name] = hash_string("".join(hashes))
    text = json.dumps(results, indent=2, default=handle_non_serializable, ensure_ascii=False)
    write_text(out / RESULTS_FILE, text + "\n")
