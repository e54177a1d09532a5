"""The commands, as a user types them."""

import json
import re
import subprocess
import sys

import pytest

from dlmjax.cli.main import COMMANDS, main
from tests.support import ROOT

PUZZLE = "3__1 _42_ _31_ 4__2:"
SOLUTION = "3 2 4 1\n1 4 2 3\n2 3 1 4\n4 1 3 2\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_only_that_commands_flags(command, capsys):
    assert main([command, "--help"]) == 0
    printed = capsys.readouterr().out
    assert ("--max_k" in printed) == (command in ("compute-match", "reproduce"))
    assert ("--source" in printed) == (command == "convert")
    assert "--verbosity" not in printed


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_first_and_the_clusters_flags_last(command, capsys):
    assert main([command, "--help"]) == 0
    _, examples, *topics, _ = capsys.readouterr().out.split("\n\n")
    assert all(line.strip().startswith(f"dlmjax {command} ") for line in examples.splitlines())
    cluster = re.compile(r"^  --(?:shards?|slurm|partition|gpus|cpus|minutes|sbatch) ", re.M)
    assert not any(map(cluster.search, topics[:-1]))
    has_cluster = command in ("evaluate", "compute-match", "stitch", "reproduce")
    assert bool(cluster.search(topics[-1])) == topics[-1].startswith("Cluster:") == has_cluster


def test_only_the_command_line_can_turn_the_sandbox_off(tmp_path, capsys):
    traces = ROOT / "tests" / "cases" / "files" / "rollouts_gold_spelling.jsonl"
    flags = ["--models=small", "--task=custom", f"--rollouts={traces}", "--unsafe_no_sandbox"]
    assert main(["stitch", *flags, f"--out={tmp_path}/run"]) == 0
    saved = (tmp_path / "run" / "flags.txt").read_text()
    assert f"--rollouts={traces}\n" in saved
    assert "sandbox" not in saved + (tmp_path / "run" / "config.json").read_text()

    again = ["stitch", f"--flagfile={tmp_path}/flags.txt", f"--out={tmp_path}/again"]
    for flag in ("--unsafe_no_sandbox", "--unsafe_no_sandbox=True"):
        (tmp_path / "flags.txt").write_text(f"{saved}{flag}\n")
        for typed in ([], ["--unsafe_no_sandbox=false"], ["--nounsafe_no_sandbox"]):
            capsys.readouterr()
            assert main([again[0], *typed, *again[1:]]) == 1
            [line] = capsys.readouterr().err.splitlines()
            assert "--unsafe_no_sandbox counts only on the command line" in line
            assert not (tmp_path / "again").exists()


def test_help_imports_no_jax_and_generating_no_pytorch():
    program = f"""
import sys
from dlmjax.cli.main import main
main([]), main(["compute-match", "--help"]), main(["reproduce", "--help"])
assert "jax" not in sys.modules
assert main(["generate", "--model=small-qwen", "--prompt={PUZZLE}"]) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--model=small-dream"],
        ["--model=small-dream", "--threshold=0.9", "--block_length=32", "--cache=dual"],
    ],
)
def test_generate(flags, capsys):
    assert main(["generate", f"--prompt={PUZZLE}", *flags]) == 0
    assert capsys.readouterr().out == SOLUTION


def test_convert_then_generate_from_a_flagfile(tmp_path, capsys):
    script = ROOT / "checkpoints_convert" / "convert.py"
    subprocess.run(
        [sys.executable, script, "--source=small-qwen", f"--out={tmp_path}/m"], check=True
    )
    (tmp_path / "flags").write_text(
        f"--model={tmp_path}/m\n--prompt={PUZZLE}\n--stop=x\n--stop=4 2\n"
    )
    assert main(["generate", f"--flagfile={tmp_path}/flags"]) == 0
    assert capsys.readouterr().out == "3 2 4 1\n1 \n"


def test_benchmark(tmp_path, capsys):
    flags = ["--workloads=stitch,best-of-35", "--size=tiny", "--repeats=1", "--nopeer"]
    assert main(["benchmark", *flags, f"--json={tmp_path}/times.json"]) == 0
    assert "best-of-35" in capsys.readouterr().out
    stitch, best_of = json.loads((tmp_path / "times.json").read_text())["rows"]
    assert (stitch["tokens"], stitch["cost"]["passes"]) == (4 * 512 + 12, 4 * 96 - 3 + 12)
    assert (best_of["tokens"], best_of["cost"]["positions"]) == (35 * 64, 1024 + 35 * 63)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stich", "the command must be one of"),
        ("convert --source=small-qwen", "--out is required"),
        ("convert small-qwen", "unexpected arguments"),
        ("generate --modle=x", "Unknown command line flag 'modle'"),
        ("generate --model=nowhere --prompt=x", "not a folder, a hub id or one of small-"),
        ("generate --model=small-qwen --prompt=x --steps=3", "--steps: only for diffusion"),
        ("generate --model=small-qwen --prompt=x --length=800", "context of 768"),
        ("generate --model=small-qwen --prompt=x --dtype=int4", "dtype must be one of"),
        ("generate --model=small-dream --prompt=x --cache=dual", "with --threshold"),
        ("compute-match --task=chess", "task must be one of"),
        ("compute-match --limit=0", "limit must be"),
        ("compute-match --seeds=1,x", "--seeds must be whole numbers"),
        ("compute-match --seeds=1,1", "different numbers"),
        ("compute-match --max_k=999999", "max_k must be at most"),
        ("compute-match --top_p=2", "top_p must be"),
        ("compute-match --data=absent.jsonl", "cannot read absent.jsonl"),
        ("compute-match --limit=1 --ar_model=small-dream", "needs an autoregressive one"),
        ("stitch --models=small --task=gsm8k", "small-llada was not trained on gsm8k"),
        ("stitch --models=small --backbone=llada1.5", "no small llada1.5"),
        ("stitch --models=small --prm=small-qwen", "not a reward model"),
        ("stitch --models=small --solver=small-prm", "is a reward model"),
        ("stitch --models=small --length=50", "block_length 32 must divide length 50"),
        ("stitch --models=small --backbone=dream --cache=dual", "needs --threshold"),
        ("stitch --models=small --task=chess", "task must be one of"),
        ("stitch --models=small --task=mbpp --methods=vote", "small-llada was not trained on mbpp"),
        ("stitch --models=small --methods=rsd --draft=llada", "needs an autoregressive one"),
        ("stitch --models=small --length=768", "no problem's prompt leaves room for 768"),
        ("stitch --models=small --data=", "--data must not be empty"),
        ("compute-match --data=", "--data must not be empty"),
        ("evaluate --model=small-qwen --task=countdown4 --data=", "--data must not be empty"),
        ("grade --task=gsm8k --generations=x.csv --data=", "--data must not be empty"),
        ("reproduce --what=all --data=", "--data must not be empty"),
        ("reproduce --what=all --data=countdown=", "--data must be NAME=PATH"),
        ("stitch --shard=4/3", "--shard must be I/N"),
        ("stitch --shard=0/0", "--shard must be I/N"),
        ("stitch --partition=gpu", "--partition is only for --slurm"),
        ("stitch --slurm --shard=1/2", "--slurm takes --shards=N"),
        ("stitch --time_limit=0", "time_limit must be"),
        ("stitch --methods=best", "a method must be one of"),
        ("stitch --timed=single", "--timed is only for --latency"),
        ("stitch --latency --timed=vote", "a timed method must be one of"),
        ("reproduce", "--what must name any of all, match, stitch, match-table1"),
        ("reproduce --what=table9", "--what must be one of"),
        ("reproduce --what=all --limit=0", "limit must be"),
        ("reproduce --what=all --data=gsm8k", "--data must be NAME=PATH"),
        ("reproduce --what=all --data=countdown=absent.csv", "cannot read absent.csv"),
        ("reproduce --what=all --model=llada=x", "the model to replace must be one of"),
        ("reproduce --what=stitch-table1 --models=paper --data=mbpp=x", "mbpp_all, mbppplus"),
        ("reproduce --what=all --models=small --model=small-qwen=absent", "no model 'absent'"),
        ("evaluate --task=gsm8k", "give either --model or --script"),
        (
            "evaluate --model=small-qwen --task=countdown4 --limit=1 --top_p=0.5,0.9",
            "needs a --temp",
        ),
        ("evaluate --model=small-qwen --task=countdown4 --limit=1 --steps=4", "only for diffusion"),
        ("evaluate --script=absent.py", "cannot read absent.py"),
        ("report", "name one run folder"),
        ("report absent", "absent does not exist"),
        ("verify --model=small-qwen --reference=absent", "give the original checkpoint"),
        ("verify --model=small-dream", "brings no code for it"),
        ("verify --model=small-qwen --python=absent", "absent"),
        ("grade --task=gsm8k --generations=absent.csv", "cannot read absent.csv"),
        ("train --model=small-prm --out=x", "--start_from"),
        ("train --model=large --out=x", "model must be one of"),
        ("benchmark --workloads=slow", "a workload must be one of"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not list(tmp_path.iterdir())
