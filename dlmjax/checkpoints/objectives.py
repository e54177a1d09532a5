"""Tells dllm's MDLM models from their block-causal BD3LM twins, whose files are the same."""

import re
import warnings
from collections.abc import Sequence

from dlmjax.errors import require

OBJECTIVE_KEY = "dlmjax_objective"

_OBJECTIVE = re.compile(r"mdlm|bd3-?lm")


def require_mdlm(name: str, clues: Sequence[object]) -> None:
    """Refuses a model that the last telling clue calls BD3LM, and warns if none tells."""
    named = _OBJECTIVE.findall(" ".join(map(str, clues)).lower())
    if not named:
        warnings.warn(
            f"{name} is run as an MDLM model, with full attention, but its files cannot tell it "
            "from a block-causal BD3LM model, whose answers would be wrong. If it is MDLM, put "
            f'mdlm in its name, or "{OBJECTIVE_KEY}": "mdlm" in its config.json',
            stacklevel=2,
        )
    require(
        named[-1:] in ([], ["mdlm"]),
        f"{name} is named as a BD3LM model, which attends block by block; dlmjax runs only its "
        "MDLM twin, whose files look the same. If it is MDLM after all, end its name in mdlm",
    )
