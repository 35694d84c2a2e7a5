"""topk, in_top_k and sample of rowjit.torch, and what the profiler sees."""

import pytest
import torch
import torch.nn.functional as F
from torch_support import FLOATS, either_route, on_pytorch, on_rowjit, with_gradients

import rowjit
import rowjit.torch as R


@pytest.fixture(autouse=True)
def _forget_graphs():
    yield
    torch.compiler.reset()


def distinct(*shape, device="cpu", dtype=torch.float32):
    return (torch.randperm(torch.Size(shape).numel()).view(shape) - 60).to(device, dtype) / 8


@either_route
@pytest.mark.parametrize("dtype", FLOATS)
def test_topk_is_pytorchs(mode, dtype, device):
    x = distinct(4, 5, 6, device=device, dtype=dtype).permute(2, 0, 1)
    for arguments in [(3,), (5,), (0,), (2, 0), (4, -2, False)]:
        with mode(), on_rowjit(min(arguments[0], 1)):
            got = R.topk(x, *arguments)
            gradients = with_gradients(lambda x, a=arguments: R.topk(x, *a).values, x)
        wanted = torch.topk(x, *arguments)
        assert type(got) is type(wanted)
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_stride=True)
        theirs = with_gradients(lambda x, a=arguments: torch.topk(x, *a).values, x)
        torch.testing.assert_close(gradients, theirs, rtol=0, atol=0, check_stride=True)


@either_route
def test_topk_saves_only_its_indices(mode, device):
    leaf = torch.tensor([1.0, 3, 3, 2], device=device, requires_grad=True)
    x = leaf * 1
    with mode():
        values, indices = R.topk(x, k=2, sorted=False)
    x.zero_()
    values.mul_(2).sum().backward()
    assert (indices.tolist(), leaf.grad.tolist()) == ([1, 2], [0, 2, 2, 0])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_topk_has_every_derivative():
    x = distinct(2, 5, dtype=torch.float64).requires_grad_()
    options = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(lambda x: R.topk(x, 2)[0], x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda x: R.topk(x, 2)[0] ** 2, x, **options)


@either_route
def test_what_topk_leaves_to_pytorch(mode):
    x, out = distinct(3, 4), (torch.empty(3, 2), torch.empty(3, 2, dtype=torch.int64))
    with mode(), on_pytorch():
        assert R.topk(torch.tensor(2.0), 1).values == 2
        assert R.topk(torch.tensor([2**60, 2**60 + 1]), 1).indices == 1
        assert R.topk(x, 2, out=out).values is out[0]
        for arguments in [(5,), (-1,), (1, 2), (1.0,), (1, 0, 1)]:
            with pytest.raises(Exception) as theirs:  # noqa: PT011
                torch.topk(x, *arguments)
            with pytest.raises(theirs.type) as ours:
                R.topk(x, *arguments)
            assert type(ours.value) is theirs.type


@either_route
def test_in_top_k(mode, device):
    x, target = distinct(4, 9, 3, device=device), torch.randint(9, (4, 3), device=device)
    wanted = (x.topk(4, 1).indices == target[:, None]).any(1)
    with mode(), on_rowjit():
        assert torch.equal(R.in_top_k(x.requires_grad_(), target, 4, axis=1), wanted)
        with pytest.raises(rowjit.Error, match="in_top_k: target"):
            R.in_top_k(x, target, 4)


@either_route
def test_sample_takes_what_requires_a_gradient(mode, device):
    logits, uniform = torch.randn(6, 50, device=device), torch.rand(6, device=device)
    temperature = torch.linspace(0, 2, 6, device=device)
    settings = {"top_k": 20, "top_p": 0.9, "min_p": 0.01, "return_logprob": True}
    wanted = rowjit.sample(logits, uniform, temperature=temperature, **settings)
    logits.requires_grad_(), temperature.requires_grad_()
    with mode():
        got = R.sample(logits, uniform, temperature=temperature, **settings)
        assert torch.equal(R.sample(logits, uniform, temperature=0), logits.argmax(-1))
        with pytest.raises(rowjit.Error, match="sample: top_p"):
            R.sample(logits, uniform, top_p=2)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    assert not got[1].requires_grad


def test_ops_with_no_namesake_refuse_a_transform():
    x = torch.randn(2, 3, 4)
    with pytest.raises(rowjit.Error, match=r"in_top_k: cannot take a transform of torch\.func"):
        torch.vmap(lambda x: R.in_top_k(x, torch.zeros(3, dtype=torch.int64), 2))(x)
    with pytest.raises(rowjit.Error, match="sample: cannot take what is not a tensor"):
        R.sample(x, 0.5)


def test_fake_results_are_as_the_real_ones(device):
    x = distinct(5, 3, 4, device=device, dtype=torch.bfloat16).permute(2, 1, 0)
    rows, ops = torch.rand(3, 4, device=device).T, torch.ops.rowjit
    for op, arguments in [
        (ops.top_k, (x, 5, -1, True)),
        (ops.top_k, (x, 2, 0, False)),
        (ops.in_top_k, (x, rows.long(), 2, -1)),
        (ops.sample, (x, rows, rows, None, None, None, 0, 3, 0.9, 0.0, True)),
    ]:
        torch.library.opcheck(op.default, arguments, test_utils=("test_schema", "test_faketensor"))


def test_a_step_with_metrics_is_one_graph(device):
    def step(weight, x, target, uniform, top_p, temperature):
        logits = x @ weight
        best = R.topk(logits, 5)
        loss = R.cross_entropy(logits, target) + best.values.square().mean()
        top5 = R.in_top_k(logits, target, 5).float().mean()
        drawn = R.sample(logits, uniform, temperature=temperature, top_k=9, top_p=top_p)
        return loss, best.indices, top5, drawn

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=backend)
    weight = torch.randn(8, 30, device=device, requires_grad=True)
    for rows in (6, 11, 7):
        x, target = torch.randn(rows, 8, device=device), torch.randint(30, (rows,), device=device)
        inputs = weight, x, target, *(torch.rand(rows, device=device) for _ in range(2)), rows / 9
        got, wanted = compiled(*inputs), step(*inputs)
        torch.testing.assert_close(got, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(one[0], weight) for one in (got, wanted)))
        assert got[2] == ((x @ weight).topk(5).indices == target[:, None]).any(1).float().mean()
        if rows == 6:
            del graphs[:-1]  # Dynamo may start its first trace again.
    assert len(graphs) == 1 or torch.__version__ < "2.8"  # That compiles again for a new float.
    for name in ("top_k", "in_top_k", "sample"):
        assert f"rowjit.{name}" in graphs[0].code


def test_the_profiler_shows_each_call_once(device):
    x = torch.randn(4, 8, device=device, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        R.layer_norm(x, (8,)).sum().backward()
        with pytest.raises(rowjit.Error):
            rowjit.top_k(x.detach(), 9)
        rowjit.argmax(x.detach())
        F.relu(x)
    events = {event.name: event for event in profile.events()}
    names = [event.name for event in profile.events() if event.name.startswith("rowjit::")]
    wanted = ["layer_norm", "layer_norm_backward", "top_k", "argmax"]
    assert names == [f"rowjit::{name}" for name in wanted]
    assert events["rowjit::argmax"].cpu_time_total > 0
    assert events["rowjit::argmax"].cpu_parent is events["aten::relu"].cpu_parent is None
