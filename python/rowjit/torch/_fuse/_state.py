"""What a trace took for granted of the Python around it, and whether that still holds.

Most objects must stay the very same. But a module that is an argument need only be *like* the one
that was traced, so that one trace serves all layers of a model, and keeps no weight alive.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._quiet_class import blank_of

MISSING = object()
TABLES = ("_parameters", "_buffers", "_modules")
Find = Callable[[Sequence[Any]], list[Any] | None]
"""It gives the modules and the parts of them that were read, or None if anything has changed."""
_NUMBERS = (int, float, str)


def contents(thing: Any) -> list[Any]:
    if isinstance(thing, types.CellType):
        try:
            return [thing.cell_contents]
        except ValueError:
            return []
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    return [*thing, *thing.values()] if isinstance(thing, dict) else list(thing)


def _same(a: Any, b: Any, depth: int = 3) -> bool:
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind in _NUMBERS:
        return bool(a == b) if a else repr(a) == repr(b)  # -0.0 is not 0.0.
    if kind is OrderedDict and not a:  # A module's hooks.
        return not b
    if not depth or not isinstance(a, tuple | list | dict | functools.partial):
        return False
    if getattr(a, "__dict__", None) or getattr(b, "__dict__", None):
        return False
    return holds(a, contents(b), depth - 1)


def holds(thing: Any, items: Sequence[Any], depth: int = 0) -> bool:
    now = contents(thing)
    return len(now) == len(items) and (
        all(map(operator.is_, now, items))
        or all(_same(a, b, depth) for a, b in zip(now, items, strict=True))
    )


class _Source:
    """A function that checks one condition after another.

    In a model it runs with cold caches, where loops over the same conditions are a third slower.
    Whatever comes from the traced code is a constant of the function, and never a part of its text.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {"MISSING": MISSING, "same": _same, "holds": holds}
        self.found: list[str] = []

    def constant(self, value: object) -> str:
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def local(self, expression: str) -> str:
        self._lines.append(f"{(name := f'v{len(self._lines)}')} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def require_same(self, expression: str, value: object) -> None:
        then = self.constant(value)
        self.require(f"(now := {expression}) is {then} or same(now, {then})")

    def function(self) -> Find:
        lines = ["def find(modules):", *self._lines, f"return [{', '.join(self.found)}]"]
        exec("\n    ".join(lines), self._scope)
        find: Find = self._scope.pop("find")
        return find


def traits_of(x: Tensor) -> dict[str, Any]:
    with torch._C.DisableTorchFunction():  # The recorder may be running.
        device = {"is_cpu": True} if x.is_cpu else {"device": x.device}
        return {"shape": x.shape, "dtype": x.dtype, "requires_grad": x.requires_grad, **device}


class Likeness:
    """What was read of a module, or of one of its tensors. A table of "" is its `__dict__`."""

    def __init__(self, thing: Any) -> None:
        self.kind = type(thing)
        self.traits = traits_of(thing) if isinstance(thing, Tensor) else {}
        self.absent: set[str] = set()
        self.keys: dict[str, list[str]] = {}
        """Of each table, if any name may be read."""
        self.values: list[tuple[str, str, Any]] = []
        self.methods: list[tuple[str, Any]] = []
        """Attributes that are methods of the module itself."""
        self.parts: list[tuple[str, str, Likeness]] = []

    def write(self, source: _Source, expression: str) -> None:
        constant = source.constant
        source.found.append(thing := source.local(expression))
        source.require(f"type({thing}) is {constant(self.kind)}")
        for name, value in self.traits.items():
            source.require(f"{thing}.{name} == {constant(value)}")
        own = source.local(f"{thing}.__dict__")
        source.require(f"not {own} or {constant(self.absent)}.isdisjoint({own})")
        tables = {"": own} | {table: f"{own}[{constant(table)}]" for table in TABLES}
        for table, name, part in self.parts:
            part.write(source, f"{tables[table]}.get({constant(name)})")
        for table, name, value in self.values:
            source.require_same(f"{tables[table]}.get({constant(name)}, MISSING)", value)
        for name, function in self.methods:
            source.require(f"{own}.get({constant(name)}) == {constant(function)}.__get__({thing})")
        for table, keys in self.keys.items():
            source.require(f"list({tables[table]}) == {constant(keys)}")


class State:
    """What the function could read when it was traced."""

    def __init__(self) -> None:
        self.modules: list[Likeness] = []
        self.pinned: list[tuple[int, Any]] = []
        """The parts of those that were also reached in another way, and so must be the same."""
        self.entries: list[tuple[Mapping[str, Any], str, Any]] = []
        self.containers: list[tuple[Any, list[Any]]] = []
        self.slots: list[tuple[Any, str, Any]] = []

    def finder(self, *, with_modules: bool = True) -> Find:
        source = _Source()
        constant = source.constant
        for place, likeness in enumerate(self.modules if with_modules else ()):
            likeness.write(source, f"modules[{place}]")
        pinned = dict(self.pinned if with_modules else ())
        for place, thing in pinned.items():
            source.require(f"{source.found[place]} is {constant(thing)}")
        if len(apart := [f"id({x})" for at, x in enumerate(source.found) if at not in pinned]) > 2:
            source.require(f"len({{{', '.join(apart)}}}) == {len(apart)}")
        for names, name, value in self.entries:
            source.require_same(f"{constant(names)}.get({constant(name)}, MISSING)", value)
        for thing, name, value in self.slots:
            source.require_same(f"getattr({constant(thing)}, {constant(name)}, MISSING)", value)
        for thing, items in self.containers:
            if items or isinstance(thing, types.CellType):
                source.require(f"holds({constant(thing)}, {constant(items)})")
            else:
                source.require(f"not {constant(thing)}")
        return source.function()

    def rebuilt(self, tensors: Mapping[int, Tensor]) -> list[Any]:
        """Modules like the ones that were traced, with these tensors at their places."""
        given, places = dict(self.pinned) | dict(tensors), itertools.count()

        def rebuilt(likeness: Likeness) -> Any:
            place, traits = next(places), likeness.traits
            parts = [(table, name, rebuilt(part)) for table, name, part in likeness.parts]
            if place in given:
                return given[place]
            if traits:
                return torch.empty(traits["shape"], dtype=traits["dtype"], device="meta")
            module = blank_of(likeness.kind)
            own = vars(module)
            for table, name, value in (*likeness.values, *parts):
                (own[table] if table else own)[name] = value
            own |= {name: function.__get__(module) for name, function in likeness.methods}
            return module

        return list(map(rebuilt, self.modules))
