"""The norms, softmax, cross-entropy and top-k, along axis 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rowjit
from rowjit._types import bind

from . import onnx_runtime
from .contest import COPY, ROWJIT, Call, Contest, Effort, copier, for_rowjit
from .native import Workload

aten = torch.ops.aten
# As in C++, and as for oneDNN, all the outputs are there already.
_layer_norm_backward = bind("layer_norm_backward", "dy x mean rstd weight dx dweight dbias")


class Entries:
    """The contenders on one workload."""

    def __init__(self, work: Workload, compiled: bool) -> None:
        self.work, self.compiled = work, compiled
        self.calls: dict[str, Call] = {}

    def with_rowjit(self, op: Callable[..., Any], *inputs: Any, **options: Any) -> None:
        arrays = [for_rowjit(x) if torch.is_tensor(x) else x for x in inputs]
        self.calls[ROWJIT] = partial(op, *arrays, **options)

    def with_torch(self, formula: Callable[..., Any], *inputs: Tensor, **eager: Any) -> None:
        self.calls["PyTorch"] = partial(formula, *inputs, **eager)
        if self.compiled:
            torch.compiler.reset()
            compiled = torch.compile(lambda *xs: formula(*xs), dynamic=False, fullgraph=True)
            self.calls["compiled"] = partial(compiled, *inputs)

    def with_onnx(self, op: str, *inputs: Tensor, **attributes: Any) -> None:
        if inputs[0].dtype == torch.float32:  # It has no bf16 kernels for the CPU.
            self.calls["ONNX"] = onnx_runtime.bound(op, inputs, self.work.outputs, **attributes)


def layer_norm(work: Workload, enter: Entries) -> None:
    inputs, eps = (work["x"], work["weight"], work["bias"]), work.options["eps"]
    shape = tuple(work["weight"].shape)
    enter.with_rowjit(rowjit.layer_norm, *inputs, eps=eps, out=for_rowjit(work["y"]))
    enter.with_torch(lambda x, w, b: torch.layer_norm(x, shape, w, b, eps), *inputs)
    enter.with_onnx("LayerNormalization", *inputs, epsilon=eps)


def layer_norm_backward(work: Workload, enter: Entries) -> None:
    inputs = [work[name] for name in ("dy", "x", "mean", "rstd", "weight")]
    shape, bias = tuple(work["weight"].shape), torch.zeros_like(work["weight"])
    enter.with_rowjit(_layer_norm_backward, *inputs, *work.outputs)
    backward, wanted = aten.native_layer_norm_backward.default, [True] * 3
    enter.with_torch(lambda dy, x, *rest: backward(dy, x, shape, *rest, wanted), *inputs, bias)


def rms_norm(work: Workload, enter: Entries) -> None:
    inputs, eps = (work["x"], work["weight"]), work.options["eps"]
    shape = tuple(work["weight"].shape)
    enter.with_rowjit(rowjit.rms_norm, *inputs, eps=eps, out=for_rowjit(work["y"]))
    enter.with_torch(lambda x, w: torch.rms_norm(x, shape, w, eps), *inputs)
    enter.with_onnx("RMSNormalization", *inputs, epsilon=eps)


def softmax(work: Workload, enter: Entries) -> None:
    enter.with_rowjit(rowjit.softmax, work["x"], axis=1, out=for_rowjit(work["y"]))
    enter.with_torch(partial(torch.softmax, dim=1), work["x"], out=work["y"])
    enter.with_onnx("Softmax", work["x"], axis=1)


def softmax_backward(work: Workload, enter: Entries) -> None:
    dy, y, dx = work["dy"], work["y"], work["dx"]
    enter.with_rowjit(rowjit.softmax_backward, dy, y, axis=1, out=for_rowjit(dx))
    backward = partial(torch._softmax_backward_data, dim=1, input_dtype=y.dtype)
    enter.with_torch(backward, dy, y, grad_input=dx)


def _loss_and_gradient(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The ops that autograd would run."""
    log_p = logits.log_softmax(1)
    loss, total = aten.nll_loss_forward(log_p, target, None, 1, -100)
    dy = aten.nll_loss_backward(torch.ones_like(loss), log_p, target, None, 1, -100, total)
    return loss, torch._log_softmax_backward_data(dy, log_p, 1, logits.dtype)


def cross_entropy(work: Workload, enter: Entries) -> None:
    def with_gradient(logits: Any, target: Any) -> tuple[Any, Any]:
        result = rowjit.cross_entropy(logits, target, return_grad=True)
        return result.loss, result.grad

    enter.with_rowjit(with_gradient, work["logits"], work["target"])
    enter.with_torch(_loss_and_gradient, work["logits"], work["target"])


def top_k(work: Workload, enter: Entries) -> None:
    k = int(work.options["k"])
    enter.with_rowjit(rowjit.top_k, work["x"], k)
    enter.with_torch(partial(torch.topk, k=k), work["x"])
    enter.with_onnx("TopK", work["x"], torch.tensor([k]))


_FUNCTIONS = layer_norm, layer_norm_backward, rms_norm, softmax, softmax_backward
OPS = {function.__name__: function for function in (*_FUNCTIONS, cross_entropy, top_k)}


def contest(work: Workload, effort: Effort) -> Contest:
    entries = Entries(work, effort.compiled)
    OPS[work.op](work, entries)
    calls = entries.calls | ({"oneDNN": work.peer} if work.peer else {})
    data = work[next(iter(work.batches))]
    alike = [output for output in work.outputs if output.shape == data.shape]
    calls[COPY] = copier(alike[0] if alike else torch.zeros_like(data), data)
    return Contest(
        data.numel(), lambda name: work.judge(calls[name], name == ROWJIT), calls, rows=len(data)
    )
