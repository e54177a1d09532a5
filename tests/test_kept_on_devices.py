"""Kept caches and likelihoods on several simulated devices, against one."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from dlmjax import Autoregressive, Draw
from dlmjax.benchmarks import beams
from tests.support import ROOT, TINY, TINY_DIFFUSION, mixed_prompts, outcome, random_model


def compare_with_one_device():
    config = replace(TINY, layers=1)
    reward_config = replace(config, scores_steps=True)
    sampler = Autoregressive(length=24, draw=Draw(temperature=1.0))
    beam = beams.Beam(config, reward_config, (70, 90, 81, 75, 88), sampler, 8, candidates=4)
    models = random_model(config), random_model(reward_config)
    assert len(models[0].programs.devices) == 3
    several = beams.search(beam, *models, seed=0)
    one = beams.search(beam, *(model.on_one_device() for model in models), seed=0)
    for step, same in zip(several[1:], one[1:], strict=True):
        for forks, others in zip(step.forks, same.forks, strict=True):
            assert list(map(outcome, forks)) == list(map(outcome, others))
        for scored, other in zip(step.scored, same.scored, strict=True):
            assert scored.scores == pytest.approx(other.scores, abs=1e-5)
            assert scored.cost.flops == other.cost.flops
    # No device read a text again.
    opening, rest = beams.generation_costs(beam, several[-1])
    assert (opening + rest).computed_positions < sum(beam.prompt_lengths)
    assert sum(each.cost.computed_positions for each in several[-1].scored) < 20 * 70

    model = random_model(replace(TINY_DIFFUSION, layers=1))
    pairs = [(ids[:4], ids[4:]) for ids in mixed_prompts([12, 40, 5], 23)]
    expected = model.on_one_device().log_likelihood(pairs, draws=5)
    assert model.log_likelihood(pairs, draws=5) == pytest.approx(expected, rel=1e-5)


def test_three_devices_give_what_one_does():
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=3"
    program = f"import {__name__} as test; test.compare_with_one_device()"
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)
