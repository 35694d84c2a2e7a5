"""Calls on PyTorch's tensors that allocate their results, beside PyTorch's own eager op."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import rowjit

from .contest import ROWJIT, Call, Contest
from .native import Workload

aten = torch.ops.aten
Tensors = dict[str, Tensor]
Pair = tuple[Call, Call]
"""rowjit's call, and PyTorch's."""
GROUPS = 32


def _group_norm(t: Tensors) -> Pair:
    inputs = t["x"], GROUPS, t["weight"], t["bias"]
    return partial(rowjit.group_norm, *inputs), partial(torch.group_norm, *inputs)


def _group_norm_backward(t: Tensors) -> Pair:
    inputs = t["dy"], t["x"], t["mean"], t["rstd"]
    sizes = t["x"].shape[0], t["x"].shape[1], t["x"][0, 0].numel(), GROUPS
    return (
        partial(rowjit.group_norm_backward, *inputs, GROUPS, t["weight"]),
        partial(aten.native_group_norm_backward.default, *inputs, t["weight"], *sizes, [True] * 3),
    )


def _layer_norm(t: Tensors) -> Pair:
    x, weight, bias = t["x"], t["weight"], t["bias"]
    return partial(rowjit.layer_norm, x, weight, bias), partial(
        torch.layer_norm, x, weight.shape, weight, bias
    )


def _layer_norm_backward(t: Tensors) -> Pair:
    dy, x, *rest = (t[name] for name in ("dy", "x", "mean", "rstd", "weight"))
    backward, weight = aten.native_layer_norm_backward.default, t["weight"]
    return (
        partial(rowjit.layer_norm_backward, dy, x, *rest),
        partial(backward, dy, x, weight.shape, *rest, weight, [True] * 3),
    )


def _cross_entropy(t: Tensors) -> Pair:
    logits, target = t["logits"], t["target"]
    return (
        lambda: rowjit.cross_entropy(logits, target, axis=1).loss,
        partial(functional.cross_entropy, logits, target),
    )


OPS: dict[str, Callable[[Tensors], Pair]] = {
    "group_norm": _group_norm,
    "group_norm_backward": _group_norm_backward,
    "layer_norm": _layer_norm,
    "layer_norm_backward": _layer_norm_backward,
    "cross_entropy": _cross_entropy,
    "softmax": lambda t: (partial(rowjit.softmax, t["x"]), partial(torch.softmax, t["x"], -1)),
    "argmax": lambda t: (partial(rowjit.argmax, t["x"]), partial(torch.argmax, t["x"], -1)),
}


def contest(work: Workload, channels_last: bool) -> Contest:
    tensors = {name: work[name] for name in work.batches}
    for name in tensors.keys() & {"x", "dy"} if channels_last else ():
        tensors[name] = tensors[name].contiguous(memory_format=torch.channels_last)
    calls = dict(zip((ROWJIT, "PyTorch"), OPS[work.op](tensors), strict=True))
    data = next(iter(tensors.values()))
    return Contest(
        data.numel(), lambda name: work.judge(calls[name], name == ROWJIT), calls, rows=len(data)
    )
