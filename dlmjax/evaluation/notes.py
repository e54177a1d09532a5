"""What a reader must know beside any run's figures."""

from collections.abc import Iterator, Sequence

from dlmjax.evaluation.graph import Node
from dlmjax.evaluation.store import Store, is_too_long
from dlmjax.runs.folder import Run
from dlmjax.runs.provenance import listed


def record_notes(run: Run, store: Store, nodes: Sequence[Node], devices: set[str]) -> Iterator[str]:
    """Yields what is unusual about the records of these stored nodes."""
    setup = store.graph.setup
    if setup.files.data:
        yield f"The problems come from {setup.files.data}."
    elif len(setup.problems) == setup.task.default_limit:
        yield f"These are the first {len(setup.problems)} problems; --limit takes more or fewer."
    if setup.task.base and setup.files.data and not setup.files.base_data:
        yield "Give --base_data for the score on the base tests."
    if kept := {name: each.other_code for name, each in run.provenance.items() if each.other_code}:
        changed = listed(sorted({part for parts in kept.values() for part in parts}))
        yield f"Records in {', '.join(kept)} were kept from other code: {changed} changed."
    if len(devices) > 1:
        yield f"Records come from {' and '.join(sorted(devices))}, whose rounding and speed differ."
    if any("versions" in earlier for earlier in run.config.earlier):
        yield "Some records were made with other versions; see `earlier` in config.json."
    too_long: set[int] = set()
    for node in nodes:
        pools, name = list(store.all_answers(node)), store.name(node)
        answers = [answer for pool in pools for answer in pool]
        too_long |= {pool[0].problem for pool in pools if is_too_long(pool)}
        if unscored := sum(answer.finish == "too_long" and bool(answer.text) for answer in answers):
            yield f"{unscored} traces were too long for the reward model, and gave no evidence."
        if trimmed := sum(bool(answer.dropped) for answer in answers):
            yield f"Evidence was trimmed for {trimmed} answers of {name}; their records say how."
    if too_long:
        numbers = listed(list(map(str, sorted(too_long))))
        yield f"Too long for a model, and so not solved by the rows that use it: problem {numbers}."
