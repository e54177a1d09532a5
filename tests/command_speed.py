"""Times a whole command against its floor. The model is a checkpoint of `tests.published_shapes`.

python -m tests.command_speed grid|choices|generation MODEL GSM8K_TEST.jsonl.gz PROBLEMS
"""

import gzip
import json
import sys
import tempfile
import time
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import patch

from dlmjax import own_source
from dlmjax.benchmarks.floors import Phase, floor_seconds, measure_ceilings
from dlmjax.cli import main as cli
from dlmjax.runtime import devices, ledger
from dlmjax.runtime.batches import common_prefix
from dlmjax.runtime.model import Model
from tests.lm_eval_peer import write_tasks


class Meter:
    """Notes what models' calls needed, and where the time went."""

    def __init__(self):
        self.phases, self.seconds = [], Counter()
        load, stream, likelihood = Model.from_checkpoint, Model.stream_samples, Model.log_likelihood

        def from_checkpoint(*arguments):
            started, model = time.perf_counter(), load(*arguments)
            self.seconds["loading"] += time.perf_counter() - started
            return model

        def stream_samples(model, *arguments, **options):
            costs, started = [], clocks(model)
            for chunk in stream(model, *arguments, **options):
                costs += [each.generation.cost for each in chunk]
                yield chunk
            passes = max(cost.passes for cost in costs)
            self.note(model, started, sum(cost.flops for cost in costs), passes)

        def log_likelihood(model, pairs, **options):
            started, values = clocks(model), likelihood(model, pairs, **options)
            self.note(model, started, shared_flops(model.config, pairs), passes=1)
            return values

        spies = from_checkpoint, stream_samples, log_likelihood
        self.spying = patch.multiple(Model, **{spy.__name__: spy for spy in spies})

    def note(self, model, started, flops, passes):
        wall, compiling = (now - then for now, then in zip(clocks(model), started, strict=True))
        self.seconds.update({"compiling": compiling, "running": wall - compiling})
        self.phases.append(Phase(model.config, flops, passes))


def clocks(model):
    return time.perf_counter(), model.programs.compile_seconds


def shared_flops(config, pairs):
    """Counts the FLOPs of causal likelihoods, with every common beginning computed once."""
    sequences = sorted([*context, *rest[:-1]] for context, rest in pairs)
    new = [range(common_prefix(*two), len(two[1])) for two in pairwise([[], *sequences])]
    predicted = sum(len(rest) for _, rest in pairs)
    attended = sum(sum(own) + len(own) for own in new)
    return ledger.flops(
        config, positions=sum(map(len, new)), attended=attended, predicted=predicted
    )


def command(kind, folder, data, count):
    if kind == "grid":
        grid = "--length=128", "--steps=16,32", "--temperature=0.5,1"
        return "evaluate", "--task=gsm8k", f"--data={data}", f"--limit={count}", *grid
    with gzip.open(data) as lines:
        write_tasks(folder, list(map(json.loads, islice(lines, count))), length=128)
    tasks = {"choices": "sentences,letters", "generation": "generation"}[kind]
    return "lm-eval", f"--tasks={tasks}", f"--include_path={folder}"


def main(kind, model, data, count):
    own_source.take_snapshot()
    meter, started = Meter(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, meter.spying:
        arguments = command(kind, Path(folder), data, int(count))
        if status := cli.main([*arguments, f"--model={model}", f"--out={folder}/run"]):
            sys.exit(status)
    whole, dtype = time.perf_counter() - started, devices.resolve_dtype(None)
    ceilings = measure_ceilings(dtype)
    floor = sum(floor_seconds(phase, dtype, ceilings) for phase in meter.phases)
    parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in meter.seconds.items())
    print(f"{kind} of {count} on {devices.name()}: {whole:.1f} s, of which {parts}.")
    print(f"Running took {meter.seconds['running'] / floor:.2f} times its floor of {floor:.2f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
