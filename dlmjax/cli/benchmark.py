"""Times decoding on random weights at the published models' shapes."""

from dataclasses import dataclass
from pathlib import Path

from dlmjax.errors import require_choice, require_count
from dlmjax.files import write_json
from dlmjax.progress import track
from dlmjax.settings import DTYPE_HELP, setting


@dataclass(frozen=True)
class Options:
    workloads: tuple[str, ...] = setting(
        (),
        "Any of explore-prefix, explore-dual, stitch, stitch-prefix, greedy, best-of-35, dream. "
        "Default: all.",
    )
    size: str | None = setting(
        None, "published or tiny. Default: published if JAX sees an accelerator, else tiny."
    )
    repeats: int = setting(5, "Timed calls a workload, after one to warm up.")
    dtype: str | None = setting(None, DTYPE_HELP)
    json: str | None = setting(None, "Also write the results to this file.")


def run(options: Options) -> None:
    from dlmjax.benchmarks.measure import measure
    from dlmjax.benchmarks.workloads import WORKLOADS
    from dlmjax.cli.console import show
    from dlmjax.reports.benchmark_table import render
    from dlmjax.runtime import devices

    size = options.size or ("published" if devices.has_accelerator() else "tiny")
    require_choice("size", size, ("published", "tiny"))
    require_count("repeats", options.repeats)
    workloads = {}
    for name in options.workloads or WORKLOADS:
        require_choice("a workload", name, WORKLOADS)
        workloads[name] = tuple(
            call.shrunk() if size == "tiny" else call for call in WORKLOADS[name]
        )
    dtype = devices.resolve_dtype(options.dtype)

    print(f"Random weights at {size} shapes, {dtype} on {devices.name()}.", flush=True)
    rows = list(track(measure(workloads, options.repeats, dtype), "workloads", len(workloads)))
    show(render(rows))
    if options.json:
        results = {"device": devices.name(), "dtype": dtype, "size": size, "rows": rows}
        write_json(Path(options.json).expanduser(), results)
