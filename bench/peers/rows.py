"""The norms, softmaxes, losses and rankings, as each contender is asked for them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import rowjit

from .contest import Contest
from .entries import Entries
from .operands import Operands

aten = torch.ops.aten
EPS, GROUPS = 1e-5, 32


def _rows(**tensors: Tensor) -> dict[str, Tensor]:
    return {name: x.flatten(0, -2) for name, x in tensors.items()}


def _images(**tensors: Tensor) -> dict[str, Tensor]:
    return {name: x.unsqueeze(-1).flatten(2) for name, x in tensors.items()}


def _around(axis: int, **tensors: Tensor) -> dict[str, Tensor]:
    """With that axis as axis 1 of two or three."""
    return {
        name: x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1).squeeze(2)
        for name, x in tensors.items()
    }


def _in_f32(**tensors: Tensor) -> dict[str, Tensor]:
    """oneDNN takes no other weights."""
    return {name: x.float() for name, x in tensors.items()}


def _statistics(x: Tensor, centered: bool = True) -> tuple[Tensor, Tensor]:
    mean = x.mean(-1, keepdim=True)
    return mean, ((x - mean if centered else x).square().mean(-1, keepdim=True) + EPS).rsqrt()


def norm(case: Operands, enter: Entries) -> None:
    x, y, length = case.data(), enter.result(), case.shape[-1:]
    plain = case.op.removeprefix("add_")
    is_layer = plain == "layer_norm"
    weights = {"weight": case.weight()} | ({"bias": case.weight()} if is_layer else {})
    ours, theirs = getattr(rowjit, case.op), getattr(torch, plain)
    if case.op == plain:
        enter.with_rowjit(ours, x, *weights.values(), eps=EPS, out=y)
        enter.with_torch(lambda x, *w: theirs(x, length, *w, EPS), x, *weights.values())
        name = "LayerNormalization" if is_layer else "RMSNormalization"
        enter.with_onnx(name, [x, *weights.values()], [y], epsilon=EPS)
        enter.with_onednn(plain, _rows(x=x) | _in_f32(**weights), _rows(y=y), eps=EPS)
        return

    def formula(x: Tensor, residual: Tensor, *w: Tensor, out: Any = None) -> tuple[Tensor, Tensor]:
        total = torch.add(x, residual, out=out).to(case.dtype).to(x.dtype)
        return theirs(total, length, *w, EPS), total

    residual, total = case.beside(), enter.result()
    inputs = [x, residual, *weights.values()]
    enter.with_rowjit(ours, *inputs, eps=EPS, out=y, sum_out=total)
    enter.with_torch(formula, *inputs, out=total)
    if case.dtype == torch.float32:
        name = f"com.microsoft.Skip{'' if is_layer else 'Simplified'}LayerNormalization"
        enter.with_onnx(name, inputs, [y, None, None, total], epsilon=EPS)
    if primitive := enter.onednn(plain, _rows(x=total) | _in_f32(**weights), _rows(y=y), eps=EPS):

        def add_and_normalize() -> tuple[Tensor, Tensor]:
            if case.allocates:
                fresh = x + residual
                return primitive.allocating(x=fresh)[0], fresh
            torch.add(x, residual, out=total)
            return primitive.run()[0], total

        enter.calls["oneDNN"] = add_and_normalize


def layer_norm_backward(case: Operands, enter: Entries) -> None:
    dy, x, weight, dx = case.beside(), case.data(), case.weight(), enter.result()
    mean, rstd = (each.contiguous() for each in _statistics(x.to(case.wide)))
    inputs, length, wanted = [dy, x, mean, rstd, weight], case.shape[-1:], [True] * 3
    backward, enter.cancelling = aten.native_layer_norm_backward.default, rstd
    enter.with_rowjit(rowjit.layer_norm_backward, *inputs, out=dx)
    enter.with_torch(lambda dy, x, m, r, w: backward(dy, x, length, m, r, w, w, wanted), *inputs)
    sums = _in_f32(dweight=weight.clone(), dbias=weight.clone())
    given = _rows(dy=dy, x=x, mean=mean, rstd=rstd) | _in_f32(weight=weight)
    enter.with_onednn(case.op, given, _rows(dx=dx) | sums, eps=EPS)


def rms_norm_backward(case: Operands, enter: Entries) -> None:
    """oneDNN's is wrong, and PyTorch has no one op for it on the CPU."""

    def formula(dy: Tensor, x: Tensor, rstd: Tensor, weight: Tensor, *dsum: Tensor) -> Any:
        normalized, scaled = x * rstd, dy * weight
        dx = (scaled - normalized * (scaled * normalized).mean(-1, keepdim=True)) * rstd
        dweight = (dy * normalized).flatten(0, -2).sum(0)
        return (dx + dsum[0] if dsum else dx).to(x.dtype), dweight

    dy, x, weight = case.beside(), case.data(), case.weight()
    rstd = _statistics(x.to(case.wide), centered=False)[1].contiguous()
    enter.cancelling = rstd
    dsum = [case.beside()] if case.op.startswith("add_") else []
    enter.with_rowjit(getattr(rowjit, case.op), dy, *dsum, x, rstd, weight, out=enter.result())
    enter.with_torch(formula, dy, x, rstd, weight, *dsum)


def group_norm(case: Operands, enter: Entries) -> None:
    x, weight, bias, y = case.data(), case.weight(1), case.weight(1), enter.result()
    enter.with_rowjit(rowjit.group_norm, x, GROUPS, weight, bias, eps=EPS, out=y)
    enter.with_torch(lambda x, w, b: torch.group_norm(x, GROUPS, w, b, EPS), x, weight, bias)
    given = _images(x=x) | _in_f32(weight=weight, bias=bias)
    enter.with_onednn(case.op, given, _images(y=y), eps=EPS, groups=GROUPS)


def group_norm_backward(case: Operands, enter: Entries) -> None:
    dy, x, weight, dx = case.beside(), case.data(), case.weight(1), enter.result()
    mean, rstd = (each[..., 0] for each in _statistics(x.to(case.wide).reshape(len(x), GROUPS, -1)))
    rest = *case.shape[:2], math.prod(case.shape[2:]), GROUPS, [True] * 3
    backward = aten.native_group_norm_backward.default
    enter.with_rowjit(rowjit.group_norm_backward, dy, x, mean, rstd, GROUPS, weight, out=dx)
    enter.with_torch(lambda *inputs: backward(*inputs, *rest), dy, x, mean, rstd, weight)
    given = _images(dy=dy, x=x) | _in_f32(mean=mean, rstd=rstd, weight=weight)
    sums = _in_f32(dweight=weight.clone(), dbias=weight.clone())
    enter.with_onednn(case.op, given, _images(dx=dx) | sums, eps=EPS, groups=GROUPS)


def l2_normalize(case: Operands, enter: Entries) -> None:
    x, y = case.data(), enter.result()
    enter.with_rowjit(rowjit.l2_normalize, x, axis=case.axis, out=y)
    enter.with_torch(partial(functional.normalize, dim=case.axis), x, out=y)
    enter.with_onnx("LpNormalization", [x], [y], axis=case.axis)


def _numpy_softmax(x: Any, axis: int) -> Any:
    e = np.exp(x - x.max(axis, keepdims=True))
    return np.divide(e, e.sum(axis, keepdims=True), out=e)


def softmax(case: Operands, enter: Entries) -> None:
    """PyTorch scales and masks the scores itself. The other peers get that done ahead, for free."""
    x, y, axis, scale = case.data(), enter.result(), case.axis, case.number("scale=", 1)
    options: dict[str, Any] = {"axis": axis, "scale": scale, "causal": "causal" in case.words}
    added = []
    if "bias" in case.words:
        options["bias"] = torch.randn(case.shape[1:]).to(case.dtype)
        added = [options["bias"]]
    elif "mask" in case.words:
        keys = case.shape[-1]
        lengths = torch.randint(keys // 2, keys, (len(x), 1, 1, 1))
        options["mask"] = torch.arange(keys) < lengths
        added = [torch.where(options["mask"], 0, -math.inf).to(case.dtype)]
    elif options["causal"]:
        added = [torch.full(case.shape[-2:], -math.inf, dtype=case.dtype).triu(1)]

    def scores(x: Tensor, *added: Tensor) -> Tensor:
        return torch.add(added[0], x, alpha=scale) if added else x if scale == 1 else x * scale

    op = getattr(torch, case.op)
    enter.with_rowjit(getattr(rowjit, case.op), x, **options, out=y)
    enter.with_torch(lambda *inputs, **out: op(scores(*inputs), axis, **out), x, *added, out=y)
    if options["causal"]:
        enter.reads = [x.flatten()[: x.numel() // 2]]
    ready = x if scores(x, *added) is x else case.data(scores(x, *added))
    enter.with_onnx("Softmax" if case.op == "softmax" else "LogSoftmax", [ready], [y], axis=axis)
    enter.with_onednn(case.op, _around(axis, x=ready), _around(axis, y=y), axis=1)
    if case.op == "softmax" and case.dtype.itemsize > 2:
        enter.with_numpy(partial(_numpy_softmax, axis=axis), ready)


def softmax_backward(case: Operands, enter: Entries) -> None:
    forward, axis = case.op.removesuffix("_backward"), case.axis
    y = case.data(getattr(torch, forward)(torch.randn(case.shape), axis))
    dy, dx, backward = case.beside(), enter.result(), getattr(torch, f"_{case.op}_data")
    out = {"grad_input" if forward == "softmax" else "out": dx} if dx.is_contiguous() else {}
    enter.with_rowjit(getattr(rowjit, case.op), dy, y, axis=axis, out=dx)
    enter.with_torch(lambda dy, y, **out: backward(dy, y, axis, y.dtype, **out), dy, y, **out)
    enter.with_onednn(case.op, _around(axis, dy=dy, y=y), _around(axis, dx=dx), axis=1)


def _loss_and_gradient(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The ops that autograd would run."""
    nll = "nll_loss" if logits.ndim == 2 else "nll_loss2d"
    log_p = logits.log_softmax(1)
    loss, total = getattr(aten, f"{nll}_forward")(log_p, target, None, 1, -100)
    backward = getattr(aten, f"{nll}_backward")
    dy = backward(torch.ones_like(loss), log_p, target, None, 1, -100, total)
    return loss, torch._log_softmax_backward_data(dy, log_p, 1, logits.dtype)


def cross_entropy(case: Operands, enter: Entries) -> None:
    """Over axis 1 of two or four."""

    def with_gradient(logits: Any, target: Any) -> tuple[Any, Any]:
        result = rowjit.cross_entropy(logits, target, axis=1, return_grad=True)
        return result.loss, result.grad

    inputs = case.data(), torch.randint(case.shape[1], (case.shape[0], *case.shape[2:]))
    if "grad" in case.words:
        enter.result()  # For the copy to write.
        enter.with_rowjit(with_gradient, *inputs)
        enter.with_torch(_loss_and_gradient, *inputs)
    else:
        enter.with_rowjit(lambda *given: rowjit.cross_entropy(*given, axis=1).loss, *inputs)
        enter.with_torch(functional.cross_entropy, *inputs)


def _ranked(case: Operands, enter: Entries) -> Tensor:
    """The data. Peers break ties in other ways, so an index is judged by its element."""
    x = case.data()
    shape = [*case.shape[: case.axis], -1, *case.shape[case.axis + 1 :]]
    enter.comparable = lambda y: y if y.is_floating_point() else x.gather(case.axis, y.view(shape))
    return x


def argmax(case: Operands, enter: Entries) -> None:
    x, axis = _ranked(case, enter), case.axis
    enter.with_rowjit(rowjit.argmax, x, axis=axis)
    enter.with_torch(partial(torch.argmax, dim=axis), x)
    if enter.every_peer:
        enter.calls["torch.max"] = lambda: x.max(axis).indices
    enter.with_numpy(lambda x: x.argmax(axis), x)
    enter.with_onnx("ArgMax", [x], [x.argmax(axis, keepdim=True)], axis=axis)


def _numpy_top_k(x: Any, k: int) -> tuple[Any, Any]:
    indices = np.argpartition(x, -k)[..., -k:]
    values = np.take_along_axis(x, indices, -1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(indices, order, -1)


def _faiss_top_k(x: Tensor, values: Tensor, indices: Tensor) -> Callable[[], Any]:
    heaps, data = faiss.float_minheap_array_t(), faiss.swig_ptr(x.numpy())
    heaps.nh, heaps.k = values.flatten(0, -2).shape
    heaps.val, heaps.ids = faiss.swig_ptr(values.numpy()), faiss.swig_ptr(indices.numpy())

    def call() -> tuple[Tensor, Tensor]:
        heaps.heapify()
        heaps.addn(x.shape[-1], data)
        heaps.reorder()
        return values, indices

    return call


def top_k(case: Operands, enter: Entries) -> None:
    """Over the last axis."""
    x, k = _ranked(case, enter), int(case.number("k=", 1))
    shape = *case.shape[:-1], k
    results = torch.zeros(shape, dtype=case.dtype), torch.zeros(shape, dtype=torch.int64)
    enter.with_rowjit(rowjit.top_k, x, k)
    enter.with_torch(partial(torch.topk, k=k), x)
    enter.with_numpy(partial(_numpy_top_k, k=k), x)
    enter.with_onnx("TopK", [x, torch.tensor([k])], results)
    if enter.every_peer and case.dtype == torch.float32 and case.is_dense:
        enter.calls["faiss"] = _faiss_top_k(x, *map(torch.clone, results))


OPS: dict[str, Callable[[Operands, Entries], None]] = {
    **dict.fromkeys(["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm"], norm),
    **dict.fromkeys(["rms_norm_backward", "add_rms_norm_backward"], rms_norm_backward),
    **dict.fromkeys(["softmax", "log_softmax"], softmax),
    **dict.fromkeys(["softmax_backward", "log_softmax_backward"], softmax_backward),
    **{op.__name__: op for op in (layer_norm_backward, group_norm, group_norm_backward)},
    **{op.__name__: op for op in (l2_normalize, cross_entropy, argmax, top_k)},
}


def contest(text: str, compiles: bool, every_peer: bool = True) -> Contest:
    """Without every peer, it has only eager PyTorch."""
    case = Operands(text)
    if case.op not in OPS:
        raise ValueError(f"case '{text}': expected one of {', '.join(OPS)}")
    entries = Entries(case, compiles, every_peer)
    OPS[case.op](case, entries)
    return entries.contest()
