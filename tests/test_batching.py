"""In float32 on a CPU, results do not depend on batch size, order or padding."""

import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from dlmjax import Autoregressive, DlmjaxError, Draw, Request, Stop, presets
from dlmjax.benchmarks.shapes import LLADA2_MINI, QWEN_7B
from dlmjax.decoding.fill_rules import Quota
from dlmjax.models.weights import assemble
from dlmjax.runtime import (
    autoregressive_slots,
    devices,
    diffusion_passes,
    layout_history,
    planning,
    programs,
    requests,
)
from dlmjax.runtime.diffusion_layout import lay_out
from dlmjax.runtime.diffusion_slots import DiffusionSlots
from dlmjax.runtime.engine import Engine
from tests.support import (
    MASK,
    ROOT,
    TINY,
    TINY_DIFFUSION,
    TINY_EXPERTS,
    mixed_prompts,
    outcome,
    random_model,
)

PROMPTS = mixed_prompts([3, 8, 1, 40, 6], MASK)
CONFIGS = {
    "causal": TINY,
    "llada": TINY_DIFFUSION,
    "dream": replace(TINY_DIFFUSION, shifted=True),
    "llada2": TINY_EXPERTS,
}
BLOCKS = {"length": 16, "block_length": 4, "threshold": 0.3}
CASES = {
    "greedy": ("causal", Autoregressive(length=12)),
    "sampled": ("causal", Autoregressive(length=12, draw=Draw(1.2, 0.95, 10))),
    "shared": ("causal", Autoregressive(length=5, draw=Draw(1.2))),
    "dream": ("dream", presets.dream(length=16, steps=7, temperature=0.8, top_p=0.9)),
    "dream-dual": ("dream", presets.fastdllm_dream_cached(cache="dual", **BLOCKS)),
    "llada": ("llada", presets.llada(length=16, block_length=8, steps=6, cfg_scale=1)),
    "prefix": ("llada", replace(presets.stitching(**BLOCKS | {"length": 8}), stop=Stop())),
    "dual": ("llada", replace(presets.stitching(cache="dual", **BLOCKS), stop=Stop())),
    "quota": (
        "llada",
        replace(presets.stitching(cache="dual", **BLOCKS), fill=Quota(3), stop=Stop()),
    ),
    "llada2": ("llada2", presets.llada2(temperature=0.7, **BLOCKS)),
}


@pytest.mark.parametrize("case", CASES)
def test_results_do_not_depend_on_batch_size_order_or_padding(case, monkeypatch):
    family, sampler = CASES[case]
    model = random_model(CONFIGS[family], end_ids=[5])

    def run(prompts, **options):
        results = model.generate(prompts, sampler, samples=4, seed=7, **options)
        return [[outcome(generation) for generation in samples] for samples in results]

    alone = [run([prompt], batch_size=1)[0] for prompt in PROMPTS]
    assert len({str(result) for result in alone}) > 1
    # One bucket pads all to the longest prompt; a small device runs passes over some slots only.
    monkeypatch.setattr(planning, "_LEAST_FILL", 0)
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 64)
    assert run(PROMPTS, batch_size=2) == alone
    assert run(PROMPTS[::-1], batch_size=12)[::-1] == alone


@pytest.mark.parametrize("family", CONFIGS)
def test_padding_does_not_reach_real_positions(family):
    model = random_model(CONFIGS[family])
    logits = jax.jit(
        lambda ids: assemble(model.config, model.weights).full_pass(ids, np.int32(9))[0]
    )
    [ids] = mixed_prompts([9 + 64], TINY.vocab_size)
    for padding in (1, 7, 64):
        padded = logits(np.array(ids[: 9 + padding]))
        np.testing.assert_allclose(padded[:9], logits(np.array(ids[:9])), 0, 2e-4)


def test_a_sample_is_fixed_by_its_prompt_seed_and_number():
    model, (_, sampler) = random_model(TINY), CASES["sampled"]

    def ids(prompts, **options):
        return [[g.ids for g in row] for row in model.generate(prompts, sampler, **options)]

    [four] = ids([PROMPTS[0]], samples=4, seed=1)
    assert len(set(map(tuple, four))) == 4
    assert ids([PROMPTS[0]] * 2, samples=2, seed=1) == [four[:2], four[2:]]
    assert ids([PROMPTS[0]], samples=4, seed=2) != [four]
    [(_, [third])] = model.stream([Request(PROMPTS[0], [(1, 2)])], sampler)
    assert third.ids == four[2]


def test_a_mixed_test_set_costs_few_compilations():
    model = random_model(TINY)
    model.generate(mixed_prompts(range(60, 260, 2), MASK), Autoregressive(length=2))
    assert len(model.programs) <= 9


def test_buckets_hold_every_sequence_with_bounded_padding():
    lengths = np.random.default_rng(0).integers(1, 4000, 500).tolist()
    buckets = planning.buckets(lengths)
    assert sorted(index for indices in buckets for index in indices) == list(range(500))
    assert len(buckets) <= 8
    for longest, *rest in buckets:
        assert all(0.45 * lengths[longest] - 32 <= lengths[i] <= lengths[longest] for i in rest)


def test_buckets_merge_only_where_the_padding_is_cheap():
    sizes = [planning.RequestSize(prompt, 16, 2) for prompt in (20, 400, 30, 9000)]
    assert planning.merged_buckets(sizes, int, 4 * 370) == [[3], [1], [2, 0]]
    assert planning.merged_buckets(sizes, int, 4 * 370 + 1) == [[3], [1, 2, 0]]
    sizes[0] = sizes[0]._replace(samples=64)  # The long prompt would get as many slots.
    assert planning.merged_buckets(sizes, int, 4 * 370 + 1) == [[3], [1], [2, 0]]


@pytest.mark.parametrize(
    ("longest", "batch_size", "count"), [(900, None, 1), (900, 32, 2), (4000, None, 2)]
)
def test_merging_spares_the_memory_of_long_passes_and_of_a_batch_size(longest, batch_size, count):
    engine = Engine("random", LLADA2_MINI, "bfloat16", {}, SimpleNamespace(devices=[0]))
    jobs = [[SimpleNamespace(prompt=range(n), infill=None)] for n in [longest] + [100] * 15]
    assert len(requests.buckets(engine, jobs, presets.llada2(length=256), batch_size)) == count


def test_short_blocks_of_mixed_prompts_all_run_in_the_same_passes(monkeypatch):
    plans, send = [], DiffusionSlots._send
    monkeypatch.setattr(DiffusionSlots, "_send", lambda *a: plans.append(a[1]) or send(*a))
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 256)
    monkeypatch.setattr(requests, "_MOST_PADDING_TO_WEIGHTS", 100)
    model = random_model(replace(TINY_DIFFUSION, attention_block=4))
    model.generate(mixed_prompts([1, 90, 92, 94], MASK), presets.sdar(length=8))
    kinds = [plan.shape.kind for plan in plans]
    assert kinds == sorted(kinds) and set(kinds) == {"full", "sliding"}
    assert sorted(plans[kinds.index("sliding")].rows[0]) == [0, 1, 2, 3]


def test_idle_slots_are_given_up_and_no_token_changes(monkeypatch):
    model, sampler = (
        random_model(TINY),
        Autoregressive(length=40, draw=Draw(9.0), stop=Stop(ids=[1, 2], earliest=3)),
    )
    runs = [model.generate([[3]], sampler, samples=32)[0]]
    monkeypatch.setattr(autoregressive_slots, "_PASSES_BEFORE_SHRINKING", 1)
    monkeypatch.setattr(autoregressive_slots, "_WASTE_BEFORE_SHRINKING_ON_CPU", 1)
    runs += model.generate([[3]], sampler, samples=32)
    assert list(map(outcome, runs[0])) == list(map(outcome, runs[1]))
    assert min(len(generation.ids) for generation in runs[0]) in range(4, 7)
    whole, shrunk = (sum(generation.cost.computed_positions for generation in run) for run in runs)
    assert shrunk < 0.8 * whole


@pytest.mark.parametrize(("count", "each"), [(1, 4), (2, 2), (4, 1)])
def test_one_problems_rollouts_are_spread_over_the_devices(count, each):
    programs = SimpleNamespace(devices=jax.local_devices()[:1] * count)
    engine = Engine("random", TINY_DIFFUSION, "float32", {}, programs)
    jobs = [SimpleNamespace(prompt=PROMPTS[0])] * 4
    assert lay_out(engine, CASES["dual"][1], [jobs], None, None).slots == each


def test_ever_smaller_batches_reuse_programs_until_their_waste_would_pay_for_others(monkeypatch):
    model, sampler = random_model(TINY_DIFFUSION), presets.stitching(length=4, block_length=4)
    prompts, counts = mixed_prompts([5] * 20, MASK), set()
    for count in (20, 13, 7, 2):
        borrowed = model.generate(prompts[:count], sampler)
        counts.add(len(model.programs))
    list(model.stream_samples([Request(prompts[0], [(0, 0)])], sampler, is_round=True))
    assert counts == {len(model.programs)}

    monkeypatch.setattr(layout_history, "_COMPILATION_ON_CPU", 1)
    monkeypatch.setattr(layout_history, "_COMPILATION_ON_ACCELERATOR", 1)
    for [before], [after] in zip(borrowed, model.generate(prompts[:2], sampler), strict=True):
        assert outcome(before) == outcome(after)
        assert after.cost.computed_positions < before.cost.computed_positions


def test_a_model_is_not_charged_for_waiting_behind_another(monkeypatch):
    clock = [0.0]

    def output(ready_at):
        return SimpleNamespace(block_until_ready=lambda: clock.append(ready_at))

    monkeypatch.setattr(programs, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    monkeypatch.setattr(programs, "_TIMER", programs._Timer())
    monkeypatch.setattr(programs.Programs, "start", lambda self, call, _: (call, 0.0))
    first, second = (random_model(TINY).programs for _ in range(2))
    timed = first.start_timed(output(10.0)), second.start_timed(output(11.0))
    assert [seconds.result() for _, seconds in timed] == [10, 1]


def test_samples_that_end_together_fill_every_slot(monkeypatch):
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 48)
    results = random_model(TINY).generate(
        mixed_prompts([16] * 8, MASK), Autoregressive(length=20), batch_size=4
    )
    readings, rounds = 4 * 3 * 16, 2 * 4 * 19
    assert sum(each.cost.computed_positions for [each] in results) == pytest.approx(
        readings + rounds
    )


def test_the_last_rollouts_run_in_smaller_passes_and_no_token_changes(monkeypatch):
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 64)
    model, runs = random_model(TINY_DIFFUSION, end_ids=[5]), []
    for many in (16, 17):
        monkeypatch.setattr(diffusion_passes, "_MANY_SLOTS", many)
        runs += model.generate(PROMPTS[:1], CASES["dual"][1], samples=16)
    assert list(map(outcome, runs[0])) == list(map(outcome, runs[1]))
    shrunk, whole = (sum(generation.cost.computed_positions for generation in run) for run in runs)
    assert shrunk < 0.95 * whole


def test_a_programs_first_run_is_over_before_anything_else_can_be_sent(monkeypatch):
    model, are_over = random_model(TINY_DIFFUSION), []
    start = model.programs.start

    def starting(call, related_calls=tuple):
        known, (result, started) = len(model.programs), start(call, related_calls)
        if len(model.programs) > known:
            are_over.append(all(leaf.is_ready() for leaf in jax.tree.leaves(result)))
        return result, started

    monkeypatch.setattr(model.programs, "start", starting)
    model.generate(PROMPTS[:1], CASES["quota"][1], samples=4)
    assert len(are_over) > 2 and all(are_over)


@pytest.mark.parametrize("samples", [1, 4], ids=["own-prompt", "shared-prompt"])
def test_a_requests_own_length_gives_what_that_sampler_length_gives(samples):
    model, sampler = random_model(TINY, end_ids=[5]), Autoregressive(length=12, draw=Draw(1.2))
    draws = [(7, sample) for sample in range(samples)]
    prompts, lengths = mixed_prompts([20, 24, 30, 510], MASK), [12, 1, 4, 2]
    asked = [Request(*each) for each in zip(prompts, [draws] * 4, lengths, strict=True)]
    together = dict(model.stream(asked, sampler, batch_size=4))

    def whole(generation):
        cost = replace(generation.cost, seconds=0, computed_positions=0)
        return replace(generation, cost=cost)

    for index, (prompt, length) in enumerate(zip(prompts, lengths, strict=True)):
        [alone] = model.generate([prompt], replace(sampler, length=length), samples=samples, seed=7)
        assert list(map(whole, together[index])) == list(map(whole, alone))
    assert (len(together[3][0].ids), together[3][0].finish) == (2, "length")


def test_a_long_prompt_with_a_short_length_does_not_size_the_others_slots(monkeypatch):
    layouts, lay_out = [], autoregressive_slots.lay_out
    monkeypatch.setattr(
        autoregressive_slots, "lay_out", lambda *a: layouts.append(lay_out(*a)) or layouts[-1]
    )
    monkeypatch.setattr(autoregressive_slots.AutoregressiveSlots, "run", lambda self: [])
    model, sampler = random_model(replace(TINY, context=8192)), Autoregressive(length=4096)
    short = [Request(prompt, [(0, 0)], 3996) for prompt in mixed_prompts([100] * 20, MASK)]
    list(model.stream(short, sampler))
    list(model.stream([Request([1] * 3730, [(0, 0)], 366), *short], sampler))
    alone, beside, long = layouts
    assert beside == alone and alone.groups > 1
    assert (long.groups, long.capacity) == (1, alone.capacity)


@pytest.mark.parametrize(
    ("prompts", "samples", "length", "group_size"),
    [(16, 8, 1024, 8), (2, 8, 1024, 1), (64, 8, 1024, 1), (64, 8, 64, 8), (64, 2, 64, 1)],
)
def test_long_samples_share_a_prompt_only_where_waiting_is_free(
    prompts, samples, length, group_size, monkeypatch
):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.setattr(devices, "free_bytes", lambda on: 60e9)
    programs = SimpleNamespace(devices=[0], layouts=layout_history.LayoutHistory())
    job = SimpleNamespace(context=[1] * 150, room=length, pause=None, progress=None, after=None)
    engine = Engine("shapes", QWEN_7B, "bfloat16", {}, programs)
    layout = autoregressive_slots.lay_out(engine, length, [[job] * samples] * prompts, None, None)
    assert layout.group_size == group_size


def test_other_own_lengths_need_no_other_programs():
    model, counts = random_model(TINY), set()
    for length in (200, 90, 17, 1):
        asked = [Request([1, 2], [(0, 0)], length), Request([3], [(0, 0)], 3)]
        finished = dict(model.stream(asked, Autoregressive(length=500)))
        assert [len(finished[index][0].ids) for index in (0, 1)] == [length, 3]
        counts.add(len(model.programs))
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("case", "prompt", "length", "message"),
    [
        ("greedy", [1], 13, "at most 12"),
        ("greedy", [1], 0, "1 or more"),
        ("greedy", [1] * 510, 3, "510 tokens and 3 new ones exceed"),
        ("llada", [1], 8, "needs an autoregressive sampler"),
    ],
)
def test_a_bad_own_length_is_refused(case, prompt, length, message):
    family, sampler = CASES[case]
    with pytest.raises(DlmjaxError, match=message):
        list(random_model(CONFIGS[family]).stream([Request(prompt, [(0, 0)], length)], sampler))


def test_the_documented_schedule_is_the_one_that_runs(monkeypatch, capsys):
    if devices.has_accelerator() or devices.count() > 1:
        pytest.skip("the example is for one CPU device, and no GPU")
    page = (ROOT / "docs" / "scheduler.md").read_text()
    rows, receive = [], DiffusionSlots._receive

    def receiving(slots):
        plan, _, result, _ = slots._in_flight[0]
        (kind, width, copies), [passes] = plan.shape, jax.device_get(result).unpack()[1]
        size, served = plan.size // copies, sorted(map(str, plan.rows[0]))
        cells = len(rows) + 1, f"`{kind}`", width, size, ", ".join(served), passes
        rows.append(f"| {' | '.join(map(str, cells))} |")
        receive(slots)

    monkeypatch.setattr(DiffusionSlots, "_receive", receiving)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    assert rows == re.findall(r"(?m)^\| \d+ \|(?:[^|]*\|){5}", page)
    assert f"# {capsys.readouterr().out}" in page
