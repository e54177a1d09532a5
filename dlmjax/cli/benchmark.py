"""Times decoding on random weights at the published models' shapes.

dlmjax benchmark --workloads=greedy --size=tiny
"""

from dataclasses import dataclass

from dlmjax.errors import require_choice, require_count
from dlmjax.files import Json, user_path, write_json
from dlmjax.progress import track
from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    workloads: tuple[str, ...] = setting(
        ("standard",),
        "Names such as greedy, or the sets standard, other-shapes, features, int8 and laptop.",
    )
    size: str | None = setting(
        None, "published or tiny. Default: published if JAX sees an accelerator, else tiny."
    )
    repeats: int = setting(5, "Timed rounds a workload, after one to warm up.")
    peer: bool = setting(True, "Time transformers on the greedy and best-of workloads.")
    dtype: str | None = setting(
        None, "bfloat16 or float32. Default: bfloat16 on an accelerator, float32 on a CPU."
    )
    json: str | None = setting(None, "Also write the results to this file.")


def run(options: Options) -> None:
    from dlmjax.benchmarks import peers
    from dlmjax.benchmarks.floors import measure_ceilings
    from dlmjax.benchmarks.measure import measure
    from dlmjax.benchmarks.workloads import select
    from dlmjax.cli.console import show
    from dlmjax.reports.benchmark_table import sheet
    from dlmjax.runtime import devices

    size = options.size or ("published" if devices.has_accelerator() else "tiny")
    require_choice("size", size, ("published", "tiny"))
    require_count("repeats", options.repeats)
    require_choice("dtype", dtype := devices.resolve_dtype(options.dtype), ("bfloat16", "float32"))
    workloads = select(options.workloads, is_tiny=size == "tiny")

    print(f"Random weights at {size} shapes, {dtype} on {devices.name()}.", flush=True)
    timed = peers.time_transformers(workloads, options.repeats, dtype) if options.peer else {}
    ceilings = measure_ceilings(dtype)
    rows: list[Json] = []
    results: Json = {"device": devices.name(), "dtype": dtype, "size": size}
    results |= {"ceilings": ceilings._asdict(), "rows": rows}
    is_comparable = size == "published" and "H100" in devices.name()
    for row in track(
        measure(workloads, options.repeats, dtype, ceilings), "workloads", len(workloads)
    ):
        quoted = workloads[row["workload"]].quoted_peer if is_comparable else None
        rows.append(
            row
            | {"peer_seconds": timed.get(row["workload"], quoted), "peer_is_quoted": bool(quoted)}
        )
        if options.json:
            write_json(user_path(options.json), results)
    show(sheet(results))
