"""What rowjit does not cover gives PyTorch's result or PyTorch's error, and is logged."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode
from torch_support import (
    BASIC,
    CASES,
    Case,
    Formulas,
    each,
    on_pytorch,
    on_rowjit,
    targets,
    upstream,
    with_gradients,
)

import rowjit.torch as R

Logged = Callable[[], str]


def check_left_to_pytorch(call: Callable[[Any], Any], logged: Logged, why: str = "") -> None:
    with on_pytorch():
        ours = call(R)
    torch.testing.assert_close(ours, call(F), rtol=0, atol=0)
    assert f"left to PyTorch: {why}" in logged()


UNCOVERED = [
    Case("probabilities", [(4, 5), (4, 5)], lambda ops, x, p: ops.cross_entropy(x, p.softmax(-1))),
    Case("size_average", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), None, False)),
    Case("rank-9", [(2,) * 9], lambda ops, x: ops.layer_norm(x, (2, 2))),
    Case("rank-0", [()], lambda ops, x: ops.softmax(x, 0)),
    Case("no-dim", [(2, 3)], lambda ops, x: ops.log_softmax(x)),
    Case("tiny-eps", [(2, 4)], lambda ops, x: ops.layer_norm(x, (4,), eps=1e-42)),
    Case("narrow-weight", [(2, 4), (4,)], lambda ops, x, w: ops.rms_norm(x, (4,), w.half())),
    Case("complex", [(2, 4)], lambda ops, x: ops.rms_norm(x * 1j, (4,), eps=4.0).abs()),
]


@each(UNCOVERED)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arguments_that_rowjit_does_not_take(case: Case, logged: Logged) -> None:
    inputs = case.inputs()
    check_left_to_pytorch(lambda ops: with_gradients(case.by(ops), *inputs), logged)
    with FlopCounterMode(display=False):  # Any mode takes the route of torch.compile.
        check_left_to_pytorch(lambda ops: with_gradients(case.by(ops), *inputs), logged)


WRONG = [
    Case("shape", [(2, 4)], lambda ops, x: ops.layer_norm(x, (5,))),
    Case("no-shape", [(2, 4)], lambda ops, x: ops.layer_norm(x, ())),
    Case("long-shape", [(4,)], lambda ops, x: ops.rms_norm(x, (2, 4))),
    Case("weight", [(2, 4), (5,)], lambda ops, x, w: ops.layer_norm(x, (4,), w)),
    Case("integers", [(2, 4)], lambda ops, x: ops.layer_norm(x.long(), (4,))),
    Case("groups", [(2, 4, 3)], lambda ops, x: ops.group_norm(x, 3)),
    Case("one-axis", [(4,)], lambda ops, x: ops.group_norm(x, 2)),
    Case("dim", [(2, 4)], lambda ops, x: ops.softmax(x, 2)),
    Case("rows", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x)[:1])),
    Case("column", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x)[:, None])),
    Case("reduction", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), reduction="max")),
    Case("smoothing", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), label_smoothing=2)),
    Case("capitals", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), reduction="MEAN")),
    Case("float-index", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), None, None, 1.0)),
    Case(
        "huge-index", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x), None, None, 2**63)
    ),
    Case("float-targets", [(4, 5)], lambda ops, x: ops.cross_entropy(x, targets(x).float())),
    Case("no-targets", [(4, 5)], lambda ops, x: ops.cross_entropy(x, None)),
    Case("float-dim", [(2, 4)], lambda ops, x: ops.softmax(x, 1.0)),
    Case("bool-dim", [(2, 4)], lambda ops, x: ops.log_softmax(x, True)),
    Case("dtype", [(2, 4)], lambda ops, x: ops.softmax(x, 1, dtype=x)),
    Case("float-groups", [(2, 4)], lambda ops, x: ops.group_norm(x, 2.0)),
    Case("float-shape", [(2, 4)], lambda ops, x: ops.layer_norm(x, (4.0,))),
    Case("bare-shape", [(2, 4)], lambda ops, x: ops.rms_norm(x, 4)),
    Case("no-eps", [(2, 4)], lambda ops, x: ops.layer_norm(x, (4,), eps=None)),
    Case("vector-eps", [(2, 4)], lambda ops, x: ops.rms_norm(x, (4,), eps=torch.ones(1))),
    Case(
        "learnt-weight",
        [(4, 5), (5,)],
        lambda ops, x, w: ops.cross_entropy(x, targets(x), w.requires_grad_()),
    ),
]


@each(WRONG)
def test_wrong_arguments_raise_the_errors_of_pytorch(case: Case) -> None:
    def error_of(ops: object) -> tuple[type, str]:
        with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)) as raised:
            case.by(ops)(*case.inputs())
        return raised.type, str(raised.value)

    assert error_of(R) == error_of(F)
    with FlopCounterMode(display=False):
        assert error_of(R) == error_of(F)


@each(BASIC)
def test_another_device(case: Case, logged: Logged) -> None:
    inputs = case.inputs(device="meta")
    check_left_to_pytorch(lambda ops: with_gradients(case.by(ops), *inputs), logged)


@each(BASIC)
def test_the_transforms_of_torch_func(case: Case, logged: Logged) -> None:
    x, *weights = case.inputs()

    def transformed(ops: object) -> Any:
        gradient = torch.func.grad(lambda x: case.by(ops)(x, *weights).square().sum())
        return torch.func.vmap(gradient)(torch.stack([x, 2 * x]))

    check_left_to_pytorch(transformed, logged, "a transform of torch.func")


@each(BASIC)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode(case: Case, logged: Logged) -> None:
    (x, *weights), tangent = case.inputs(), case.inputs()[0]

    def pushed_forward(ops: object) -> Any:
        with forward_ad.dual_level():
            y = case.by(ops)(forward_ad.make_dual(x, tangent), *weights)
            return tuple(forward_ad.unpack_dual(y))

    check_left_to_pytorch(pushed_forward, logged, "forward-mode AD")


@each(CASES)
def test_double_backward(case: Case, logged: Logged) -> None:
    inputs = [tensor.requires_grad_() for tensor in case.inputs(torch.float64)]

    def penalty(ops: object) -> Any:
        first = torch.autograd.grad(case.by(ops)(*inputs).sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad([grad.square().sum() for grad in first], inputs)

    with on_rowjit():
        ours = penalty(R)
    assert "_backward: left to PyTorch: create_graph=True" in logged()
    torch.testing.assert_close(ours, penalty(Formulas))


def check_create_graph_changes_nothing(function: Callable[[Tensor], Tensor]) -> None:
    inf = torch.inf
    x = torch.tensor([[-inf, -inf, -inf], [1, -inf, 2], [0.5, 1, 3]], requires_grad=True)
    y = function(x)
    dy = upstream(y).requires_grad_()
    (wanted,) = torch.autograd.grad(y, x, dy, retain_graph=True)
    (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
    torch.testing.assert_close(dx, wanted)
    assert all(one.isfinite().all() for one in torch.autograd.grad(dx.square().sum(), (x, dy)))


@pytest.mark.parametrize("function", [R.softmax, R.log_softmax])
def test_create_graph_with_a_row_of_only_minus_infinity(function: Callable[..., Tensor]) -> None:
    check_create_graph_changes_nothing(lambda x: function(x, 1))
    check_create_graph_changes_nothing(lambda x: function(x.T, 0))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.25])
def test_create_graph_where_the_loss_of_pytorch_is_nan(reduction: str, smoothing: float) -> None:
    def check(target: list[int], weight: Tensor | None = None, add: Tensor | float = 0) -> None:
        check_create_graph_changes_nothing(
            lambda x: R.cross_entropy(
                x + add, torch.tensor(target), weight, None, -100, None, reduction, smoothing
            )
        )

    check([0, 1, 2])
    check([-100] * 3)
    check([0, 0, 0], weight=torch.arange(3.0))
    check([1, 2, -100], add=torch.tensor([[0], [0], [torch.nan]]))


def test_create_graph_with_a_weight_that_comes_from_the_data() -> None:
    x = torch.randn(3, 5, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(ops.layer_norm(x, (5,), x[0], x[1]).sin().sum(), x, create_graph=True)
        for ops in (R, F)
    )
    torch.testing.assert_close(ours, theirs)


@each(BASIC)
def test_batched_gradients(case: Case, logged: Logged) -> None:
    inputs = tuple(case.inputs())
    jacobian: Any = torch.autograd.functional.jacobian
    ours, theirs = (jacobian(case.by(ops), inputs, vectorize=True) for ops in (R, F))
    torch.testing.assert_close(ours, theirs)
    assert "_backward: left to PyTorch" in logged()


class Tagged(Tensor):
    pass


@each(BASIC)
def test_subclasses(case: Case, logged: Logged) -> None:
    x, *weights = case.inputs()
    assert type(case.by(R)(x.as_subclass(Tagged), *weights)) is Tagged
    pair = TwoTensor(x, 2 * x)
    check_left_to_pytorch(lambda ops: case.by(ops)(pair, *weights).b, logged, "a tensor subclass")


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_tensors(layout: torch.layout, logged: Logged) -> None:
    x = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=layout)
    weight = torch.randn(4)
    check_left_to_pytorch(lambda ops: ops.layer_norm(x, (4,), weight, weight).unbind(), logged)
    check_left_to_pytorch(lambda ops: ops.softmax(x, -1).unbind(), logged)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_exported_models_have_only_the_ops_of_pytorch() -> None:
    model, x = (
        torch.nn.Sequential(R.LayerNorm(4), R.RMSNorm(4), R.GroupNorm(2, 4)),
        torch.randn(3, 4),
    )
    exported = [
        torch.fx.symbolic_trace(model),
        torch.export.export(model, (x,), strict=False).module(),
    ]
    if torch.__version__ >= "2.8":
        exported.append(torch.export.export(model, (x,), strict=True).module())
    if trace := getattr(torch.jit, "trace", None):
        exported.append(trace(model, x, check_trace=False))
    other = torch.randn(3, 4)
    wanted = model(other)
    for copy in exported:
        with on_pytorch():
            torch.testing.assert_close(copy(other), wanted, rtol=1e-4, atol=1e-4)


def test_nothing_is_logged_unless_asked(
    capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("rowjit._core.verbose", lambda: 0)
    R.softmax(torch.zeros(()), 0)
    assert capsys.readouterr().err == ""
