"""softmax, log_softmax and their backwards."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit._types import bind
from rowjit.torch._operator import Backward, Context, Forward, Results, output_like
from rowjit.torch._routes import HALVES, autocasts_to_f32, choose, log_fallback


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.softmax, but a row of only -inf gives 0."""
    y = _run(_SOFTMAX, input, dim, dtype)
    return F.softmax(input, dim, _stacklevel + 1, dtype) if y is None else y.contiguous()


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.log_softmax, but a row of only -inf gives -inf."""
    y = _run(_LOG_SOFTMAX, input, dim, dtype)
    return F.log_softmax(input, dim, _stacklevel + 1, dtype) if y is None else y.contiguous()


def _run(op: Forward, x: Tensor, axis: int | None, dtype: torch.dtype | None) -> Tensor | None:
    route = choose(op.name, x)
    if not route:
        return None
    if axis is None:
        log_fallback(op.name, "no dim")
        return None
    if dtype is None:
        return op.run(route, x, axis, torch.float32 if autocasts_to_f32(x) else None)
    if dtype == torch.float32 and x.dtype in HALVES:
        return op.run(route, x, axis, dtype)
    # PyTorch converts first, and the result may be of a kind that rowjit does not take.
    x = x.to(dtype)
    route = choose(op.name, x)
    return op.run(route, x, axis, None) if route else None


def _define(
    name: str,
    backward_of_pytorch: Callable[[Tensor, Tensor, int, torch.dtype], Tensor],
) -> Forward:
    kernel: Callable[..., Results] = bind(name, "x axis y")
    backward_kernel: Callable[..., Results] = bind(f"{name}_backward", "dy y axis dx")

    def infer(x: Tensor, axis: int, dtype: torch.dtype | None) -> Tensor:
        return kernel(x, axis, output_like(x, dtype))[0]

    def why_not(x: Tensor, axis: int, dtype: torch.dtype | None) -> str | None:
        return None if -x.dim() <= axis < x.dim() else "a dim beyond the rank"

    def save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
        ctx.dtype, ctx.axis = inputs[0].dtype, inputs[1]
        ctx.save_for_backward(results[0])

    def gradient(dy: Tensor, y: Tensor, axis: int, dtype: torch.dtype) -> Results:
        return backward_kernel(dy, y, axis, output_like(y, None if dtype == y.dtype else dtype))

    backward_op = Backward(
        f"{name}_backward",
        "Tensor dy, Tensor y, int axis, ScalarType dtype",
        compute=gradient,
        fake=lambda dy, y, axis, dtype: [torch.empty_like(y, dtype=dtype)],
    )

    def pass_back(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        found = backward_op.run(dy, y, ctx.axis, ctx.dtype)
        dx = backward_of_pytorch(dy, y, ctx.axis, y.dtype) if found is None else found[0]
        return dx, None, None

    return Forward(
        name,
        "Tensor x, int axis, ScalarType? dtype",
        infer=infer,
        compute=lambda x, axis, dtype: [infer(x, axis, dtype)],
        fake=lambda x, axis, dtype: [torch.empty_like(x, dtype=dtype)],
        why_not=why_not,
        save=save,
        backward=pass_back,
    )


_SOFTMAX = _define("softmax", torch._softmax_backward_data)
_LOG_SOFTMAX = _define("log_softmax", torch._log_softmax_backward_data)
