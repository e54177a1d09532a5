"""An experiment: named methods on one task, checked and ready to run."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.errors import require, require_choice
from dlmjax.evaluation.graph import Graph, Node, in_order
from dlmjax.evaluation.notes import record_notes
from dlmjax.evaluation.rows import Rows
from dlmjax.evaluation.runner import Models, model_groups
from dlmjax.evaluation.store import Store
from dlmjax.evaluation.timing import median_latency, time_alone
from dlmjax.files import Json, digest
from dlmjax.methods.method import Method, UnsuitableError
from dlmjax.runs.folder import Run
from dlmjax.runs.provenance import Provenance
from dlmjax.runs.records import Timing
from dlmjax.runs.summary import Matched, ModelRecord, Outcomes, Row, Summary
from dlmjax.runtime import devices
from dlmjax.settings import Running
from dlmjax.tasks.verdicts import grading_limits

Entry = tuple[str, Node, Json]
"""A row's name, its method, and any further fields of the row."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    name: str
    settings: Running
    """With every default resolved."""
    graph: Graph
    rows: Mapping[str, Method]
    inputs: Mapping[str, Method] = field(default_factory=dict)
    """Names for the stages that have no row."""
    timed: Mapping[str, Method] = field(default_factory=dict)
    """For some rows, a method whose latency is measured."""
    baseline: str | None = None
    controls: Collection[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    """Names for the models in the summary."""
    notes: Sequence[str] = ()
    extras: Mapping[str, Json] = field(default_factory=dict)
    """Further fields of some rows."""
    matched: Matched | None = None
    named_by: object = None
    """What names the default folder besides the problems and models. By default, the methods."""

    def __post_init__(self) -> None:
        require(self.rows, "there must be at least one method")
        for name, method in self.rows.items():
            require(isinstance(name, str) and name.strip(), f"{name!r} is no name for a method")
            for node in row_node(self.graph, method).lineage:
                k, pool = getattr(node.method, "k", None), _pool_size(node)
                is_over = not node.is_stored and k and pool and k > pool
                require(not is_over, f"{name} has k={k}, but its pool has only {pool} samples")
        if self.baseline is not None:
            require_choice("baseline", self.baseline, self.rows)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The nodes that keep records, each after those that it needs."""
        needed = in_order([self.graph.node(method) for method in self.rows.values()])
        return [node for node in needed if node.is_stored]

    @functools.cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """The models in use, by role."""
        used = dict.fromkeys(name for node in self.nodes for name in node.models)
        roles = {role: name for role, name in self.roles.items() if name in used}
        roles |= {name: name for name in used if name not in roles.values()}
        return {role: self.graph.setup.checkpoint(name) for role, name in roles.items()}

    def resident_models(self) -> list[list[Checkpoint]]:
        """Returns each set of models that must be in memory at once."""
        sets = [group[0].models for group in model_groups(self.nodes)]
        sets += [[each.name for each in self.checkpoints.values()]] * bool(self.timed)
        return [[*map(self.graph.setup.checkpoint, dict.fromkeys(names))] for names in sets]

    def identity(self) -> Json:
        """Returns what must match for any of a folder's records to be of this run."""
        setup, settings = self.graph.setup, self.settings
        return {
            "experiment": self.name,
            "task": setup.task.name,
            "limit": len(setup.problems),
            "seeds": list(settings.seeds),
            "dtype": settings.dtype,
            "data": digest([problem.record() for problem in setup.problems]),
        }

    def stages(self) -> dict[str, Provenance]:
        """Returns the provenance of each stage, under the name that it would like."""
        labels: dict[str, str] = {}  # By key, which all sizes of a pool share.
        for name, method in (*self.inputs.items(), *self.rows.items()):
            if (node := self.graph.node(method)).is_stored:
                labels.setdefault(node.provenance.key, name)
        stages: dict[str, Provenance] = {}
        for node in self.nodes:
            label = labels.get(node.provenance.key)
            name = label or type(node.method).__name__
            while name in stages or (not label and name in labels.values()):
                name += " "  # The folder numbers names that differ only so.
            stages[name] = replace(node.provenance, label=label)
        for name, method in self.timed.items():
            stages |= timing_stage(f"latency_{name}", [self.graph.node(method)])
        return stages

    def models(self) -> dict[str, ModelRecord]:
        return {
            role: ModelRecord(each.name, each.revision, each.digest)
            for role, each in self.checkpoints.items()
        }

    def measure(self, run: Run, models: Models, group: Sequence[Node] | None) -> None:
        """Takes any timings: before all work, and then before each group of nodes runs."""
        for name, method in self.timed.items() if group is None else ():
            stage = run.labelled(f"latency_{name}", Timing)
            time_alone(self.graph.node(method), stage, run.shard, models, self.settings)

    def entries(self, run: Run, rows: Rows) -> Iterator[Entry]:
        """Yields the summary's rows."""
        for name, method in self.rows.items():
            extras = {"is_control": name in self.controls} | self.extras.get(name, {})
            if name in self.timed:
                timings = run.labelled(f"latency_{name}", Timing)
                extras["latency"] = median_latency(list(timings), len(self.graph.setup.problems))
            yield name, self.graph.node(method), extras

    def summarise(self, run: Run, store: Store) -> tuple[Summary, list[Outcomes]]:
        """Returns the summary and each row's outcomes, or raises `IncompleteError`."""
        rows = Rows(store, self.graph.node(self.rows[self.baseline]) if self.baseline else None)
        entries = list(self.entries(run, rows))
        figures: list[Row] = [rows.row(name, node, **extras) for name, node, extras in entries]
        pools = (pool for node in self.nodes for pool in store.all_answers(node))
        kinds = {
            answer.device for pool in pools for answer in pool if answer.device and answer.cost
        }
        setup, settings = self.graph.setup, self.settings
        notes = [*self.notes, *record_notes(run, store, self.nodes, kinds)]
        summary = Summary(
            experiment=self.name,
            task=setup.task.name,
            models=self.models(),
            device=" and ".join(sorted(kinds)) or devices.name(),
            dtype=str(settings.dtype),
            seeds=list(settings.seeds),
            grading_limits=grading_limits(setup.task, settings),
            baseline=self.baseline,
            rows=figures,
            notes=notes,
            matched=self.matched,
        )
        return self.completed(summary, run, rows), [rows.outcomes(node) for _, node, _ in entries]

    def completed(self, summary: Summary, run: Run, rows: Rows) -> Summary:
        """Returns the summary with whatever this kind of experiment adds."""
        return summary


def row_node(graph: Graph, method: Method) -> Node:
    """Returns the node of a method whose answers can be graded."""
    if (node := graph.node(method)).method.writes_plans:
        raise UnsuitableError("the rollouts are plans, not programs")
    return node


def _pool_size(node: Node) -> int | None:
    """Returns the `samples` of the method that a choice or a scorer reads, if it has them."""
    if node.method.is_elementwise or not node.is_stored:
        return _pool_size(node.inputs[0])
    return getattr(node.method, "samples", None) if len(node.size) == 1 else None


def timing_stage(label: str, nodes: Sequence[Node], **settings: object) -> dict[str, Provenance]:
    """Returns the provenance of a stage that times these nodes."""
    timed = {"timed": digest([(node.provenance.key, node.size) for node in nodes])} | settings
    code = {name: value for node in nodes for name, value in node.provenance.code.items()}
    return {label: Provenance(label=label, key=digest([label, timed]), settings=timed, code=code)}
