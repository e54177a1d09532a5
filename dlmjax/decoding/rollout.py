"""The state of one diffusion rollout."""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int, UInt32

UNFILLED = -1
GIVEN = -2
"""A position that is not the rollout's to write: text that it was given, or padding."""


class Rollout(NamedTuple):
    """One slot's canvas, its progress, and the flags of `chunks.SlotState`.

    The span is the positions from the first block on. A field that a call does not need is None,
    and costs nothing.
    """

    canvas: Int[Array, "capacity"]
    """The prompt, the positions to fill, then padding."""
    prompt_length: Int[Array, ""]
    end: Int[Array, ""]
    """Where the padding begins."""
    filled_at: Int[Array, "span"]
    """The step that filled each position, or UNFILLED or GIVEN."""
    settled: Int[Array, ""]
    """How many of those are final, with no gap before them. The next is in the active block."""
    log_probs: Float[Array, "span"]
    pause_at: Int[Array, ""]
    """It pauses once this many are settled."""
    passes: Int[Array, ""]
    block_passes: Int[Array, ""]
    key: UInt32[Array, "2"]
    opening_key: UInt32[Array, "2"]
    """What `key` was when the active block opened. A fork inside the block does not change it."""
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    paused: Bool[Array, ""]
    non_finite: Bool[Array, ""]
    tail: Int[Array, ""] | None = None
    """For a `Canvas`, where in the span its given text ends. Only after it can the text end."""
    recent: Int[Array, "chunk_passes block+1"] | None = None
    """For a revising rule, a ring buffer of passes: the block's number, then its tokens after."""
    rule_state: Any = None
    """A stateful rule's. It may be large, so it stays on the device, beside the cache."""
