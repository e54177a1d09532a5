"""What the two loops share: the roles of tokens, and when the device hands back to the host."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

# The most passes in a chunk. It bounds how long Ctrl-C, a progress line or a record can wait.
MAX_PASSES = 64
# Idle slots waste this share of a pass at most; handing back sooner would cost more round trips.
WAITING_SHARE = 1 / 8


class TokenRoles(NamedTuple):
    """What each token of the vocabulary means to a loop. Traced, so stops need no compilation."""

    allowed: Bool[Array, "vocab"]
    """All but the mask and the rows that stand for no text."""
    ends_text: Bool[Array, "vocab"]
    ends_work: Bool[Array, "vocab"]
    """Those that end the text, unless the sampler goes on to its full length."""
    may_stop: Bool[Array, "vocab"]
    """Tokens that could complete a stop string; only the host can tell if they do."""
    may_pause: Bool[Array, "vocab"]
    """The same for a pause string. A slot that writes one waits for the host to tell."""
    earliest_end: Int[Array, ""]

    def allowed_at(self, index: Int[Array, ""]) -> Bool[Array, "vocab"]:
        """Returns the tokens that may be drawn as new token number `index`."""
        return self.allowed & ~(self.ends_text & (index < self.earliest_end))


class SlotState(Protocol):
    """What the host needs of a loop's state, which is small enough to fetch after every chunk."""

    @property
    def live(self) -> Any: ...

    @property
    def needs_check(self) -> Any:
        """Whether a token that may complete a stop string has come since the host last looked."""

    @property
    def paused(self) -> Any:
        """Whether it is not live only because it has, or may have, reached its pause."""

    @property
    def non_finite(self) -> Any: ...


def repeat[State: SlotState, Carried](
    step: Callable[[State, Carried], tuple[State, Carried]],
    is_running: Callable[[State], Bool[Array, "slots"]],
    state: State,
    cache: Carried,
) -> tuple[State, Carried, Int[Array, ""]]:
    """Steps until enough slots wait for the host, and counts the passes."""
    started = is_running(state)

    def goes_on(carry: tuple[State, Carried, Array]) -> Array:
        state, _, passes = carry
        running = is_running(state)
        waiting = started & (~running | state.needs_check)
        return (passes < MAX_PASSES) & running.any() & (waiting.mean() < WAITING_SHARE)

    def advance(carry: tuple[State, Carried, Array]) -> tuple[State, Carried, Array]:
        state, cache, passes = carry
        return *step(state, cache), passes + 1

    return jax.lax.while_loop(goes_on, advance, (state, cache, jnp.int32(0)))


def select[Tree](condition: Bool[Array, ""], chosen: Tree, otherwise: Tree) -> Tree:
    """Applies `jnp.where` to every leaf of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def take[Tree](slots: Tree, rows: Int[Array, "rows"]) -> Tree:
    """Gathers `rows` of every leaf."""
    return jax.tree.map(partial(_read, rows), slots)


def store[Tree](slots: Tree, rows: Int[Array, "rows"] | None, fresh: Tree) -> Tree:
    """Writes `fresh` at the start of `rows`. Rows past the last slot are dropped."""
    return jax.tree.map(partial(_write, rows), slots, fresh)


@jax.jit
def _read(rows: Array, field: Array) -> Array:
    return field[rows]


@jax.jit  # Every layer's cache has one shape, which is then traced once.
def _write(rows: Array | None, old: Array, new: Array) -> Array:
    if rows is None:
        return jax.lax.dynamic_update_slice(old, new, [0] * old.ndim)
    return old.at[rows, *map(slice, new.shape[1:])].set(new, mode="drop", unique_indices=True)


def step_key(key_data: Array, step: Array | int) -> Array:
    """Returns a step's key, which depends on the sample and never on its slot or batch."""
    return jax.random.fold_in(jax.random.wrap_key_data(key_data, impl="threefry2x32"), step)
