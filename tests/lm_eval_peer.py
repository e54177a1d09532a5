"""Local lm-eval tasks, and a comparison with lm-eval's own transformers model on them.

python -m tests.lm_eval_peer GSM8K_TEST.jsonl.gz [sentences] [letters] [rolling] [generation]
"""

import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support import SMOLLM


def write_task(folder, name, documents, **config):
    """Writes a task's documents and its YAML file, in which `!function` values become tags."""
    data = folder / f"{name}.jsonl"
    data.write_text("".join(json.dumps(each) + "\n" for each in documents))
    files = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
    config = {"task": name, "dataset_path": "json", "dataset_kwargs": files} | config
    text = json.dumps(config | {"dataset_name": None, "test_split": "test"})
    (folder / f"{name}.yaml").write_text(text.replace('"!function ', '!function "'))


def write_tasks(folder, problems, length):
    """Writes a task of each kind, from problems with a `question` and an `answer`."""
    prompt = "Question: {{question}}\nAnswer:"
    choice = {"output_type": "multiple_choice", "doc_to_target": 0}
    tasks = {
        "sentences": choice
        | {"doc_to_text": prompt, "doc_to_choice": [f"{n} is the answer." for n in (3, 7, 12, 90)]},
        "letters": choice
        | {
            "doc_to_text": prompt.replace("\n", "\nA. 3\nB. 7\nC. 12\nD. 90\n"),
            "doc_to_choice": list("ABCD"),
            "num_fewshot": 3,
            "fewshot_split": "test",
            "fewshot_config": {"sampler": "first_n"},
        },
        "rolling": {
            "output_type": "loglikelihood_rolling",
            "doc_to_text": "",
            "doc_to_target": "{{question}}\n{{answer}}",
        },
        "generation": {
            "output_type": "generate_until",
            "doc_to_text": prompt,
            "doc_to_target": "answer",
            "generation_kwargs": {"until": ["Question:"], "max_gen_toks": length},
        },
    }
    for name, config in tasks.items():
        write_task(folder, name, problems, **config)
    return list(tasks)


def answers(model, folder, name, **options):
    """Returns the answers to all of a task's requests, under `simple_evaluate`."""
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=folder, include_defaults=False)
    results = simple_evaluate(
        model, tasks=[name], task_manager=manager, bootstrap_iters=0, **options
    )
    return [each for sample in results["samples"][name] for own in sample["resps"] for each in own]


def peer(**options):
    from lm_eval.models.huggingface import HFLM

    return HFLM(SMOLLM, dtype="float32", device="cpu", **options)


def main(data, *names):
    """Compares the two on the tasks that are named, or else on all four."""
    import jax
    from lm_eval import evaluator
    from lm_eval.tasks import TaskManager

    from dlmjax.lm_eval import DlmjaxLM

    evaluator.add_env_info = lambda results: None  # It runs pip, which would be timed.
    jax.config.update("jax_enable_compilation_cache", False)  # So that the first run is cold.
    problems = [json.loads(line) for line in gzip.open(data)][:32]  # noqa: SIM115
    ours = DlmjaxLM(SMOLLM, dtype="float32")
    programs, single, batched = ours.model.programs, peer(), peer(batch_size=16)
    precise = peer(softmax_dtype="float64")
    sides = {"dlmjax": ours, "batch 1": single, "dlmjax again": ours, "batch 16": batched}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        every = write_tasks(folder, problems, length=48)
        for name in names or every:
            # Or the first side would pay for lm-eval's imports, and for reading the task's data.
            TaskManager(include_path=folder, include_defaults=False).load([name])
            found = {}
            for side, model in sides.items():
                wall, cpu = time.perf_counter(), time.process_time()
                compiled = programs.compile_seconds
                found[side] = answers(model, folder, name)
                print(
                    f"{name}, {side}: {time.perf_counter() - wall:.1f} s "
                    f"({programs.compile_seconds - compiled:.1f} compiling), "
                    f"{time.process_time() - cpu:.1f} s of CPU, load {os.getloadavg()[0]:.1f}",
                    flush=True,
                )
            mine, theirs = np.array(found["dlmjax"]), np.array(found["batch 1"])
            if name == "generation":
                print(f"{name}: {(mine == theirs).sum()} of {len(mine)} texts are equal")
            else:
                exact = np.array(answers(precise, folder, name))
                print(
                    f"{name}: the largest difference is {np.abs(mine - theirs).max():.1e}, "
                    f"or {np.abs(mine - exact).max():.1e} with a float64 softmax, which moves "
                    f"transformers' own by {np.abs(theirs - exact).max():.1e}"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
