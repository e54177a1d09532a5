"""`dlmjax verify --device`: its cases, and that it tells wrong tokens, crashes and hangs."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import pytest

from dlmjax.cli.main import main
from dlmjax.kernels import decode_attention, hardware
from dlmjax.reference import device_check
from dlmjax.reference.device_case import check, random_case
from tests.test_kernels import needs_gpu


@needs_gpu
def test_every_family_in_every_dtype_matches_float32():
    assert main(["verify", "--device", "--cases=35"]) == 0


def test_a_case_passes_here(capsys):
    assert main(["verify", "--device", "--cases=1", "--seed=1"]) == 0
    assert "LLaDA in bfloat16" in capsys.readouterr().out


def test_the_short_form_has_every_trait():
    described = " ".join(str(random_case(seed)) for seed in range(10))
    traits = ["Qwen", "Dream", "LLaDA 2.0", "int8", "fp8", "stops", "infilling", "paused", "batch"]
    traits += [f"cache {kind}" for kind in ("none", "prefix", "dual", "blocks")]
    assert [trait for trait in traits if trait not in described] == []


def test_attention_that_misses_one_position_fails(monkeypatch):
    def short_sighted(queries, own, *prompt):
        own = own._replace(visible=own.visible - 1 + bool(prompt))
        prompt = [each._replace(visible=each.visible - 1) for each in prompt]
        return decode_attention.plain_attention(queries, own, *prompt)

    monkeypatch.setattr(decode_attention, "choose_attention", lambda *_, **__: short_sighted)
    has_passed, finding = check(replace(random_case(0), prompts=[[1, 2, 3]], samples=1))
    assert not has_passed and "off by up to" in finding


@pytest.mark.parametrize(
    ("ending", "told"),
    [("time.sleep(60)", "it hung"), ("sys.exit('bad address')", "status 1: bad address")],
)
def test_a_hang_or_a_crash_is_told_with_its_case(ending, told, monkeypatch, capsys):
    code = f"""import sys, time; print('"a case"', flush=True); {ending}"""
    monkeypatch.setattr(device_check, "_COMMAND", [sys.executable, "-c", code])
    monkeypatch.setattr(device_check, "_HANG_SECONDS", 2)
    assert main(["verify", "--device", "--cases=1"]) == 1
    out, error = capsys.readouterr()
    assert "a case" in out and told in out and "DLMJAX_PLAIN=1" in error


@pytest.mark.parametrize(("switch", "is_fast"), [("", True), ("0", True), ("1", False)])
def test_one_switch_turns_every_kernel_off(switch, is_fast, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability="9.0")])
    monkeypatch.setenv("DLMJAX_PLAIN", switch)
    dtype = jax.numpy.bfloat16
    assert {
        hardware.has_fused_attention(128, dtype),
        hardware.has_hopper_kernels(dtype),
        hardware.has_fast_row_sums(dtype),
        hardware.has_int8_products(),
    } == {is_fast}
