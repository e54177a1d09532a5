"""A roofline model: the device's ceilings, and the least time that they allow for a call."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.benchmarks import beams
from dlmjax.benchmarks.choices import Choices
from dlmjax.benchmarks.workloads import Call
from dlmjax.decoding.samplers import Diffusion
from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import devices, ledger, memory
from dlmjax.runtime.slots import Generation


class Ceilings(NamedTuple):
    """The most FLOPs that a device does in a second, and the most bytes that it fetches."""

    flops: float
    bytes: float


class Phase(NamedTuple):
    """Passes of one kind. Arithmetic and fetching can overlap within a phase, not across two."""

    flops: float
    passes: int
    """In sequence, each of which fetches the weights."""
    cached_positions: int = 0


def measure_ceilings(dtype: str) -> Ceilings:
    """Times each ceiling over a second of work, since a GPU slows once it draws its full power."""
    side = 8192 if devices.has_accelerator() else 1024
    matrix = jax.random.normal(jax.random.key(0), (side, side), memory.activation_dtype(dtype))
    flops = 2 * side**3 / _seconds_each(jax.jit(lambda x: x @ x), matrix)
    if devices.has_accelerator():
        array = jnp.arange(2**30, dtype=jnp.int32)
        return Ceilings(flops, 2 * array.nbytes / _seconds_each(jax.jit(lambda x: x + 1), array))
    # On a CPU a copy would time the faults of its fresh pages.
    array = jnp.ones((2**15, 2**12), jnp.float32)
    return Ceilings(flops, array.nbytes / _seconds_each(jax.jit(lambda x: x @ x[0]), array))


def floor_seconds(
    call: Call, results: Sequence[Sequence[Generation]], dtype: str, ceilings: Ceilings
) -> float:
    """Returns the least time for a call's needed work: each phase's arithmetic or fetching."""
    return _seconds(call.config, _phases(call, results), dtype, ceilings)


def choices_floor_seconds(choices: Choices, dtype: str, ceilings: Ceilings) -> float:
    """Returns the least time for likelihoods, whose passes do not wait for one another."""
    return _seconds(choices.config, [Phase(choices.needed_flops(), 1)], dtype, ceilings)


def beam_floor_seconds(
    beam: beams.Beam, steps: Sequence[beams.Step], dtype: str, ceilings: Ceilings
) -> float:
    """Returns the least time for a search, each of whose steps waits for the one before.

    A step is a first pass for each problem, the later passes of all its candidates, and a reward
    pass over their new tokens. Candidates fetch the cache that they share once.
    """
    writing, scoring = [], []
    for step in steps:
        scoring.append(Phase(sum(each.cost.flops for each in step.scored), 1))
        if not step.forks:
            continue
        opening, rest = beams.generation_costs(beam, step)
        candidates = sum(map(len, step.forks))
        later_passes = rest.passes // candidates
        if isinstance(beam.sampler, Diffusion):
            cached = later_passes * sum(map(beam.sampler.end, beam.prompt_lengths))
        else:
            written = sum(len(parent.ids) for parent in step.parents if parent)
            cached = later_passes * (sum(beam.prompt_lengths) + written)
            cached += candidates * later_passes**2 // 2
        writing += [Phase(opening.flops, 1), Phase(rest.flops, later_passes, cached)]
    by_model = (beam.config, writing), (beam.reward_config, scoring)
    return sum(_seconds(config, phases, dtype, ceilings) for config, phases in by_model)


def _seconds(config: ModelConfig, phases: Sequence[Phase], dtype: str, ceilings: Ceilings) -> float:
    weights = memory.weight_bytes(config, config.eight_bits or dtype)
    weights -= _embedding_bytes(config, dtype)
    # Tensor cores multiply eight-bit numbers twice as fast.
    rate = ceilings.flops * (2 if config.eight_bits else 1)
    return sum(
        max(
            flops / rate,
            (passes * weights + memory.cache_bytes(config, dtype, cached)) / ceilings.bytes,
        )
        for flops, passes, cached in phases
    )


def _phases(call: Call, results: Sequence[Sequence[Generation]]) -> list[Phase]:
    """Splits a call's needed work into its prefills or full passes, and the rest."""
    if call.sampler is None:
        costs = (ledger.scoring_cost(call.config, length) for length in call.prompt_lengths)
        return [Phase(sum(cost.flops for cost in costs), 1)]
    rows = [(p, each) for p, row in zip(call.prompt_lengths, results, strict=True) for each in row]
    total, longest = sum(each.cost.flops for _, each in rows), max(g.cost.passes for _, g in rows)
    if not isinstance(call.sampler, Diffusion):
        prefill = sum(each.cost.prompt_flops for _, each in rows)
        cached = sum(len(each.ids) ** 2 // 2 for _, each in rows)
        cached += sum(
            p * max(len(g.ids) for g in row)
            for p, row in zip(call.prompt_lengths, results, strict=True)
        )
        return [Phase(prefill, 1), Phase(total - prefill, longest - 1, cached)]
    sampler = call.sampler
    if sampler.cache in ("none", "blocks"):
        return [Phase(total, longest)]
    blocks = [ceil_div(len(each.ids), sampler.block) for _, each in rows]
    opening, cached = 0.0, 0
    for (prompt, each), opened in zip(rows, blocks, strict=True):
        full_passes = opened - (each.cost.steps > each.cost.passes)
        opening += each.cost.flops * full_passes * sampler.end(prompt) / max(each.cost.positions, 1)
        cached += (each.cost.passes - full_passes) * sampler.end(prompt)
    return [Phase(opening, max(blocks)), Phase(total - opening, longest - max(blocks), cached)]


def _embedding_bytes(config: ModelConfig, dtype: str) -> int:
    """Returns the bytes of the embedding that a pass does not fetch: none if it is the head too."""
    return 0 if config.tied_head else config.vocab_size * config.width * jnp.dtype(dtype).itemsize


def _seconds_each(function: Callable[[Any], Any], argument: Any) -> float:
    function(argument).block_until_ready()
    rounds, started = [], time.perf_counter()
    while time.perf_counter() - started < 1.5:
        before = time.perf_counter()
        for _ in range(16):
            result = function(argument)
        result.block_until_ready()
        rounds.append((time.perf_counter() - before) / 16)
    return float(np.median(rounds))
