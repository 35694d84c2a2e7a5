"""The recipes of docs/cookbook.md, each with PyTorch's formula and with inputs for both.

The tests and the benchmark share them.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from manual import blocks
from torch import Tensor

Shape = tuple[int, ...]


@functools.cache
def cookbook() -> dict[str, Any]:
    """What the page defines."""
    names = {"__name__": "cookbook"}
    for _, _, text in blocks("cookbook.md"):
        exec(text, names)
    return names


def _normal(shape: Shape) -> list[Tensor]:
    return [2 * torch.randn(shape)]


def _two(shape: Shape) -> list[Tensor]:
    return _normal(shape) + _normal(shape)


@dataclass(frozen=True)
class Recipe:
    pytorch: Callable[..., Any]
    draw: Callable[[Shape], list[Tensor]] = _normal
    """The inputs, for data of that shape."""
    constants: int = 0
    """So many inputs at the end get no gradient in a model."""

    def inputs(self, shape: Shape, dtype: torch.dtype) -> list[Tensor]:
        return [x.to(dtype) if x.is_floating_point() else x for x in self.draw(shape)]


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def _rope_inputs(shape: Shape) -> list[Tensor]:
    angles = 6 * torch.rand(shape[-3], 1, shape[-1] // 2)
    return [*_normal(shape), angles.cos(), angles.sin()]


def _quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


def _kl(p: Tensor, q: Tensor) -> Tensor:
    terms = F.kl_div(q.log_softmax(-1), p.log_softmax(-1), reduction="none", log_target=True)
    return terms.sum(-1)


def _entropy(logits: Tensor) -> Tensor:
    log_p = logits.log_softmax(-1)
    return -(log_p.exp() * log_p).sum(-1)


def _route(logits: Tensor) -> tuple[Tensor, Tensor]:
    weights, experts = logits.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), experts


def _without_ties(shape: Shape) -> list[Tensor]:
    """Even in bf16, since PyTorch may take any of several equal elements."""
    order = torch.rand(shape).argsort(-1) - shape[-1] // 2
    return [order.sign() * 2.0 ** (order.abs() / max(shape[-1] // 8, 8) - 2)]


RECIPES = {
    "swiglu": Recipe(lambda gate, up: F.silu(gate) * up, _two),
    "gelu": Recipe(F.gelu),
    "gelu_tanh": Recipe(lambda x: F.gelu(x, approximate="tanh")),
    "softcap": Recipe(lambda x: 30 * torch.tanh(x / 30), lambda shape: [15 * torch.randn(shape)]),
    "ada_ln": Recipe(
        lambda x, scale, shift: F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift,
        lambda shape: _normal(shape) + _two((*shape[:-2], 1, shape[-1])),
    ),
    "head_rms_norm": Recipe(
        lambda x, weight: F.rms_norm(x, x.shape[-1:], eps=1e-6) * weight,
        lambda shape: _normal(shape) + _normal(shape[-2:]),
    ),
    "rope": Recipe(_rope, _rope_inputs, constants=2),
    "quantize": Recipe(_quantize),
    "kl": Recipe(_kl, _two),
    "entropy": Recipe(_entropy),
    "log_prob": Recipe(
        lambda logits, token: logits.log_softmax(-1).gather(-1, token[..., None])[..., 0],
        lambda shape: [*_normal(shape), torch.randint(shape[-1], shape[:-1])],
        constants=1,
    ),
    "route": Recipe(_route, _without_ties),
}


def results_of(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    results = function(*inputs)
    return list(results) if isinstance(results, tuple) else [results]


def with_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], seed: Tensor
) -> list[Tensor]:
    """The results, and the gradients that `seed` gives through the first that is a float."""
    results = results_of(function, inputs)
    first = next(result for result in results if result.is_floating_point())
    wanted = [x for x in inputs if x.requires_grad]
    return [*results, *torch.autograd.grad(first, wanted, seed.to(first.dtype))]


def seed_for(recipe: Recipe, inputs: Sequence[Tensor]) -> Tensor:
    first = next(x for x in results_of(recipe.pytorch, inputs) if x.is_floating_point())
    return torch.randn(first.shape).to(inputs[0].dtype)


def in_f64(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in inputs
    ]


def error_of(got: Tensor, exact: Tensor) -> float:
    """The largest, relative to the right value or to the typical one. Infinite for a NaN."""
    if got.shape != exact.shape:
        return float("inf")
    is_quantized = got.dtype == exact.dtype == torch.int8
    got, exact = got.detach().double(), exact.detach().double()
    # The few numbers that lie within a rounding of a half may go either way.
    if is_quantized and (got - exact).abs().max() <= 1 and (got != exact).double().mean() < 0.005:
        return 0
    errors = (got - exact).abs() / exact.abs().clamp(min=float(exact.square().mean().sqrt()))
    return float(errors.nan_to_num(float("inf")).max())
