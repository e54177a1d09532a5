"""The experiments' settings. Each is also a command-line flag, described here and only here."""

from dataclasses import dataclass, field
from typing import Any

from dlmjax.errors import require, require_choice, require_count

DTYPES = ("bfloat16", "float32")
MAX_SAMPLES = 100_000

MODEL_SETS = {
    "paper": {"qwen": "Qwen/Qwen2.5-7B", "dream": "Dream-org/Dream-v0-Base-7B"},
    "small": {"qwen": "small-qwen", "dream": "small-dream"},
}
PAPER_K = {"countdown": 35, "mini_sudoku": 39}

DTYPE_HELP = "bfloat16 or float32. Default: bfloat16 on an accelerator, float32 on a CPU."
MODEL_HELP = "a hub id, a hub-layout or converted folder, or a bundled name"


def setting(default: Any, text: str, source: str | None = None) -> Any:
    """`source` says who chose the default: the `paper`, its authors' `code`, or `ours`."""
    return field(default=default, metadata={"help": text, "source": source})


@dataclass(frozen=True, kw_only=True)
class ComputeMatch:
    task: str = setting("countdown", "countdown or mini_sudoku.")
    models: str | None = setting(
        None, "paper or small. Default: paper if JAX sees an accelerator, else small."
    )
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
    batch_size: int | None = setting(None, "The most samples in flight. Default: from the device.")
    out: str | None = setting(
        None, "The run folder. Default: under runs/, named from the settings."
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", tuple(self.seeds))
        require_choice("task", self.task, PAPER_K)
        if self.models is not None:
            require_choice("models", self.models, MODEL_SETS)
        require(
            self.seeds and len(set(self.seeds)) == len(self.seeds),
            "seeds must be one or more different numbers",
        )
        require(self.temperature > 0, "temperature must be above 0, or all samples are the same")
        for name in ("limit", "calibration_problems", "batch_size", "diffusion_top_k"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        most = MAX_SAMPLES // len(self.seeds)
        if self.max_k is not None:
            require_count("max_k", self.max_k, most)
        if self.diffusion_samples:
            require_count("diffusion_samples", self.diffusion_samples, most)
