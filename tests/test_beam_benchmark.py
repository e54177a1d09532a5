"""The beam workloads count what forks share once, and their floors follow from that."""

from dataclasses import replace

import pytest

from dlmjax.benchmarks.floors import Ceilings
from dlmjax.benchmarks.measure import measure
from dlmjax.benchmarks.workloads import Workload, select
from dlmjax.runtime import ledger, memory

PROBLEMS, CANDIDATES, PROMPT, STEPS = 8, 4, 160, 2


def first_steps(name, ceilings):
    [beam] = select([name], is_tiny=True)[name].calls
    beam = replace(beam, sampler=replace(beam.sampler, length=STEPS * beam.step_length))
    [row] = measure({name: Workload((beam,))}, 1, "float32", ceilings)
    assert row["tokens"] == PROBLEMS * CANDIDATES * beam.sampler.length
    return beam, row


def scoring_flops(beam):
    prompt, whole = (
        ledger.scoring_cost(beam.reward_config, PROMPT + new).flops
        for new in (0, beam.sampler.length)
    )
    return prompt + CANDIDATES * (whole - prompt)


def test_beam_llada_needs_one_full_pass_for_each_problem_and_block():
    beam, row = first_steps("beam-llada", Ceilings(flops=1e9, bytes=1e30))
    canvas, windows = PROMPT + 64, CANDIDATES * 5

    def flops(width):
        return ledger.flops(beam.config, positions=width, attended=width * canvas, predicted=32)

    needed = PROBLEMS * (STEPS * (flops(canvas) + windows * flops(32)) + scoring_flops(beam))
    assert row["cost"]["flops"] == needed
    assert row["floor_seconds"] == pytest.approx(needed / 1e9)
    written = STEPS * (canvas + windows * 32)
    assert row["cost"]["positions"] == PROBLEMS * (written + PROMPT + CANDIDATES * 64)
    assert row["cost"]["positions"] >= 0.85 * row["cost"]["computed_positions"]


def test_beam_qwen_fetches_the_weights_once_for_each_token_and_reward_pass():
    beam, row = first_steps("beam-qwen", Ceilings(flops=1e30, bytes=1e9))
    written = PROMPT + 1 + STEPS * CANDIDATES * 39
    assert row["cost"]["positions"] == PROBLEMS * (written + PROMPT + CANDIDATES * 80)
    # Both models pad the prompt to 256, and nothing is read twice.
    padding = row["cost"]["computed_positions"] - row["cost"]["positions"]
    assert padding < PROBLEMS * (2 * (256 - PROMPT) + 16)

    def fetched(config):
        return memory.weight_bytes(config, "float32") - 4 * config.vocab_size * config.width

    cached = PROBLEMS * (39 * (2 * PROMPT + 40) + STEPS * CANDIDATES * 39**2 // 2)
    weights = 80 * fetched(beam.config) + (1 + STEPS) * fetched(beam.reward_config)
    expected = weights + memory.cache_bytes(beam.config, "float32", cached)
    assert row["floor_seconds"] == pytest.approx(expected / 1e9)
