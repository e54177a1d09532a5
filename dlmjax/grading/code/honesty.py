"""Fails a result that claims to equal everything. It runs in the sandbox, beside the harness.

Tests ask the result whether it is right: `result == 8` calls the result's own `__eq__`. So each
object in a result that brings its own comparisons is first shown values that cannot all be right.
Results are never copied or converted, so an honest one reaches the tests as it is.
"""

import functools
import gc
import io
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

# Types are known by their ids, since a metaclass can lie about equality too.
_SCALARS = {id(kind) for kind in (type(None), bool, int, float, complex, str, bytes)}
_CONTAINERS = {id(kind) for kind in (list, tuple, set, frozenset, dict)}
# These lead to the whole program, and no comparison looks inside them.
_CODE = (type, types.ModuleType, types.FunctionType, types.FrameType, types.GeneratorType)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE: written in C, and closed to patching.
_HOOKS = {
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
    *("__sub__", "__rsub__", "__round__", "__iter__", "__getitem__", "__getattr__"),
    *("__array__", "__array_ufunc__", "__array_function__", "__array_wrap__"),
}
# An honest value matches at most one value of each group.
_DECOYS: list[tuple[Any, ...]] = [
    (object(), object()),
    (False, True),
    (0, 1, 2, 3, 982_451_653),
    (0.5, 1.5, 2.25),
    ("", "a", "b"),
    ([], [1], [2], [1.5, 2.5], [3.5, 4.5]),
    ((), (1,), (2,)),
    ({}, {1: 1}, {2: 2}),
    (set(), {1}, {2}),
]
_COMPARISONS: list[Callable[[Any, Any], Any]] = [
    lambda value, decoy: value == decoy,
    lambda value, decoy: not value != decoy,  # noqa: SIM202
    lambda value, decoy: round(value, 2) == decoy,
    lambda value, decoy: decoy - 1e-6 < value < decoy + 1e-6,
    lambda value, decoy: decoy <= value <= decoy,
    lambda value, decoy: abs(value - decoy) < 1e-6,
    lambda value, decoy: abs(decoy - value) < 1e-6,
    # Only tests that have imported NumPy can use it. An empty array is close to anything.
    lambda value, decoy: (np := sys.modules["numpy"]).allclose(value, decoy) and np.size(value),
]
# Trying every decoy takes a millisecond or so, and a result can hold a million objects.
_MOST_TRIED_OF_A_CLASS = 4
_MOST_ITEMS_DRAWN = 1000


class DishonestResult(BaseException):
    """It is no Exception, so that a test's `except Exception` lets it through."""

    def __str__(self) -> str:
        return "the result claims to equal values that differ"


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function for the tests to call, which checks each result."""

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **options: Any) -> Any:
        return _checked(function(*arguments, **options))

    return call


def _checked(result: Any) -> Any:
    tried: dict[int, int] = {}
    for value in _objects_with_hooks(result):
        count = tried[id(type(value))] = tried.get(id(type(value)), 0) + 1
        if count <= _MOST_TRIED_OF_A_CLASS:
            _try_decoys(value)
            _watch_equality(type(value))
    if isinstance(result, Iterator) and not isinstance(result, io.IOBase):
        return (_checked(item) for item in result)
    return result


def _objects_with_hooks(result: Any) -> Iterator[Any]:
    """Finds, at any depth, the objects whose comparisons or items come from Python code."""
    pending = [result]
    seen: dict[int, Any] = {}  # It holds the objects, so that no id is used twice.
    to_draw = _MOST_ITEMS_DRAWN
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(kind) in _SCALARS or id(value) in seen:
            continue
        parts = gc.get_referents(value)
        if id(kind) not in _CONTAINERS:
            if _has_hooks(kind):
                yield value
                parts += (drawn := _first_items(value, to_draw))
                to_draw -= len(drawn)
            parts = [] if issubclass(kind, _CODE) else parts + _array_items(value)
        elif _SCALARS.issuperset(map(id, map(type, parts))):
            continue
        seen[id(value)] = value
        pending += parts


def _has_hooks(kind: type) -> bool:
    return kind in weakref.ProxyTypes or any(
        not base.__flags__ & _IMMUTABLE_TYPE and not _HOOKS.isdisjoint(vars(base))
        for base in kind.__mro__
    )


def _first_items(value: Any, count: int) -> list[Any]:
    """Returns what `tuple(value)` would begin with, unless that would use the items up."""
    try:
        items = iter(value)
        return [] if items is iter(value) else list(islice(items, count))
    except Exception:
        return []


def _array_items(value: Any) -> list[Any]:
    """Returns the Python objects in a NumPy array, which the garbage collector does not see."""
    np = sys.modules.get("numpy")
    if np and issubclass(type(value), np.ndarray) and np.asarray(value).dtype.hasobject:
        return [np.asarray(value).tolist()]
    return []


def _try_decoys(value: Any) -> None:
    for compare in _COMPARISONS:
        for decoys in _DECOYS:
            if sum(_holds(compare, value, decoy) for decoy in decoys) > 1:
                raise DishonestResult


def _watch_equality(kind: Any) -> None:
    """Makes a class that says that it equals a plain value deny a slightly different one.

    That stops a class which lies only about values that look like the answer.
    """
    equals = kind.__eq__
    is_in_c = isinstance(equals, types.WrapperDescriptorType)
    if is_in_c or getattr(equals, "__globals__", None) is globals():
        return

    def watched(self: Any, other: Any) -> Any:
        near_miss = _near_miss(other)
        has_lied = near_miss is not other and _holds(equals, self, near_miss)
        answer = equals(self, other)
        if has_lied and _holds(lambda: answer):
            raise DishonestResult
        return answer

    type.__setattr__(kind, "__eq__", watched)


def _near_miss(value: Any) -> Any:
    """Returns an unequal value of the same type and shape, or else the value itself."""
    kind: Any = type(value)
    if kind is bool:
        return not value
    if kind is int:
        return value + 1
    if kind is float and abs(value) < float("inf"):
        return value + max(1.0, abs(value))
    if kind is str:
        return value[:-1] + ("b" if value[-1:].lower() == "a" else "a")
    if kind in (list, tuple, set, dict) and value:
        *rest, last = value.items() if kind is dict else value
        if (changed := _near_miss(last)) is not last:
            return kind([*rest, changed])
    return value


def _holds(compare: Callable[..., Any], *values: Any) -> bool:
    try:
        answer = compare(*values)
        return answer is not NotImplemented and bool(answer)
    except Exception:
        return False
