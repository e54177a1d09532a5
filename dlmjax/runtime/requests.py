"""Checks what a caller asks for, and makes a job of each sample."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlmjax.decoding.samplers import Autoregressive, Pause, Sampler
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.models.config import ModelConfig
from dlmjax.runtime.canvases import Canvas
from dlmjax.runtime.generation import Generation, Infill, Job, RolloutState

Prompt = str | Sequence[int] | np.ndarray
Draws = Sequence[tuple[int, int]]


class Request(NamedTuple):
    """A prompt or a paused generation, and the generations wanted of it."""

    prompt: Prompt | Canvas | Generation
    draws: Draws
    """A seed and a sample number for each generation. With the prompt, they fix its randomness.

    Number 0 of a paused generation is its unbroken run, whatever the seed."""
    length: int | None = None
    """For an autoregressive sampler, this request's own most new tokens, at most the sampler's."""
    after: Sequence[int] | np.ndarray | None = None
    """For an autoregressive sampler, an earlier prompt's ids and then its generation's, or `[]`.

    What this prompt shares with them is not charged again, and its own cache is kept in turn."""


def numbered_draws(names: Sequence[object], samples: int, seed: int) -> list[Draws]:
    """Returns draws for each name. A repeated one gets further samples, not the same ones again."""
    seen: Counter[object] = Counter()
    draws: list[Draws] = []
    for name in names:
        draws.append([(seed, seen[name] + sample) for sample in range(samples)])
        seen[name] += samples
    return draws


def own_length(request: Request, sampler: Sampler) -> int:
    """Returns the most new tokens of a request: its own length, or else the sampler's."""
    if request.length is None:
        return sampler.length
    require(
        isinstance(sampler, Autoregressive),
        "a request's own length needs an autoregressive sampler",
    )
    require_count("a request's length", request.length, sampler.length)
    return int(request.length)


def earlier_ids(request: Request, sampler: Sampler) -> np.ndarray | None:
    """Returns a request's `after` as an array."""
    if request.after is None:
        return None
    require(isinstance(sampler, Autoregressive), "after needs an autoregressive sampler")
    ids = np.asarray(request.after)
    is_ids = ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size)
    require(is_ids, "after must be a list of ids")
    return ids.astype(np.int32)


def checked_ids(
    prompt: Sequence[int] | np.ndarray,
    new_tokens: int,
    config: ModelConfig,
    name: str,
    label: str = "a prompt",
) -> np.ndarray:
    """Returns a prompt as int32 ids, or refuses one that the model cannot take or continue."""
    ids = np.asarray(prompt)
    require(ids.size, "a prompt must not be empty")
    require(ids.ndim == 1 and ids.dtype.kind in "iu", "a prompt must be a text or a list of ids")
    outside = ids[(ids < 0) | (ids >= config.vocab_size)]
    if outside.size:
        raise DlmjaxError(
            f"the token id {outside[0]} is outside {name}'s vocabulary of {config.vocab_size}"
        )
    require(
        len(ids) + new_tokens <= config.context,
        f"{label} of {len(ids)} tokens and {new_tokens} new ones exceed {name}'s context of "
        f"{config.context}; shorten it, or lower the length",
    )
    return ids.astype(np.int32)


def fresh_jobs(
    request: int, ids: np.ndarray, length: int, draws: Draws, pause: Pause | None
) -> list[Job]:
    """Makes a job of each draw. Its key comes from the prompt's ids, not its place in the list."""
    keys = _keys(ids.astype("<i4").tobytes(), draws)
    return [
        Job(request, sample, ids, length, key, number == 0, pause)
        for sample, (key, (_, number)) in enumerate(zip(keys, draws, strict=True))
    ]


def canvas_jobs(
    request: int, ids: np.ndarray, config: ModelConfig, name: str, draws: Draws, pause: Pause | None
) -> list[Job]:
    """Makes a job of each draw. With blanks only at its end, a canvas draws as its prompt would."""
    is_blank = ids == config.mask_id
    start = int(is_blank.argmax())
    infill = Infill(ids[start:], is_blank[start:])
    require(
        not (config.attention_block and infill.inner_blanks),
        f"{name} attends block by block, so a blank cannot see the text after it; "
        "it fills only blanks at a canvas's end",
    )
    jobs = fresh_jobs(request, ids if infill.inner_blanks else ids[:start], 0, draws, pause)
    return [job._replace(prompt=ids[:start], length=len(infill.ids), infill=infill) for job in jobs]


def forked_jobs(request: int, state: RolloutState, draws: Draws, pause: Pause | None) -> list[Job]:
    """Makes a job of each draw from a pause. All but number 0 get a key of their own."""
    job, keys = state.job, _keys(fork_point(state), draws)
    return [
        job._replace(request=request, sample=sample, key=key if number else job.key, pause=pause)
        for sample, (key, (_, number)) in enumerate(zip(keys, draws, strict=True))
    ]


def fork_point(state: RolloutState) -> bytes:
    """Names a pause by its rollout's key and its text, which grows from one pause to the next."""
    return state.job.key.astype("<u4").tobytes() + state.job.context.astype("<i4").tobytes()


def paused_state(
    paused: Generation, name: str, config: ModelConfig, sampler: Sampler
) -> RolloutState:
    """Returns a generation's state, or refuses one that this model and sampler did not pause."""
    if (state := paused.state) is None:
        raise DlmjaxError(f"only a paused generation can go on; this one ended by {paused.finish}")
    require(
        (state.model, state.config) == (name, config),
        f"a generation that {state.model} paused cannot go on with another model, such as {name}",
    )
    require(state.sampler == sampler, "a paused generation goes on with the sampler that began it")
    return state


def _keys(origin: bytes, draws: Draws) -> list[np.ndarray]:
    shared, keys = hashlib.blake2b(origin, digest_size=8), []
    for seed, number in draws:
        digest = shared.copy()
        digest.update(f"/{seed}/{number}".encode())
        keys.append(np.frombuffer(digest.digest(), "<u4"))
    return keys
