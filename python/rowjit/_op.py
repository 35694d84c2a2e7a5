"""Users' own ops: tracing a formula, and calling the result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, overload

from . import _core, ir
from ._error import Error

Formula = Callable[..., ir.Value | Mapping[str, ir.Value]]


class Op:
    """A formula that runs as fused kernels. It comes from `@rowjit.op`, `parse` or `grad`.

    Call it with its inputs, by position or by name, its options by name, `axis` and `out`. It gives
    an array, or with several outputs a tuple. `out` is for the first, or is a tuple with an array
    or None for each.
    """

    __module__ = "rowjit"

    def __init__(self, program: _core.Program) -> None:
        operands = program.operands
        self._program = program
        self.name = program.name
        self.inputs = tuple(name for name, output, *_ in operands if not output)
        self.outputs = tuple(name for name, output, *_ in operands if output)
        self.masks = tuple(name for name, _, boolean, *_ in operands if boolean)
        self.integers = tuple(name for name, *_, integer in operands if integer)
        self.casts: Mapping[str, str] = MappingProxyType(program.casts)
        self.options = tuple(program.options)
        self.per: Mapping[str, str] = MappingProxyType({one[0]: one[3].name for one in operands})
        self.one_axis = program.one_axis
        self._names = (*self.inputs, *self.options)
        self._functions: dict[tuple[str, ...], Callable[..., tuple[Any, ...]]] = {}

    @staticmethod
    def parse(text: str) -> Op:
        """Takes the `text` of an op of this release or an earlier one, from Python or C++."""
        return Op(_core.Program.parse(text))

    @property
    def text(self) -> str:
        """Versioned IR text. In a file, manifests and the command name it as `@FILE`."""
        return self._program.text

    def grad(
        self, of: Iterable[str] = (), wrt: Iterable[str] = (), saved: Iterable[str] = ()
    ) -> Op:
        """The backward op. It takes this one's inputs and options, the outputs that are `saved`,
        and `dy` for each `y` in `of`. It gives `dx` for each `x` in `wrt`.

        Left empty, `of` is the first output of floats, and `wrt` all inputs of floats.
        """
        lists = ([names] if isinstance(names, str) else list(names) for names in (of, wrt, saved))
        return Op(self._program.grad(*lists))

    def ranks(self, options: Mapping[str, float]) -> int:
        """The k of `top_k` in a call with these options. It is 0 for an op that has none."""
        k = self._program.ranks
        if not isinstance(k, str):
            return k or 0
        count = options.get(k, self._program.defaults[self.options.index(k)])
        if not (0 <= count < 2**53 and count == int(count)):
            raise Error(f"{self.name}: {k}: expected a whole number of at least 0, got {count}")
        return int(count)

    def __call__(self, /, *inputs: Any, axis: int = -1, out: Any = None, **named: Any) -> Any:
        if len(inputs) > len(self.inputs):
            raise Error(f"{self.name}: expected the inputs {self.inputs}, got {len(inputs)}")
        rest = [named.pop(name, None) for name in self.inputs[len(inputs) :]]
        options = {name: named.pop(name) for name in self.options if name in named}
        for name in named:
            fault = "it is given twice" if name in self._names else "there is no such argument"
            raise Error(f"{self.name}: {name}: {fault}; it takes {', '.join(self._names)}")
        count = len(self.outputs)
        if not isinstance(out, tuple):
            out = (out,) + (None,) * (count - 1)
        elif len(out) != count:
            raise Error(
                f"{self.name}: out: expected one for each of {self.outputs}, got {len(out)}"
            )
        function = self._functions.get(given := tuple(options))
        if function is None:
            names = [*self.inputs, *given, "axis", *self.outputs]
            function = self._functions[given] = _core.function(self._program, names)
        results = function(*inputs, *rest, *options.values(), axis, *out)
        return results if count > 1 else results[0]

    def __reduce__(self) -> tuple[Callable[[str], Op], tuple[str]]:
        return Op.parse, (self.text,)

    def __repr__(self) -> str:
        return f"<rowjit.Op {self.name}({', '.join(self._names)}) -> {', '.join(self.outputs)}>"


def _declare(builder: _core.Builder, parameter: inspect.Parameter, owner: str) -> _core.Value:
    name, default = parameter.name, parameter.default

    def refuse(fault: str) -> Error:
        return Error(f"{owner}: {name}: {fault}", "invalid_program")

    if name == "out" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise refuse("expected a plain parameter with a name other than `out`")
    for mark in getattr(parameter.annotation, "__metadata__", ()):
        if isinstance(mark, ir._Input):
            if default is not parameter.empty:
                raise refuse("an input cannot have a default")
            if mark.index:
                return builder.index(name)
            return (builder.mask if mark.boolean else builder.input)(name, mark.per)
    if default is not parameter.empty:
        if not isinstance(default, int | float):
            raise refuse(f"expected a number as the default of an option, got {default!r}")
        return builder.option(name, float(default))
    if parameter.kind is parameter.KEYWORD_ONLY or parameter.annotation in (float, int):
        return builder.option(name)
    return builder.input(name, _core.Per.element)


def _trace(formula: Formula, name: str, one_axis: bool, flush_subnormals: bool) -> Op:
    builder = _core.Builder(name, one_axis, flush_subnormals)
    positional, named = [], {}
    for parameter in inspect.signature(formula, eval_str=True).parameters.values():
        value = ir.Value(builder, _declare(builder, parameter, name))
        if parameter.kind is parameter.KEYWORD_ONLY:
            named[parameter.name] = value
        else:
            positional.append(value)
    result = formula(*positional, **named)
    for output, value in (result if isinstance(result, Mapping) else {"y": result}).items():
        if not isinstance(value, ir.Value):
            raise Error(
                f"{name}: {output}: expected the formula to return a value, or a dict of them by "
                f"name, got {type(value).__name__}",
                "invalid_program",
            )
        builder.output(output, value._node)
    traced = Op(builder.build())
    traced.__doc__ = formula.__doc__
    return traced


@overload
def op(
    formula: Formula, *, name: str | None = ..., one_axis: bool = ..., flush_subnormals: bool = ...
) -> Op: ...
@overload
def op(
    *, name: str | None = ..., one_axis: bool = ..., flush_subnormals: bool = ...
) -> Callable[[Formula], Op]: ...
def op(
    formula: Formula | None = None,
    *,
    name: str | None = None,
    one_axis: bool = False,
    flush_subnormals: bool = False,
) -> Op | Callable[[Formula], Op]:
    """Traces a function, written with `rowjit.ir`, into an Op.

    A parameter is an option if it is keyword-only, has a default or is annotated `float`. The
    others are inputs, annotated with what they have a value for, such as `ir.Column`. The function
    returns its output `y`, or a dict of outputs. Rows run from `axis` to the last axis, or with
    `one_axis` along `axis` alone.
    """

    def trace(function: Formula) -> Op:
        own = getattr(function, "__name__", "formula").strip("<>_").lower()
        return _trace(function, name or own, bool(one_axis), bool(flush_subnormals))

    return trace if formula is None else trace(formula)
