"""The plain experiment: a user's own methods, or a grid of models and sampler settings."""

import math
import sys
import traceback
import types
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product

from dlmjax import methods, own_source
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.errors import DlmjaxError, require, require_type
from dlmjax.evaluation.experiment import Experiment
from dlmjax.evaluation.graph import Graph
from dlmjax.evaluation.sizes import with_sizes
from dlmjax.files import user_path
from dlmjax.methods.method import Method
from dlmjax.methods.sampling import Sampling
from dlmjax.methods.setup import Setup
from dlmjax.runtime import devices
from dlmjax.settings import SAMPLER_FLAGS, Evaluate
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.task import DataFiles, Task
from dlmjax.tasks.wording import SMALL_TASK

_MOST_SETTINGS = 1000


def experiment(settings: Evaluate) -> Experiment:
    """Returns what `dlmjax evaluate` runs."""
    require(bool(settings.model) != bool(settings.script), "give either --model or --script")
    # The flag's `\n` is a line break, and `\x20` a space, which a flag file would strip.
    stop = [each.replace("\\n", "\n").replace("\\x20", " ") for each in settings.stop or ()]
    written = [each.replace("\n", "\\n").replace(" ", "\\x20") for each in stop]
    settings = replace(settings, stop=written or None)
    if not settings.script:
        return of_methods(settings, None, None, stop)
    for name in ("samples", *SAMPLER_FLAGS):
        is_default = getattr(settings, name) == getattr(Evaluate, name)
        require(is_default, f"--{name} is for --model; a script's methods have their own samplers")
    script = vars(_run_script(settings.script))
    require("METHODS" in script, f"{settings.script} must define METHODS, a dictionary of methods")
    settings = replace(settings, baseline=settings.baseline or script.get("BASELINE"))
    task = settings.task if settings.task and settings.task != _name(script) else script.get("TASK")
    return of_methods(settings, task, script["METHODS"], stop, script.get("CONTROLS", ()))


def _default_task(settings: Evaluate) -> str | None:
    if settings.data:
        return "custom"
    known = [open_checkpoint(model).trained_tasks or () for model in settings.model]
    return SMALL_TASK if known and all(SMALL_TASK in each for each in known) else None


def of_methods(
    settings: Evaluate,
    task: Task | str | None,
    rows: Mapping[str, Method] | None,
    stop: Collection[str] = (),
    controls: Collection[str] = (),
) -> Experiment:
    """Returns an experiment of these rows, or else of the settings' grid."""
    task = task or settings.task or _default_task(settings)
    require(task, "give --task, or --data for a file of questions and answers")
    require_type("task", task, str, Task)
    task = task if isinstance(task, Task) else task_named(str(task))
    task = task.prompted(settings.shots, settings.chat, stop)
    setup = Setup(task, DataFiles(settings.data, settings.base_data), settings.limit)
    rows = _grid(settings, setup) if rows is None else rows
    require(
        isinstance(rows, Mapping), "the methods must be a dictionary, by the names of their rows"
    )
    dtype = devices.resolve_dtype(settings.dtype)
    experiment = Experiment(
        name="evaluate",
        settings=replace(settings, task=task.name, dtype=dtype),
        graph=Graph(setup, dtype),
        rows=rows,
        baseline=settings.baseline,
        controls=controls,
    )
    return with_sizes(experiment)


def _grid(settings: Evaluate, setup: Setup) -> dict[str, Method]:
    axes = {name: getattr(settings, name) for name in ("model", *SAMPLER_FLAGS)}
    axes = {name: list(dict.fromkeys(values)) for name, values in axes.items() if values}
    count = math.prod(map(len, axes.values()))
    require(
        count <= _MOST_SETTINGS, f"the grid has {count:,} settings; the most is {_MOST_SETTINGS:,}"
    )
    rows: dict[str, Method] = {}
    for values in product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        varied = [_label(name, value) for name, value in point.items() if len(axes[name]) > 1]
        model = point.pop("model")
        if settings.samples == 1:
            point.setdefault("temperature", 0)
        sampling = Sampling(**point)
        # Dream's confidences pass through the filters even at temperature 0.
        is_greedy = sampling.temperature == 0 and not any(axes.get("temperature", ()))
        for name in point.keys() & {"top_p", "top_k"} if is_greedy else ():
            require(
                setup.checkpoint(model).config.shifted, f"--{name} needs a --temperature above 0"
            )
        sample = methods.Sample(model, sampling.sampler(setup.prompter(model)), settings.samples)
        kinds: dict[str, Method] = {"single": sample}
        if settings.samples > 1:
            kinds |= {} if setup.task.is_code else {"vote": methods.Vote(sample)}
            kinds["oracle"] = methods.Oracle(sample)
        for kind, method in kinds.items():
            rows[" ".join([*varied, *[kind] * (len(kinds) > 1)]) or kind] = method
    return rows


def _label(name: str, value: object) -> str:
    return str(value) if name == "model" else f"{name}={str(value).removesuffix('.0')}"


def _name(script: Mapping[str, object]) -> object:
    return getattr(script.get("TASK"), "name", None)


def _run_script(name: str) -> types.ModuleType:
    """Runs a file as a module that can import its neighbours, and is not `__main__`."""
    path = user_path(name)
    try:
        code = compile(path.read_bytes(), path, "exec")
    except OSError as error:
        raise DlmjaxError(f"cannot read {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise DlmjaxError(f"{path} is not valid Python: {error}") from error
    own_source.note_user_code()
    module = sys.modules["dlmjax_script"] = types.ModuleType("dlmjax_script")
    module.__file__ = str(path.resolve())
    sys.path.append(str(path.resolve().parent))
    try:
        exec(code, vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = [frame.lineno for frame in frames if frame.filename == str(path)][-1]
        raise DlmjaxError(f"{path}, line {line}: {type(error).__name__}: {error}") from error
    return module
