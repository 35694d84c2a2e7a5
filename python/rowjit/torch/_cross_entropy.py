"""cross_entropy and its backward. Only the logits are kept between the two."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit._types import bind
from rowjit.torch._operator import Backward, Context, Forward, Results, derive
from rowjit.torch._routes import (
    HALVES,
    Route,
    choose,
    log_fallback,
    why_not_weights,
    wide_dtype,
    widened,
)

_NAMES = "logits target weight ignore_index label_smoothing reduction axis"
_kernel: Callable[..., Results] = bind("cross_entropy", f"{_NAMES} loss")
_backward_kernel: Callable[..., Results] = bind("cross_entropy_backward", f"{_NAMES} dloss dlogits")


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As torch.nn.functional.cross_entropy, but a mean over no targets is 0."""
    if size_average is not None or reduce is not None:
        log_fallback("cross_entropy", "size_average or reduce")
    elif route := choose("cross_entropy", input, target, weight):
        loss = _run(route, input, target, weight, ignore_index, label_smoothing, reduction)
        if loss is not None:
            return loss
    return F.cross_entropy(
        input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
    )


def _run(
    route: Route,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Tensor | None:
    if target.dtype not in (torch.int64, torch.int32) or target.dim() != logits.dim() - 1:
        log_fallback("cross_entropy", "targets that are not a class index for each row")
        return None
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        log_fallback("cross_entropy", "a weight that requires grad")
        return None
    # Autocast, on either device, takes the loss in f32.
    dtype = logits.dtype if logits.dtype in HALVES else None
    if (dtype is not None or weight is not None) and torch.is_autocast_enabled(
        "cpu" if logits.is_cpu else "cuda"
    ):
        dtype, weight = None, widened(weight)
    loss = _FORWARD.run(route, logits, target, weight, ignore_index, smoothing, reduction)
    return loss if loss is None or dtype is None else loss.to(dtype)


def _class_axis(logits: Tensor) -> int:
    return 1 if logits.dim() > 1 else 0


def _row_shape(logits: Tensor) -> tuple[int, ...]:
    return (logits.shape[0], *logits.shape[2:]) if logits.dim() > 1 else ()


def _compute(logits: Tensor, *others: object) -> Results:
    return _kernel(logits, *others, _class_axis(logits), True)


def _fake(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Results:
    shape = _row_shape(logits) if reduction == "none" else ()
    return [logits.new_empty(shape, dtype=wide_dtype(logits))]


def _why_not(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> str | None:
    if target.shape != _row_shape(logits):
        return "targets of this shape"
    if reduction not in ("mean", "sum", "none") or not 0 <= smoothing <= 1:
        return "this reduction or label_smoothing"
    return why_not_weights(logits, (logits.shape[_class_axis(logits)],), weight)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Context, dloss: Tensor) -> tuple[Tensor | None, ...]:
    logits, target, weight = ctx.saved_tensors
    found = _BACKWARD.run(dloss, logits, target, weight, *ctx.options)
    if found is not None:
        return found[0], None, None, None, None, None

    def formula(logits: Tensor) -> Tensor:
        ignore_index, smoothing, reduction = ctx.options
        return F.cross_entropy(
            logits, target.long(), widened(weight), None, ignore_index, None, reduction, smoothing
        )

    return (*derive(formula, ctx, dloss, logits), None, None, None, None, None)


def _gradient(dloss: Tensor, logits: Tensor, *others: object) -> Results:
    return _backward_kernel(logits, *others, _class_axis(logits), dloss, True)


_ARGUMENTS = (
    "Tensor logits, Tensor target, Tensor? weight, SymInt ignore_index, float label_smoothing, "
    "str reduction"
)
_FORWARD = Forward(
    "cross_entropy",
    _ARGUMENTS,
    infer=lambda *inputs: _compute(*inputs)[0],
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "cross_entropy_backward",
    f"Tensor dloss, {_ARGUMENTS}",
    compute=_gradient,
    fake=lambda dloss, logits, *_: [torch.empty_like(logits)],
)
