"""The norms, softmax, cross-entropy and top-k."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import rowjit
from rowjit._types import bind

from . import native, onnx_runtime
from .contest import COPY, ROWJIT, Call, Contest, Effort, copier, for_rowjit, largest_error

EPS = 1e-5
aten = torch.ops.aten
# As in C++, and as for oneDNN, all the outputs are there already.
_layer_norm_backward = bind("layer_norm_backward", "dy x mean rstd weight dx dweight dbias")


class Problem:
    """The tensors of an op along axis 1, and its contest."""

    def __init__(self, op: str, shape: Sequence[int], dtype: str, effort: Effort) -> None:
        buffers = native.open_rows(" ".join([op, *map(str, shape), dtype]))
        data = torch.bfloat16 if dtype == "bf16" else torch.float32
        self.x, self.y, self.dy = (
            buffers.tensor(name, data).view(*shape) for name in ("x", "result", "dy")
        )
        self.weight, self.bias, self.dweight, self.dbias = map(
            buffers.tensor, ("weight", "bias", "dweight", "dbias")
        )
        self.mean, self.rstd = (buffers.tensor(name).view(-1, 1) for name in ("mean", "rstd"))
        self.expected: list[Tensor] = []
        self.terms: Tensor | None = None
        self.contest = Contest(
            math.prod(shape), self._error_of, 2**-7 if dtype == "bf16" else 1e-4, rows=shape[0]
        )
        self._peer, self._effort = buffers.peer, effort

    def _error_of(self, name: str, call: Call) -> float:
        for output in (self.y, self.dweight, self.dbias):
            output.fill_(math.nan)
        results = call()
        if name == "oneDNN":
            results = [self.y, self.dweight, self.dbias][: len(self.expected)]
        several = isinstance(results, tuple | list)
        return largest_error(results if several else [results], self.expected, self.terms)

    def enter_rowjit(self, op: Callable[..., Any], *inputs: Any, **options: Any) -> None:
        arrays = [for_rowjit(x) if torch.is_tensor(x) else x for x in inputs]
        self.contest.calls[ROWJIT] = partial(op, *arrays, **options)

    def enter_onednn(self) -> None:
        if self._peer is not None:
            self.contest.calls["oneDNN"] = partial(self._peer, 0)

    def enter_torch(self, formula: Callable[..., Any], *inputs: Tensor, **eager: Any) -> None:
        self.contest.calls["PyTorch"] = partial(formula, *inputs, **eager)
        if self._effort.compiled:
            torch.compiler.reset()
            compiled = torch.compile(lambda *xs: formula(*xs), dynamic=False, fullgraph=True)
            self.contest.calls["compiled"] = partial(compiled, *inputs)

    def enter_onnx(self, op: str, *inputs: Tensor, outputs: Any = None, **attributes: Any) -> None:
        if self.x.dtype == torch.float32:  # It has no bf16 kernels for the CPU.
            call = onnx_runtime.bound(op, inputs, outputs or [self.y], **attributes)
            self.contest.calls["ONNX"] = call

    def finish(self, *expected: Tensor) -> Contest:
        self.expected = list(expected)
        self.contest.calls[COPY] = copier(self.y, self.x)
        return self.contest


def _normalized(x: Tensor, centred: bool = True) -> tuple[Tensor, Tensor]:
    x = x.double() - x.double().mean(1, True) * centred
    rstd = (x.square().mean(1, True) + EPS).rsqrt()
    return x * rstd, rstd


def layer_norm(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("layer_norm", shape, dtype, effort)
    inputs = p.x, p.weight, p.bias
    p.enter_rowjit(rowjit.layer_norm, *inputs, eps=EPS, out=for_rowjit(p.y))
    p.enter_onednn()
    p.enter_torch(lambda x, w, b: torch.layer_norm(x, shape[1:], w, b, EPS), *inputs)
    p.enter_onnx("LayerNormalization", *inputs, epsilon=EPS)
    return p.finish(_normalized(p.x)[0] * p.weight + p.bias)


def layer_norm_backward(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("layer_norm_backward", shape, dtype, effort)
    inputs = p.dy, p.x, p.mean, p.rstd, p.weight
    p.enter_rowjit(_layer_norm_backward, *inputs, p.y, p.dweight, p.dbias)
    p.enter_onednn()
    backward, wanted = aten.native_layer_norm_backward.default, [True] * 3
    p.enter_torch(lambda dy, x, *rest: backward(dy, x, shape[1:], *rest, wanted), *inputs, p.bias)
    (unit, rstd), dy = _normalized(p.x), p.dy.double()
    g = dy * p.weight
    dx = rstd * (g - g.mean(1, True) - unit * (g * unit).mean(1, True))
    p.terms = rstd * g.square().mean(1, True).sqrt()
    return p.finish(dx, (dy * unit).sum(0), dy.sum(0))


def rms_norm(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("rms_norm", shape, dtype, effort)
    p.enter_rowjit(rowjit.rms_norm, p.x, p.weight, eps=EPS, out=for_rowjit(p.y))
    p.enter_onednn()
    p.enter_torch(lambda x, w: torch.rms_norm(x, shape[1:], w, EPS), p.x, p.weight)
    p.enter_onnx("RMSNormalization", p.x, p.weight, epsilon=EPS)
    return p.finish(_normalized(p.x, centred=False)[0] * p.weight)


def softmax(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("softmax", shape, dtype, effort)
    p.enter_rowjit(rowjit.softmax, p.x, axis=1, out=for_rowjit(p.y))
    p.enter_onednn()
    p.enter_torch(partial(torch.softmax, dim=1), p.x, out=p.y)
    p.enter_onnx("Softmax", p.x, axis=1)
    return p.finish(p.x.double().softmax(1))


def softmax_backward(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("softmax_backward", shape, dtype, effort)
    p.enter_rowjit(rowjit.softmax_backward, p.dy, p.x, axis=1, out=for_rowjit(p.y))
    p.enter_onednn()
    backward = partial(torch._softmax_backward_data, dim=1, input_dtype=p.x.dtype)
    p.enter_torch(backward, p.dy, p.x, grad_input=p.y)
    y, dy = p.x.double(), p.dy.double()
    return p.finish(y * (dy - (dy * y).sum(1, True)))


def _loss_and_gradient(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The ops that autograd would run."""
    log_p = logits.log_softmax(1)
    loss, total = aten.nll_loss_forward(log_p, target, None, 1, -100)
    dy = aten.nll_loss_backward(torch.ones_like(loss), log_p, target, None, 1, -100, total)
    return loss, torch._log_softmax_backward_data(dy, log_p, 1, logits.dtype)


def cross_entropy(shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("softmax", shape, dtype, effort)
    target = torch.randint(shape[1], shape[:1], generator=torch.Generator().manual_seed(1))

    def with_gradient(logits: Any, target: Any) -> tuple[Any, Any]:
        result = rowjit.cross_entropy(logits, target, return_grad=True)
        return result.loss, result.grad

    p.enter_rowjit(with_gradient, p.x, target)
    p.enter_torch(_loss_and_gradient, p.x, target)
    x = p.x.double()
    grad = (x.softmax(1) - F.one_hot(target, shape[1])) / shape[0]
    return p.finish(F.cross_entropy(x, target), grad)


def top_k(k: int, shape: Sequence[int], dtype: str, effort: Effort) -> Contest:
    p = Problem("softmax", shape, dtype, effort)
    p.enter_rowjit(rowjit.top_k, p.x, k)
    p.enter_torch(partial(torch.topk, k=k), p.x)
    outputs = [torch.empty(shape[0], k), torch.empty(shape[0], k, dtype=torch.int64)]
    p.enter_onnx("TopK", p.x, torch.tensor([k]), outputs=outputs)
    best = p.x.topk(k).values.double()

    # PyTorch breaks ties in no fixed order.
    def error_of(name: str, call: Call) -> float:
        values, indices = call()
        return largest_error([values, p.x.gather(1, torch.as_tensor(indices))], [best, best])

    p.contest.error_of = error_of
    return p.finish()
