"""Watches the Python that a trace runs: what it can read, and that it writes nothing.

Before a line first runs, each name in it is looked up on every object that the function has
reached so far. What is found is reached too, and must be the same whenever the trace is used.
That is more than the function reads, but never less. An object that Python cannot look into, such
as an iterator or a function of an extension, is refused unless it is known to have no state.
"""

import contextlib
import dis
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from rowjit import Error
from rowjit.torch._fuse import _rules
from rowjit.torch._fuse._state import MISSING, TABLES, Likeness, State, contents, holds

_MAX_OBJECTS = 4096


@functools.lru_cache(1024)
def _lines(code: types.CodeType) -> dict[int, list[dis.Instruction]]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    lines: dict[int, list[dis.Instruction]] = {}
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        lines.setdefault(line, []).append(instruction)
    return lines


class Watch:
    def __init__(self, function: Callable[..., Any], modules: Sequence[torch.nn.Module]) -> None:
        """`modules` are those among the function's arguments."""
        self.state = State()
        self.modules = modules
        self.found: list[Any] = []
        """Those and their parts, once the function has run."""
        self.has_grad = torch.is_grad_enabled()
        self._function = function
        self.line = "the function"
        self._refusal: Error | None = None
        self._is_paused = False
        self._reached: dict[int, Any] = {}
        self._owners: list[tuple[Any, Likeness | None]] = []
        self._mutable: list[tuple[Any, list[Any]]] = []
        self._parts: set[int] = set()
        self.names: dict[str, None] = {}
        self._seen: set[tuple[Any, ...]] = set()

    def has_reached(self, thing: object) -> bool:
        return id(thing) in self._reached or id(thing) in self._parts

    def holds_weights(self) -> bool:
        """Whether the state keeps a tensor alive, or a module that has one."""
        return any(
            isinstance(thing, torch.Tensor)
            or (isinstance(thing, torch.nn.Module) and any(vars(thing)[one] for one in TABLES))
            for thing in self._reached.values()
        )

    def place(self, op: str) -> str:
        return f"{op} at {self.line}"

    def refusal(self, op: str, why: str) -> Error:
        """The first one stands, even if the function catches it."""
        self._refusal = self._refusal or Error(f"fuse: {self.place(op)}: {why}", "unsupported")
        return self._refusal

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def run(self, mode: Any, args: Any, named: dict[str, Any]) -> Any:
        self.state.modules = [self._part(module) for module in self.modules]
        self._reach(self._function, "the function")
        if self.modules:
            self._name("forward")  # The function may have had another name.
        before = sys.gettrace()
        with mode:
            sys.settrace(self._on_call)
            try:
                result = self._function(*args, **named)
            finally:
                sys.settrace(before)
                self._undo_changes()
                if self._refusal:
                    raise self._refusal
        found = self.state.finder()(self.modules)
        if found is None:
            raise self.refusal("return", "the function has a side effect on what it reads")
        self.found, parts = found, list(enumerate(found))
        self.state.pinned = [(place, part) for place, part in parts if id(part) in self._reached]
        return result

    def _undo_changes(self) -> None:
        """No instruction shows that `+=` or `add` is about to change a list or a set."""
        for thing, items in self._mutable:
            if not holds(thing, items):
                self.refusal("return", "the function has a side effect on what it reads")
                thing.clear()
                if isinstance(thing, dict):
                    half = len(items) // 2
                    thing |= zip(items[:half], items[half:], strict=True)
                else:
                    (thing.extend if isinstance(thing, list) else thing.update)(items)

    def _on_call(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        code, file = frame.f_code, frame.f_code.co_filename
        if self._is_paused:
            return None
        if file.startswith(_rules.TORCH) and code.co_name == "_call_impl":
            self._on_module(frame.f_locals["self"])
        if file == _rules.MODULE_BASE and code.co_name not in _rules.CALLING:  # Such as `children`.
            self._name("__dict__")
        if file.startswith(_rules.UNWATCHED) or (
            file.startswith(_rules.TORCH) and not file.startswith(_rules.MODULES)
        ):
            return None
        # Whatever was called, such as a property or an operator, must stay what it is.
        self._name(code.co_name)
        return self._on_line

    def _on_module(self, module: torch.nn.Module) -> None:
        if id(module) not in self._parts:
            self._reach(module, type(module).__name__)
        self._name("forward")
        for name in _rules.HOOKS:
            everywhere = getattr(torch.nn.modules.module, "_global" + name)
            if everywhere or getattr(module, name):
                raise self.refusal(type(module).__name__, "a module's hook is a side effect")
            self._reach(everywhere, "hooks")
            self._name(name)

    def _on_line(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        code, line = frame.f_code, frame.f_lineno
        self.line = f"{code.co_filename}:{line}"
        if event == "exception" and issubclass(argument[0], AttributeError):
            self._name("__dict__")  # It may be caught, as by `hasattr`.
        if event != "line" or not self._is_new(frame.f_globals, (code, line)):
            return self._on_line
        instructions = _lines(code).get(line, [])
        words = [one.argval for one in instructions if isinstance(one.argval, str)]
        if not _rules.INDIRECT.isdisjoint(words) or any(
            x.opname == "MATCH_CLASS" for x in instructions
        ):
            for word in ("__dict__", *words):
                self._name(word)
        for instruction in instructions:
            kind, name = instruction.opname, instruction.argval
            if kind in _rules.WRITES or (kind == "STORE_DEREF" and name in code.co_freevars):
                raise self.refusal(f"assignment to {name or 'an item'}", "it is a side effect")
            if kind == "LOAD_GLOBAL":
                self._entry(frame.f_globals, name)
                if name not in frame.f_globals:
                    self._builtin(name, frame.f_builtins.get(name))
            elif kind == "IMPORT_NAME" and (top := name.partition(".")[0]) in ("torch", "math"):
                self._reach(sys.modules[top], top)
                for part in name.split(".")[1:]:
                    self._name(part)
            elif kind == "IMPORT_NAME":
                raise self.refusal(f"import {name}", "expected imports outside the function")
            elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                if name in _rules.CHANGES:
                    raise self.refusal(name, "it is a side effect")
                self._name(name)
        return self._on_line

    def _builtin(self, name: str, value: Any) -> None:
        if name not in _rules.PURE_BUILTINS and not (
            isinstance(value, type) and issubclass(value, BaseException)
        ):
            raise self.refusal(name, "it may have a side effect, or read what can change")

    def _name(self, name: str) -> None:
        if name not in self.names:
            self.names[name] = None
            for owner, likeness in list(self._owners):
                self._look_up(owner, likeness, name)

    def _entry(self, holder: Any, name: str) -> None:
        """`holder` is a dict of names, or a class."""
        if self._is_new(holder, name):
            names = vars(holder) if isinstance(holder, type) else holder
            self.state.entries.append((names, name, value := names.get(name, MISSING)))
            self._reach(value, name)

    def _is_new(self, thing: object, detail: object) -> bool:
        count = len(self._seen)
        self._seen.add((id(thing), detail))
        return len(self._seen) > count

    def _look_up(self, owner: Any, likeness: Likeness | None, name: str) -> None:
        own = getattr(owner, "__dict__", {})
        if isinstance(owner, types.ModuleType):
            if name in own:
                self._entry(own, name)
            elif name == "__dict__" and owner.__name__.partition(".")[0] not in ("torch", "numpy"):
                self.state.containers.append((own, contents(own)))
            return
        tables = {} if isinstance(owner, type) else {"": own}
        if isinstance(owner, torch.nn.Module):
            tables |= {table: own[table] for table in TABLES}
        classes = list((owner if isinstance(owner, type) else type(owner)).__mro__)
        if isinstance(owner, torch.Tensor | enum.Enum):
            classes = []
        if name == "__dict__" or (likeness and name in TABLES):  # Any name may be read.
            others = [one for one in classes[:-1] if not _rules.is_pytorchs(one)]
            whole = [vars(one) for one in others if self._is_new(one, "__dict__")]
            if likeness:
                likeness.keys = {table: list(names) for table, names in tables.items()}
            for names in whole if likeness else [*whole, *tables.values()]:
                self.state.containers.append((names, contents(names)))
            for key in [key for names in (*whole, *tables.values()) for key in names]:
                if not key.startswith("__"):
                    self._name(key)
            return
        holders = [table for table, names in tables.items() if name in names]
        if likeness is None:
            for table in holders or list(tables)[:1]:
                self._entry(tables[table], name)
        else:
            if "" not in holders:
                likeness.absent.add(name)
            for table in holders:
                self._member(owner, likeness, table, name, tables[table][name])
        classes = [one for one in classes if one not in (object, torch.nn.Module)]
        classes = [one for one in classes if not one.__module__.startswith("rowjit.torch._")]
        last = max((place for place, one in enumerate(classes) if name in vars(one)), default=-1)
        for one in classes[: last + 1]:
            self._entry(one, name)
            if isinstance(vars(one).get(name), types.MemberDescriptorType):
                self._reach(owner, name)
                self._slot(owner, name)

    def _part(self, thing: Any) -> Likeness:
        """Of a module that is an argument, or of a module or tensor within one."""
        likeness = Likeness(thing)
        if id(thing) in self._parts:
            self._reach(thing, type(thing).__name__)
        else:
            self._parts.add(id(thing))
            self._own(thing, likeness)
        return likeness

    def _member(self, owner: Any, likeness: Likeness, table: str, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor | torch.nn.Module):
            likeness.parts.append((table, name, self._part(value)))
        elif isinstance(value, types.MethodType) and value.__self__ is owner:
            likeness.methods.append((name, value.__func__))
            self._reach(value.__func__, name)
        else:
            likeness.values.append((table, name, value))
            self._reach(value, name)

    def _slot(self, owner: Any, name: str) -> None:
        self.state.slots.append((owner, name, value := getattr(owner, name, MISSING)))
        self._reach(value, name)

    def _reach(self, thing: Any, name: str) -> None:
        is_value = isinstance(thing, _rules.VALUES) and not isinstance(thing, enum.Enum)
        if thing is MISSING or is_value or id(thing) in self._reached:
            return
        self._reached[id(thing)] = thing
        if len(self._reached) > _MAX_OBJECTS:
            raise self.refusal(name, f"the function reaches more than {_MAX_OBJECTS} objects")
        if _rules.is_setting(thing):
            raise self.refusal(name, "it reads or changes a setting of PyTorch")
        inside: list[Any] = []
        if isinstance(thing, types.MemberDescriptorType | types.CodeType | np.ufunc):
            pass
        elif isinstance(thing, torch.Tensor):
            self.state.containers.append((vars(thing), contents(vars(thing))))
        elif type(thing).__module__ == __package__:  # A fused function, whose traces come and go.
            inside = [thing.__wrapped__]
        elif isinstance(thing, tuple | frozenset | functools.partial):
            inside = contents(thing)
        elif isinstance(thing, list | dict | set | types.CellType):
            self.state.containers.append((thing, inside := contents(thing)))
            if not isinstance(thing, types.CellType):
                self._mutable.append((thing, inside))
            if type(thing).__module__ not in ("builtins", "collections"):
                self._own(thing)
        elif isinstance(thing, types.MethodType):
            inside = [thing.__self__, thing.__func__]
        elif isinstance(thing, staticmethod | classmethod):
            inside = [thing.__func__]
        elif isinstance(thing, _rules.DESCRIPTORS):
            inside = [getattr(thing, "fget", None)]
        elif isinstance(thing, types.FunctionType):
            if not _rules.is_pytorchs(thing) and not thing.__code__.co_filename.startswith(
                _rules.FUSE
            ):
                self._slot(thing, "__code__")
                for defaults in ("__defaults__", "__kwdefaults__"):
                    if getattr(thing, defaults):
                        self._slot(thing, defaults)
                inside = list(thing.__closure__ or ())
                if thing.__dict__:
                    self._own(thing)
        elif isinstance(thing, types.BuiltinFunctionType):
            module = getattr(thing, "__module__", None) or ""
            if not (module in ("math", "_operator") or _rules.is_pytorchs(thing)):
                raise self.refusal(name, "it may draw random numbers or have a side effect")
        elif isinstance(thing, type | types.ModuleType | enum.Enum):
            if getattr(thing, "__module__", "") == "datetime":
                raise self.refusal(name, "it reads the clock")
            self._own(thing)
        elif hasattr(thing, "__next__") or not _rules.is_plain(thing):
            raise self.refusal(name, "it may draw random numbers or have state that is hidden")
        else:
            self.state.slots.append((thing, "__class__", type(thing)))
            self._own(thing)
        for item in inside:
            self._reach(item, name)

    def _own(self, owner: Any, likeness: Likeness | None = None) -> None:
        self._owners.append((owner, likeness))
        for name in list(self.names):
            self._look_up(owner, likeness, name)
