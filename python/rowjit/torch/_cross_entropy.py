"""cross_entropy and its backward. Only the logits are kept between the two."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit._types import bind
from rowjit.torch._layout import empty_row_major, row_major
from rowjit.torch._operator import Backward, Context, Forward, Gradients, Results
from rowjit.torch._routes import (
    HALVES,
    INTEGER_DTYPES,
    INTEGERS,
    NUMBERS,
    choose,
    differ,
    log_fallback,
    log_refusal,
    scripted_as,
    why_not_weights,
    wide_dtype,
    widened,
)

_NAMES = "logits target weight ignore_index label_smoothing reduction axis"
_kernel: Callable[..., Results] = bind("cross_entropy", f"{_NAMES} loss")
_backward_kernel: Callable[..., Gradients] = bind(
    "cross_entropy_backward", f"{_NAMES} dloss dlogits"
)
_REDUCTIONS = ("mean", "sum", "none")


@scripted_as(F.cross_entropy)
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
    elif not (route := choose("cross_entropy", input, target, weight)):
        pass
    elif target is None or target.dim() != (rank := input.dim()) - 1:
        log_fallback("cross_entropy", "targets that are not a class index for each row")
    elif (
        reduction not in _REDUCTIONS
        or type(label_smoothing) not in NUMBERS
        or type(ignore_index) not in INTEGERS
        or not -(2**63) <= ignore_index < 2**63
    ):
        log_fallback("cross_entropy", "this reduction, label_smoothing or ignore_index")
    elif weight is not None and weight.requires_grad and torch.is_grad_enabled():
        log_fallback("cross_entropy", "a weight that requires grad")
    else:
        # The kernel's loss is at least f32, which is what autocast asks for on either device.
        narrows = input.dtype in HALVES
        if (narrows or weight is not None) and torch.is_autocast_enabled(
            "cpu" if input.is_cpu else "cuda"
        ):
            narrows, weight = False, widened(weight)
        loss, axis = None, 1 if rank > 1 else 0
        if route == "direct":
            try:
                loss = _kernel(
                    input, target, weight, ignore_index, label_smoothing, reduction, axis, True
                )[0]
            except Error as error:
                log_refusal("cross_entropy", error)
        else:
            loss = _FORWARD.run(
                route, input, target, weight, ignore_index, label_smoothing, reduction, axis
            )
        if loss is not None:
            return loss.to(input.dtype) if narrows else loss
    return F.cross_entropy(
        input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
    )


def patched_loss(logits: Tensor, *others: object) -> Tensor | None:
    """For tensors that are `is_direct`. It is at least f32, or None if it is left to PyTorch."""
    try:
        return _FORWARD.run("patched", logits, *others)
    except Error as error:
        if error.code == "invalid_data":
            raise IndexError(str(error)) from None  # As PyTorch does, for a target out of range.
        raise


def _row_shape(logits: Tensor, axis: int) -> tuple[int, ...]:
    return (*logits.shape[:axis], *logits.shape[axis + 1 :])


def _fake(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    axis: int,
) -> Results:
    shape = _row_shape(logits, axis) if reduction == "none" else ()
    return [logits.new_empty(shape, dtype=wide_dtype(logits))]


def _why_not(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    axis: int,
) -> str | None:
    if target.dtype not in INTEGER_DTYPES:
        return "targets of this dtype"
    if differ(target.shape, _row_shape(logits, axis), of_batches=True):
        return "targets of this shape"
    if not 0 <= smoothing <= 1:
        return "this label_smoothing"
    return why_not_weights(logits, (logits.shape[axis],), weight)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Context, dloss: Tensor) -> Gradients:
    inputs: Any = (dloss, *ctx.saved_tensors, *ctx.options)
    found = _BACKWARD.run(ctx, *inputs)
    dlogits = row_major(_formula_of_gradient(*inputs)) if found is None else found[0]
    return dlogits, None, None, None, None, None, None


def _gradient(dloss: Tensor, logits: Tensor, *others: object) -> Gradients:
    return _backward_kernel(logits, *others, dloss, empty_row_major(logits))


def _formula_of_gradient(
    dloss: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    axis: int,
) -> Tensor:
    """The kernel's result from PyTorch's ops, also where PyTorch's own gradient is NaN."""
    x = logits.to(wide_dtype(logits)).movedim(axis, -1)
    classes, target = x.shape[-1], target.long().unsqueeze(-1)
    counted = target != ignore_index
    weights = counted.to(x.dtype) if weight is None else counted * weight.to(x.dtype)
    hot = (torch.arange(classes, device=x.device) == target) * weights
    wanted = hot * (1 - smoothing) + weights.expand_as(x) * (smoothing / max(classes, 1))
    unread = ~counted | x.isneginf().all(-1, keepdim=True)
    probabilities = x.masked_fill(unread, 0).softmax(-1).masked_fill(unread, 0)
    dx = probabilities * wanted.sum(-1, keepdim=True) - wanted
    if reduction == "mean":
        total = hot.sum()
        dx = dx * torch.where(total == 0, 0, 1 / total)
    return dx.movedim(-1, axis) * (dloss.unsqueeze(axis) if reduction == "none" else dloss)


_ARGUMENTS = (
    "Tensor logits, Tensor target, Tensor? weight, SymInt ignore_index, float label_smoothing, "
    "str reduction, int axis"
)
_FORWARD = Forward(
    "cross_entropy",
    _ARGUMENTS,
    compute=lambda *inputs: _kernel(*inputs, True),
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "cross_entropy_backward",
    f"Tensor dloss, {_ARGUMENTS}",
    compute=_gradient,
    fake=lambda dloss, logits, *_: [empty_row_major(logits)],
)
