"""What a trace took for granted of the Python around it, and whether that still holds.

Most objects must stay the very same. But a module that is an argument need only be *like* the one
that was traced, so that one trace serves all layers of a model, and keeps no weight alive.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

MISSING = object()
TABLES = ("_parameters", "_buffers", "_modules")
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
    return _same_items(contents(a), contents(b), depth - 1)


def _same_items(a: Sequence[Any], b: Sequence[Any], depth: int = 0) -> bool:
    return len(a) == len(b) and (
        all(map(operator.is_, a, b)) or all(_same(x, y, depth) for x, y in zip(a, b, strict=True))
    )


def traits_of(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.device, x.requires_grad


class Likeness:
    """What was read of a module, or of one of its tensors. A table of "" is its `__dict__`."""

    def __init__(self, thing: Any) -> None:
        self.kind = type(thing)
        with torch._C.DisableTorchFunction():  # The recorder is running.
            self.traits = traits_of(thing) if isinstance(thing, Tensor) else None
        self.absent: set[str] = set()
        self.keys: dict[str, list[str]] = {}
        """Of each table, if any name may be read."""
        self.values: list[tuple[str, str, Any]] = []
        self.methods: list[tuple[str, Any]] = []
        """Attributes that are methods of the module itself."""
        self.parts: list[tuple[str, str, Likeness]] = []

    def fits(self, thing: Any, found: list[Any]) -> bool:
        """Appends the thing and its parts to `found`."""
        if type(thing) is not self.kind or (self.traits and traits_of(thing) != self.traits):
            return False
        found.append(thing)
        own = thing.__dict__
        if not own.keys().isdisjoint(self.absent):
            return False
        for table, name, part in self.parts:
            if not part.fits((own[table] if table else own).get(name), found):
                return False
        for table, name, value in self.values:
            now = (own[table] if table else own).get(name, MISSING)
            if now is not value and not _same(now, value):
                return False
        for name, function in self.methods:
            if own.get(name) != types.MethodType(function, thing):
                return False
        return not self.keys or all(
            list(own[table] if table else own) == keys for table, keys in self.keys.items()
        )


class State:
    """What the function could read when it was traced."""

    def __init__(self) -> None:
        self.modules: list[Likeness] = []
        self.pinned: list[tuple[int, Any]] = []
        """The parts of those that were also reached in another way, and so must be the same."""
        self.entries: list[tuple[Mapping[str, Any], str, Any]] = []
        self.containers: list[tuple[Any, list[Any]]] = []
        self.slots: list[tuple[Any, str, Any]] = []

    def find(self, modules: Sequence[Any]) -> list[Any] | None:
        """These modules and the parts of them that were read, or None if anything has changed."""
        found: list[Any] = []
        for place, likeness in enumerate(self.modules):
            if not likeness.fits(modules[place], found):
                return None
        for place, thing in self.pinned:
            if found[place] is not thing:
                return None
        for names, name, value in self.entries:
            if (now := names.get(name, MISSING)) is not value and not _same(now, value):
                return None
        for thing, name, value in self.slots:
            if (now := getattr(thing, name, MISSING)) is not value and not _same(now, value):
                return None
        for thing, items in self.containers:
            if (items or thing) and not _same_items(contents(thing), items):
                return None
        return found
