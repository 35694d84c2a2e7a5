"""wrap(op): autograd and torch.compile for a user's op.

All such ops are one op to PyTorch, rowjit::run, which takes the IR text. So a graph holds its
formulas, and none of PyTorch's caches can mistake one for another of the same name.

Its argument `names` has a word for each input and then each option. A tensor that holds several of
the op's side by side has their names with "+" between. If there is one, "->" and a word for each
result follow.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from rowjit import Error, Op
from rowjit._core import on_huge_pages
from rowjit.torch._operator import Context, define, derive, savable, without_grad
from rowjit.torch._routes import is_direct, is_plain_backward, known, log_refusal, why_not

_parse = functools.lru_cache(256)(Op.parse)
Joins = Mapping[str, Sequence[str]]


class Origin(NamedTuple):
    """What is known of an op that was traced from PyTorch's ops."""

    sources: Sequence[set[int]] = ()
    """For each result, the inputs to which PyTorch would pass its gradient."""
    own_code: Callable[..., Tensor] | None = None
    """A patched module's, of the same tensors. It takes what the backward op cannot."""


@overload
def wrap(op: Op, *, join: Joins | None = ...) -> Callable[..., Any]: ...
@overload
def wrap(*, join: Joins) -> Callable[[Op], Callable[..., Any]]: ...
def wrap(op: Op | None = None, *, join: Joins | None = None) -> Callable[..., Any]:
    """A function that is called as `op` is, but for `out`, and has gradients from `op.grad`.

    Each entry of `join`, such as `"x": ("left", "right")`, is one tensor that takes the place of
    some inputs or of some outputs. They are equal parts of its last axis, and are not copied.
    """
    if op is None and join is not None:
        return functools.partial(wrap, join=join)
    if not isinstance(op, Op):
        raise Error(f"wrap: expected a rowjit.Op, got {type(op).__name__}")
    return Wrapped(op, join or {})


def _check_joins(op: Op, join: Joins) -> None:
    if not isinstance(join, Mapping):
        raise Error(f"wrap: join: expected a dict, got {type(join).__name__}")
    taken: list[str] = []
    for key, parts in join.items():
        floats = [
            [name for name in names if op.per[name] == "element" and name not in op.masks]
            for names in (op.inputs, op.outputs)
        ]
        if (
            not isinstance(parts, tuple | list)
            or len(parts) < 2
            or not any(all(part in names for part in parts) for names in floats)
        ):
            raise Error(
                f"wrap: join: {key}: expected two or more of the inputs {floats[0]} or of the "
                f"outputs {floats[1]}, which have a number for each element, got {parts!r}"
            )
        if len({op.casts.get(part, part in op.integers) for part in parts}) > 1:
            raise Error(f"wrap: join: {key}: expected outputs of one dtype, got {parts!r}")
        taken += parts
        if len(set(taken)) < len(taken):
            raise Error(f"wrap: join: {key}: expected each name in one place, got {parts!r}")
        if key not in parts and key in (*op.inputs, *op.outputs, *op.options, "axis"):
            raise Error(f"wrap: join: {key}: expected a name that the op does not have")


def _words(names: Iterable[str], join: Joins) -> dict[str, str]:
    """By the caller's name for each tensor. One that is joined has the place of its first part."""
    owners = {part: key for key, parts in join.items() for part in parts}
    keys = [owners.get(name, name) for name in names]
    return {key: "+".join(join.get(key, [key])) for key in keys}


class Wrapped:
    """It is no closure, so that it can be pickled."""

    def __init__(self, op: Op, join: Joins) -> None:
        _check_joins(op, join)
        self.__name__ = self.__qualname__ = op.name
        self.__doc__ = op.__doc__
        self._op, self._join = op, {key: tuple(parts) for key, parts in join.items()}
        inputs, data_first = tuple(_words(op.inputs, join)), _words(_data_first(op), join)
        outputs = " ".join(_words(op.outputs, join).values()) if join else ""
        # Dynamo can read these, but not the op.
        self._facts = (op.name, op.text, inputs, op.options, tuple(data_first.items()), outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        again = functools.partial(wrap, join=self._join) if self._join else wrap
        return again, (self._op,), {"__doc__": self.__doc__}

    def __repr__(self) -> str:
        join = f", join={self._join}" if self._join else ""
        return f"rowjit.torch.wrap({self._op!r}{join})"

    def __call__(self, /, *args: Tensor, axis: int = -1, **named: Any) -> Any:
        name, text, inputs, options, data_first, outputs = self._facts
        if not outputs and len(args) == len(inputs) and _is_inference(args, named):
            return self._op(*args, axis=axis, **named)
        if len(args) > len(inputs):
            raise Error(f"{name}: expected the inputs {inputs}, got {len(args)}")
        given: dict[str, Any] = dict(zip(inputs[: len(args)], args, strict=True))
        for key, value in named.items():
            if key in given or key not in (*inputs, *options):
                raise Error(f"{name}: {key}: it is given twice, or there is no such argument")
            if key in options and isinstance(value, Tensor):
                raise Error(f"{name}: {key}: expected a number, got a tensor")
            given[key] = value
        tensors = {}
        for key, word in data_first:
            value = given.get(key)
            if value is None:
                continue
            if not isinstance(value, Tensor):
                raise Error(f"{name}: {key}: expected a PyTorch tensor, got {type(value).__name__}")
            tensors[word] = value
        if outputs and data_first[0][1] not in tensors:
            raise Error(f"{name}: {data_first[0][0]}: expected a tensor, got none")
        numbers = {key: given[key] for key in options if given.get(key) is not None}
        results = call_op(name, text, tensors, numbers, outputs, axis)
        return tuple(results) if len(results) > 1 else results[0]


def _is_inference(inputs: Sequence[Tensor], options: dict[str, Any]) -> bool:
    """Whether the op can simply be called."""
    for tensor in inputs:
        if not is_direct(tensor) or (tensor.requires_grad and torch.is_grad_enabled()):
            return False
    return not options or all(type(value) in (float, int) for value in options.values())


def _data_first(op: Op) -> list[str]:
    """The inputs, from the one that sets the shape."""
    return sorted(op.inputs, key=lambda key: key in op.masks or op.per[key] != "element")


def call_op(
    name: str,
    text: str,
    tensors: dict[str, Tensor],
    numbers: dict[str, float],
    outputs: str,
    axis: int,
    wide: bool = False,
    origin: Origin = Origin(),  # noqa: B008
) -> Sequence[Tensor]:
    names, inputs, options = (
        " ".join([*tensors, *numbers, *(["->", outputs] if outputs else [])]),
        list(tensors.values()),
        list(numbers.values()),
    )
    if all(is_direct(tensor) for tensor in inputs):
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            if torch.is_inference_mode_enabled():
                return without_grad(_compute, text, names, inputs, options, axis, wide)
            return _apply((text, names, options, axis, wide, origin), *savable(inputs))
        return _compute(text, names, inputs, options, axis, wide)
    if why := why_not(*inputs, integers=True):
        raise Error(f"{name}: a wrapped op does not support {why}", "unsupported")
    return _run(text, names, savable(inputs), options, axis, wide)


@functools.lru_cache(256)
def _read(text: str, names: str) -> tuple[Op, list[str], list[str]]:
    """The op, the words of the inputs and options, and those of the results."""
    op = _parse(text)
    arguments, _, results = names.partition("->")
    return op, arguments.split(), results.split() or list(op.outputs)


def _parts(op: Op, words: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """By the op's own names, with views of the tensors that are joined."""
    named = {}
    for word, value in zip(words, values, strict=False):
        if "+" not in word:
            named[word] = value
            continue
        parts = word.split("+")
        if value.dim() == 0 or value.shape[-1] % len(parts) != 0:
            raise Error(
                f"{op.name}: {', '.join(parts)}: expected a last axis with {len(parts)} equal "
                f"parts, got shape {list(value.shape)}"
            )
        named.update(zip(parts, value.chunk(len(parts), -1), strict=True))
    return named


def _is_broadcast(tensor: Tensor, data: Tensor) -> bool:
    return known(tensor.numel() != data.numel())


def _is_gradient(op: Op, output: str) -> bool:
    """Whether it is the `dw` of an input `w` that may broadcast."""
    name = output[1:]
    if output[0] != "d" or output in op.casts or output in op.integers:
        return False
    return name in op.inputs and name not in op.masks and op.per[name] == "element"


def _allocate(
    text: str, names: str, inputs: Sequence[Tensor], options: Sequence[float], axis: int, wide: bool
) -> list[Tensor]:
    """The results, as rowjit makes them; or with `wide`, all as wide as f32 and any input."""
    op, words, results = _read(text, names)
    return _results(op, _parts(op, words, [*inputs, *options]), results, inputs, axis, wide)


def _results(
    op: Op, named: dict[str, Any], words: list[str], inputs: Sequence[Tensor], axis: int, wide: bool
) -> list[Tensor]:
    x: Tensor = next(iter(named.values()))
    first = axis % max(x.dim(), 1)
    end = first + 1 if op.one_axis else x.dim()
    reduced = [] if op.one_axis else [1] * (end - first)
    shapes = {
        "row": (*x.shape[:first], *reduced, *x.shape[end:]),
        "column": x.shape[first:end],
        "call": (),
    }
    if "rank" in op.per.values():
        shapes["rank"] = (*x.shape[:first], op.ranks(named), *x.shape[end:])
    deciding = inputs if wide or not x.is_floating_point() else [x]
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in deciding) else torch.float32

    usual = dtype if wide or not x.is_floating_point() else x.dtype

    def dtype_of(output: str, floats: torch.dtype) -> torch.dtype:
        if output in op.casts:
            cast: torch.dtype = getattr(torch, op.casts[output])
            return cast
        return torch.int64 if output in op.integers else floats

    def allocate(output: str, *others: str) -> Tensor:
        if op.per[output] != "element":
            floats = usual if op.per[output] == "rank" else dtype
            return x.new_empty(shapes[op.per[output]], dtype=dtype_of(output, floats))
        # A gradient has the shape of its input.
        own = named.get(output[1:], x) if _is_gradient(op, output) else x
        own_dtype = dtype_of(output, dtype if own is not x and _is_broadcast(own, x) else usual)
        shape = (*own.shape[:-1], own.shape[-1] * (1 + len(others))) if others else own.shape
        for like in (inputs[0], x):
            if like.dim() == len(shape) and all(map(known, map(operator.eq, like.shape, shape))):
                return torch.empty_like(like, dtype=own_dtype)
        return x.new_empty(shape, dtype=own_dtype)

    return [on_huge_pages(allocate(*word.split("+"))) for word in words]


def _compute(
    text: str,
    names: str,
    inputs: Sequence[Tensor],
    options: Sequence[float],
    axis: int,
    wide: bool,
    out: Sequence[Tensor] = (),
) -> Sequence[Tensor]:
    op, words, results = _read(text, names)
    named = _parts(op, words, [*inputs, *options])
    if not out and (wide or "+" in names):
        out = _results(op, named, results, inputs, axis, wide)
    if not out:
        made = op(**named, axis=axis)
        return made if isinstance(made, tuple) else (made,)
    views = _parts(op, results, out)
    op(**named, axis=axis, out=tuple(views[output] for output in op.outputs))
    return out


def _kernel(*arguments: Any) -> Sequence[Tensor]:
    """Its results have just the strides of the fake ones."""
    with_outputs: Any = (*arguments, _allocate(*arguments))
    return _compute(*with_outputs)


def _save(ctx: Context, inputs: tuple[Any, ...], output: object = None) -> None:
    ctx.text, ctx.names, tensors, ctx.options, ctx.axis, _ = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


@functools.lru_cache(256)
def _derived(text: str, of: tuple[str, ...], wrt: tuple[str, ...]) -> tuple[Op, str, list[str]]:
    op = _parse(text).grad(of=of, wrt=wrt)
    return op, op.text, _data_first(op)


def _of_gradient(word: str) -> str:
    return "d" + word.replace("+", "+d")


def _names_in(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for word in words for name in word.split("+"))


def _gradients(
    ctx: Context, saved: Sequence[Tensor], needed: Sequence[bool], grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    op, words, results = _read(ctx.text, ctx.names)
    inputs = dict(zip(words, saved, strict=False))
    numbers = dict(zip(words[len(saved) :], ctx.options, strict=True))
    seeds = {
        word: grad
        for word, grad in zip(results, grads, strict=True)
        if grad is not None and word not in op.integers
    }
    wrt = [word for word, need in zip(inputs, needed, strict=True) if need]
    if not seeds or not wrt:
        return [None] * len(inputs)
    backward, text, order = _derived(ctx.text, _names_in(seeds), _names_in(wrt))
    given = inputs | {_of_gradient(word): seed for word, seed in seeds.items()}
    places = {word: min(map(order.index, word.split("+"))) for word in given}
    tensors = {word: given[word] for word in sorted(given, key=places.__getitem__)}
    # Autograd rounds each gradient to its input's dtype, which may be wider than the data's. A sum
    # is as wide as f32 anyway.
    wide = False
    if unlike := [word for word in wrt if inputs[word].dtype != saved[0].dtype]:
        parts = _parts(op, words, saved)
        x = next(iter(parts.values()))
        wide = any(
            parts[name].dtype == torch.float64
            or op.per[name] == "rank"
            or (op.per[name] == "element" and not _is_broadcast(parts[name], x))
            for name in _names_in(unlike)
        )
    outputs = list(map(_of_gradient, wrt)) if "+" in ctx.names else []
    made = call_op(backward.name, text, tensors, numbers, " ".join(outputs), ctx.axis, wide)
    found = dict(zip(outputs or backward.outputs, made, strict=True))

    def gradient(word: str, x: Tensor) -> Tensor:
        own = found[_of_gradient(word)]
        # One for each row may have the axes of size 1 that its input leaves off, or lack them.
        return own if own.dim() == x.dim() else own.reshape(x.shape)

    return [gradient(word, x) if word in wrt else None for word, x in inputs.items()]


class RowjitRun(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, call: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments: Any = (*call[:2], inputs, *call[2:-1])
        ctx.origin = call[-1]
        _save(ctx, arguments)
        return tuple(_compute(*arguments))

    @staticmethod
    def backward(ctx: Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, dy, (sources, own_code) = ctx.needs_input_grad[1:], grads[0], ctx.origin
        if sources:
            seeded = [own for own, grad in zip(sources, grads, strict=True) if grad is not None]
            needed = [need and any(at in own for own in seeded) for at, need in enumerate(needed)]
        if own_code is None or dy is None or not any(needed):
            return None, *_gradients(ctx, ctx.saved_tensors, needed, grads)
        name, saved = f"{_parse(ctx.text).name}_backward", ctx.saved_tensors
        if is_plain_backward(name, dy):
            try:
                return None, *_gradients(ctx, saved, needed, grads)
            except Error as error:
                log_refusal(name, error, patched=True)
        return None, *derive(own_code, needed, dy, *saved)


def _backward(ctx: Context, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
    # PyTorch takes an empty list for one of tensors, and wants as much back.
    options: list[None] | None = None if ctx.options else []
    found = _gradients(ctx, ctx.saved_tensors, ctx.needs_input_grad[2], grads)
    return None, None, found, options, None, None


_apply: Callable[..., Sequence[Tensor]] = RowjitRun.apply
_run = define(
    "run",
    "str text, str names, Tensor[] inputs, float[] options, int axis, bool wide",
    _kernel,
    _allocate,
)
torch.library.register_autograd("rowjit::run", _backward, setup_context=_save)
