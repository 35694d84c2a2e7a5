"""Embedding and EmbeddingBag, against PyTorch's own in f64."""

import copy
import inspect
import io
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_support import FLOATS, Watcher, assert_rounded, on_pytorch, on_rowjit, upstream

import rowjit
import rowjit.torch as R
from rowjit.torch import _embedding

ENTRIES, WIDTH = 40, 12
either_kind = pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])


def ids(*shape, device="cpu"):
    """Low ids are frequent, and the last ten never appear."""
    return (torch.rand(shape) ** 2 * (ENTRIES - 10)).long().to(device)


def pair(kind, device="cpu", dtype=torch.float32, **options):
    """Ours, and PyTorch's with the same table."""
    theirs = getattr(nn, kind)(ENTRIES, WIDTH, **{"sparse": True, **options}).to(device, dtype)
    return R.patch(copy.deepcopy(theirs)), theirs


def backward(table, *inputs):
    y = table(*inputs)
    y.backward(upstream(y))
    return y.detach()


def named_rows(grad):
    return grad._indices()[0].tolist()


def assert_summed(grad, unsummed):
    """It names the same rows, and only one entry for each has anything to add."""
    assert set(named_rows(grad)) == set(named_rows(unsummed))
    distinct = len(set(named_rows(grad)))
    assert len(set(named_rows(grad)[:distinct])) == distinct
    assert not grad._values()[distinct:].any()
    assert grad._nnz() == distinct if grad.is_cpu else grad._nnz() <= ENTRIES


def assert_same_gradients(ours, theirs):
    assert ours.weight.grad.layout == theirs.weight.grad.layout
    torch.testing.assert_close(ours.weight.grad.to_dense(), theirs.weight.grad.to_dense())


OFFSETS = [0, 0, 1, 70, 70, 73]
CALLS = {
    "ids": ("Embedding", {}, lambda: [ids(3, 5, 7)]),
    "one id": ("Embedding", {}, lambda: [ids()]),
    "padding": ("Embedding", {"padding_idx": 0}, lambda: [ids(90)]),
    "i32, transposed": ("Embedding", {"padding_idx": 1 - ENTRIES}, lambda: [ids(9, 8).int().T]),
    "max_norm": ("Embedding", {"max_norm": 1.0}, lambda: [ids(90)]),
    "sum": ("EmbeddingBag", {"mode": "sum"}, lambda: [ids(90), torch.tensor(OFFSETS)]),
    "mean": ("EmbeddingBag", {}, lambda: [ids(90), torch.tensor([*OFFSETS, 90])]),
    "mean, padding": ("EmbeddingBag", {"padding_idx": 0}, lambda: [ids(30, 2)]),
    "bags, max_norm": ("EmbeddingBag", {"max_norm": 1.0}, lambda: [ids(9, 8)]),
    "last offset, i32": (
        "EmbeddingBag",
        {"include_last_offset": True},
        lambda: [ids(90).int(), torch.tensor([*OFFSETS, 90]).int()],
    ),
    "offsets of another dtype": (
        "EmbeddingBag",
        {"mode": "sum"},
        lambda: [ids(90).int(), torch.tensor(OFFSETS)],
    ),
    "a matrix has no last offset": (
        "EmbeddingBag",
        {"include_last_offset": True},
        lambda: [ids(8, 9).T],
    ),
    "weights": (
        "EmbeddingBag",
        {"mode": "sum", "padding_idx": 1},
        lambda: [ids(90), torch.tensor(OFFSETS), torch.randint(-4, 5, (90,)) / 4],
    ),
    "weights of a matrix": (
        "EmbeddingBag",
        {"mode": "sum"},
        lambda: [ids(8, 9).int(), None, (torch.randint(-4, 5, (9, 8)) / 4).T],
    ),
}


def moved(inputs, device, dtype):
    def move(x):
        return x.to(device, dtype) if x.is_floating_point() else x.to(device)

    return [None if x is None else move(x).detach() for x in inputs]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
@pytest.mark.parametrize("sparse", [True, False], ids=["sparse", "dense"])
@pytest.mark.parametrize("call", CALLS)
def test_the_gradient_is_that_of_pytorch_in_f64(call, sparse, dtype, device):
    if device == "cuda" and (dtype == torch.float64 or not sparse):
        pytest.skip("PyTorch's own backward runs")
    if call == "a matrix has no last offset" and torch.__version__ < "2.8":
        pytest.skip("PyTorch's lookup drops a bag, and so its own backward runs")
    kind, options, make = CALLS[call]
    inputs = make()
    ours, theirs = pair(kind, device, dtype, sparse=sparse, **options)
    exact = copy.deepcopy(theirs).to("cpu", torch.float64)
    with on_rowjit():
        y = backward(ours, *moved(inputs, device, dtype))
    assert torch.equal(y, theirs(*moved(inputs, device, dtype)))
    assert torch.equal(ours.weight, theirs.weight)
    backward(exact, *moved(inputs, "cpu", torch.float64))
    grad = ours.weight.grad
    assert (grad.layout, grad.dtype) == (exact.weight.grad.layout, dtype)
    assert_rounded(grad.cpu().to_dense(), exact.weight.grad.to_dense())
    if sparse:
        assert_summed(grad, exact.weight.grad)


@pytest.mark.parametrize("call", ["weights", "weights of a matrix"])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_weights_of_ids_get_their_gradient(call, frozen, device):
    kind, options, make = CALLS[call]
    inputs, tables, grads = make(), pair(kind, device, **options), []
    for table in tables:
        *others, weights = moved(inputs, device, torch.float32)
        table.requires_grad_(not frozen)
        backward(table, *others, weights.requires_grad_())
        grads.append(weights.grad)
    torch.testing.assert_close(*grads)
    if not frozen:
        assert_summed(*(table.weight.grad for table in tables))
        assert_same_gradients(*tables)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_16_bit_sum_does_not_stall(dtype, sparse):
    table, _ = pair("Embedding", dtype=dtype, sparse=sparse)
    table(torch.full((4096,), 7)).sum().backward()
    assert table.weight.grad.to_dense()[7].tolist() == [4096] * WIDTH


@either_kind
def test_ids_that_are_all_padding_change_nothing(kind, device):
    table, _ = pair(kind, device, padding_idx=5)
    before = table.weight.detach().clone()
    backward(table, torch.full((3, 4), 5, device=device))
    assert set(named_rows(table.weight.grad)) <= {5}
    assert not table.weight.grad.to_dense().any()
    R.SparseAdam(table.parameters()).step()
    assert torch.equal(table.weight, before)


@pytest.mark.parametrize(
    ("keys", "entries", "wanted"),
    [
        ([7, 2, -1, -1, -1], 9, [7, 2, 7, 2, 7]),
        ([2, 0, -1, -1], 3, [2, 0, 2]),
        ([-1, -1], 9, [1, 1]),
    ],
)
def test_the_tail_of_a_gradient_on_a_gpu_adds_zeros_to_rows_that_are_named(keys, entries, wanted):
    keys, sums = torch.tensor(keys, dtype=torch.int32), torch.full((len(keys), 1), torch.nan)
    count = (keys >= 0).sum()
    sums[:count] = 3
    lookup = _embedding._Lookup("embedding", entries, padding_idx=1, sparse=True)
    keys, sums = _embedding._with_harmless_tail(keys, sums, count, lookup)
    assert keys.tolist() == wanted
    assert sums.flatten().tolist() == [3] * count + [0] * (len(wanted) - count)


@either_kind
def test_a_module_is_its_namesake(kind):
    theirs, ours = (getattr(home, kind)(9, 4, padding_idx=-1, sparse=True) for home in (nn, R))
    assert isinstance(ours, type(theirs))
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert inspect.signature(ours.forward) == inspect.signature(theirs.forward)
    assert repr(ours) == f"rowjit.{theirs!r}"
    ours.load_state_dict(theirs.state_dict())
    assert type(type(ours).from_pretrained(theirs.weight)) is type(ours)
    stored = pickle.dumps(ours)
    assert b"rowjit.torch._" not in stored
    with on_rowjit():
        backward(pickle.loads(stored), torch.tensor([[1, 1]]))


class Tokens(nn.Embedding):
    pass


class Scaled(nn.Embedding):
    def forward(self, input):
        return 2 * super().forward(input)


def test_patch_takes_a_subclass_unless_it_has_its_own_forward(logged):
    model = R.patch(nn.ModuleList([Tokens(9, 4, sparse=True), Scaled(9, 4, sparse=True)]))
    assert "left 1 (Scaled) alone: it has its own forward" in logged()
    model = pickle.loads(pickle.dumps(model))
    assert isinstance(model[0], Tokens)
    for table in model:
        backward(table, torch.tensor([3, 3]))
    assert [table.weight.grad._nnz() for table in model] == [1, 2]


def twice_and_accumulated(table, x):
    for half in x.chunk(2):
        (table(half) * table(half.flip(0))).sum().backward()


def tied_to_a_linear_layer(table, x):
    nn.functional.linear(table(x), table.weight).mean().backward()


def changed_in_place(table, x):
    y = table(x)
    y *= 3
    with torch.no_grad():
        table.weight.add_(1)
    y.relu_().sum().backward()


def retained(table, x):
    loss = table(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()


def checkpointed(table, x):
    checkpoint(lambda x: table(x).sin(), x, use_reentrant=False).sum().backward()


def under_autocast(table, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = table(x) @ torch.eye(WIDTH, device=x.device)
    y.backward(upstream(y))


def clipped(table, x):
    backward(table, x)
    try:
        assert nn.utils.clip_grad_norm_(table.parameters(), 0.5) > 0.5
    except RuntimeError:
        assert not isinstance(table, R.Embedding | R.EmbeddingBag)
        pytest.skip("this PyTorch cannot clip a sparse gradient")


def hooked(table, x):
    seen = []
    table.weight.register_hook(lambda grad: seen.append(grad) or 2 * grad)
    y = table(x)
    y.register_hook(lambda dy: 3 * dy)
    y.sum().backward()
    assert len(seen) == 1


USES = [
    twice_and_accumulated,
    tied_to_a_linear_layer,
    changed_in_place,
    retained,
    checkpointed,
    under_autocast,
    clipped,
    hooked,
]


@either_kind
@pytest.mark.parametrize("use", USES)
def test_what_works_unpatched_still_does(use, kind, device):
    (ours, theirs), x = pair(kind, device), ids(6, 9, device=device)
    use(theirs, x)
    with on_rowjit():
        use(ours, x)
    assert_same_gradients(ours, theirs)


@either_kind
@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
        lambda p: torch.optim.Adagrad(p, lr=0.1, eps=1e-3),
        lambda p: torch.optim.SparseAdam(p, lr=0.1, eps=1e-3),
    ],
    ids=["SGD", "Adagrad", "SparseAdam"],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_the_optimizers_of_pytorch_under_a_scaler_that_skips_a_step(make, kind, device):
    tables, batches = pair(kind, device, padding_idx=2), ids(5, 4, 6, device=device)
    for table in tables:
        optimizer, scaler = make(table.parameters()), torch.amp.GradScaler(device, init_scale=64)
        for step, x in enumerate(batches):
            optimizer.zero_grad(set_to_none=step % 2 == 0)
            scaler.scale(table(x).sin().sum() * (torch.inf if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 32
    torch.testing.assert_close(*(table.weight for table in tables), rtol=1e-4, atol=1e-4)


@either_kind
def test_on_the_cpu_accumulated_gradients_stay_summed(kind):
    (ours, theirs), x = pair(kind), ids(6, 9)
    for table in ours, theirs:
        twice_and_accumulated(table, x)
    assert named_rows(ours.weight.grad) == named_rows(theirs.weight.grad.coalesce())


@either_kind
def test_a_saved_gradient_holds_only_its_rows(kind):
    table, _ = pair(kind)
    backward(table, ids(100, 100))
    torch.save(table.weight.grad, stored := io.BytesIO())
    assert stored.tell() < 5000
    assert torch.equal(copy.deepcopy(table.weight.grad).to_dense(), table.weight.grad.to_dense())


def twice_differentiated(table, x):
    y = table(x)
    (grad,) = torch.autograd.grad(y, table.weight, table.weight[0].expand_as(y), create_graph=True)
    grad.square().sum().backward()


def watched(table, x):
    with Watcher():
        backward(table, x)


def transformed(table, x):
    def loss(weight):
        return torch.func.functional_call(table, {"weight": weight}, (x,)).sin().sum()

    table.weight.grad = torch.func.grad(loss)(table.weight.detach())


def with_batched_gradients(table, x):
    y = table(x)
    dys = torch.stack([upstream(y), -2 * upstream(y)])
    table.weight.grad = torch.autograd.grad(y, table.weight, dys, is_grads_batched=True)[0][1]


def compiled(table, x):
    torch.compiler.reset()
    backward(torch.compile(table, fullgraph=True, backend="aot_eager"), x)


@pytest.mark.parametrize(
    ("kind", "options", "use", "why"),
    [
        ("EmbeddingBag", {"mode": "max", "sparse": False}, backward, "max"),
        ("Embedding", {"scale_grad_by_freq": True, "sparse": False}, backward, "by_freq"),
        ("EmbeddingBag", {"scale_grad_by_freq": True, "sparse": False}, backward, "by_freq"),
        ("Embedding", {}, lambda table, x: backward(table, x[:0]), "empty"),
        ("Embedding", {"sparse": False}, twice_differentiated, "create_graph"),
        ("Embedding", {"sparse": False}, transformed, "transformed"),
        ("Embedding", {"sparse": False}, with_batched_gradients, "batched"),
        ("EmbeddingBag", {}, watched, "traced"),
        ("Embedding", {}, compiled, "traced"),
        ("EmbeddingBag", {}, compiled, "traced"),
        (
            "EmbeddingBag",
            {"include_last_offset": True, "padding_idx": 0},
            lambda table, x: backward(table, x.flatten(), torch.tensor([0, 5, 9])),
            "ids after the last bag",
        ),
    ],
)
def test_what_is_left_to_pytorch(kind, options, use, why, logged):
    (ours, theirs), x = pair(kind, **options), ids(6, 9)
    use(theirs, x)
    with on_pytorch():
        use(ours, x)
    assert_same_gradients(ours, theirs)
    assert [line for line in logged().splitlines() if "left to PyTorch" in line and why in line]


@either_kind
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_exported_model_does_not_need_rowjit(kind):
    (ours, theirs), x = pair(kind), ids(6, 9)
    model = nn.Sequential(ours)
    with on_pytorch():
        for exported in (
            torch.jit._script.script(model),
            torch.fx.symbolic_trace(model),
            torch.export.export(model, (x,)).module(),
        ):
            assert torch.equal(backward(exported, x), theirs(x))


@either_kind
def test_inference_and_the_meta_device(kind):
    (ours, theirs), x = pair(kind), ids(6, 9)
    with torch.inference_mode(), torch.enable_grad():
        assert torch.equal(ours(x), theirs(x))
    table, _ = pair(kind, "meta", sparse=False)
    assert table(x.to("meta")).shape == theirs(x).shape


@either_kind
def test_a_bad_id_raises_the_error_of_pytorch(kind):
    errors = []
    for table in pair(kind):
        with pytest.raises((IndexError, RuntimeError)) as raised:
            table(torch.tensor([[1, ENTRIES]]))
        errors.append(repr(raised.value))
    assert errors[0] == errors[1]


@either_kind
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_patched_table_can_be_quantized(kind, dynamic):
    from torch.ao import quantization

    def quantized(table):
        model, qconfig = nn.Sequential(table).eval(), quantization.float_qparams_weight_only_qconfig
        if dynamic:
            return quantization.quantize_dynamic(model, {"0": qconfig})[0]
        table.qconfig = qconfig
        return quantization.convert(quantization.prepare(model))[0]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, theirs = map(quantized, pair(kind, sparse=False))
    assert type(ours) is type(theirs)
    assert torch.equal(ours.weight().dequantize(), theirs.weight().dequantize())


@either_kind
@pytest.mark.parametrize("is_patched_first", [False, True])
def test_a_patched_table_can_be_trained_for_quantization(kind, is_patched_first):
    from torch.ao import nn as quantizing
    from torch.ao import quantization

    model = nn.Sequential(getattr(nn, kind)(ENTRIES, WIDTH))
    if is_patched_first:
        R.patch(model)
    model[0].qconfig = quantization.default_embedding_qat_qconfig
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mapping = quantization.get_embedding_qat_module_mappings()
        assert type(quantization.prepare_qat(R.patch(model), mapping)[0]) is getattr(
            quantizing.qat, kind
        )


@pytest.mark.cuda
def test_on_a_gpu_ids_after_the_last_offset_count_as_in_pytorch():
    device = "cuda"
    tables = pair("EmbeddingBag", device, mode="sum", include_last_offset=True)
    inputs = ids(90, device=device), torch.tensor([0, 30, 70], device=device)
    for table in tables:
        backward(table, *inputs)
    assert_same_gradients(*tables)


def test_a_store_that_was_warmed_for_the_optimizer_alone_still_serves(python, tmp_path):
    rowjit.warm(text="sparse_adam cols=any", dir=tmp_path / "store")
    script = """
        import torch, rowjit.torch as R
        from torch import nn

        for kind, sparse in (nn.Embedding, False), (nn.Embedding, True), (nn.EmbeddingBag, True):
            table = kind(9, 4, sparse=sparse)
            R.patch(table)(torch.tensor([[3, 3]])).sum().backward()
            print(table.weight.grad.to_dense()[3, 0].item())
        R.SparseAdam(table.parameters()).step()
    """
    done = python(script, ROWJIT_JIT="cache-only", ROWJIT_CACHE_DIR="store", ROWJIT_VERBOSE="1")
    assert done.stdout.split() == ["2.0", "2.0", "1.0"]
    left = [line for line in done.stderr.splitlines() if "left to PyTorch" in line]
    assert [line.split(": ")[1] for line in left] == ["embedding", "embedding", "embedding_bag"]
    assert all("cache-only" in line for line in left)
