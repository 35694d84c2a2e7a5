"""The functions in eager mode, against f64 formulas and against PyTorch."""

import inspect
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch_support import (
    BASIC,
    CASES,
    FLOATS,
    Case,
    Formulas,
    assert_rounded,
    each,
    either_route,
    on_rowjit,
    targets,
    upstream,
    with_gradients,
)

import rowjit
import rowjit.torch as R

Logged = Callable[[], str]


def exactly(case: Case, inputs: list[torch.Tensor], y: torch.Tensor) -> list[torch.Tensor]:
    """The result and the gradients in f64. A softmax's are of `y` as it was stored."""
    exact = with_gradients(case.by(Formulas), *(tensor.double() for tensor in inputs))
    if "softmax" in case.name:
        dy, y = upstream(exact[0]), y.double()
        dim = {"softmax-middle": 1, "log_softmax-first": 0}.get(case.name, -1)
        if case.name.startswith("log"):
            exact[1] = dy - y.exp() * dy.sum(dim, keepdim=True)
        else:
            exact[1] = y * (dy - (dy * y).sum(dim, keepdim=True))
    return exact


@each(BASIC)
def test_signatures_are_those_of_pytorch(case: Case) -> None:
    def signature(ops: object) -> list[tuple[Any, ...]]:
        parameters = inspect.signature(getattr(ops, case.name)).parameters.values()
        return [(one.name, one.kind, one.default) for one in parameters]

    assert signature(R) == signature(F)


@each(CASES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_results_and_gradients_are_the_formulas(
    case: Case, dtype: torch.dtype, device: str, logged: Logged
) -> None:
    inputs = case.inputs(dtype, device)
    with on_rowjit(2):
        got = with_gradients(case.by(R), *inputs)
    exact = exactly(case, inputs, got[0])
    for ours, wanted in zip(got, exact, strict=True):
        assert ours.dtype == dtype
        assert_rounded(ours, wanted)
    with on_rowjit():
        assert torch.equal(case.by(R)(*inputs), got[0])
    assert logged() == ""


@each(CASES)
def test_results_and_gradients_are_those_of_pytorch(case: Case, device: str) -> None:
    inputs = case.inputs(device=device)
    torch.testing.assert_close(
        with_gradients(case.by(R), *inputs), with_gradients(case.by(F), *inputs)
    )


@each(CASES)
def test_gradcheck(case: Case, logged: Logged) -> None:
    inputs = [tensor.requires_grad_() for tensor in case.inputs(torch.float64)]
    with on_rowjit():
        assert torch.autograd.gradcheck(case.by(R), inputs)
    assert logged() == ""


@each(BASIC[:3])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_f32_weights_beside_16_bit_data(case: Case, device: str) -> None:
    x, *weights = case.inputs(device=device)
    inputs = [x.bfloat16(), *weights]
    with on_rowjit(2):
        got = with_gradients(case.by(R), *inputs)
    exact = exactly(case, inputs, got[0])
    for ours, wanted, like in zip(got, exact, [inputs[0], *inputs], strict=True):
        assert ours.dtype == like.dtype
        assert_rounded(ours, wanted)


@each(BASIC[:3])
@either_route
def test_any_inputs_may_be_frozen(case: Case, mode: Callable[[], Any]) -> None:
    inputs = case.inputs()
    y, *gradients = with_gradients(case.by(F), *inputs)
    for index, wanted in enumerate(gradients):
        leaves = [x.detach().requires_grad_(place == index) for place, x in enumerate(inputs)]
        with mode(), on_rowjit(2):
            (got,) = torch.autograd.grad(case.by(R)(*leaves), leaves[index], upstream(y))
        torch.testing.assert_close(got, wanted)


def test_a_group_norm_with_only_a_bias() -> None:
    case = Case("", [(2, 4, 3), (4,)], lambda ops, x, b: ops.group_norm(x, 2, bias=b))
    assert torch.autograd.gradcheck(
        case.by(R), [x.requires_grad_() for x in case.inputs(torch.float64)]
    )


@each(BASIC)
@pytest.mark.parametrize("order", ["reversed", "channels_last", "gaps"])
def test_results_have_the_strides_of_pytorch(case: Case, order: str, device: str) -> None:
    x, *weights = case.inputs(device=device)
    if x.dim() == 3:
        x = torch.stack([x, -x], dim=1)
    if order == "reversed":
        axes = list(reversed(range(x.dim())))
        x = x.permute(axes).contiguous().permute(axes)
    elif order == "channels_last":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    else:
        x = torch.stack([x, x], dim=-1)[..., 0]
    with on_rowjit(2):
        got = with_gradients(case.by(R), x, *weights)
    wanted = with_gradients(case.by(F), x, *weights)
    torch.testing.assert_close(got, wanted)
    if (case.name, order) == ("rms_norm", "reversed") and torch.__version__ < "2.8":
        pytest.skip("the rms_norm of PyTorch 2.7 keeps any order of axes")
    assert got[0].stride() == wanted[0].stride()


@each(BASIC)
def test_no_rows(case: Case, device: str) -> None:
    x, *weights = case.inputs(device=device)
    y, dx, *others = with_gradients(case.by(R), x[:0], *weights)
    assert y.shape == (() if case.name == "cross_entropy" else x[:0].shape)
    assert dx.shape == x[:0].shape
    assert not any(tensor.any() for tensor in (y, *others))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("given", "asked"),
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.int64, torch.float32),
    ],
    ids=str,
)
def test_the_dtype_of_softmax(
    name: str, given: torch.dtype, asked: torch.dtype, device: str
) -> None:
    x = (3 * torch.randn(4, 9)).to(device, given)
    with on_rowjit():
        y = getattr(R, name)(x, -1, dtype=asked)
    assert y.dtype == asked
    assert_rounded(y, getattr(Formulas, name)(x.to(asked).double(), -1))
    if given == torch.bfloat16:
        _, dx = with_gradients(lambda x: getattr(R, name)(x, -1, dtype=asked), x)
        assert_rounded(dx, with_gradients(lambda x: getattr(Formulas, name)(x, -1), x.double())[1])


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_the_default_eps_of_rms_norm(dtype: torch.dtype) -> None:
    eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    x = torch.full((2, 4), eps**0.5, dtype=dtype)
    assert_rounded(R.rms_norm(x, (4,)), Formulas.rms_norm(x.double(), (4,), eps=eps))


@each(CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast(case: Case, dtype: torch.dtype, device: str) -> None:
    inputs = case.inputs(dtype, device)
    with torch.autocast(device, torch.bfloat16):
        with on_rowjit(2):
            got = with_gradients(case.by(R), *inputs)
        assert got[0].dtype == case.by(F)(*inputs).dtype
    exact = exactly(case, inputs, got[0])
    assert_rounded(got[0], exact[0])
    assert_rounded(got[1], exact[1])


@each(BASIC[:5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_dtypes_of_autocast_on_cuda_without_a_gpu(
    case: Case, dtype: torch.dtype, logged: Logged
) -> None:
    has_autocast = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")
    if case.name == "rms_norm" and not has_autocast:
        pytest.skip("this PyTorch has no autocast for rms_norm")
    with FakeTensorMode():
        dtypes = [dtype, torch.float16, torch.float16]
        inputs = [
            torch.empty(tuple(s), dtype=d, device="cuda")
            for s, d in zip(case.shapes, dtypes, strict=False)
        ]
        torch.set_autocast_enabled("cuda", True)
        try:
            assert case.by(R)(*inputs).dtype == case.by(F)(*inputs).dtype == torch.float32
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert logged() == ""


def test_a_scaled_f16_loss_keeps_its_small_gradients() -> None:
    x = torch.zeros(64, 32768, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        loss = R.cross_entropy(x, torch.zeros(64, dtype=torch.int64))
    (dx,) = torch.autograd.grad(loss * 1000, x)
    assert_rounded(dx[:, 1], torch.full((64,), 1000 / 64 / 32768))


@each(BASIC)
def test_modes_of_eager_pytorch(case: Case, logged: Logged) -> None:
    inputs = case.inputs()
    wanted = with_gradients(case.by(R), *inputs)
    with torch.inference_mode(), on_rowjit():
        assert torch.equal(case.by(R)(*(tensor.clone() for tensor in inputs)), wanted[0])
    with torch.no_grad(), on_rowjit():
        assert not case.by(R)(*map(torch.nn.Parameter, inputs)).requires_grad
    with torch.device("meta"), on_rowjit():
        y = case.by(R)(*inputs)
    assert torch.equal(y, wanted[0])
    again = with_gradients(lambda *xs: checkpoint(case.by(R), *xs, use_reentrant=False), *inputs)
    torch.testing.assert_close(again, wanted, rtol=0, atol=0)
    assert logged() == ""


@each(BASIC)
def test_gradients_that_have_no_elements_of_their_own(case: Case) -> None:
    """Those of sum, sgn and a negated view."""
    x, *weights = case.inputs()
    x.requires_grad_()
    for after in (torch.sum, torch.sgn, lambda y: y._neg_view().square()):
        ours = torch.autograd.grad(after(case.by(R)(x, *weights)).sum(), x)
        # PyTorch's group_norm gets one with elements, or 2.7 and 2.11 would read garbage.
        y = case.by(F)(x, *weights)
        dy = torch.zeros(y.shape) + torch.autograd.grad(after(y).sum(), y)[0]
        torch.testing.assert_close(ours, torch.autograd.grad(y, x, dy))


@each(BASIC)
def test_autograd_sees_a_saved_tensor_change(case: Case) -> None:
    x, *weights = case.inputs()
    x = x.requires_grad_().clone()
    y = case.by(R)(x, *weights)
    (y if "softmax" in case.name else x).detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.backward(y.sum())


@each(BASIC)
@either_route
def test_a_missing_gradient_stays_missing(case: Case, mode: Callable[[], Any]) -> None:
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, dy: None)

    inputs = [x.requires_grad_() for x in case.inputs()]
    with mode():
        Stop.apply(case.by(R)(*inputs)).sum().backward()
    assert [x.grad for x in inputs] == [None] * len(inputs)


def test_the_result_of_a_norm_may_be_changed_in_place() -> None:
    x = torch.randn(3, 8)
    ours, theirs = (
        with_gradients(lambda x, ops=ops: ops.layer_norm(x, (8,)).relu_(), x) for ops in (R, F)
    )
    torch.testing.assert_close(ours, theirs)


class TestDifferences:
    """Those that docs/pytorch.md lists."""

    def test_a_row_of_only_minus_infinity(self) -> None:
        x = torch.full((1, 3), -torch.inf)
        y, dx = with_gradients(lambda x: R.softmax(x, -1), x)
        assert y.tolist() == dx.tolist() == [[0, 0, 0]]
        y, dx = with_gradients(lambda x: R.log_softmax(x, -1), x)
        assert torch.equal(y, x)
        assert not dx.any()

    def test_logits_that_are_all_minus_infinity(self) -> None:
        x = torch.full((1, 3), -torch.inf)
        loss, dx = with_gradients(lambda x: R.cross_entropy(x, torch.tensor([1])), x)
        assert loss == torch.inf
        assert dx.tolist() == [[0, -upstream(loss), 0]]

    @each([BASIC[1], BASIC[5]])
    def test_the_input_is_saved_and_not_a_copy(self, case: Case) -> None:
        x, *weights = case.inputs(torch.bfloat16)
        x = x.requires_grad_().clone()
        y = case.by(R)(x, *weights)
        x.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.backward(y.sum())

    @each([BASIC[0], BASIC[2]])
    def test_a_weight_and_a_bias_of_two_dtypes(self, case: Case) -> None:
        x, weight, bias = case.inputs(torch.bfloat16)
        assert torch.equal(case.by(R)(x, weight.float(), bias), case.by(R)(x, weight, bias))

    @pytest.mark.parametrize("shape", [(4, 0), (2, 4, 0)])
    def test_a_group_norm_of_no_values(self, shape: tuple[int, ...]) -> None:
        assert R.group_norm(torch.zeros(shape), 2).shape == shape

    def test_a_mean_over_no_targets(self) -> None:
        x = torch.tensor([[1.0, 2, 3], [torch.nan] * 3])
        loss, dx = with_gradients(lambda x: R.cross_entropy(x, torch.tensor([-100, -100])), x)
        assert loss == 0
        assert not dx.any()

    def test_a_target_beyond_the_classes(self) -> None:
        with pytest.raises(rowjit.Error, match="target") as raised:
            R.cross_entropy(torch.zeros(1, 3), torch.tensor([3]))
        assert raised.value.code == "invalid_data"

    def test_targets_of_any_integer_dtype(self) -> None:
        x = torch.randn(4, 5)
        for dtype in (torch.int32, torch.int16, torch.int8):
            assert R.cross_entropy(x, targets(x).to(dtype)) == R.cross_entropy(x, targets(x))
        mask = torch.tensor([3, 255, 0, 4])
        expected = R.cross_entropy(x, mask, ignore_index=255)
        for dtype in (torch.uint8, torch.uint16, torch.uint32, torch.uint64):
            assert R.cross_entropy(x, mask.to(dtype), ignore_index=255) == expected

    def test_16_bit_sums_do_not_stall_or_overflow(self) -> None:
        x = torch.tensor([-1.0, 1.0], dtype=torch.bfloat16).repeat(4096, 1)
        bias = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
        assert torch.autograd.grad(R.layer_norm(x, (2,), bias + 1, None).sum(), bias)[
            0
        ].tolist() == [-4096, 4096]
        loss = R.cross_entropy(torch.zeros(70000, 4).half(), torch.zeros(70000, dtype=torch.int64))
        assert_rounded(loss, torch.tensor(4.0).log())

    def test_a_large_mean(self) -> None:
        x = 1e6 + torch.arange(4.0)
        got = with_gradients(lambda x: R.layer_norm(x, (4,)), x)
        exact = with_gradients(lambda x: Formulas.layer_norm(x, (4,)), x.double())
        for ours, wanted in zip(got, exact, strict=True):
            assert_rounded(ours, wanted)
