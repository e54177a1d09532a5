"""Where test data lives, and helpers that several test files share."""

import gzip
import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
GOLDEN = Path(os.environ.get("DLMJAX_GOLDEN") or ROOT / "tests" / "golden")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reference(relative):
    """A file of other people's that is not part of this repository."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"the reference file ../shared/{relative} is absent")
    return path


def reference_rows(relative):
    with gzip.open(reference(relative)) as lines:
        return [json.loads(line) for line in lines]


def outcome(generation):
    """All of a generation that must not depend on how it was batched."""
    cost = generation.cost
    return generation.text, generation.ids, generation.fill_order, cost.steps, cost.flops
