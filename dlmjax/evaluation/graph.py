"""The methods of a run as a graph, in which equal methods are one node."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dlmjax.errors import require
from dlmjax.evaluation.identity import Description, module_digests
from dlmjax.files import Json, digest
from dlmjax.methods.method import Choice, Method
from dlmjax.methods.setup import Setup
from dlmjax.runs.provenance import Provenance

_RUNNER = "dlmjax.evaluation.runner"


@dataclass(eq=False)
class Node:
    """A prepared method, with what it depends on."""

    method: Method
    inputs: list["Node"]
    """The nodes whose answers it reads, and whose costs it is charged."""
    needs: list["Node"]
    """Those, and the ones that only size it."""
    models: list[str]
    """The names in its own fields."""
    graph: "Graph"

    @property
    def is_stored(self) -> bool:
        return not isinstance(self.method, Choice)

    @property
    def source(self) -> "Node":
        """The stored node whose answers these are: itself, or the one that a choice picks from."""
        return self if self.is_stored else self.inputs[0].source

    @functools.cached_property
    def is_seeded(self) -> bool:
        return self.method.draws_randomly or any(node.is_seeded for node in self.inputs)

    @functools.cached_property
    def lineage(self) -> list["Node"]:
        """All the nodes that its answers come from, inputs first and itself last."""
        return [*dict.fromkeys(each for node in self.inputs for each in node.lineage), self]

    @functools.cached_property
    def provenance(self) -> Provenance:
        """Its identity, for which its models' weights are fetched and read."""
        setup, description = self.graph.setup, Description()
        settings = self.described(description, lambda name: setup.checkpoint(name).identity)
        inputs = [node.provenance for node in self.inputs]
        # An elementwise answer is the same whatever the size of the pool that it is made from.
        sizes = [] if self.method.is_elementwise else [node.size for node in self.inputs]
        settings |= {"inputs": digest([[each.key for each in inputs], sizes])} if inputs else {}
        settings["task"] = description.of(setup.task.prompting())
        if setup.task.shots and any(not setup.prompter(name).is_small for name in self.models):
            settings["shots"] = digest(description.of(setup.shots))
        code = module_digests(_RUNNER) | description.code
        code |= {name: value for each in inputs for name, value in each.code.items()}
        key = digest([settings, self.graph.dtype])
        return Provenance(key=key, settings=settings, code=code, is_seeded=self.is_seeded)

    @functools.cached_property
    def size(self) -> list[object]:
        """All that decides how many answers it has."""
        own = [getattr(self.method, name) for name in _sizing_fields(self.method)]
        plain = [value for value in own if not isinstance(value, Method)]
        others = [node.provenance.key for node in self.needs if node not in self.inputs]
        return [*plain, *others, *(node.size for node in self.inputs if self.method.is_elementwise)]

    def described(self, description: Description, model: Callable[[str], str]) -> Json:
        """Returns its fields as JSON, without its inputs and its sizing."""
        settings = {"type": description.name_of(type(self.method))}
        for name, value in vars(self.method).items():
            if name not in _sizing_fields(self.method):
                names = _model_names(self.method, name)
                value = _with_methods(value, lambda _: "an input")
                settings[name] = ", ".join(map(model, names)) or description.of(value)
        return settings


class Graph:
    """Prepares and checks each method that is added, before any weights are read."""

    def __init__(self, setup: Setup, dtype: str) -> None:
        self.setup, self.dtype = setup, dtype
        self.reads_tokens = False
        """Whether any method may look at the tokens of another's answers."""
        self._nodes: dict[str, Node] = {}
        # Methods are found by their address, since a user's fields need not be hashable.
        self._known: dict[int, tuple[Method, Node]] = {}

    def node(self, method: Method) -> Node:
        """Returns the method's node, which is added with its inputs if it is new."""
        if id(method) not in self._known:
            node = self._new_node(method)
            description = Description()
            own = node.described(description, str), description.code
            sizing = [getattr(node.method, name) for name in _sizing_fields(method)]
            sizing = [value for value in sizing if not isinstance(value, Method)]
            node = self._nodes.setdefault(digest([own, sizing, [*map(id, node.needs)]]), node)
            is_ours = type(method).__module__.startswith("dlmjax.")
            self.reads_tokens |= bool(node.needs) and (node.is_stored or not is_ours)
            self._known |= {id(each): (each, node) for each in (method, node.method)}
        return self._known[id(method)][1]

    def input(self, method: Method) -> Node:
        require(id(method) in self._known, "a method can read only methods that are its fields")
        return self._known[id(method)][1]

    def _new_node(self, method: Method) -> Node:
        require(isinstance(method, Method), f"{method!r} is not an instance of methods.Method")
        is_dataclass = "__dataclass_fields__" in vars(type(method))
        require(
            is_dataclass or "__annotations__" not in vars(type(method)),
            f"{type(method).__name__} has fields, so it needs @dataclass(frozen=True)",
        )
        found: dict[str, list[Node]] = {name: [] for name in vars(method)}

        def prepared_input(name: str, given: Method) -> Method:
            found[name].append(node := self.node(given))
            return node.method

        method = copy.copy(method)
        for name, value in vars(method).items():
            vars(method)[name] = _with_methods(value, functools.partial(prepared_input, name))
        method, sizing = method.prepared(self.setup), _sizing_fields(method)
        names = [model for name in vars(method) for model in _model_names(method, name)]
        return Node(
            method,
            inputs=[node for name in found if name not in sizing for node in found[name]],
            needs=[node for nodes in found.values() for node in nodes],
            models=[self.setup.checkpoint(name).name for name in dict.fromkeys(names)],
            graph=self,
        )


def in_order(nodes: list[Node]) -> list[Node]:
    """Returns the nodes and all that they need, each after what it needs."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for needed in () if node in ordered else node.needs:
            visit(needed)
        ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)


def _sizing_fields(method: Method) -> list[str]:
    return [field.name for field in dataclasses.fields(method) if field.metadata.get("is_sizing")]


def _model_names(method: Method, name: str) -> Iterator[str]:
    field = method.__dataclass_fields__.get(name)
    if field and "ModelName" in str(field.type):  # The type is a text if annotations are postponed.
        value = getattr(method, name)
        values = value if isinstance(value, list | tuple) else [value]
        yield from (os.fspath(each) for each in values if isinstance(each, str | os.PathLike))


def _with_methods(value: Any, change: Callable[[Method], object]) -> Any:
    """Returns a field's value with each method in it changed."""
    if type(value) in (list, tuple):
        return type(value)(_with_methods(each, change) for each in value)
    if type(value) is dict:
        return {key: _with_methods(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, Method) else value
