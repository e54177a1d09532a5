"""Tells dllm's MDLM models from their block-causal BD3LM twins, whose files are the same."""

import re

from dlmjax.checkpoints.sources import NOTES_FILE
from dlmjax.errors import require

_OBJECTIVE = re.compile(r"mdlm|bd3-?lm")


def require_mdlm(source: str, name: str, noted: object) -> None:
    """Refuses a model unless its `name` or its `noted` objective is MDLM, and neither is another.

    The folders above it and the model that it was trained from say nothing: both twins share them.
    """
    said = {*_OBJECTIVE.findall(name.lower())[-1:], str(noted or "").lower()} - {""}
    require(
        said,
        f"{source} is either an MDLM model or its BD3LM twin, which dlmjax does not run, and its "
        "files cannot tell which. If it is MDLM, end its folder's name in mdlm (a link will do), "
        f'or put {{"objective": "mdlm"}} in a file {NOTES_FILE} in that folder',
    )
    require(
        said == {"mdlm"},
        f"{source}'s name or {NOTES_FILE} calls it {' and '.join(sorted(said - {'mdlm'}))}. dlmjax "
        "runs only MDLM models, and not their BD3LM twins, which attend block by block",
    )
