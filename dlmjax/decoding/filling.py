"""What a diffusion pass does with its logits: it proposes tokens, and writes those a rule picks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.decoding import chunks, tracing
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.confidences import Proposal
from dlmjax.decoding.draws import log_probability
from dlmjax.decoding.fill_rules import Block, Choice, Schedule
from dlmjax.decoding.rollout import GIVEN, UNFILLED, Rollout
from dlmjax.decoding.samplers import Diffusion
from dlmjax.decoding.stateful_rules import RevisingRule, Revision, StatefulRule
from dlmjax.errors import require
from dlmjax.kernels.arrays import ceil_div

# A long block's tokens are drawn in runs of this many. Shorter ones would leave a GPU idle.
_ROWS_AT_ONCE = 128


class _Change(NamedTuple):
    """What a pass does to the active block."""

    write: Choice
    mask: Choice | None
    is_block_done: Bool[Array, ""]
    rule_state: Any


def active_block(sampler: Diffusion, rollout: Rollout) -> Int[Array, ""]:
    """Returns the active block's number. A finished rollout's is 0, to keep indices in range."""
    return rollout.settled % sampler.span // sampler.block


def rule_state_shapes(sampler: Diffusion, vocab_size: int) -> Any:
    """Returns the shapes of one rollout's rule state, or None if its rule has none."""
    if not isinstance(rule := sampler.fill, StatefulRule):
        return None

    def start() -> Any:
        flags, tokens = jnp.zeros(sampler.block, bool), jnp.zeros(sampler.block, jnp.int32)
        logits = jnp.zeros((sampler.block, vocab_size))
        block = Block(flags, logits[:, 0], tokens[0], jax.random.key(0), tokens, tokens, flags)
        return rule.start(block._replace(logits=logits, next_logits=logits))

    return jax.eval_shape(start)


@partial(jax.jit, static_argnums=(0, 1))  # Passes of every width share one trace of it.
def fill(
    sampler: Diffusion,
    mask_id: int,
    numbers: list[Array],
    roles: TokenRoles,
    rollout: Rollout,
    logits: Float[Array, "rows vocab"],
) -> Rollout:
    """Advances a rollout by a pass. The logits are its active block's, then perhaps the next's."""
    sampler = tracing.join(sampler, numbers)
    number, origin = active_block(sampler, rollout), sampler.origin(rollout.prompt_length)
    offsets = number * sampler.block + jnp.arange(sampler.block)
    opening_key = jnp.where(rollout.block_passes == 0, rollout.key, rollout.opening_key)
    rollout = rollout._replace(opening_key=opening_key)
    block, log_probs, non_finite = _propose_block(sampler, roles, rollout, offsets, logits)
    change = _apply_rule(sampler, rollout, block)

    def write(array: Array, at: Array, values: Array, masked_value: int = 0) -> Array:
        values = jnp.where(change.write, values, array[at])
        values = values if change.mask is None else jnp.where(change.mask, masked_value, values)
        return array.at[at].set(values, unique_indices=True)

    canvas = write(rollout.canvas, origin + offsets, block.proposed, mask_id)
    filled_at = write(rollout.filled_at, offsets, _step(sampler, rollout, block), UNFILLED)
    settled = jnp.min(jnp.arange(sampler.span), where=filled_at == UNFILLED, initial=sampler.span)
    recent = rollout.recent
    if recent is not None:  # No token is final until the rule is done with its block.
        settled = jnp.where(change.is_block_done, settled, rollout.settled)
        row = jnp.append(number, canvas[origin + offsets])
        recent = recent.at[rollout.passes % len(recent)].set(row)
    advanced = rollout._replace(
        canvas=canvas,
        filled_at=filled_at,
        settled=settled,
        log_probs=write(rollout.log_probs, offsets, log_probs),
        passes=rollout.passes + 1,
        block_passes=jnp.where(change.is_block_done, 0, rollout.block_passes + 1),
        non_finite=non_finite,
        recent=recent,
        rule_state=change.rule_state,
    )
    may_end = jnp.array(True) if sampler.end_check == "pass" else change.is_block_done
    if sampler.end_check == "end_token":
        may_end |= jnp.any(change.write & roles.ends_work[block.proposed])
    return _with_flags(sampler, roles, advanced, rollout.settled, may_end)


def _propose_block(
    sampler: Diffusion, roles: TokenRoles, rollout: Rollout, offsets: Array, logits: Array
) -> tuple[Block, Float[Array, "block"], Bool[Array, ""]]:
    """Returns the rule's view, the proposals' log-probabilities, and whether any is not finite."""
    logits, next_logits = jnp.split(logits, 2) if sampler.looks_ahead else (logits, None)
    positions = sampler.origin(rollout.prompt_length) + offsets
    masked, given = rollout.filled_at[offsets] == UNFILLED, rollout.filled_at[offsets] == GIVEN
    indices, size = positions - rollout.prompt_length, None
    if rollout.tail is not None:
        indices = jnp.cumsum(rollout.filled_at != GIVEN)[offsets] - 1
        size = jnp.sum(~given | (positions < rollout.prompt_length))

    keys = jax.random.split(chunks.step_key(rollout.key, 2 * rollout.passes), (sampler.block, 2))
    propose = jax.vmap(partial(_propose, sampler, roles))
    if type(sampler.fill).__call__ is Schedule.__call__ and sampler.block >= 2 * _ROWS_AT_ONCE:
        # That rule reads only the masked positions, which on average are half of the block.
        propose = partial(_only_where, masked & rollout.live, propose)
    tokens, confidence, log_probs, non_finite = propose(logits, keys, indices)
    if sampler.defer_end:
        is_end = roles.ends_text[tokens]
        confidence = jnp.where(is_end & jnp.any(masked & ~is_end), -jnp.inf, confidence)
    block = Block(
        masked=masked,
        confidence=confidence,
        passes=rollout.block_passes,
        key=chunks.step_key(rollout.opening_key, 2 * active_block(sampler, rollout) + 1),
        tokens=rollout.canvas[positions],
        proposed=tokens,
        given=given,
        logits=logits,
        next_logits=next_logits,
        blanks=size,
        blocks=_block_count(sampler, rollout) if sampler.uneven else None,
    )
    return block, log_probs, non_finite.any() | jnp.any(masked & jnp.isnan(confidence))


def _block_count(sampler: Diffusion, rollout: Rollout) -> Int[Array, ""] | int:
    """Counts a rollout's blocks, as a plain number where all rollouts have as many."""
    if sampler.from_start:
        return ceil_div(rollout.end, sampler.block)
    if rollout.tail is None or sampler.block_length is None:
        return sampler.span // sampler.block
    return ceil_div(rollout.end - rollout.prompt_length, sampler.block)


def _propose(
    sampler: Diffusion, roles: TokenRoles, logits: Array, keys: Array, index: Array
) -> tuple[Array, Array, Array, Array]:
    """Returns a drawn token, its confidence and log-probability, and if any logit is not finite."""
    draw_key, confidence_key = keys
    token = sampler.draw.sample(logits, draw_key, roles.allowed_at(index))
    proposal = Proposal(token, logits, sampler.draw.probabilities(logits), confidence_key)
    non_finite = ~jnp.isfinite(logits).all()
    return token, sampler.confidence(proposal), log_probability(logits, token), non_finite


def _only_where(is_wanted: Bool[Array, "rows"], function: Callable[..., Any], *rows: Array) -> Any:
    """Applies a function to the wanted rows, a run at a time. Others' results may be left at 0."""
    order = jnp.argsort(~is_wanted)

    def apply(number: Array, results: Any) -> Any:
        run = jax.lax.dynamic_slice_in_dim(order, number * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
        return chunks.store(results, run, function(*chunks.take(rows, run)))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *rows))
    return jax.lax.fori_loop(0, ceil_div(is_wanted.sum(), _ROWS_AT_ONCE), apply, zeros)


def _apply_rule(sampler: Diffusion, rollout: Rollout, block: Block) -> _Change:
    """Asks the rule, and amends its answer so that the rollout ends and given text stays."""
    rule, state = sampler.fill, None
    if isinstance(rule, StatefulRule):
        answer, state = _call_with_state(rule, rollout, block)
    else:
        answer = rule(block)
    name = type(rule).__name__
    if isinstance(rule, RevisingRule):
        require(isinstance(answer, Revision), f"{name} must return a Revision and its state")
        return _revise(block, answer, rule.max_passes(sampler.block), state)
    require(
        not isinstance(answer, tuple),
        f"{name} must derive from StatefulRule to carry state, or from RevisingRule to revise",
    )
    require(
        jnp.result_type(answer) == jnp.bool_ and jnp.shape(answer) in {(), block.masked.shape},
        f"{name} must return a boolean for each position of the block, as block.best(1) does",
    )
    chosen = block.masked & answer
    chosen = jnp.where(chosen.any(), chosen, block.best(1))
    return _Change(chosen, None, ~jnp.any(block.masked & ~chosen), state)


def _call_with_state(rule: StatefulRule, rollout: Rollout, block: Block) -> tuple[Any, Any]:
    before = chunks.select(rollout.passes == 0, rule.start(block), rollout.rule_state)
    result, name = rule(block, before), type(rule).__name__
    require(type(result) is tuple and len(result) == 2, f"{name} must return its state too")
    answer, after = result
    given, returned = (
        jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", state)
        for state in (before, after)
    )
    require(
        given == returned,
        f"{name}'s state must keep the shapes and types of its start's {given}, not {returned}",
    )
    return answer, after


def _revise(block: Block, revision: Revision, max_passes: int, state: Any) -> _Change:
    """Follows a revision, but in a block's last pass it masks nothing and fills every mask."""
    is_last = block.passes + 1 >= max_passes
    mask = ~block.given & ~is_last & revision.mask
    is_new = block.masked | (block.proposed != block.tokens)
    write = ~block.given & ~mask & is_new & (revision.write | (block.masked & is_last))
    has_masks = jnp.any(mask | (block.masked & ~write))
    return _Change(write, mask, ~has_masks & (is_last | revision.done), state)


def _step(sampler: Diffusion, rollout: Rollout, block: Block) -> Int[Array, ""]:
    """Returns the number of this pass's step. A schedule counts steps that fill nothing too."""
    if not isinstance(sampler.fill, Schedule):
        return rollout.passes
    earlier = active_block(sampler, rollout)
    if rollout.tail is not None:  # A block with no blanks takes no steps.
        has_blanks = jnp.any(rollout.filled_at.reshape(-1, sampler.block) != GIVEN, axis=1)
        earlier = jnp.cumsum(has_blanks)[earlier] - 1
    return earlier * sampler.fill.steps + sampler.fill.current_step(block)


def _with_flags(
    sampler: Diffusion, roles: TokenRoles, rollout: Rollout, was_settled: Array, may_end: Array
) -> Rollout:
    """Notes whether the settled text ends the rollout, pauses it, or needs the host's check."""
    origin, offsets = sampler.origin(rollout.prompt_length), jnp.arange(sampler.span)
    tokens = jax.lax.dynamic_slice_in_dim(rollout.canvas, origin, sampler.span)
    is_text = (offsets < rollout.settled) & (rollout.filled_at != GIVEN)
    is_new = is_text & (offsets >= was_settled)
    is_in_tail = is_text if rollout.tail is None else is_text & (offsets >= rollout.tail)
    has_ended = may_end & jnp.any(is_in_tail & roles.ends_work[tokens])
    goes_on = (rollout.settled < sampler.span) & ~has_ended & ~rollout.non_finite
    pauses = (rollout.settled >= rollout.pause_at) | jnp.any(is_new & roles.may_pause[tokens])
    return rollout._replace(
        live=goes_on & ~pauses,
        paused=goes_on & pauses,
        needs_check=rollout.needs_check | jnp.any(is_new & is_in_tail & roles.may_stop[tokens]),
    )
