"""The ops of torch.ops.rowjit, and torch.compile."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch_support import (
    BASIC,
    CASES,
    Case,
    Formulas,
    assert_rounded,
    each,
    on_rowjit,
    targets,
    thorough,
    with_gradients,
)

import rowjit.torch as R

Logged = Callable[[], str]


@pytest.fixture(autouse=True)
def _forget_graphs() -> Iterator[None]:
    yield
    torch.compiler.reset()


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, list[Any]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "rowjit":
            self.calls.append((func, list(args)))
        return func(*args, **(kwargs or {}))


def check_ops_of(function: Callable[..., Tensor], *inputs: Tensor, **options: Any) -> list[str]:
    """Runs opcheck on the calls that a forward and a backward make, and names them."""
    with Recorder() as recorder:
        with_gradients(function, *inputs)
    for index, (op, arguments) in enumerate(recorder.calls):
        fresh = [
            one.detach().requires_grad_(index == 0 and one.requires_grad)
            if isinstance(one, Tensor)
            else one
            for one in arguments
        ]
        torch.library.opcheck(op, tuple(fresh), **options)
    return [op.name() for op, _ in recorder.calls]


@each(BASIC)
def test_opcheck(case: Case, device: str) -> None:
    names = check_ops_of(case.by(R), *case.inputs(device=device))
    assert names == [f"rowjit::{case.name}", f"rowjit::{case.name}_backward"]


ONE_COLUMN = Case("one-column", [(3, 2, 1), (1,)], lambda ops, x, w: ops.layer_norm(x, (1,), w))
ONE_ROW = Case("one-row", [(3, 2), (3, 2)], lambda ops, x, w: ops.rms_norm(x, (3, 2), w))
WIDER = Case("wider", [(3, 4)], lambda ops, x: ops.softmax(x, 1, dtype=torch.float32))


@each([*CASES, ONE_COLUMN, ONE_ROW, WIDER])
def test_fake_results_have_the_real_dtypes_and_strides(case: Case, device: str) -> None:
    x, *weights = case.inputs(torch.bfloat16, device)
    x = x.transpose(0, -1).contiguous().transpose(0, -1)
    assert len(check_ops_of(case.by(R), x, *weights, test_utils="test_faketensor")) == 2


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm"])
def test_the_f32_results_that_autocast_asks_for_on_cuda(name: str, device: str) -> None:
    def call(x: Tensor, weight: Tensor) -> Any:
        arguments = {
            "layer_norm": (None, -1, 1e-5),
            "rms_norm": (-1, 1e-5, 0.0, False),
            "group_norm": (None, 2, 1e-5),
        }
        return getattr(torch.ops.rowjit, name)(x, weight, *arguments[name], torch.float32)[0]

    def formula(x: Tensor, weight: Tensor) -> Any:
        return getattr(Formulas, name)(x, 2 if name == "group_norm" else (8,), weight, eps=1e-5)

    x, weight = torch.randn(3, 8, device=device).bfloat16(), torch.randn(8, device=device)
    got = with_gradients(call, x, weight)
    assert [one.dtype for one in got] == [torch.float32, torch.bfloat16, torch.float32]
    for ours, exact in zip(got, with_gradients(formula, x.double(), weight.double()), strict=True):
        assert_rounded(ours, exact)
    check_ops_of(call, x, weight, test_utils="test_faketensor")


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.Sequential(R.LayerNorm(8), nn.Linear(8, 8), R.RMSNorm(8), R.GroupNorm(2, 8))
        self.loss = R.CrossEntropyLoss(label_smoothing=0.1)

    def forward(self, x: Tensor, target: Tensor) -> Any:
        x = self.norms(x)
        return self.loss(R.softmax(x, -1) + R.log_softmax(x.T, 0).T, target)


def check_compiled(backend: str, device: str, autocast: bool = False) -> None:
    model = Network().to(device)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)

    def step(run: Callable[..., Tensor], x: Tensor) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = run(x, targets(x))
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    x = torch.randn(5, 8, device=device)
    with on_rowjit(12):
        torch.testing.assert_close(step(compiled, x), step(model, x))
    x = torch.randn(11, 8, device=device)
    with torch.compiler.set_stance("fail_on_recompile"), on_rowjit(12):
        got = step(compiled, x)
    torch.testing.assert_close(got, step(model, x))


@pytest.mark.parametrize(
    "autocast", [False, pytest.param(True, marks=pytest.mark.filterwarnings("ignore:Mismatch"))]
)
def test_one_graph_serves_all_row_counts(autocast: bool, device: str, logged: Logged) -> None:
    check_compiled("aot_eager", device, autocast)
    assert "rowjit:" not in logged()


@thorough
def test_inductor(device: str) -> None:
    check_compiled("inductor", device)


@thorough
@each(CASES)
def test_each_case_compiles(case: Case, device: str) -> None:
    inputs = case.inputs(device=device)
    compiled = torch.compile(case.by(R), backend="aot_eager", fullgraph=True)
    with on_rowjit(2):
        got = with_gradients(compiled, *inputs)
    torch.testing.assert_close(got, with_gradients(case.by(R), *inputs), rtol=0, atol=0)


def check_sizes_from_data(function: Callable[..., Tensor], calls: int) -> Callable[..., Tensor]:
    x, keep = torch.randn(6, 6), torch.tensor([1, 0, 1, 1, 0, 1]).bool()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), on_rowjit(calls):
        got = with_gradients(lambda x: compiled(x, keep, keep.clone()), x)
    torch.testing.assert_close(got, with_gradients(lambda x: function(x, keep, keep), x))
    return compiled


def test_a_row_count_that_comes_from_data() -> None:
    def function(x: Tensor, keep: Tensor, same: Tensor) -> Tensor:
        y = R.group_norm(R.rms_norm(R.layer_norm(x[keep], (6,), x[0]), (6,), x[1]), 2)
        return R.cross_entropy(R.softmax(y, -1), targets(x)[same])

    check_sizes_from_data(function, 10)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs guard_or_false")
def test_a_row_length_that_comes_from_data() -> None:
    def function(x: Tensor, keep: Tensor, same: Tensor) -> Tensor:
        weight = x[0][same]
        y = R.layer_norm(x[:, keep], weight.shape)
        y = R.group_norm(R.rms_norm(y, weight.shape, weight), 2, weight)
        return R.cross_entropy(R.log_softmax(y, -1), targets(x) % 2, weight.detach().abs())

    compiled = check_sizes_from_data(function, 10)
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        compiled(torch.randn(6, 6, requires_grad=True), torch.arange(6) < 4, torch.arange(6) < 2)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs guard_or_false")
def test_layouts_of_sizes_that_come_from_data() -> None:
    def function(x: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        images = x[keep].permute(0, 3, 1, 2)
        return R.group_norm(images, 2), R.rms_norm(images.mT, (2,))

    x, keep = torch.randn(4, 2, 3, 4), torch.arange(4) != 1
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), on_rowjit(2):
        got = torch.compile(function, backend="eager", fullgraph=True)(x, keep)
    torch.testing.assert_close(got, function(x, keep), check_stride=True)


def test_fallbacks_break_no_graph(logged: Logged) -> None:
    def function(ops: Any, x: Tensor) -> Any:
        gradient = torch.func.grad(lambda x: ops.layer_norm(x, (5,)).sin().sum())(x)
        return ops.cross_entropy(x, x.softmax(-1)) + gradient

    x = torch.randn(4, 5)
    compiled = torch.compile(lambda x: function(R, x), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), function(F, x))
    log = logged()
    assert "layer_norm: left to PyTorch: a transform" in log
    assert "cross_entropy: left to PyTorch: targets" in log


@thorough
def test_compiled_autograd(device: str) -> None:
    model, x = Network().to(device), torch.randn(5, 8, device=device)
    wanted = torch.autograd.grad(model(x, targets(x)), list(model.parameters()))
    loss = model(x, targets(x))
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")), on_rowjit(6):
        loss.backward()
    torch.testing.assert_close([p.grad for p in model.parameters()], list(wanted))
