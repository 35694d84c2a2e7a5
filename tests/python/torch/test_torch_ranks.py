"""wrap, on formulas that rank and pick."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

import rowjit
import rowjit.torch as R
from rowjit import ir


@rowjit.op
def biased_router(
    x: ir.Value, gain: ir.Element, bias: ir.Column, target: ir.Index, k: int = 2
) -> dict[str, ir.Value]:
    scores = ir.sigmoid(x * gain)
    values, experts = ir.top_k(scores + bias, k)
    chosen = ir.pick(scores, experts)
    top, total = ir.exp_sum(values)
    return {
        "experts": experts,
        "weights": chosen / ir.sum(chosen) + ir.exp(values - top) / total,
        "margin": ir.pick(scores, target) - ir.kth_largest(scores, 3) + ir.min(x),
    }


def in_pytorch(x: Tensor, gain: Tensor, bias: Tensor, target: Tensor, k: int) -> tuple[Tensor, ...]:
    scores = (x * gain).sigmoid()
    values, experts = (scores + bias).topk(k)
    chosen = scores.gather(-1, experts)
    third = scores.topk(3).values[..., 2:]
    return (
        experts,
        chosen / chosen.sum(-1, keepdim=True) + values.softmax(-1),
        scores.gather(-1, target[..., None]) - third + x.amin(-1, keepdim=True),
    )


def results_and_gradients(
    function: Callable[..., Any], dtype: torch.dtype, device: str
) -> list[Tensor]:
    torch.manual_seed(0)
    shapes = ((3, 7, 20), (7, 1), (20,))
    inputs = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    experts, weights, margin = function(*inputs, torch.randint(20, (3, 7)).to(device), k=4)
    assert not experts.requires_grad
    loss = (weights * torch.arange(4, device=device)).sum() + margin.square().sum()
    return [experts, weights, margin, *torch.autograd.grad(loss, inputs)]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_results_and_gradients(
    compiled: bool, dtype: torch.dtype, bound: float, device: str
) -> None:
    if (device, dtype) == ("cuda", torch.float64):
        pytest.skip("a GPU has no f64 kernels")
    function = R.wrap(biased_router)
    if compiled:
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    expected = results_and_gradients(in_pytorch, torch.float64, device)
    for got, wanted in zip(results_and_gradients(function, dtype, device), expected, strict=True):
        assert got.dtype == (dtype if wanted.is_floating_point() else torch.int64)
        torch.testing.assert_close(got.to(wanted.dtype), wanted, rtol=bound, atol=bound)


def test_the_k_values_have_the_dtype_of_the_data(device: str) -> None:
    largest = R.wrap(rowjit.op(lambda x, k=2: ir.top_k(x, k).values))
    x = torch.tensor([[1.0, 5, 3, 5]], dtype=torch.bfloat16, device=device, requires_grad=True)
    values = largest(x, k=3)
    assert (values.dtype, values.tolist()) == (torch.bfloat16, [[5, 5, 3]])
    values.backward(x.new_tensor([[1.0, 2, 4]]))
    assert x.grad is not None
    assert x.grad.tolist() == [[0, 1, 4, 2]]
