"""softmax, log_softmax and their backwards."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rowjit import Error
from rowjit._core import is_simple
from rowjit._types import bind
from rowjit.torch._layout import empty_like, empty_row_major, row_major
from rowjit.torch._operator import Backward, Context, Forward, Gradients, Results
from rowjit.torch._routes import (
    HALVES,
    INTEGERS,
    autocasts_to_f32,
    choose,
    log_fallback,
    log_refusal,
    scripted_as,
)

Kernel = Callable[..., Results]
_softmax_kernel: Kernel = bind("softmax", "x axis y")
_log_softmax_kernel: Kernel = bind("log_softmax", "x axis y")


@scripted_as(F.softmax)
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.softmax, but a row of only -inf gives 0."""
    y = _run(_SOFTMAX, _softmax_kernel, input, dim, dtype)
    return F.softmax(input, dim, _stacklevel + 1, dtype) if y is None else y


@scripted_as(F.log_softmax)
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.log_softmax, but a row of only -inf gives -inf."""
    y = _run(_LOG_SOFTMAX, _log_softmax_kernel, input, dim, dtype)
    return F.log_softmax(input, dim, _stacklevel + 1, dtype) if y is None else y


def _run(
    op: Forward, kernel: Kernel, x: Tensor, axis: int | None, dtype: torch.dtype | None
) -> Tensor | None:
    # PyTorch's own softmax takes so little time that each step of the general way would show.
    if dtype is None and type(axis) is int and not is_dynamo_compiling() and is_simple(x):
        try:
            return kernel(x, axis, None)[0]
        except Error as error:
            log_refusal(op.name, error)
            return None
    y = _run_any(op, kernel, x, axis, dtype)
    return None if y is None else row_major(y)


def _run_any(
    op: Forward, kernel: Kernel, x: Tensor, axis: int | None, dtype: torch.dtype | None
) -> Tensor | None:
    route = choose(op.name, x)
    if not route:
        return None
    if type(axis) not in INTEGERS:
        log_fallback(op.name, "no dim" if axis is None else "a dim of this type")
        return None
    if dtype is None:
        if x.is_cuda and autocasts_to_f32(x):
            dtype = torch.float32
    elif not isinstance(dtype, torch.dtype):
        log_fallback(op.name, "a dtype that is not PyTorch's")
        return None
    elif dtype != torch.float32 or x.dtype not in HALVES:
        # PyTorch converts first, and the result may be of a kind that rowjit does not take.
        x, dtype = x.to(dtype), None
        route = choose(op.name, x)
    if route != "direct":
        return op.run(route, x, axis, dtype) if route else None
    try:
        return kernel(x, axis, dtype and empty_like(x, dtype))[0]
    except Error as error:
        log_refusal(op.name, error)
        return None


def _log_softmax_gradient(dy: Tensor, y: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    """PyTorch's, but 0 for a row of only -inf, as the kernel's is."""
    dx = torch._log_softmax_backward_data(dy, y, axis, dtype)
    return dx * ~y.isneginf().all(axis, keepdim=True)


def define_softmax(
    name: str,
    kernel: Kernel,
    backward_kernel: Callable[..., Gradients],
    backward_of_pytorch: Callable[[Tensor, Tensor, int, torch.dtype], Tensor],
) -> Forward:
    """The kernels take their inputs, the axis and their output."""

    def why_not(x: Tensor, axis: int, dtype: torch.dtype | None) -> str | None:
        return None if -x.dim() <= axis < x.dim() else "a dim beyond the rank"

    def save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
        ctx.dtype, ctx.axis = inputs[0].dtype, inputs[1]
        ctx.save_for_backward(results[0])

    def gradient(dy: Tensor, y: Tensor, axis: int, dtype: torch.dtype) -> Gradients:
        return backward_kernel(dy, y, axis, empty_row_major(y, dtype))

    backward_op = Backward(
        f"{name}_backward",
        "Tensor dy, Tensor y, int axis, ScalarType dtype",
        compute=gradient,
        fake=lambda dy, y, axis, dtype: [empty_row_major(y, dtype)],
    )

    def pass_back(ctx: Context, dy: Tensor) -> Gradients:
        (y,) = ctx.saved_tensors
        found = backward_op.run(ctx, dy, y, ctx.axis, ctx.dtype)
        dx = backward_of_pytorch(dy, y, ctx.axis, y.dtype) if found is None else found[0]
        return dx, None, None

    return Forward(
        name,
        "Tensor x, int axis, ScalarType? dtype",
        compute=lambda x, axis, dtype: kernel(x, axis, dtype and empty_like(x, dtype)),
        fake=lambda x, axis, dtype: [torch.empty_like(x, dtype=dtype)],
        why_not=why_not,
        save=save,
        backward=pass_back,
    )


_SOFTMAX = define_softmax(
    "softmax",
    _softmax_kernel,
    bind("softmax_backward", "dy y axis dx"),
    torch._softmax_backward_data,
)
_LOG_SOFTMAX = define_softmax(
    "log_softmax",
    _log_softmax_kernel,
    bind("log_softmax_backward", "dy y axis dx"),
    _log_softmax_gradient,
)
