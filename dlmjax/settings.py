"""The experiments' settings. Each is also a command-line flag, described here and only here."""

import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from dlmjax.errors import require, require_choice, require_count

DTYPES = ("bfloat16", "float32", "fp8")
MAX_SAMPLES = 100_000
MAX_SHARDS = 1000
TIME_LIMIT = 10.0

MODEL_SETS = {
    "paper": {"qwen": "Qwen/Qwen2.5-7B", "dream": "Dream-org/Dream-v0-Base-7B"},
    "small": {"qwen": "small-qwen", "dream": "small-dream"},
}
PAPER_K = {"countdown": 35, "mini_sudoku": 39}

DTYPE_HELP = "bfloat16, float32 or fp8. Default: bfloat16 on an accelerator, float32 on a CPU."
MODEL_HELP = "a hub id, a hub-layout or converted folder, or a bundled name"
QUESTION_TASK_HELP = (
    "gsm8k, math500, minerva_math, countdown_3to4, countdown4, custom, humaneval, humanevalplus, "
    "mbpp, mbpp_all or mbppplus."
)
BASE_DATA_HELP = "With humanevalplus and --data: HumanEval's file, for the base-test score."
MODELS_HELP = "paper or small. Default: paper if JAX sees an accelerator, else small."
BATCH_HELP = "The most samples in flight on a device. Default: from the device."


def setting(default: Any, text: str, source: str | None = None, **marks: bool) -> Any:
    """`source` says who chose the default: the `paper`, its authors' `code`, or `ours`."""
    return field(default=default, metadata={"help": text, "source": source} | marks)


def free_setting(default: Any, text: str, source: str | None = None) -> Any:
    """One that changes no record, or names a file or model that is identified by what it holds."""
    return setting(default, text, source, is_free=True)


def flag_value(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


class Shard(NamedTuple):
    number: int = 0
    total: int = 1

    def owns(self, problem: int) -> bool:
        return problem % self.total == self.number

    def __str__(self) -> str:
        return f"{self.number}-of-{self.total}"


WHOLE_RUN = Shard()


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Where and how an experiment runs. None of it changes a result."""

    out: str | None = setting(
        None, "The run folder. Default: under runs/, named from the settings."
    )
    dry_run: bool = setting(False, "Check the settings, print the plan, and stop.")
    shard: str | None = setting(None, "I/N runs the I-th of N shares of the problems.")
    slurm: bool = setting(False, "Submit the run to Slurm, as an array of --shards jobs.")
    shards: int = setting(1, "With --slurm: the number of jobs.")
    partition: str | None = setting(None, "With --slurm: the partition.")
    gpus: int = setting(1, "With --slurm: the GPUs for each job.")
    cpus: int = setting(8, "With --slurm: the cores for each job.")
    minutes: int = setting(240, "With --slurm: a job's time limit, at which it is requeued.")
    sbatch: list[str] | None = setting(None, "With --slurm: any other option, such as mem=64G.")

    @property
    def share(self) -> Shard:
        """Shards may be counted from 0 or from 1, so 0/N and N/N are the same."""
        match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", self.shard or "0/1")
        number, total = map(int, match.groups()) if match else (0, 0)
        is_valid = number <= total and 1 <= total <= MAX_SHARDS
        require(is_valid, f"--shard must be I/N, with I <= N <= {MAX_SHARDS}, not {self.shard!r}")
        return Shard(number % total, total)

    def of_experiment(self) -> dict[str, Any]:
        launching = {each.name for each in fields(Launch)}
        return {name: value for name, value in asdict(self).items() if name not in launching}

    def identifying(self) -> dict[str, Any]:
        """The settings that must stay the same for a run to resume."""
        free = {each.name for each in fields(self) if each.metadata.get("is_free")}
        return {name: value for name, value in self.of_experiment().items() if name not in free}

    def flags(self) -> dict[str, object]:
        """The flags that repeat the experiment."""
        return {
            name: flag_value(value)
            for name, value in self.of_experiment().items()
            if value is not None
        }

    def check_launch(self) -> None:
        require(self.share.total == 1 or not self.slurm, "--slurm takes --shards=N, not --shard")
        for name in ("shards", "partition", "gpus", "cpus", "minutes", "sbatch"):
            is_default = getattr(self, name) == getattr(Launch, name)
            require(self.slurm or is_default, f"--{name} is only for --slurm")
        require_count("shards", self.shards, MAX_SHARDS)
        require(self.gpus >= 0, f"gpus must be 0 or more, not {self.gpus}")
        for name in ("cpus", "minutes"):
            require_count(name, getattr(self, name))


@dataclass(frozen=True, kw_only=True)
class Grading:
    time_limit: float = free_setting(
        TIME_LIMIT, "Processor seconds for grading one answer.", "ours"
    )
    unsafe_no_sandbox: bool = free_setting(False, "Run generated code with your own rights.")

    def check_grading(self) -> None:
        is_valid = 0 < self.time_limit <= 3600
        require(is_valid, f"time_limit must be above 0 and at most 3600, not {self.time_limit}")


@dataclass(frozen=True, kw_only=True)
class ComputeMatch(Launch):
    task: str = setting("countdown", "countdown or mini_sudoku.")
    models: str | None = free_setting(None, MODELS_HELP)
    ar_model: str = free_setting("qwen", f"The autoregressive model: qwen, or {MODEL_HELP}.")
    diffusion_model: str = free_setting("dream", f"The diffusion model: dream, or {MODEL_HELP}.")
    data: str | None = free_setting(
        None, "A JSON-lines, CSV or Parquet file of problems, in place of reasoning-gym's."
    )
    limit: int | None = setting(
        None, "Use the first N test problems. Default: all, or 100 for the small models."
    )
    calibration_problems: int | None = setting(
        None, "Problems to time. Default: the paper's 50, or 20 for small, and at most --limit."
    )
    length: int = setting(64, "New tokens a sample.", "paper")
    steps: int = setting(64, "Diffusion steps.", "paper")
    diffusion_top_k: int = setting(50, "The top-k that shapes the diffusion entropy.", "code")
    temperature: float = setting(1.2, "Temperature of the sample pools.", "paper")
    top_p: float = setting(0.95, "Top-p of the sample pools.", "paper")
    seeds: tuple[int, ...] = setting((42, 123, 456), "Sampling seeds, one pool each.", "paper")
    max_k: int | None = free_setting(
        None, "Samples a seed; raising it extends a run. Default: 128, or 32 for small.", "ours"
    )
    diffusion_samples: int = free_setting(
        0, "Also draw this many diffusion samples a seed.", "ours"
    )
    dtype: str | None = setting(None, DTYPE_HELP)
    batch_size: int | None = free_setting(None, BATCH_HELP)

    def __post_init__(self) -> None:
        _check_shared(self, ("limit", "calibration_problems", "batch_size", "diffusion_top_k"))
        require_choice("task", self.task, PAPER_K)
        require(self.temperature > 0, "temperature must be above 0, or all samples are the same")
        most = MAX_SAMPLES // len(self.seeds)
        if self.max_k is not None:
            require_count("max_k", self.max_k, most)
        if self.diffusion_samples:
            require_count("diffusion_samples", self.diffusion_samples, most)


STITCH_MODELS = {
    "paper": {
        "llada": "GSAI-ML/LLaDA-8B-Instruct",
        "llada1.5": "GSAI-ML/LLaDA-1.5",
        "dream": "Dream-org/Dream-v0-Instruct-7B",
        "llada2": "inclusionAI/LLaDA2.0-mini",
        "prm": "Qwen/Qwen2.5-Math-PRM-7B",
        "acecode": "TIGER-Lab/AceCodeRM-7B",
        "qwen": "Qwen/Qwen2.5-Math-7B-Instruct",
        "coder": "Qwen/Qwen2.5-Coder-7B-Instruct",
        "qwen3-4b": "Qwen/Qwen3-4B-Base",
        "qwen3-8b": "Qwen/Qwen3-8B-Base",
        "phi-4": "microsoft/phi-4",
        "draft": "Qwen/Qwen2.5-Math-1.5B-Instruct",
    },
    "small": {
        "llada": "small-llada",
        "dream": "small-dream",
        "prm": "small-prm",
        "qwen": "small-qwen",
        "draft": "small-draft",
    },
}
STITCH_METHODS = (
    "single",
    "vote",
    "prm_best",
    "prm_vote",
    "oracle",
    "no_evidence",
    "all_cot",
    "best_cot",
    "above",
    "stitch",
    "solver_alone",
    "solver_vote",
    "rsd",
)
SEEDLESS = {"no_evidence", "solver_alone", "rsd"}
"""The methods that draw nothing, and so have one answer for all seeds."""
TIMED_METHODS = ("stitch", "single", "solver_alone")
EXPLORING = (
    "samples",
    "length",
    "block_length",
    "temperature",
    "threshold",
    "cache",
    "whole_canvas",
)
"""The settings that only the backbone reads."""
STITCH_ROLES = ("backbone", "prm", "solver", "draft")
MAX_ROLLOUTS = 256


@dataclass(frozen=True, kw_only=True)
class Stitch(Launch, Grading):
    task: str | None = setting(
        None, f"{QUESTION_TASK_HELP} Default: gsm8k, or countdown4 for small."
    )
    models: str | None = free_setting(None, MODELS_HELP)
    backbone: str = free_setting(
        "llada", f"The explorer: llada, llada1.5, llada2, dream, any --solver, or {MODEL_HELP}."
    )
    prm: str | None = free_setting(None, f"prm, acecode (the default for MBPP), or {MODEL_HELP}.")
    solver: str | None = free_setting(
        None, f"qwen, coder (the default for code), qwen3-4b, qwen3-8b, phi-4, or {MODEL_HELP}."
    )
    draft: str = free_setting("draft", f"The small model of rsd: draft, or {MODEL_HELP}.")
    data: str | None = free_setting(
        None, "A JSON-lines, CSV or Parquet file of the task's problems."
    )
    base_data: str | None = free_setting(None, BASE_DATA_HELP)
    limit: int | None = setting(None, "Use the first N problems. Default: all, or 200 for small.")
    samples: int = setting(4, "N, the rollouts for each problem and seed.", "paper")
    length: int | None = setting(None, "Tokens a rollout. Default: 512, or 64 for small.", "paper")
    block_length: int = setting(32, "Tokens a block.", "paper")
    temperature: float | None = setting(
        None, "Default for LLaDA: 1.7 on gsm8k and small, 0.8 on MATH. Otherwise 0.7.", "code"
    )
    threshold: float | None = setting(
        None,
        "Default for LLaDA: 0.7 on gsm8k and MATH, 0.5 for small, else 0.9. LLaDA 2.0: 0.95.",
        "code",
    )
    cache: str | None = setting(
        None, "none, prefix, dual, or LLaDA 2.0's blocks. Default: prefix with a threshold.", "code"
    )
    whole_canvas: bool = setting(
        False, "Go on after a rollout's text ends, as the paper does.", "ours"
    )
    delta: float = setting(0.9, "The least score of a step that is kept.", "paper")
    separate_single: bool = free_setting(
        False, "Make single a rollout of its own at threshold 0.9, like the paper's.", "ours"
    )
    rsd_threshold: float = free_setting(
        0.7, "The least score of a draft step that rsd keeps.", "ours"
    )
    seeds: tuple[int, ...] = setting((0,), "Sampling seeds, one set of rollouts each.", "ours")
    methods: tuple[str, ...] = free_setting(
        (), f"Any of {', '.join(STITCH_METHODS)}. Default: all but the last two."
    )
    prompts: str | None = free_setting(
        None, "A JSON file whose templates replace the default wording."
    )
    rollouts: str | None = free_setting(
        None, "A file of traces made elsewhere, in place of the backbone."
    )
    from_run: str | None = free_setting(None, "A run folder whose unchanged stages are reused.")
    latency: bool = free_setting(
        False, "Keep all models in memory, and time one problem at a time."
    )
    timed: tuple[str, ...] = free_setting(
        ("stitch",), f"With --latency: any of {', '.join(TIMED_METHODS)}."
    )
    dtype: str | None = setting(None, DTYPE_HELP)
    batch_size: int | None = free_setting(None, BATCH_HELP)

    def __post_init__(self) -> None:
        _check_shared(self, ("limit", "length", "batch_size"))
        for name in ("methods", "timed"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        require_count("samples", self.samples, MAX_ROLLOUTS)
        self.check_grading()
        for name in ("delta", "rsd_threshold"):
            value = getattr(self, name)
            require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
        for method in self.methods:
            require_choice("a method", method, STITCH_METHODS)
        require(self.timed, "--timed must name a method")
        require(self.latency or self.timed == Stitch.timed, "--timed is only for --latency")
        for method in self.timed:
            require_choice("a timed method", method, TIMED_METHODS)


def _check_shared(settings: ComputeMatch | Stitch, counts: tuple[str, ...]) -> None:
    settings.check_launch()
    object.__setattr__(settings, "seeds", seeds := tuple(settings.seeds))
    require(seeds and len(set(seeds)) == len(seeds), "seeds must be one or more different numbers")
    if settings.models is not None:
        require_choice("models", settings.models, MODEL_SETS)
    for name in counts:
        if getattr(settings, name) is not None:
            require_count(name, getattr(settings, name))
