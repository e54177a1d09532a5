"""Checks a model's tokenizer, logits and greedy tokens against PyTorch.

dlmjax verify --model=GSAI-ML/LLaDA-8B-Instruct --trust_remote_code
"""

from dataclasses import MISSING, dataclass

from dlmjax.errors import require
from dlmjax.settings import MODEL_HELP, setting

_TEXT = (
    "A baker makes 48 rolls in the morning and sells three quarters of them before noon. In the "
    "afternoon she bakes 2 more trays of 15 rolls each, and gives 7 rolls to a neighbour.\n"
    "How many rolls does she have at the end of the day? Let us work it out step by step. First,"
)


@dataclass(frozen=True)
class Options:
    model: str = setting(MISSING, f"The model: {MODEL_HELP}.")
    reference: str | None = setting(
        None,
        "The hub id or folder that PyTorch loads. Default: the model's own source.",
    )
    prompt: str = setting(_TEXT, "The text to compare on.")
    length: int = setting(16, "Greedy tokens to compare.")
    dtype: str = setting("float32", "dlmjax's: float32, bfloat16 or fp8. PyTorch's is float32.")
    trust_remote_code: bool = setting(False, "Let the checkpoint's own code run, with your rights.")
    python: str | None = setting(
        None,
        "Another Python to run PyTorch in. Default: this one, with transformers 4.57.1 for a "
        "checkpoint's own code.",
    )


def run(options: Options) -> None:
    from dlmjax.reference.verification import Reference, verify

    reference = Reference(options.reference, options.python, options.trust_remote_code)
    checks = verify(options.model, reference, options.prompt, options.length, options.dtype)
    for check in checks:
        print(f"{'ok' if check.has_passed else 'FAILED':<7}{check.name:<10}{check.finding}")
    failed = [check.name for check in checks if not check.has_passed]
    require(not failed, f"{options.model} differs from PyTorch in its {' and '.join(failed)}")
    print(f"{options.model} in {options.dtype} matches PyTorch.")
