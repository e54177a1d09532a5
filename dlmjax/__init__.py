"""Test-time compute with diffusion language models, in JAX.

Names are imported on first use, so that tasks, reports and `--help` never wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dlmjax.machine import hide_xla_warnings

if TYPE_CHECKING:
    from dlmjax import methods as methods
    from dlmjax.api import evaluate as evaluate
    from dlmjax.api import stitch as stitch
    from dlmjax.checkpoints.convert import convert as convert
    from dlmjax.cost import Cost as Cost
    from dlmjax.decoding import confidences as confidences
    from dlmjax.decoding import fill_rules as fill_rules
    from dlmjax.decoding import presets as presets
    from dlmjax.decoding import stateful_rules as stateful_rules
    from dlmjax.decoding.draws import Draw as Draw
    from dlmjax.decoding.samplers import Autoregressive as Autoregressive
    from dlmjax.decoding.samplers import Diffusion as Diffusion
    from dlmjax.decoding.samplers import Pause as Pause
    from dlmjax.decoding.samplers import Stop as Stop
    from dlmjax.errors import DlmjaxError as DlmjaxError
    from dlmjax.reports.result import open_run as open_run
    from dlmjax.runtime.canvases import Blank as Blank
    from dlmjax.runtime.canvases import Canvas as Canvas
    from dlmjax.runtime.generation import Generation as Generation
    from dlmjax.runtime.loading import export as export
    from dlmjax.runtime.loading import load as load
    from dlmjax.runtime.model import Model as Model
    from dlmjax.runtime.requests import Request as Request
    from dlmjax.runtime.scoring import MarkedTrace as MarkedTrace
    from dlmjax.tasks.problem import Problem as Problem
    from dlmjax.tasks.task import Task as Task

__version__ = "0.1.0"

_HOMES = {
    "Autoregressive": "decoding.samplers",
    "Blank": "runtime.canvases",
    "Canvas": "runtime.canvases",
    "Cost": "cost",
    "Diffusion": "decoding.samplers",
    "DlmjaxError": "errors",
    "Draw": "decoding.draws",
    "Generation": "runtime.generation",
    "MarkedTrace": "runtime.scoring",
    "Model": "runtime.model",
    "Pause": "decoding.samplers",
    "Problem": "tasks.problem",
    "Request": "runtime.requests",
    "Stop": "decoding.samplers",
    "Task": "tasks.task",
    "convert": "checkpoints.convert",
    "evaluate": "api",
    "export": "runtime.loading",
    "load": "runtime.loading",
    "open_run": "reports.result",
    "stitch": "api",
}
_MODULES = {
    "confidences": "decoding.confidences",
    "fill_rules": "decoding.fill_rules",
    "methods": "methods",
    "presets": "decoding.presets",
    "stateful_rules": "decoding.stateful_rules",
}

__all__ = [*_HOMES, *_MODULES]

hide_xla_warnings()  # XLA reads its level once, when JAX first uses a device.


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"dlmjax.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"dlmjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dlmjax' has no attribute {name!r}")
