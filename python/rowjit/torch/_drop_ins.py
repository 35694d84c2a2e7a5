"""What `patch` makes of nn.Softmax, nn.LogSoftmax and nn.CrossEntropyLoss.

Their owner did not choose rowjit's edge cases, so these keep PyTorch's, where the functions of
rowjit.torch do not. They take only eager calls, as a compiler fuses PyTorch's ops with their
neighbours. Pickles of patched models name the classes here.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled, nn

from rowjit import Error, _core, ir, op
from rowjit.torch._cross_entropy import patched_loss
from rowjit.torch._layout import empty_like, row_major
from rowjit.torch._modules import Marked, Quantizable
from rowjit.torch._operator import Forward
from rowjit.torch._routes import (
    autocasts_to_f32,
    is_direct,
    log_fallback,
    log_refusal,
    scripted_as,
    widened,
)
from rowjit.torch._softmax import Kernel, define_softmax

# With fewer elements, an autograd.Function's Python costs more than the kernels save.
LEAST_WITH_GRADIENT = 65536


def _is_too_small(x: Tensor) -> bool:
    return x.requires_grad and is_grad_enabled() and x.numel() < LEAST_WITH_GRADIENT


def _kernel(formula: Callable[..., ir.Value]) -> Callable[..., Any]:
    """It takes the inputs, the axis and the output."""
    traced = op(formula, name=f"patched{formula.__name__}", one_axis=True)
    return _core.function(traced._program, [*traced.inputs, "axis", *traced.outputs])


# Unlike the built-in ops, these give NaN for a row of only -inf, and keep subnormals.
@_kernel
def _softmax(x: ir.Element) -> ir.Value:
    top, total = ir.exp_sum(x)
    return ir.exp(x - top) * (1 / total)


@_kernel
def _softmax_backward(dy: ir.Element, result: ir.Element) -> ir.Value:
    return result * (dy - ir.sum(dy * result))


@_kernel
def _log_softmax(x: ir.Element) -> ir.Value:
    top, total = ir.exp_sum(x)
    return (x - top) - ir.log(total)


@_kernel
def _log_softmax_backward(dy: ir.Element, result: ir.Element) -> ir.Value:
    return dy - ir.exp(result) * ir.sum(dy)


_SOFTMAX = (
    _softmax,
    define_softmax("patched_softmax", _softmax, _softmax_backward, torch._softmax_backward_data),
)
_LOG_SOFTMAX = (
    _log_softmax,
    define_softmax(
        "patched_log_softmax", _log_softmax, _log_softmax_backward, torch._log_softmax_backward_data
    ),
)


def _run(kernel: Kernel, op: Forward, x: Tensor, axis: int | None) -> Tensor | None:
    if not is_direct(x):
        log_fallback(op.name, "a call that is traced, or not on a plain tensor")
    elif _is_too_small(x):
        log_fallback(op.name, "a small tensor that needs a gradient")
    elif type(axis) is not int:
        log_fallback(op.name, "no dim" if axis is None else "a dim of this type")
    elif not x.is_floating_point() or autocasts_to_f32(x):
        log_fallback(op.name, "integers, or autocast on a GPU")
    elif x.requires_grad and is_grad_enabled():
        y = op.run("patched", x, axis, None)
        return None if y is None else row_major(y)
    else:
        try:
            return row_major(kernel(x, axis, None)[0])
        except Error as error:
            log_refusal(op.name, error, patched=True)
    return None


@scripted_as(F.softmax)
def _patched_softmax(input: Tensor, dim: int | None, _stacklevel: int) -> Tensor:
    y = _run(*_SOFTMAX, input, dim)
    return F.softmax(input, dim, _stacklevel + 1) if y is None else y


@scripted_as(F.log_softmax)
def _patched_log_softmax(input: Tensor, dim: int | None, _stacklevel: int) -> Tensor:
    y = _run(*_LOG_SOFTMAX, input, dim)
    return F.log_softmax(input, dim, _stacklevel + 1) if y is None else y


class Softmax(Quantizable, nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        return _patched_softmax(input, self.dim, _stacklevel=5)


class LogSoftmax(Quantizable, nn.LogSoftmax):
    def forward(self, input: Tensor) -> Tensor:
        return _patched_log_softmax(input, self.dim, _stacklevel=5)


def _usual_loss(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Tensor | str:
    """The kernel's loss where it is PyTorch's, and else why not."""
    if not is_direct(logits, target, weight):
        return "a call that is traced, or not on plain tensors"
    if _is_too_small(logits):
        return "a small tensor that needs a gradient"
    if not logits.is_cpu:
        return "a device other than the CPU, where a look at the loss would wait"
    if target is None or target.dtype != torch.int64 or target.dim() != logits.dim() - 1:
        return "targets that are not a class index for each row"
    if logits.numel() == 0 or (weight is not None and weight.requires_grad):
        return "no logits, or a weight that requires grad"
    if weight is not None and (weight == 0).any() and not logits.detach().sum().isfinite():
        return "logits that are not finite"  # PyTorch multiplies them by that 0.
    axis, autocasts = min(logits.dim() - 1, 1), torch.is_autocast_enabled("cpu")
    if logits.requires_grad and is_grad_enabled():
        if (target == ignore_index).any() and not logits.detach().amax(axis).isfinite().all():
            return "logits that are not finite"  # PyTorch's gradient has the NaN of an ignored row.
        # PyTorch saves as much, and so lets the logits change before the backward.
        logits = empty_like(logits).copy_(logits)
    weight = widened(weight) if autocasts else weight
    loss = patched_loss(logits, target, weight, ignore_index, smoothing, reduction, axis)
    if loss is None:
        return ""
    total = (loss.detach().sum() if reduction == "none" else loss).item()
    if not math.isfinite(total) or (total == 0 and reduction == "mean"):
        return "a loss that is not finite, or a mean that may be over no targets"
    return loss if autocasts else loss.to(logits.dtype)


@scripted_as(F.cross_entropy)
def _patched_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    loss = _usual_loss(input, target, weight, ignore_index, label_smoothing, reduction)
    if not isinstance(loss, str):
        return loss
    if loss:
        log_fallback("cross_entropy", loss)
    return F.cross_entropy(
        input, target, weight, None, ignore_index, None, reduction, label_smoothing
    )


class CrossEntropyLoss(Marked, nn.CrossEntropyLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return _patched_cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
