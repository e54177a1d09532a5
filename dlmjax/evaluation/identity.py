"""Describes a method's settings and code, so that equal work can be told from other work."""

import ast
import contextlib
import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from numbers import Real
from pathlib import Path, PurePath
from typing import Any

import numpy as np

import dlmjax
from dlmjax.files import digest

_PACKAGE = Path(dlmjax.__file__).parent
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# These make no record. Problems are compared by content, and verdicts are made afresh.
_NOT_RECORDING = (
    *("errors", "files", "machine", "progress", "settings", "stats", "interrupts"),
    *("evaluation.identity", "runs.folder", "runs.stage", "runs.provenance"),
    *(
        "tasks.generations",
        "tasks.data_files",
        "tasks.rows",
        "tasks.golds",
        "tasks.gym",
        "tasks.catalogue",
    ),
    *("tasks.verdicts", "evaluation.grades"),
)
_MOST_LISTED = 16
_LONGEST_TEXT = 1000
_DEEPEST = 50


class Description:
    """Turns any value into JSON, and gathers a digest of each piece of code that it meets."""

    def __init__(self) -> None:
        self.code: dict[str, str] = {}
        """By a module's path for dlmjax's own, and by name for a user's."""
        self._names: dict[object, str] = {}
        self._open: list[int] = []

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return value if len(value) <= _LONGEST_TEXT else digest(value)
        if isinstance(value, Real):  # A temperature of 1 is one of 1.0.
            return int(value) if value % 1 == 0 else float(value)  # type: ignore[call-overload]
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return type(value).__qualname__
        self._open.append(id(value))
        try:
            return self._of_compound(value)
        finally:
            self._open.pop()

    def name_of(self, definition: Any) -> str:
        """Returns a class's or a function's name, and notes its code."""
        if definition in self._names:
            return self._names[definition]
        name = self._names[definition] = definition.__qualname__
        if _is_ours(definition.__module__):
            self.code |= module_digests(definition.__module__)
        elif _is_users(definition.__module__):
            content = digest(self._of_definition(definition))
            while self.code.get(name, content) != content:  # Two lambdas share a name.
                name += "'"
            self.code[name], self._names[definition] = content, name
        return name

    def _of_compound(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
            return [self.name_of(value), self.of(cells)] if cells else self.name_of(value)
        if isinstance(value, types.MethodType):
            return self.of([value.__func__, value.__self__])
        if isinstance(value, functools.partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, types.ModuleType):
            if _is_users(value.__name__):
                own = {k: v for k, v in vars(value).items() if not k.startswith("__")}
                self.code[value.__name__] = digest(self.of(own))
            return value.__name__
        if isinstance(value, Mapping | list | tuple | Set) and _is_users(type(value).__module__):
            self.name_of(type(value))  # Such as a NamedTuple with methods
        if isinstance(value, Mapping):
            described = {str(self.of(key)): self.of(each) for key, each in value.items()}
            return described if len(described) <= _MOST_LISTED else digest(described)
        if isinstance(value, list | tuple | Set):
            items = list(map(self.of, value))
            items = sorted(items, key=repr) if isinstance(value, Set) else items
            return items if len(items) <= _MOST_LISTED else digest(items)
        if hasattr(value, "__array__"):
            array = np.ascontiguousarray(value)
            content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            return f"{array.dtype}{list(array.shape)} {hashlib.sha256(content).hexdigest()[:16]}"
        if isinstance(value, dlmjax.Model):
            return self.of([value.config, value.weights])
        return self._of_instance(value)

    def _of_instance(self, value: Any) -> Any:
        kind = type(value)
        is_library = not (_is_users(kind.__module__) or _is_ours(kind.__module__))
        # Such as jax.jit's result, a property or a static method
        for name in ("__wrapped__", "fget", "func", "pyfunc") if is_library else ():
            if callable(wrapped := getattr(value, name, None)):
                return self.of(wrapped)
        if isinstance(value, PurePath | bytes) or kind.__module__ == "re":
            return self.of(str(getattr(value, "pattern", value)) + str(getattr(value, "flags", "")))
        if is_library and " at 0x" not in (text := repr(value)):
            return self.of(text)
        # What `pickle` would save of it. One that cannot be saved, such as a lock, has its fields.
        with contextlib.suppress(Exception):
            if is_library:
                return self.of([kind.__qualname__, value.__reduce_ex__(2)[1:3]])
        slots = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
        state = slots | getattr(value, "__dict__", {})
        return {"type": self.name_of(kind)} | {key: self.of(each) for key, each in state.items()}

    def _of_definition(self, definition: Any) -> Any:
        """Describes compiled code, which a notebook's has too, and all that it names."""
        if isinstance(definition, type):
            # Python and dataclasses add the other members with such names.
            own = {
                name: each
                for name, each in vars(definition).items()
                if not name.startswith(("__", "_abc_")) or _is_written(each)
            }
            return self.of([definition.__bases__, own])
        code, scope = definition.__code__, definition.__globals__
        named = {name: scope[name] for name in _used(code, "LOAD_GLOBAL") if name in scope}
        imported = (name.partition(".")[0] for name in _used(code, "IMPORT_NAME") if name)
        found = (name for name in imported if name in sys.modules or importlib.util.find_spec(name))
        modules = [importlib.import_module(name) for name in found if _is_users(name)]
        defaults = definition.__defaults__, definition.__kwdefaults__
        return [_instructions(code, definition.__doc__), self.of([defaults, named, modules])]


@functools.cache
def module_digests(root: str, ignored: tuple[str, ...] = _NOT_RECORDING) -> dict[str, str]:
    """Returns a digest of a module of dlmjax's, and of each that it imports, however indirectly."""
    digests, waiting = {}, [root]
    while waiting:
        path = _PACKAGE.joinpath(*waiting.pop().split(".")[1:]).with_suffix(".py")
        name = path.relative_to(_PACKAGE.parent).as_posix()
        if name not in digests and path.is_file():
            digests[name], imported = _read_module(path)
            waiting += (each for each in imported if each.removeprefix("dlmjax.") not in ignored)
    return digests


@functools.cache
def _read_module(path: Path) -> tuple[str, list[str]]:
    """Returns a digest that comments, docstrings and layout do not change, and the imports."""
    tree, imported = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("dlmjax"):
            imported += [str(node.module), *(f"{node.module}.{each.name}" for each in node.names)]
    return digest(_outline(tree)), imported


def _outline(node: Any) -> Any:
    """Returns a syntax tree as lists, without the empty fields that differ between Pythons."""
    if isinstance(node, list):
        is_text = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant) for n in node]
        return [_outline(each) for each, skipped in zip(node, is_text, strict=True) if not skipped]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, each) for name, each in ast.iter_fields(node) if each not in (None, []))
    return [type(node).__name__, *([name, _outline(each)] for name, each in fields)]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "dlmjax"


def _is_users(module: str) -> bool:
    """Whether a module is a script, a notebook or a file beside them, and not a library."""
    if _is_ours(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
        return module == "__main__" or bool(file and not file.startswith(_INSTALLED))
    spec = None if "." in module else importlib.util.find_spec(module)
    return not (spec and str(spec.origin).startswith(_INSTALLED))


def _is_written(member: object) -> bool:
    """Whether it is a function that someone wrote, and not one that Python or `dataclass` made."""
    if not isinstance(member, types.FunctionType) or hasattr(member, "__wrapped__"):
        return False
    # A class's `__annotate__` holds its whole namespace, with caches that fill as it is used.
    return not {"__create_fn__", "__annotate__"} & {*member.__code__.co_qualname.split(".")}


def _used(code: types.CodeType, operation: str) -> Iterator[str]:
    """Yields the names that the code, or any inside it, uses in one kind of instruction."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == operation)
    for constant in code.co_consts:
        yield from _used(constant, operation) if isinstance(constant, types.CodeType) else ()


def _instructions(code: types.CodeType, docstring: str | None = None) -> list[object]:
    def constant(value: object) -> object:
        if isinstance(value, types.CodeType):
            return _instructions(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    constants = [constant(None if each is docstring else each) for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
