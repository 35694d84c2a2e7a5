"""The cross-entropy of a patched model, which PyTorch takes over if a kernel is not stored."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit.torch._cross_entropy import backward_kernel, kernel
from rowjit.torch._layout import empty_row_major
from rowjit.torch._operator import Context, Gradients, apply_eagerly, derive, gradient_eagerly
from rowjit.torch._routes import widened


def _loss(*inputs: Any) -> Tensor:
    return kernel(*inputs, True)[0]


class RowjitPatchedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, *inputs: Any) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]
        return _loss(*inputs)

    @staticmethod
    def backward(ctx: Context, dloss: Tensor | None) -> Gradients:
        if dloss is None:
            return (None,) * 7
        logits, target, weight = ctx.saved_tensors
        ignore_index, smoothing, reduction, axis = ctx.options

        def formula(x: Tensor) -> Tensor:
            classes_second = x.movedim(axis, min(x.dim() - 1, 1))
            options = None, ignore_index, None, reduction, smoothing
            return F.cross_entropy(classes_second, target.long(), widened(weight), *options)

        dlogits = gradient_eagerly(
            "cross_entropy",
            dloss,
            lambda: backward_kernel(
                logits, target, weight, *ctx.options, dloss, empty_row_major(logits)
            ),
        )
        if dlogits is None:
            (dlogits,) = derive(formula, ctx, dloss, logits)
        return dlogits, *(None,) * 6


def eager_loss(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    axis: int,
) -> Tensor | None:
    """For tensors that are `is_direct`. It is at least f32, or None if it is left to PyTorch."""
    inputs = logits, target, weight, ignore_index, smoothing, reduction, axis
    try:
        return apply_eagerly("cross_entropy", RowjitPatchedLoss, _loss, *inputs)
    except Error as error:
        if error.code == "invalid_data":
            raise IndexError(str(error)) from None  # As PyTorch does, for a target out of range.
        raise
