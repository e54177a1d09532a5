"""`dlmjax verify`, on sound and on damaged checkpoints."""

import json
import shutil

import dlmjax
from dlmjax.cli.main import main
from tests.support import GOLDEN

# Dream is Qwen2 without the causal mask, so this can stand in for its own code.
DREAM_CODE = """
import pathlib, torch, transformers

pathlib.Path({ran!r}).touch()


class DreamConfig(transformers.Qwen2Config):
    model_type = "Dream"


class DreamModel(transformers.Qwen2ForCausalLM):
    config_class = DreamConfig

    def forward(self, ids):
        return super().forward(ids, attention_mask=torch.zeros(1, 1, ids.shape[1], ids.shape[1]))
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


def test_a_checkpoints_own_code_runs_only_when_trusted(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, ran = shutil.copytree(GOLDEN / "dream", tmp_path / "dream"), tmp_path / "ran"
    (folder / "own.py").write_text(DREAM_CODE.format(ran=str(ran)))
    edit_config(folder, auto_map={"AutoConfig": "own.DreamConfig", "AutoModel": "own.DreamModel"})
    assert main(["verify", f"--model={folder}"]) == 1
    assert "--trust_remote_code" in capsys.readouterr().err
    assert not ran.exists()
    assert main(["verify", f"--model={folder}", "--trust_remote_code"]) == 0
    assert verdicts(capsys)[:2] == [["ok", "logits"], ["ok", "tokens"]]
    assert ran.exists()
