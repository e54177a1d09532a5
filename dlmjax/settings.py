"""The experiments' settings. Each is also a command-line flag, described here and only here."""

from dataclasses import dataclass, field
from typing import Any

from dlmjax.errors import require, require_choice, require_count

DTYPES = ("bfloat16", "float32", "fp8")
MAX_SAMPLES = 100_000

MODEL_SETS = {
    "paper": {"qwen": "Qwen/Qwen2.5-7B", "dream": "Dream-org/Dream-v0-Base-7B"},
    "small": {"qwen": "small-qwen", "dream": "small-dream"},
}
PAPER_K = {"countdown": 35, "mini_sudoku": 39}

DTYPE_HELP = "bfloat16, float32 or fp8. Default: bfloat16 on an accelerator, float32 on a CPU."
MODEL_HELP = "a hub id, a hub-layout or converted folder, or a bundled name"
QUESTION_TASK_HELP = "gsm8k, math500, minerva_math, countdown_3to4, countdown4 or custom."
_MODELS_HELP = "paper or small. Default: paper if JAX sees an accelerator, else small."
_BATCH_HELP = "The most samples in flight on a device. Default: from the device."
_OUT_HELP = "The run folder. Default: under runs/, named from the settings."


def setting(default: Any, text: str, source: str | None = None) -> Any:
    """`source` says who chose the default: the `paper`, its authors' `code`, or `ours`."""
    return field(default=default, metadata={"help": text, "source": source})


@dataclass(frozen=True, kw_only=True)
class ComputeMatch:
    task: str = setting("countdown", "countdown or mini_sudoku.")
    models: str | None = setting(None, _MODELS_HELP)
    ar_model: str = setting("qwen", f"The autoregressive model: qwen, or {MODEL_HELP}.")
    diffusion_model: str = setting("dream", f"The diffusion model: dream, or {MODEL_HELP}.")
    data: str | None = setting(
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
    max_k: int | None = setting(
        None, "Samples a seed; raising it extends a run. Default: 128, or 32 for small.", "ours"
    )
    diffusion_samples: int = setting(0, "Also draw this many diffusion samples a seed.", "ours")
    dtype: str | None = setting(None, DTYPE_HELP)
    batch_size: int | None = setting(None, _BATCH_HELP)
    out: str | None = setting(None, _OUT_HELP)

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
        "prm": "Qwen/Qwen2.5-Math-PRM-7B",
        "qwen": "Qwen/Qwen2.5-Math-7B-Instruct",
    },
    "small": {
        "llada": "small-llada",
        "dream": "small-dream",
        "prm": "small-prm",
        "qwen": "small-qwen",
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
)
MAX_ROLLOUTS = 256


@dataclass(frozen=True, kw_only=True)
class Stitch:
    task: str | None = setting(
        None, f"{QUESTION_TASK_HELP} Default: gsm8k, or countdown4 for small."
    )
    models: str | None = setting(None, _MODELS_HELP)
    backbone: str = setting(
        "llada", f"The explorer: llada, llada1.5, dream, qwen, or {MODEL_HELP}."
    )
    prm: str = setting("prm", f"The reward model: prm, or {MODEL_HELP}.")
    solver: str = setting("qwen", f"The solver: qwen, or {MODEL_HELP}.")
    data: str | None = setting(None, "A JSON-lines, CSV or Parquet file of the task's problems.")
    limit: int | None = setting(None, "Use the first N problems. Default: all, or 200 for small.")
    samples: int = setting(4, "N, the rollouts for each problem and seed.", "paper")
    length: int | None = setting(None, "Tokens a rollout. Default: 512, or 64 for small.", "paper")
    block_length: int = setting(32, "Tokens a block.", "paper")
    temperature: float | None = setting(
        None, "Default for LLaDA: 1.7 on gsm8k and small, 0.8 on MATH. Otherwise 0.7.", "code"
    )
    threshold: float | None = setting(
        None, "Default for LLaDA: 0.7 on gsm8k and MATH, 0.5 for small, else 0.9.", "code"
    )
    cache: str | None = setting(
        None, "none, prefix or dual. Default: prefix with a threshold.", "code"
    )
    whole_canvas: bool = setting(
        False, "Go on after a rollout's text ends, as the paper does.", "ours"
    )
    delta: float = setting(0.9, "The least score of a step that is kept.", "paper")
    seeds: tuple[int, ...] = setting((0,), "Sampling seeds, one set of rollouts each.", "ours")
    methods: tuple[str, ...] = setting(
        (), f"Any of {', '.join(STITCH_METHODS)}. Default: all but solver_vote."
    )
    prompts: str | None = setting(None, "A JSON file whose templates replace the default wording.")
    rollouts: str | None = setting(
        None, "A file of traces made elsewhere, in place of the backbone."
    )
    from_run: str | None = setting(None, "A run folder whose unchanged stages are reused.")
    latency: bool = setting(False, "Keep all models in memory, and time one problem at a time.")
    dtype: str | None = setting(None, DTYPE_HELP)
    batch_size: int | None = setting(None, _BATCH_HELP)
    out: str | None = setting(None, _OUT_HELP)

    def __post_init__(self) -> None:
        _check_shared(self, ("limit", "length", "batch_size"))
        object.__setattr__(self, "methods", tuple(self.methods))
        require_count("samples", self.samples, MAX_ROLLOUTS)
        require(0 <= self.delta <= 1, f"delta must be from 0 to 1, not {self.delta}")
        for method in self.methods:
            require_choice("a method", method, STITCH_METHODS)


def _check_shared(settings: ComputeMatch | Stitch, counts: tuple[str, ...]) -> None:
    object.__setattr__(settings, "seeds", seeds := tuple(settings.seeds))
    require(seeds and len(set(seeds)) == len(seeds), "seeds must be one or more different numbers")
    if settings.models is not None:
        require_choice("models", settings.models, MODEL_SETS)
    for name in counts:
        if getattr(settings, name) is not None:
            require_count(name, getattr(settings, name))
