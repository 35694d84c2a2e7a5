"""Calls of each op, f64 formulas for them, and ways to compare results."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import rowjit

EXAMPLES = Path(__file__).parents[3] / "examples"
FLOATS = [torch.float32, torch.bfloat16, torch.float16]

thorough = pytest.mark.skipif(
    os.environ.get("TEST_THOROUGH") != "1", reason="needs TEST_THOROUGH=1"
)


class Watcher(TorchDispatchMode):
    """Any mode takes the route of torch.compile."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


either_route = pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, Watcher], ids=["direct", "library"]
)


def environment(**settings: str) -> dict[str, str]:
    """For a child that imports this rowjit, with none of the caller's settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ROWJIT_")}
    return {**kept, "PYTHONPATH": str(Path(rowjit.__file__).parents[1]), **settings}


def kernel_calls() -> int:
    stats = rowjit.stats()
    return int(stats["hits"] + stats["misses"] + stats["interpreted_calls"])


@contextlib.contextmanager
def on_rowjit(at_least: int = 1) -> Iterator[None]:
    before = kernel_calls()
    yield
    assert kernel_calls() - before >= at_least


@contextlib.contextmanager
def on_pytorch() -> Iterator[None]:
    before = kernel_calls()
    yield
    assert kernel_calls() == before


def assert_rounded(got: Tensor, exact: Tensor) -> None:
    """Within one rounding to the dtype of `got`, and some steps of f32 at the tensor's scale."""
    scale = float(exact.abs().max()) if exact.numel() else 0.0
    rtol, atol = torch.finfo(got.dtype).eps, 2e-6 * scale
    torch.testing.assert_close(got.double(), exact.double(), rtol=rtol, atol=atol)


def upstream(y: Tensor) -> Tensor:
    """A dy that is exact in every dtype."""
    return ((torch.arange(y.numel()) * 7 + 3) % 11 - 5).reshape(y.shape).to(y) / 4


def with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    """The result, then the gradient of each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    y = function(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, upstream(y))]


class Formulas:
    """From the textbook, with the signatures of torch.nn.functional. Give them f64."""

    @staticmethod
    def rms_norm(
        x: Tensor, shape: Sequence[int], weight: Any = None, eps: float = 2**-23
    ) -> Tensor:
        axes = tuple(range(-len(shape), 0))
        y = x / ((x * x).mean(axes, keepdim=True) + eps).sqrt()
        return y if weight is None else y * weight

    @staticmethod
    def layer_norm(
        x: Tensor, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Tensor:
        centered = x - x.mean(tuple(range(-len(shape), 0)), keepdim=True)
        y = Formulas.rms_norm(centered, shape, weight, eps)
        return y if bias is None else y + bias

    @staticmethod
    def group_norm(
        x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Tensor:
        rows = x.reshape(len(x), groups, -1)
        y = Formulas.layer_norm(rows, rows.shape[-1:], eps=eps).reshape(x.shape).movedim(1, -1)
        y = y if weight is None else y * weight
        return (y if bias is None else y + bias).movedim(-1, 1)

    @staticmethod
    def softmax(x: Tensor, dim: int) -> Tensor:
        return x.exp() / x.exp().sum(dim, keepdim=True)

    @staticmethod
    def log_softmax(x: Tensor, dim: int) -> Tensor:
        return Formulas.softmax(x, dim).log()

    @staticmethod
    def cross_entropy(
        x: Tensor,
        target: Tensor,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Tensor:
        x = x.movedim(min(1, x.dim() - 1), -1)
        classes = x.shape[-1]
        weight = x.new_ones(classes) if weight is None else weight
        counts = (target != ignore_index)[..., None]
        hot = ((torch.arange(classes, device=x.device) == target[..., None]) & counts).to(x)
        q = (hot * (1 - label_smoothing) + counts.to(x) * label_smoothing / classes) * weight
        losses = -(q * Formulas.log_softmax(x, -1)).sum(-1)
        if reduction == "none":
            return losses
        return losses.sum() / ((hot * weight).sum() if reduction == "mean" else 1)


@dataclass(frozen=True)
class Case:
    """`call` takes rowjit.torch, torch.nn.functional or Formulas, then tensors of these shapes."""

    name: str
    shapes: Sequence[Sequence[int]]
    call: Callable[..., Tensor]

    def inputs(self, dtype: torch.dtype = torch.float32, device: str = "cpu") -> list[Tensor]:
        return [(torch.randn(tuple(shape)) + 0.5).to(device, dtype) for shape in self.shapes]

    def by(self, ops: object) -> Callable[..., Tensor]:
        return lambda *inputs: self.call(ops, *inputs)


def targets(x: Tensor) -> Tensor:
    """A class for each row. The first is 2, which some cases ignore."""
    rows = x.select(min(1, x.dim() - 1), 0).shape
    found = (torch.arange(rows.numel(), device=x.device) * 3 + 2) % 5
    return found.reshape(rows)


def class_weights(x: Tensor) -> Tensor:
    return torch.arange(1, x.shape[1] + 1, device=x.device).to(x.dtype) / 4


# One for each op.
BASIC = [
    Case("layer_norm", [(2, 3, 9), (9,), (9,)], lambda F, x, w, b: F.layer_norm(x, (9,), w, b)),
    Case("rms_norm", [(2, 3, 9), (9,)], lambda F, x, w: F.rms_norm(x, (9,), w, 1e-6)),
    Case("group_norm", [(2, 6, 2, 3), (6,), (6,)], lambda F, x, w, b: F.group_norm(x, 3, w, b)),
    Case("softmax", [(2, 3, 9)], lambda F, x: F.softmax(x, -1)),
    Case("log_softmax", [(2, 3, 9)], lambda F, x: F.log_softmax(x, -1)),
    Case("cross_entropy", [(6, 9)], lambda F, x: F.cross_entropy(x, targets(x))),
]
CASES = [
    *BASIC,
    Case("layer_norm-plain", [(5,)], lambda F, x: F.layer_norm(x, [5], eps=0.5)),
    Case("layer_norm-weight", [(3, 5), (5,)], lambda F, x, w: F.layer_norm(x, [5], w)),
    Case("layer_norm-bias", [(3, 5), (5,)], lambda F, x, b: F.layer_norm(x, [5], bias=b)),
    Case(
        "layer_norm-axes",
        [(2, 3, 4), (3, 4), (3, 4)],
        lambda F, x, w, b: F.layer_norm(x, w.shape, w, b),
    ),
    Case("rms_norm-plain", [(2, 3, 4)], lambda F, x: F.rms_norm(x, (3, 4), eps=0.5)),
    Case("group_norm-plain", [(2, 4, 3)], lambda F, x: F.group_norm(x, 4, eps=0.5)),
    Case("group_norm-matrix", [(3, 8), (8,)], lambda F, x, w: F.group_norm(x, 2, w)),
    Case("softmax-middle", [(2, 5, 3)], lambda F, x: F.softmax(x, dim=1)),
    Case("log_softmax-first", [(4, 3)], lambda F, x: F.log_softmax(x, 0)),
    Case("cross_entropy-one", [(7,)], lambda F, x: F.cross_entropy(x, targets(x))),
    Case(
        "cross_entropy-sum",
        [(6, 5)],
        lambda F, x: F.cross_entropy(x, targets(x), ignore_index=2, reduction="sum"),
    ),
    Case(
        "cross_entropy-smooth",
        [(6, 5)],
        lambda F, x: F.cross_entropy(
            x, targets(x), class_weights(x), ignore_index=2, label_smoothing=0.25
        ),
    ),
    Case(
        "cross_entropy-image",
        [(2, 5, 2, 3)],
        lambda F, x: F.cross_entropy(x, targets(x), class_weights(x), reduction="none"),
    ),
]


def each(cases: Sequence[Case]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
