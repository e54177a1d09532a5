"""`dlmjax verify`, on sound and on damaged checkpoints."""

import json
import shutil
import sys

import pytest

import dlmjax
from dlmjax.cli.main import main
from dlmjax.reference import environment
from tests.support import GOLDEN

# Dream is Qwen2 without the causal mask, so this can stand in for its own code. As the
# published code does, it uses a table entry that transformers 5 dropped.
DREAM_CODE = """
import pathlib, torch, transformers

pathlib.Path({ran!r}).touch()
transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS["default"]


class DreamConfig(transformers.Qwen2Config):
    model_type = "Dream"


class DreamModel(transformers.Qwen2ForCausalLM):
    config_class = DreamConfig

    def forward(self, ids):
        return super().forward(ids, attention_mask=torch.zeros(1, 1, ids.shape[1], ids.shape[1]))
"""

# In place of an install, this makes the transformers that is here look like the old one.
OLD_TRANSFORMERS = """
import sys
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.qwen2.modeling_qwen2 import Qwen2RotaryEmbedding
ROPE_INIT_FUNCTIONS["default"] = Qwen2RotaryEmbedding.compute_default_rope_parameters
sys.modules["transformers"].__version__ = "4.57.1"
"""


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def verdicts(capsys):
    return [line.split()[:2] for line in capsys.readouterr().out.splitlines()]


def test_a_damaged_conversion_fails_against_its_source(tmp_path, capsys):
    dlmjax.convert("small-qwen", folder := tmp_path / "converted")
    edit_config(folder, rope_theta=10_000.0)
    status = main(["verify", f"--model={folder}", "--prompt=steps to 16 from 31 8 5 2:"])
    assert status == 1
    assert verdicts(capsys) == [["ok", "tokenizer"], ["FAILED", "logits"], ["FAILED", "tokens"]]


@pytest.fixture
def dream(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(environment, "cache_folder", lambda: tmp_path / "cache")
    folder = shutil.copytree(GOLDEN / "dream", tmp_path / "dream")
    (folder / "own.py").write_text(DREAM_CODE.format(ran=str(tmp_path / "ran")))
    edit_config(folder, auto_map={"AutoConfig": "own.DreamConfig", "AutoModel": "own.DreamModel"})
    return folder


def test_trusted_code_runs_under_an_old_transformers_that_is_installed_once(
    dream, tmp_path, capsys, monkeypatch
):
    installs = []

    def install(requirements, target):
        installs.append(requirements)
        target.mkdir()
        (target / "sitecustomize.py").write_text(OLD_TRANSFORMERS)

    monkeypatch.setattr(environment, "_install", install)
    assert main(["verify", f"--model={dream}"]) == 1
    assert "--trust_remote_code" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists() and not installs
    assert main(["verify", f"--model={dream}", "--trust_remote_code"]) == 0
    assert verdicts(capsys)[:2] == [["ok", "logits"], ["ok", "tokens"]]
    assert (tmp_path / "ran").exists()
    assert environment.environment_for(None, runs_own_code=True).packages.is_dir()
    [requirements] = installs
    assert "transformers==4.57.1" in requirements


@pytest.mark.parametrize(
    ("python", "saved_by", "cause"),
    [
        (sys.executable, "4.46.2", "written for 4; leave out --python"),
        (sys.executable, "5.0.0", "KeyError: 'default'"),
        ("no-such-python", "4.46.2", "cannot run no-such-python"),
        ("", "4.46.2", "cannot install transformers==4.57.1"),
    ],
    ids=["too new", "failing import", "absent", "no index"],
)
def test_a_python_that_cannot_run_the_code_is_refused_before_any_weights_are_read(
    python, saved_by, cause, dream, tmp_path, capsys, monkeypatch
):
    for name in ("PIP_NO_INDEX", "UV_OFFLINE", "UV_NO_CACHE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.delattr(dlmjax.Model, "from_checkpoint")
    edit_config(dream, transformers_version=saved_by)
    flags = [f"--python={python}"] if python else []
    assert main(["verify", f"--model={dream}", "--trust_remote_code", *flags]) == 1
    assert cause in capsys.readouterr().err
    assert not any(path.is_dir() for path in tmp_path.glob("cache/reference/*"))
