"""What only a GPU has: graphs, streams, an allocator, and errors that come later."""

import copy
import ctypes
import gc
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_support import (
    BASIC,
    Case,
    Formulas,
    assert_rounded,
    each,
    on_rowjit,
    upstream,
    with_gradients,
)

import rowjit
import rowjit.torch as R
from rowjit import ir

pytestmark = pytest.mark.cuda

# Of CUgraphNodeType.
KERNEL_NODE, MEMORY_NODES = 0, {10, 11}


@pytest.fixture(autouse=True)
def _no_fault_is_left() -> Iterator[None]:
    yield
    torch.compiler.reset()
    torch.cuda.synchronize()
    rowjit.check()


@R.wrap
@rowjit.op
def top_two(x: ir.Element, gain: ir.Column) -> ir.Value:
    """It has steps, forward and backward."""
    powers = ir.exp(ir.top_k(x * gain, 2).values)
    return powers / ir.sum(powers)


def loss_of(ops: Any, x: Tensor, weight: Tensor, target: Tensor) -> Any:
    y = ops.group_norm(ops.layer_norm(x, weight.shape, weight), 2, weight)
    return ops.cross_entropy(ops.rms_norm(y, weight.shape, weight, 1e-6), target)


def step(ops: Any, x: Tensor, weight: Tensor, target: Tensor) -> list[Tensor]:
    """The loss and its gradients. It copies nothing from the host."""
    leaves = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
    loss = loss_of(ops, leaves[0], leaves[1], target)
    return [loss.detach(), *torch.autograd.grad(loss, leaves)]


def batch(device: str = "cuda") -> list[Tensor]:
    floats = [torch.randn(300, 64), torch.randn(64)]
    return [one.to(device) for one in (*floats, torch.randint(64, (300,)))]


def check_step(got: list[Tensor], x: Tensor, weight: Tensor, target: Tensor) -> None:
    exact = step(Formulas, x.double(), weight.double(), target)
    for ours, wanted in zip(got, exact, strict=True):
        scale = float(wanted.abs().max())
        torch.testing.assert_close(ours.double(), wanted, rtol=0, atol=2e-5 * scale)


def captured(work: Callable[[], Any]) -> tuple[Any, Any]:
    """A graph, which must have no node that allocates or frees, and its results."""
    if torch.__version__ < "2.8":
        pytest.skip("PyTorch 2.7 does not keep a graph")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph), on_rowjit():
        results = work()
    assert KERNEL_NODE in (kinds := kinds_of_nodes(graph.raw_cuda_graph()))
    assert not kinds & MEMORY_NODES
    return graph, results


def kinds_of_nodes(graph: int) -> set[int]:
    driver, kinds = ctypes.CDLL("libcuda.so.1"), set()
    nodes, count, kind = (ctypes.c_void_p * 1000)(), ctypes.c_size_t(1000), ctypes.c_int()
    assert driver.cuGraphGetNodes(ctypes.c_void_p(graph), nodes, ctypes.byref(count)) == 0
    for node in nodes[: count.value]:
        assert driver.cuGraphNodeGetType(ctypes.c_void_p(node), ctypes.byref(kind)) == 0
        kinds.add(kind.value)
    return kinds


def test_a_training_step_does_not_wait() -> None:
    inputs = batch()
    step(R, *inputs)
    torch.cuda._sleep(1 << 30)
    with on_rowjit(8):
        got = step(R, *inputs)
    assert not torch.cuda.current_stream().query()
    check_step(got, *inputs)


@pytest.mark.parametrize("classes", [50257, 128256])
def test_the_loss_of_a_vocabulary(classes: int) -> None:
    x = (3 * torch.randn(300, classes, device="cuda")).bfloat16()
    target = torch.randint(classes, (300,), device="cuda")
    with on_rowjit(2):
        got = with_gradients(lambda x: R.cross_entropy(x, target), x)
    exact = with_gradients(lambda x: Formulas.cross_entropy(x, target), x.double())
    for ours, wanted in zip(got, exact, strict=True):
        assert_rounded(ours, wanted)


def test_a_captured_training_step_sees_new_data() -> None:
    inputs = batch()
    graph, got = captured(lambda: step(R, *inputs))
    for _ in range(2):
        for tensor, new in zip(inputs, batch(), strict=True):
            tensor.copy_(new)
        graph.replay()
        check_step(got, *inputs)


def test_a_graph_captures_an_op_with_steps_and_an_optimizer() -> None:
    x, gain, keys = batch()
    table = torch.zeros(64, 64, device="cuda")

    def work() -> Any:
        rowjit.sparse_sgd(table, keys, x, lr=1.0)
        return top_two(x, gain)

    graph, y = captured(work)
    table.zero_()
    x.normal_()
    graph.replay()
    assert_rounded(y, (x.double() * gain).topk(2).values.softmax(-1))
    assert_rounded(table, torch.zeros_like(table).double().index_add_(0, keys, -x.double()))


class Recommender:
    """A patched table on the GPU with its optimizer, and PyTorch's own on the CPU in f64."""

    def __init__(self, kind: str, optimizer: str, **options: Any) -> None:
        self.exact = getattr(nn, kind)(500, 32, sparse=True, padding_idx=1, **options).double()
        self.table = R.patch(copy.deepcopy(self.exact)).to("cuda", torch.float32)
        self.optimizers = [
            getattr(home, optimizer)(table.parameters(), lr=0.1, eps=0.01)
            for home, table in ((R, self.table), (torch.optim, self.exact))
        ]

    def step(self, *inputs: Tensor, exact: bool = False) -> None:
        table, optimizer = self.exact if exact else self.table, self.optimizers[exact]
        optimizer.zero_grad()
        table(*inputs).sin().sum().backward()
        optimizer.step()

    def check(self) -> None:
        got = self.table.weight.detach().cpu().double()
        torch.testing.assert_close(got, self.exact.weight.detach(), rtol=1e-4, atol=1e-4)


def skewed_ids() -> Tensor:
    return (torch.rand(3000) ** 3 * 480).long()


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("optimizer", ["Adagrad", "SparseAdam"])
@pytest.mark.parametrize("call", ["ids", "mean", "weights"])
def test_a_step_of_an_embedding_does_not_wait(call: str, optimizer: str) -> None:
    options = {"mode": "sum"} if call == "weights" else {}
    model = Recommender("Embedding" if call == "ids" else "EmbeddingBag", optimizer, **options)
    inputs = [skewed_ids(), torch.arange(0, 3000, 7), torch.rand(3000, dtype=torch.float64)]
    inputs = inputs[: 1 + ["ids", "mean", "weights"].index(call)]
    there = [
        x.float().cuda().requires_grad_() if x.is_floating_point() else x.cuda() for x in inputs
    ]
    for _ in range(2):  # The second adds to the gradient of the weights, with a kernel to load.
        model.step(*there)
    torch.cuda._sleep(1 << 30)
    with on_rowjit(2):
        model.step(*there)
    assert not torch.cuda.current_stream().query()
    for _ in range(3):
        model.step(*inputs, exact=True)
    model.check()


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_a_captured_step_of_an_embedding_sees_new_ids_and_a_new_rate() -> None:
    model, first = Recommender("EmbeddingBag", "Adagrad"), skewed_ids().view(-1, 10)
    ours, theirs = (optimizer.param_groups[0] for optimizer in model.optimizers)
    ids, ours["lr"] = first.cuda(), torch.tensor(0.1, device="cuda")
    graph, _ = captured(lambda: model.step(ids))
    model.step(first, exact=True)
    for rate, distinct in ((0.05, 7), (0.2, 500)):
        new = torch.randint(distinct, first.shape)
        ids.copy_(new)
        ours["lr"].fill_(rate)
        theirs["lr"] = rate
        graph.replay()
        model.step(new, exact=True)
        model.check()


def test_the_workspace_is_a_block_of_the_allocator_and_goes_back() -> None:
    x, _, keys = batch()
    table = torch.zeros(64, 64, device="cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    rowjit.sparse_sgd(table, keys, x, lr=1.0)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated() == before


@each(BASIC)
def test_both_directions_keep_to_a_side_stream(case: Case) -> None:
    sources = case.inputs(device="cuda")
    wanted = with_gradients(case.by(R), *sources)
    dy = upstream(wanted[0])  # Its copy from the host would wait for the stream.
    inputs = [torch.full_like(source, torch.nan) for source in sources]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 27)
        leaves = [
            late.copy_(one).requires_grad_() for late, one in zip(inputs, sources, strict=True)
        ]
        y = case.by(R)(*leaves)
        got = [y.detach(), *torch.autograd.grad(y, leaves, dy)]
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_a_bad_target_gives_nan_and_is_raised_once() -> None:
    x, _, target = batch()
    x.requires_grad_()
    torch.autograd.grad(R.cross_entropy(x, target), x)
    bad = target.clone()
    bad[7] = 64
    # The backward must be queued before the forward has found the fault.
    torch.cuda._sleep(1 << 30)
    loss = R.cross_entropy(x, bad)
    (dx,) = torch.autograd.grad(loss, x)
    assert loss.isnan()
    assert dx.isnan().all()
    with pytest.raises(rowjit.Error, match=r"got 64 at position 7.*did not run") as raised:
        R.softmax(x, -1)
    assert raised.value.code == "invalid_data"
    torch.testing.assert_close(R.cross_entropy(x, target), F.cross_entropy(x, target))


def test_check_raises_a_bad_target_in_a_graph() -> None:
    inputs = batch()
    graph, (loss, *_) = captured(lambda: step(R, *inputs))
    inputs[2][7] = -5
    graph.replay()
    with pytest.raises(rowjit.Error, match="got -5 at position 7"):
        rowjit.check()
    assert loss.isnan()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_on_its_own_and_with_graphs(mode: str) -> None:
    compiled = torch.compile(lambda *inputs: loss_of(R, *inputs), fullgraph=True, mode=mode)
    # With graphs, the first step warms up, the second records, and the others replay.
    for _ in range(4):
        x, weight, target = batch()
        torch.compiler.cudagraph_mark_step_begin()
        loss = compiled(x.requires_grad_(), weight.requires_grad_(), target)
        check_step([loss.detach(), *torch.autograd.grad(loss, [x, weight])], x, weight, target)


def test_a_patched_model_trains_as_before() -> None:
    layers = nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64), nn.RMSNorm(64)
    theirs = nn.Sequential(*layers).cuda()
    ours, x = R.patch(copy.deepcopy(theirs)), batch()[0]
    with on_rowjit(4):
        got = with_gradients(ours, x)
    torch.testing.assert_close(got, with_gradients(theirs, x), rtol=1e-4, atol=1e-4)


def test_tensors_on_a_device_that_is_not_the_current_one() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = batch("cuda:1")
    check_step(step(R, *inputs), *inputs)
    assert torch.cuda.current_device() == 0
