"""wrap(op): autograd and torch.compile for a user's op.

All such ops are one op to PyTorch, rowjit::run, which takes the IR text. So a graph holds its
formulas, and none of PyTorch's caches can mistake one for another of the same name.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit import Error, Op
from rowjit.torch._operator import Context, define, savable, without_grad
from rowjit.torch._routes import is_direct, why_not

_parse = functools.lru_cache(256)(Op.parse)


def wrap(op: Op) -> Callable[..., Any]:
    """A function that is called as `op` is, but for `out`, and has gradients from `op.grad`."""
    if not isinstance(op, Op):
        raise Error(f"wrap: expected a rowjit.Op, got {type(op).__name__}")
    return Wrapped(op)


class Wrapped:
    """It is no closure, so that it can be pickled."""

    def __init__(self, op: Op) -> None:
        self.__name__ = self.__qualname__ = op.name
        self.__doc__ = op.__doc__
        self._op = op
        # Dynamo can read these, but not the op.
        self._facts = (op.name, op.text, op.inputs, op.options, tuple(_data_first(op)))

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._op,), {"__doc__": self.__doc__}

    def __repr__(self) -> str:
        return f"rowjit.torch.wrap({self._op!r})"

    def __call__(self, /, *args: Tensor, axis: int = -1, **named: Any) -> Any:
        name, text, inputs, options, data_first = self._facts
        if len(args) == len(inputs) and _is_inference(args, named):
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
        tensors = {key: given[key] for key in data_first if given.get(key) is not None}
        for key, value in tensors.items():
            if not isinstance(value, Tensor):
                raise Error(f"{name}: {key}: expected a PyTorch tensor, got {type(value).__name__}")
        numbers = {key: given[key] for key in options if given.get(key) is not None}
        results = _call(name, text, tensors, numbers, axis, wide=False)
        return tuple(results) if len(results) > 1 else results[0]


def _is_inference(inputs: Sequence[Tensor], options: dict[str, Any]) -> bool:
    """Whether the op can simply be called."""
    for tensor in inputs:
        if not is_direct(tensor) or (tensor.requires_grad and torch.is_grad_enabled()):
            return False
    return not options or all(type(value) is float for value in options.values())


def _data_first(op: Op) -> list[str]:
    """The inputs, from the one that sets the shape."""
    return sorted(op.inputs, key=lambda key: key in op.masks or op.per[key] != "element")


def _call(
    name: str,
    text: str,
    tensors: dict[str, Tensor],
    numbers: dict[str, float],
    axis: int,
    wide: bool,
) -> Sequence[Tensor]:
    names, inputs, options = (
        " ".join([*tensors, *numbers]),
        list(tensors.values()),
        list(numbers.values()),
    )
    if all(is_direct(tensor) for tensor in inputs):
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            if torch.is_inference_mode_enabled():
                return without_grad(_compute, text, names, inputs, options, axis, wide)
            return _apply((text, names, options, axis, wide), *savable(inputs))
        return _compute(text, names, inputs, options, axis, wide)
    if why := why_not(*inputs):
        raise Error(f"{name}: a wrapped op does not support {why}", "unsupported")
    return _run(text, names, savable(inputs), options, axis, wide)


def _allocate(
    text: str, names: str, inputs: Sequence[Tensor], options: Sequence[float], axis: int, wide: bool
) -> list[Tensor]:
    """The outputs, as rowjit makes them; or with `wide`, all as wide as f32 and any input."""
    op, x = _parse(text), inputs[0]
    first = axis % max(x.dim(), 1)
    end = first + 1 if op.one_axis else x.dim()
    reduced = [] if op.one_axis else [1] * (end - first)
    shapes = {
        "row": (*x.shape[:first], *reduced, *x.shape[end:]),
        "column": x.shape[first:end],
        "call": (),
    }
    deciding = inputs if wide else [x]
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in deciding) else torch.float32
    return [
        torch.empty_like(x, dtype=dtype if wide else None)
        if op.per[output] == "element"
        else x.new_empty(shapes[op.per[output]], dtype=dtype)
        for output in op.outputs
    ]


def _compute(
    text: str,
    names: str,
    inputs: Sequence[Tensor],
    options: Sequence[float],
    axis: int,
    wide: bool,
    out: Sequence[Tensor] = (),
) -> Sequence[Tensor]:
    if wide and not out:
        out = _allocate(text, names, inputs, options, axis, wide)
    named = dict(zip(names.split(), [*inputs, *options], strict=True))
    results = _parse(text)(**named, axis=axis, out=tuple(out) or None)
    return results if isinstance(results, tuple) else (results,)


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


def _gradients(
    ctx: Context, needed: Sequence[bool], grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    op, names, saved = _parse(ctx.text), ctx.names.split(), ctx.saved_tensors
    inputs = dict(zip(names, saved, strict=False))
    numbers = dict(zip(names[len(saved) :], ctx.options, strict=True))
    seeds = {key: grad for key, grad in zip(op.outputs, grads, strict=True) if grad is not None}
    wrt = tuple(key for key, need in zip(inputs, needed, strict=True) if need)
    if not seeds:
        return [None] * len(inputs)
    backward, text, order = _derived(ctx.text, tuple(seeds), wrt)
    given = {**inputs, **{f"d{key}": seed for key, seed in seeds.items()}}
    # Autograd rounds each gradient to its input's dtype, which may be wider than the data's.
    unlike = [key for key in wrt if inputs[key].dtype != saved[0].dtype]
    wide = any(op.per[key] == "element" or inputs[key].dtype == torch.float64 for key in unlike)
    tensors = {key: given[key] for key in order if key in given}
    results = _call(backward.name, text, tensors, numbers, ctx.axis, wide)
    found = dict(zip(backward.outputs, results, strict=True))
    return [found[f"d{key}"].reshape(x.shape) if key in wrt else None for key, x in inputs.items()]


class RowjitRun(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, call: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments: Any = (*call[:2], inputs, *call[2:])
        _save(ctx, arguments)
        return tuple(_compute(*arguments))

    @staticmethod
    def backward(ctx: Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], grads)


def _backward(ctx: Context, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
    # PyTorch takes an empty list for one of tensors, and wants as much back.
    options: list[None] | None = None if ctx.options else []
    return None, None, _gradients(ctx, ctx.needs_input_grad[2], grads), options, None, None


_apply: Callable[..., Sequence[Tensor]] = RowjitRun.apply
_run = define(
    "run",
    "str text, str names, Tensor[] inputs, float[] options, int axis, bool wide",
    _kernel,
    _allocate,
)
torch.library.register_autograd("rowjit::run", _backward, setup_context=_save)
