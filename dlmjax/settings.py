"""The experiments' settings. Each is also a command-line flag, described here and only here."""

import math
import os
import re
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from dlmjax.errors import require, require_choice, require_count

DTYPES = ("bfloat16", "float32", "fp8", "int8")
MAX_SAMPLES = 100_000
MAX_ROLLOUTS = 256
MAX_SHARDS = 1000
TIME_LIMIT = 10.0
SEARCH_TEMPERATURE = 0.8
REPAIR_ROUNDS = 8
BUDGET_UNITS = ("flops", "steps", "seconds")

DTYPE_HELP = "bfloat16, float32, fp8 or int8. Default: bfloat16, or on a CPU float32."
MODEL_HELP = "a hub id, a hub-layout or converted folder, or a bundled name"
TASK_HELP = (
    "gsm8k, math500, minerva_math, countdown_3to4, countdown4, linked_sums, countdown, "
    "mini_sudoku, custom, humaneval, humanevalplus, mbpp, mbpp_all or mbppplus."
)
BASE_DATA_HELP = "With humanevalplus and --data: HumanEval's file, for the base-test score."
MODELS_HELP = "paper or small. Default: paper if JAX sees an accelerator, else small."
BATCH_HELP = "The most samples in flight on a device. Default: from the device."
KEEP_HELP = "Resume or reuse records that other code made. The report then says so."

TOPICS = ("Flags", "Models", "Problems", "Methods", "Sampling", "Output", "Grading", "Cluster")


def setting(default: Any, text: str, source: str | None = None, **marks: object) -> Any:
    """Returns a field that is also a flag.

    `source` says who chose the default: the `paper`, its authors' `code`, or `ours`. The marks are
    its `topic` in --help, and whether it `is_last` there; `is_free`, if it has no say in the
    default folder's name; and `is_launch`, if it belongs to one invocation and is not saved.
    """
    return field(default=default, metadata={"help": text, "source": source} | marks)


_model = partial(setting, topic="Models", is_free=True)
_problems = partial(setting, topic="Problems")
_method = partial(setting, topic="Methods")
_size = partial(_method, is_last=True)
_sampling = partial(setting, topic="Sampling")
_output = partial(setting, topic="Output", is_launch=True)
_cluster = partial(setting, topic="Cluster", is_launch=True)


def flag_value(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


class Shard(NamedTuple):
    """Every `total`-th problem, from the one numbered `number`."""

    number: int = 0
    total: int = 1

    def owns(self, problem: int) -> bool:
        return problem % self.total == self.number

    def problems(self, count: int) -> range:
        return range(self.number, count, self.total)

    def __str__(self) -> str:
        return f"{self.number}-of-{self.total}"


WHOLE_RUN = Shard()


@dataclass(frozen=True, kw_only=True)
class Grading:
    time_limit: float = setting(
        TIME_LIMIT, "Processor seconds to grade one answer.", "ours", topic="Grading", is_free=True
    )
    unsafe_no_sandbox: bool = setting(
        False, "Run generated code with your own rights.", topic="Grading", is_launch=True
    )

    def check_grading(self) -> None:
        is_valid = 0 < self.time_limit <= 3600
        require(is_valid, f"time_limit must be above 0 and at most 3600, not {self.time_limit}")


@dataclass(frozen=True, kw_only=True)
class Running(Grading):
    """What every experiment takes."""

    task: str | None = _problems(None, TASK_HELP)
    data: str | None = _problems(None, "A file of the task's problems.", is_free=True)
    base_data: str | None = _problems(None, BASE_DATA_HELP, is_free=True)
    limit: int | None = _problems(None, "Use the first N problems.")
    seeds: tuple[int, ...] = _sampling(
        (0,), "Sampling seeds. Rows are means over them.", "ours", is_last=True
    )
    dtype: str | None = setting(None, DTYPE_HELP, topic="Models", is_last=True)
    batch_size: int | None = _model(None, BATCH_HELP, is_last=True)

    out: str | None = _output(None, "The run folder. Default: in runs/, named from the settings.")
    from_run: str | None = _output(None, "A run folder whose unchanged stages are reused.")
    keep_records: bool = _output(False, KEEP_HELP)
    dry_run: bool = _output(False, "Check the settings, print the plan, and stop.")

    shard: str | None = _cluster(None, "I/N runs the I-th of N shares of the problems.")
    slurm: bool = _cluster(False, "Submit the run to Slurm, as an array of --shards jobs.")
    shards: int = _cluster(1, "The number of jobs.")
    partition: str | None = _cluster(None, "The jobs' partition.")
    gpus: int = _cluster(1, "The GPUs for each job.")
    cpus: int = _cluster(8, "The cores for each job.")
    minutes: int = _cluster(240, "A job's time limit, at which it is requeued.")
    sbatch: list[str] | None = _cluster(None, "Any other option of sbatch, such as qos=long.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, each.name, os.fspath(value))
            elif isinstance(each.default, tuple):
                is_one = isinstance(value, str | int | float)
                object.__setattr__(self, each.name, (value,) if is_one else tuple(value))
        is_valid = all(isinstance(seed, Integral) for seed in self.seeds)
        is_valid = is_valid and 0 < len(set(self.seeds)) == len(self.seeds)
        require(is_valid, "seeds must be one or more different numbers")
        self.check_grading()
        self._require_counts("limit", "batch_size", "cpus", "minutes")
        require(self.share.total == 1 or not self.slurm, "--slurm takes --shards=N, not --shard")
        for name in SLURM_ONLY:
            is_default = getattr(self, name) == getattr(Running, name)
            require(self.slurm or is_default, f"--{name} is only for --slurm")
        require_count("shards", self.shards, MAX_SHARDS)
        require(self.gpus >= 0, f"gpus must be 0 or more, not {self.gpus}")

    @property
    def share(self) -> Shard:
        """The shard to run. They may be counted from 0 or from 1, so 0/N and N/N are the same."""
        match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", self.shard or "0/1")
        number, total = map(int, match.groups()) if match else (0, 0)
        is_valid = number <= total and 1 <= total <= MAX_SHARDS
        require(is_valid, f"--shard must be I/N, with I <= N <= {MAX_SHARDS}, not {self.shard!r}")
        return Shard(number % total, total)

    def of_experiment(self, without: str = "is_launch") -> dict[str, Any]:
        """Returns the settings that are saved, less those with the mark `without`."""
        kept = (f for f in fields(self) if f.metadata.keys().isdisjoint({"is_launch", without}))
        return {each.name: getattr(self, each.name) for each in kept}

    def flags(self) -> list[str]:
        """Returns the flags that repeat the experiment."""
        return [
            f"--{name}={flag_value(each)}"
            for name, value in self.of_experiment().items()
            for each in (value if isinstance(value, list) else [value])
            if each not in (None, ())
        ]

    def _require_counts(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))


SLURM_ONLY = ("shards", "partition", "gpus", "cpus", "minutes", "sbatch")
_SHOTS_HELP = "Solved examples before each problem. Default: 8 for the puzzles, else 0."
_CHAT_HELP = "Use the chat template. Default: for models trained on one, but not for the puzzles."
SAMPLER_FLAGS = (
    *("length", "temperature", "top_p", "top_k"),
    *("threshold", "steps", "block_length", "cache"),
    *("factor", "entropy_bound", "kl_threshold", "history_length"),
    *("editing_threshold", "max_post_steps"),
)
RULE_HELP = {
    "factor": "Diffusion: fill by Fast-dLLM's factor rule, with this factor.",
    "entropy_bound": "Diffusion: fill by the entropy-bounded rule, with this bound.",
    "kl_threshold": "Diffusion: fill by KLASS, with this threshold on the divergence.",
    "editing_threshold": "Diffusion: rewrite tokens over this confidence, as LLaDA 2.1 does.",
}


class Spending(NamedTuple):
    """A budget for one problem."""

    unit: str
    amount: float | str
    """A number, or the name of the row whose cost it is."""


@dataclass(frozen=True, kw_only=True)
class Sized(Running):
    """What the experiments take whose methods can be resized."""

    sizes: tuple[int, ...] = _size((), "Give each method that has a size a row at each of these.")
    budget: str | None = _size(
        None, "Size each method to fit flops:2e10, steps:40, seconds:0.5, or a row: flops:stitch."
    )
    calibration_problems: int = _size(50, "With --budget: the problems that sizes are chosen on.")
    max_size: int = _size(32, "With --budget: the largest size.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.sizes and self.budget), "give --sizes or --budget, not both")
        for size in (*self.sizes, self.max_size):
            require_count("a size", size, MAX_ROLLOUTS)
        self._require_counts("calibration_problems")
        for name in () if self.budget else ("calibration_problems", "max_size"):
            require(getattr(self, name) == getattr(Sized, name), f"--{name} is only for --budget")
        if self.budget is not None and self.spending.unit == "seconds":
            is_whole = self.share.total == self.shards == 1
            require(is_whole, "shards would time different sizes; give a budget in flops or steps")

    @property
    def resizes(self) -> bool:
        return bool(self.sizes or self.budget)

    @property
    def spending(self) -> Spending:
        unit, _, amount = map(str.strip, str(self.budget).partition(":"))
        require(
            unit.lower() in BUDGET_UNITS and amount,
            f"--budget must be flops, steps or seconds, a colon, and a number or a row's name, "
            f"not {self.budget!r}",
        )
        try:
            number = float(amount)
        except ValueError:
            return Spending(unit.lower(), amount)
        require(0 < number < math.inf, f"a budget must be above 0 and finite, not {amount}")
        return Spending(unit.lower(), number)


@dataclass(frozen=True, kw_only=True)
class Evaluate(Sized):
    task: str | None = _problems(None, f"{TASK_HELP} Default: linked_sums for the small models.")
    model: tuple[str, ...] = _model((), f"One or more models, each {MODEL_HELP}.")
    script: str | None = _method(None, "A Python file whose METHODS are run, in place of --model.")
    samples: int = _method(1, "Samples a problem. More than one add a vote and an oracle.")
    baseline: str | None = _method(None, "The row that the others are compared with.")
    shots: int | None = _problems(None, _SHOTS_HELP)
    chat: bool | None = _problems(None, _CHAT_HELP)
    stop: list[str] | None = _problems(None, "A string that ends an answer; \\n is a line break.")
    length: tuple[int, ...] = _sampling((), "The most new tokens. Default: by model and task.")
    temperature: tuple[float, ...] = _sampling((), "Default: 0, or with --samples the family's.")
    top_p: tuple[float, ...] = _sampling((), "Default: 0.95, or 0.9 for LLaDA.")
    top_k: tuple[int, ...] = _sampling((), "Draw from this many likeliest tokens.")
    threshold: tuple[float, ...] = _sampling((), "Diffusion: fill what is this confident.")
    steps: tuple[int, ...] = _sampling((), "Diffusion: steps in all (LLaDA 2.0: for a block).")
    block_length: tuple[int, ...] = _sampling((), "Diffusion: tokens a block. Default: by family.")
    cache: tuple[str, ...] = _sampling((), "Diffusion: none, prefix, dual or LLaDA 2.0's blocks.")
    factor: tuple[float, ...] = _sampling((), RULE_HELP["factor"])
    entropy_bound: tuple[float, ...] = _sampling((), RULE_HELP["entropy_bound"])
    kl_threshold: tuple[float, ...] = _sampling((), RULE_HELP["kl_threshold"])
    history_length: tuple[int, ...] = _sampling((), "KLASS: the passes that must stay under it.")
    editing_threshold: tuple[float, ...] = _sampling((), RULE_HELP["editing_threshold"])
    max_post_steps: tuple[int, ...] = _sampling((), "Editing: the most passes over a full block.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("samples", self.samples, MAX_SAMPLES)

    def flags(self) -> list[str]:
        """Returns none for a call from Python, whose methods no flag can name."""
        return super().flags() if self.model or self.script else []


@dataclass(frozen=True, kw_only=True)
class _Paper(Running):
    models: str | None = _model(None, MODELS_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("models", self.models or "paper", ("paper", "small"))


@dataclass(frozen=True, kw_only=True)
class ComputeMatch(_Paper):
    task: str = _problems("countdown", TASK_HELP)
    limit: int | None = _problems(None, "Use the first N problems. Default: all, or 100 for small.")
    shots: int | None = _problems(None, _SHOTS_HELP, "paper")
    chat: bool | None = _problems(None, _CHAT_HELP, "paper")
    calibration_problems: int | None = _problems(
        None, "Problems to time. Default: the paper's 50, or 10 for small, and at most --limit."
    )
    ar_model: str = _model("qwen", f"The autoregressive model: qwen, or {MODEL_HELP}.")
    diffusion_model: str = _model("dream", f"The diffusion model: dream, or {MODEL_HELP}.")
    length: int | None = _sampling(
        None, "New tokens a sample. Default: 64, or 256 for worked solutions.", "paper"
    )
    steps: int | None = _sampling(None, "Diffusion steps. Default: 64, or as many.", "paper")
    diffusion_top_k: int = _sampling(50, "The top-k that shapes the diffusion entropy.", "code")
    temperature: float = _sampling(1.2, "Temperature of the sample pools.", "paper")
    top_p: float = _sampling(0.95, "Top-p of the sample pools.", "paper")
    seeds: tuple[int, ...] = _sampling((42, 123, 456), "Sampling seeds, one pool each.", "paper")
    max_k: int | None = _method(
        None, "Samples a seed; more extend a run. Default: 128, or 32 for small.", is_free=True
    )
    diffusion_samples: int = _method(0, "Diffusion samples a seed, too.", "ours", is_free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("calibration_problems", "diffusion_top_k", "length", "steps", "max_k")
        require(self.temperature > 0, "temperature must be above 0, or all samples are the same")
        for name in ("max_k", "diffusion_samples"):
            require_count(name, getattr(self, name) or 1, MAX_SAMPLES // len(self.seeds))


DEFAULT_METHODS = (
    *("single", "vote", "prm_best", "prm_vote", "oracle", "no_evidence", "all_cot", "best_cot"),
    *("above", "stitch", "solver_alone"),
)
SEARCHES = ("beam", "dvts", "smc", "schedule_vote", "repair")
BEST_SEARCH = "repair"
SOLVER_SEARCHES = ("ar_beam", "ar_dvts", "ar_smc")
STITCH_METHODS = (*DEFAULT_METHODS, "solver_vote", "rsd", *SEARCHES, *SOLVER_SEARCHES)
TIMED_METHODS = ("stitch", "single", "solver_alone")
STITCH_ROLES = ("backbone", "prm", "solver", "draft")
BACKBONE_SAMPLING = ("temperature", "threshold", "cache", *RULE_HELP)
EXPLORING = ("samples", "block_length", "whole_canvas", *BACKBONE_SAMPLING)
"""The settings that only the backbone reads."""


@dataclass(frozen=True, kw_only=True)
class Stitch(_Paper, Sized):
    task: str | None = _problems(None, f"{TASK_HELP} Default: gsm8k, or linked_sums for small.")
    limit: int | None = _problems(
        None, "Use the first N problems. Default: all, or for small 60 (countdown4: 200)."
    )
    prompts: str | None = _problems(None, "A JSON file of other wording.", is_free=True)
    backbone: str = _model(
        "llada",
        f"The explorer: llada, llada1.5, llada2, llada2.1, dream, any --solver, or {MODEL_HELP}.",
    )
    prm: str | None = _model(None, f"prm, acecode (the default for MBPP), or {MODEL_HELP}.")
    solver: str | None = _model(
        None, f"qwen, coder (the default for code), qwen3-4b, qwen3-8b, phi-4, or {MODEL_HELP}."
    )
    draft: str = _model("draft", f"The small model of rsd: draft, or {MODEL_HELP}.")
    rollouts: str | None = _model(None, "A file of traces made elsewhere, for the backbone's.")
    methods: tuple[str, ...] = _method(
        (),
        f"Any of {', '.join(STITCH_METHODS)}. Default: up to {DEFAULT_METHODS[-1]}, and "
        f"{BEST_SEARCH} for small.",
        is_free=True,
    )
    samples: int = _method(4, "N, the rollouts for each problem and seed.", "paper")
    delta: float = _method(0.9, "The least score of a step that is kept.", "paper")
    separate_single: bool = _method(
        False, "Make single a rollout of its own, at threshold 0.9.", "ours", is_free=True
    )
    rsd_threshold: float = _method(0.7, "The least score of a draft step that rsd keeps.", "code")
    candidates: int = _method(4, "N, the moves in a round of beam, dvts and smc.", "code")
    branches: int | None = _method(
        None, "M, the moves from each text that is kept. Default: 4 for beam, 2 for dvts."
    )
    schedules: int = _method(5, "The most block lengths in schedule_vote, from 8 up.", "code")
    repair_rounds: int = _method(REPAIR_ROUNDS, "The most steps that repair rewrites.", "ours")
    latency: bool = _method(False, "Also time one problem at a time, end to end.", is_free=True)
    timed: tuple[str, ...] = _method(
        ("stitch",), f"With --latency: any of {', '.join(TIMED_METHODS)}.", is_free=True
    )
    length: int | None = _sampling(
        None,
        "Tokens a rollout; in a run without any, --solver_length. Default: 512, or for small "
        "96 (countdown4: 64).",
        "paper",
    )
    solver_length: int | None = _sampling(
        None, "The most tokens in the solver's own reasoning. Default: 4,096.", "ours"
    )
    block_length: int = _sampling(32, "Tokens a block.", "paper")
    temperature: float | None = _sampling(
        None,
        "Default for LLaDA: 1.7 on gsm8k, 0.8 on MATH, 2 for small. Otherwise 0.7. The searches "
        "have their own.",
        "code",
    )
    search_temperature: float = _sampling(
        SEARCH_TEMPERATURE, "The temperature of beam, dvts and smc.", "code"
    )
    threshold: float | None = _sampling(
        None,
        "Default for LLaDA: 0.7 on gsm8k and MATH, 0.5 for small, else 0.9. LLaDA 2.0: 0.95. "
        "repair's is at least 0.9.",
        "code",
    )
    cache: str | None = _sampling(
        None, "none, prefix, dual, or LLaDA 2.0's blocks. Default: prefix with a threshold.", "code"
    )
    factor: float | None = _sampling(None, RULE_HELP["factor"])
    entropy_bound: float | None = _sampling(None, RULE_HELP["entropy_bound"])
    kl_threshold: float | None = _sampling(None, RULE_HELP["kl_threshold"])
    editing_threshold: float | None = _sampling(None, RULE_HELP["editing_threshold"])
    whole_canvas: bool = _sampling(False, "Go on after a text ends, as the paper does.", "ours")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("length", "solver_length", "branches", "schedules", "repair_rounds")
        for name in ("samples", "candidates"):
            require_count(name, getattr(self, name), MAX_ROLLOUTS)
        for name in ("delta", "rsd_threshold"):
            value = getattr(self, name)
            require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
        for method in self.methods:
            require_choice("a method", method, STITCH_METHODS)
        require(not (self.latency and self.resizes), "--latency takes no --sizes or --budget")
        require(
            not (self.rollouts and self.budget),
            "--budget needs the cost of --rollouts, unknown here",
        )
        require(self.timed, "--timed must name a method")
        require(self.latency or self.timed == Stitch.timed, "--timed is only for --latency")
        for method in self.timed:
            require_choice("a timed method", method, TIMED_METHODS)
        require(
            not (self.latency and self.rollouts),
            "--latency times the backbone, so it cannot take --rollouts",
        )
        for name in (*EXPLORING, "length") if self.rollouts else ():
            is_default = getattr(self, name) == getattr(Stitch, name)
            require(is_default, f"--{name} sets how rollouts are made, so not with --rollouts")
