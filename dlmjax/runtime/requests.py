"""Checks what a caller asks for, and makes a job of each sample."""

import hashlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlmjax.decoding.samplers import Autoregressive, Diffusion, Pause, Sampler
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import memory, planning
from dlmjax.runtime.canvases import Canvas, padded_sampler
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Generation, Infill, Job, RolloutState
from dlmjax.runtime.prompts import Prompt, PromptEncoder

Draws = Sequence[tuple[int, int]]

# Two buckets become one if that pads their slots by at most this share of the weights' bytes.
_MOST_PADDING_TO_WEIGHTS = 1 / 4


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


def make_jobs(
    index: int, request: Request, encoder: PromptEncoder, sampler: Sampler, pause: Pause | None
) -> list[Job]:
    """Returns a job for each draw of request number `index`, or refuses the request."""
    name, config, _ = encoder
    prompt, draws, after = request.prompt, request.draws, _earlier_ids(request, sampler)
    require(draws, "a request needs at least one draw")
    if isinstance(prompt, Generation):
        require(request.length is None, "a paused generation keeps the length that it began with")
        require(after is None, "a paused generation needs no after")
        return _forked_jobs(index, _paused_state(prompt, name, config, sampler), draws, pause)
    if isinstance(prompt, Canvas):
        require(request.length is None, "a canvas's blanks are its length")
        return _canvas_jobs(index, encoder.canvas_ids(prompt), config, name, draws, pause)
    length = _own_length(request, sampler)
    ids = encoder.ids(prompt, length)
    if config.mask_id is not None and config.mask_id in ids:
        message = "a prompt holds masks, which stay unfilled; to fill them, pass dlmjax.Canvas(ids)"
        warnings.warn(message, stacklevel=2)
    return [job._replace(after=after) for job in _fresh_jobs(index, ids, length, draws, pause)]


def buckets(
    engine: Engine, jobs: list[list[Job]], sampler: Sampler, batch_size: int | None
) -> list[list[list[Job]]]:
    """Groups the requests that can share a set of slots, longest prompt first."""
    # Canvases have programs of their own, for each padded length.
    kinds: dict[int | None, list[list[Job]]] = defaultdict(list)
    for own in jobs:
        if isinstance(sampler, Diffusion) and own[0].infill is not None:
            kinds[padded_sampler(sampler, own[0].length).length].append(own)
        else:
            kinds[None].append(own)
    found = []
    for padded, alike in kinds.items():
        if isinstance(sampler, Diffusion):
            prompts = [len(job.prompt) for job, *_ in alike]
            new_tokens = [padded or sampler.length] * len(alike)
        else:
            prompts = [len(job.context) for job, *_ in alike]
            new_tokens = [planning.reserved_length(job.room, sampler.length) for job, *_ in alike]
        sizes = list(map(planning.RequestSize, prompts, new_tokens, map(len, alike)))
        # A batch size may be a promise, which a merged bucket could lack the memory to keep.
        grouped = planning.request_buckets(sizes) if batch_size else _merged(engine, sampler, sizes)
        found += [[alike[at] for at in sorted(own, key=lambda at: -prompts[at])] for own in grouped]
    return found


def _merged(engine: Engine, sampler: Sampler, sizes: list[planning.RequestSize]) -> list[list[int]]:
    """Returns few buckets where passes mostly fetch the weights, which each bucket does anew."""
    config, dtype, is_diffusion = engine.config, engine.dtype, isinstance(sampler, Diffusion)
    if isinstance(sampler, Diffusion) and sampler.cache != "blocks":
        return planning.request_buckets(sizes)

    def slot_bytes(positions: int) -> int:
        full_pass = is_diffusion * memory.pass_bytes(config, dtype, positions, predicted=0)
        return memory.cache_bytes(config, dtype, positions) + full_pass

    weights = memory.weight_bytes(config, config.eight_bits or dtype) * engine.device_count
    return planning.merged_buckets(sizes, slot_bytes, _MOST_PADDING_TO_WEIGHTS * weights)


def _own_length(request: Request, sampler: Sampler) -> int:
    """Returns the most new tokens of a request: its own length, or else the sampler's."""
    if request.length is None:
        return sampler.length
    require(
        isinstance(sampler, Autoregressive),
        "a request's own length needs an autoregressive sampler",
    )
    require_count("a request's length", request.length, sampler.length)
    return int(request.length)


def _earlier_ids(request: Request, sampler: Sampler) -> np.ndarray | None:
    """Returns a request's `after` as an array."""
    if request.after is None:
        return None
    require(isinstance(sampler, Autoregressive), "after needs an autoregressive sampler")
    ids = np.asarray(request.after)
    is_ids = ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size)
    require(is_ids, "after must be a list of ids")
    return ids.astype(np.int32)


def _fresh_jobs(
    request: int, ids: np.ndarray, length: int, draws: Draws, pause: Pause | None
) -> list[Job]:
    """Makes a job of each draw. Its key comes from the prompt's ids, not its place in the list."""
    keys = _keys(ids.astype("<i4").tobytes(), draws)
    return [
        Job(request, sample, ids, length, key, number == 0, pause)
        for sample, (key, (_, number)) in enumerate(zip(keys, draws, strict=True))
    ]


def _canvas_jobs(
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
    jobs = _fresh_jobs(request, ids if infill.inner_blanks else ids[:start], 0, draws, pause)
    return [job._replace(prompt=ids[:start], length=len(infill.ids), infill=infill) for job in jobs]


def _forked_jobs(request: int, state: RolloutState, draws: Draws, pause: Pause | None) -> list[Job]:
    """Makes a job of each draw from a pause. All but number 0 get a key of their own."""
    job, keys = state.job, _keys(fork_point(state), draws)
    return [
        job._replace(request=request, sample=sample, key=key if number else job.key, pause=pause)
        for sample, (key, (_, number)) in enumerate(zip(keys, draws, strict=True))
    ]


def fork_point(state: RolloutState) -> bytes:
    """Names a pause by its rollout's key and its text, which grows from one pause to the next."""
    return state.job.key.astype("<u4").tobytes() + state.job.context.astype("<i4").tobytes()


def _paused_state(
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
