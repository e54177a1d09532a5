"""Checks a model against PyTorch, or this device's fast paths against float32.

dlmjax verify --model=GSAI-ML/LLaDA-8B-Instruct --trust_remote_code
dlmjax verify --device
"""

from dataclasses import dataclass

from dlmjax.errors import require, require_count
from dlmjax.settings import MODEL_HELP, setting

_MOST_CASES = 10_000
_TEXT = (
    "A baker makes 48 rolls in the morning and sells three quarters of them before noon. In the "
    "afternoon she bakes 2 more trays of 15 rolls each, and gives 7 rolls to a neighbour.\n"
    "How many rolls does she have at the end of the day? Let us work it out step by step. First,"
)


@dataclass(frozen=True)
class Options:
    model: str | None = setting(None, f"The model: {MODEL_HELP}.")
    device: bool = setting(False, "Check this device on random models, in place of a model.")
    cases: int = setting(10, "With --device: how many random cases.")
    seed: int = setting(0, "With --device: the first case's number.")
    reference: str | None = setting(
        None,
        "The hub id or folder that PyTorch loads. Default: the model's own source.",
    )
    prompt: str = setting(_TEXT, "The text to compare on.")
    length: int = setting(16, "Greedy tokens to compare.")
    dtype: str = setting("float32", "dlmjax's: float32, bfloat16, fp8 or int8. PyTorch's: float32.")
    trust_remote_code: bool = setting(False, "Let the checkpoint's own code run, with your rights.")
    python: str | None = setting(
        None,
        "Another Python to run PyTorch in. Default: this one, with transformers 4.57.1 for a "
        "checkpoint's own code.",
    )


def run(options: Options) -> None:
    require(options.device != bool(options.model), "give either --model or --device")
    if options.model:
        _verify_model(options.model, options)
    else:
        _verify_device(options)


def _verify_device(options: Options) -> None:
    from dlmjax.reference.device_check import check_device

    require_count("cases", options.cases, _MOST_CASES)
    require(0 <= options.seed < 2**30, f"seed must be from 0 to {2**30 - 1}, not {options.seed}")
    seeds, failed = range(options.seed, options.seed + options.cases), []
    for seed, (has_passed, finding) in zip(seeds, check_device(seeds), strict=True):
        _print_check(has_passed, f"case {seed}", finding)
        failed += [] if has_passed else [str(seed)]
    require(
        not failed,
        f"failed cases: {', '.join(failed)}; DLMJAX_PLAIN=1 turns the fast paths off, here and in "
        "every other command",
    )
    print("Every token matches float32.")


def _verify_model(model: str, options: Options) -> None:
    from dlmjax.reference.verification import Reference, verify

    reference = Reference(options.reference, options.python, options.trust_remote_code)
    checks = verify(model, reference, options.prompt, options.length, options.dtype)
    for check in checks:
        _print_check(check.has_passed, check.name, check.finding)
    failed = [check.name for check in checks if not check.has_passed]
    require(not failed, f"{model} differs from PyTorch in its {' and '.join(failed)}")
    print(f"{model} in {options.dtype} matches PyTorch.")


def _print_check(has_passed: bool, name: str, finding: str) -> None:
    print(f"{'ok' if has_passed else 'FAILED':<7}{name:<10}{finding}", flush=True)
