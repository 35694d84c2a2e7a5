"""wrap, on users' ops with each kind of input and output."""

import copy
import io
from typing import Any

import pytest
import torch
from torch import Tensor
from torch_support import assert_rounded, on_rowjit, with_gradients

import rowjit
import rowjit.torch as R
from rowjit import ir


@rowjit.op
def my_norm(x: ir.Element, weight: ir.Column, *, eps: float = 1e-6) -> ir.Value:
    """Scales each row."""
    return x * weight / ir.sqrt(ir.mean(x * x) + eps)


def my_norm_formula(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return x * weight / ((x * x).mean(tuple(range(-weight.dim(), 0)), keepdim=True) + eps).sqrt()


@rowjit.op(one_axis=True)
def everything(
    keep: ir.Mask, gain: ir.Scalar, x: ir.Element, shift: ir.Row, other: ir.Element
) -> dict[str, ir.Value]:
    y = ir.select(keep, x * gain + shift, other)
    total = ir.sum(y * y)
    return {
        "y": y,
        "total": total,
        "columns": ir.sum_across_rows(y * x),
        "whole": ir.sum_across_rows(total),
    }


def inputs_of_everything(dtype: torch.dtype, device: str = "cpu") -> list[Tensor]:
    shapes = [(), (2, 4, 3), (2, 3), (2, 4, 3)]
    floats = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes
    ]
    return [torch.rand(4, 3, device=device) < 0.7, *floats]


norm, wrapped = R.wrap(my_norm), R.wrap(everything)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_results_and_gradients_are_the_formulas(dtype: torch.dtype, device: str) -> None:
    x, weight = torch.randn(3, 2, 5).to(device, dtype), torch.randn(2, 5, device=device)
    with on_rowjit(2):
        got = with_gradients(lambda x, w: norm(x, weight=w, eps=0.5, axis=1), x, weight)
    exact = with_gradients(lambda x, w: my_norm_formula(x, w, 0.5), x.double(), weight.double())
    assert [one.dtype for one in got] == [dtype, dtype, torch.float32]
    for ours, wanted in zip(got, exact, strict=True):
        assert_rounded(ours, wanted)
    assert (norm.__name__, norm.__doc__) == ("my_norm", "Scales each row.")


def test_it_gives_what_the_op_does(device: str) -> None:
    inputs = inputs_of_everything(torch.bfloat16, device)
    with torch.no_grad():
        wanted = everything(*inputs, axis=1)
        torch.testing.assert_close(wrapped(*inputs, axis=1), wanted, rtol=0, atol=0)
    torch.testing.assert_close(wrapped(*inputs, axis=1), wanted, rtol=0, atol=0)


def test_gradcheck_of_every_output_and_of_the_gradients() -> None:
    inputs = inputs_of_everything(torch.float64)
    assert torch.autograd.gradcheck(lambda *xs: wrapped(*xs, axis=-2), inputs)
    x, weight = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(3, 4), (4,)])
    assert torch.autograd.gradgradcheck(norm, (x, weight))
    assert torch.autograd.gradcheck(norm, (x.detach(), weight))


def test_a_wider_input_gets_a_gradient_that_was_not_rounded() -> None:
    product = R.wrap(rowjit.op(lambda a, b: a * b * b, name="product"))
    a, b = torch.randn(4, 8).bfloat16(), torch.randn(4, 8)
    exact = with_gradients(lambda a, b: a * b * b, a.double(), b.double())
    assert_rounded(with_gradients(product, a, b)[2], exact[2])


def test_opcheck(device: str) -> None:
    keep, gain, x, shift, other = inputs_of_everything(torch.float32, device)
    arguments = (
        everything.text,
        "x other keep gain shift",
        [x, other, keep, gain, shift],
        [],
        1,
        False,
    )
    torch.library.opcheck(torch.ops.rowjit.run.default, arguments)


def test_ops_of_one_name_compile_apart(device: str) -> None:
    twin = R.wrap(rowjit.op(lambda x: x * x, name="my_norm"))

    def function(x: Tensor, weight: Tensor) -> Any:
        y, total, _, _ = wrapped(x > 0, weight[0], norm(x, weight, eps=0.5), x[:, 0], other=twin(x))
        return y * total[:, None]

    x, weight = torch.randn(3, 5, device=device), torch.randn(5, device=device)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(
        with_gradients(compiled, x, weight), with_gradients(function, x, weight)
    )


def test_a_module_that_holds_one_can_be_saved_and_copied() -> None:
    module: Any = torch.nn.Module()
    module.norm = norm
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    x, weight = torch.randn(3, 5), torch.randn(5)
    for other in (torch.load(file, weights_only=False).norm, copy.deepcopy(module).norm):
        assert (other.__name__, other.__doc__) == ("my_norm", "Scales each row.")
        torch.testing.assert_close(
            with_gradients(other, x, weight), with_gradients(norm, x, weight), rtol=0, atol=0
        )


@R.wrap
@rowjit.op
def modulate(x: ir.Element, scale: ir.Element, shift: ir.Element) -> ir.Value:
    return ir.tanh(x * scale) + shift


def modulate_formula(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return (x * scale).tanh() + shift


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "shapes", [[(2, 1, 6), (5, 6)], [(2, 5, 1), ()], [(2, 5, 6), (6,)]], ids=str
)
def test_inputs_broadcast(shapes: list[tuple[int, ...]], dtype: torch.dtype, device: str) -> None:
    x = torch.randn(2, 5, 6).to(device, dtype)
    inputs = [x, torch.randn(shapes[0]).to(device, dtype), torch.randn(shapes[1], device=device)]
    exact = with_gradients(modulate_formula, *(one.double() for one in inputs))
    compiled = torch.compile(modulate, backend="aot_eager", fullgraph=True, dynamic=True)
    for function in (modulate, compiled):
        got = with_gradients(function, *inputs)
        assert [one.dtype for one in got] == [dtype, dtype, dtype, torch.float32]
        for ours, wanted in zip(got, exact, strict=True):
            assert ours.shape == wanted.shape
            assert_rounded(ours, wanted)


def test_gradcheck_of_broadcast_inputs_and_of_their_gradients() -> None:
    shapes = [(2, 3, 4), (2, 1, 4), (3, 1)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(modulate, inputs)
    assert torch.autograd.gradgradcheck(modulate, inputs)


def test_gradcheck_of_a_broadcast_input_that_is_ranked() -> None:
    def biased(x: ir.Element, bias: ir.Element) -> ir.Value:
        return ir.top_k(x * bias, 2).values * ir.sum(bias)

    function = R.wrap(rowjit.op(biased))
    for shape in [(5,), (2, 1, 5), (3, 1)]:
        x, bias = (torch.randn(each, dtype=torch.float64) for each in [(2, 3, 5), shape])
        wanted = (x * bias).topk(2).values * bias.expand_as(x).sum(-1, keepdim=True)
        torch.testing.assert_close(function(x, bias), wanted)
        assert torch.autograd.gradcheck(function, (x.requires_grad_(), bias.requires_grad_()))


@rowjit.op
def rotate(a: ir.Element, cos: ir.Element, sin: ir.Element, b: ir.Element) -> dict[str, ir.Value]:
    return {"left": a * cos - b * sin, "size": ir.sum(a * b), "right": a * sin + b * cos}


joined = R.wrap(rotate, join={"x": ("a", "b"), "turn": ["sin", "cos"], "y": ("left", "right")})


def joined_formula(x: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
    (a, b), (sin, cos) = x.chunk(2, -1), turn.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1), (a * b).sum(-1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_joined_tensors(dtype: torch.dtype, device: str) -> None:
    x, turn = torch.randn(3, 4, 6).to(device, dtype).transpose(0, 1), torch.randn(3, 6).to(device)
    exact = with_gradients(lambda *xs: joined_formula(*xs)[0], x.double(), turn.double())

    def function(x: Tensor, turn: Tensor) -> Any:
        return joined(x, turn=turn)[0]

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    again = copy.deepcopy(joined)
    for each in (function, compiled, lambda *xs: again(*xs)[0]):
        got = with_gradients(each, x, turn)
        assert got[0].stride() == x.stride()
        for ours, wanted in zip(got, exact, strict=True):
            assert_rounded(ours, wanted)
    assert_rounded(joined(x, turn)[1], joined_formula(x.double(), turn.double())[1])


def test_gradcheck_of_joined_tensors_and_of_their_gradients() -> None:
    shapes = [(2, 3, 4), (2, 1, 4)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(joined, inputs)
    # That of the gradient of `rotate` would have more tensors than a formula may.
    swap = rowjit.op(lambda a, b, w: {"p": b * w, "q": a * a}, name="swap")
    function = R.wrap(swap, join={"x": ("a", "b"), "y": ("p", "q")})
    assert torch.autograd.gradgradcheck(lambda x, turn: function(x, turn[..., :2]), inputs)


def test_joined_outputs_must_have_one_dtype() -> None:
    mixed = rowjit.op(lambda x: {"p": x * 2, "q": ir.cast(x, "i8"), "r": ir.cast(-x, "i8")})
    with pytest.raises(rowjit.Error, match="join: y: expected outputs of one dtype"):
        R.wrap(mixed, join={"y": ("p", "q")})
    _, both = R.wrap(mixed, join={"y": ("q", "r")})(torch.tensor([1.25, -3.0]))
    assert both.dtype == torch.int8
    assert both.tolist() == [1, -3, -1, 3]


def test_a_summed_output_has_the_shape_of_an_input_of_integers() -> None:
    summed = R.wrap(rowjit.op(lambda x, w: {"dw": x * w}))

    def function(x: Tensor, w: Tensor) -> Any:
        return summed(x, w)

    x, w = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([10, 100])
    for each in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        assert each(x, w).tolist() == [40, 600]


def test_joined_tensors_are_not_copied() -> None:
    x, turn, dy = torch.randn(4, 6, requires_grad=True), torch.randn(6), torch.randn(4, 6)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.autograd.grad(joined(x, turn)[0], x, dy)
    names = {event.name for event in profile.events() or []}
    assert "aten::chunk" in names
    assert not names & {"aten::cat", "aten::copy_", "aten::add", "aten::zeros"}


def test_errors() -> None:
    x, weight = torch.randn(3, 5), torch.randn(5)
    calls: list[tuple[str, Any]] = [
        ("expected a rowjit.Op", lambda: R.wrap(my_norm_formula)),
        ("expected the inputs", lambda: norm(x, weight, x)),
        ("x: it is given twice", lambda: norm(x, weight, x=x)),
        ("out: .* no such argument", lambda: norm(x, weight, out=x)),
        ("eps: expected a number", lambda: norm(x, weight, eps=weight[0])),
        ("x: expected a PyTorch tensor, got ndarray", lambda: norm(x.numpy(), weight)),
        ("weight: expected a PyTorch tensor, got float", lambda: norm(x, weight=2.0)),
        ("my_norm: x", norm),
        ("my_norm: weight", lambda: norm(x)),
        ("weight: expected shape", lambda: norm(x, weight[:2])),
        ("my_norm: axis", lambda: norm(x, weight, axis=2)),
        ("scale: expected a shape that broadcasts", lambda: modulate(x, x[:2], x)),
        ("join: expected a dict", lambda: R.wrap(rotate, join=["a", "b"])),
        ("join: x: expected two or more", lambda: R.wrap(rotate, join={"x": ("a", "left")})),
        ("join: x: expected two or more", lambda: R.wrap(rotate, join={"x": "ab"})),
        ("join: y: expected two or more", lambda: R.wrap(rotate, join={"y": ("left", "size")})),
        ("join: x: expected each name in one", lambda: R.wrap(rotate, join={"x": ("a", "a")})),
        ("join: cos: expected a name", lambda: R.wrap(rotate, join={"cos": ("a", "b")})),
        ("a, b: expected a last axis with 2 equal parts", lambda: joined(x, weight)),
        ("x: expected a tensor, got none", lambda: joined(turn=weight)),
        ("torch.func", lambda: torch.func.jvp(norm, (x, weight), (x, weight))),
    ]
    for message, call in calls:
        with pytest.raises(rowjit.Error, match=message):
            call()
