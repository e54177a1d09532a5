"""The papers' models under short names, and the small ones that stand in for them."""

from dlmjax.errors import require

COMPUTE_MATCHING = {
    "paper": {"qwen": "Qwen/Qwen2.5-7B", "dream": "Dream-org/Dream-v0-Base-7B"},
    "small": {"qwen": "small-qwen", "dream": "small-dream"},
}
STITCHING = {
    "paper": {
        "llada": "GSAI-ML/LLaDA-8B-Instruct",
        "llada1.5": "GSAI-ML/LLaDA-1.5",
        "dream": "Dream-org/Dream-v0-Instruct-7B",
        "llada2": "inclusionAI/LLaDA2.0-mini",
        "llada2.1": "inclusionAI/LLaDA2.1-mini",
        "prm": "Qwen/Qwen2.5-Math-PRM-7B",
        "acecode": "TIGER-Lab/AceCodeRM-7B",
        "qwen": "Qwen/Qwen2.5-Math-7B-Instruct",
        "coder": "Qwen/Qwen2.5-Coder-7B-Instruct",
        "qwen3-4b": "Qwen/Qwen3-4B-Base",
        "qwen3-8b": "Qwen/Qwen3-8B-Base",
        "phi-4": "microsoft/phi-4",
        "draft": "Qwen/Qwen2.5-Math-1.5B-Instruct",
    },
    "small": {name: f"small-{name}" for name in ("llada", "dream", "prm", "qwen", "draft")},
}


def choose_models(requested: str | None) -> tuple[str, str]:
    """Returns the set of models, and why it is that one."""
    from dlmjax.runtime import devices  # Only now, so that --help does not wait for JAX.

    if requested:
        return requested, "as asked"
    if devices.has_accelerator():
        return "paper", f"since JAX sees an accelerator ({devices.name()})"
    return "small", "since JAX sees no accelerator"


def full_name(name: str, sets: dict[str, dict[str, str]], chosen: str) -> str:
    """Returns the model that a short name stands for, or any other name as it is."""
    small = ", ".join(sets["small"])
    is_known = name in sets[chosen] or name not in sets["paper"]
    require(is_known, f"there is no small {name}; use one of {small}, or --models=paper")
    return sets[chosen].get(name, name)
