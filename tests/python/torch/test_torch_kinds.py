"""PyTorch's kinds of tensor and mode: each gives the right result or a clear error."""

import contextlib
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import fake_tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch_support import BASIC, Watcher, each, either_route, on_rowjit, upstream

import rowjit
import rowjit.torch as R
from rowjit._core import is_simple

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|nested tensors|quantize|Sparse)")
product = R.wrap(rowjit.op(lambda x, w: x * x * w, name="product"))


class Tagged(torch.Tensor):
    pass


def zeros_with_an_offset(x):
    return torch._efficientzerotensor((2, *x.shape))[1]


def made_in_inference_mode(x):
    with torch.inference_mode():
        return x.clone()


def with_storage_of(x, elements):
    """The second half of a storage that is then cut, as FSDP frees its weights."""
    view = torch.stack([x, x])[1]
    view.untyped_storage().resize_(elements * x.element_size())
    return view


READABLE = {
    "zeros": lambda x: torch._efficientzerotensor(x.shape),
    "zeros with an offset": zeros_with_an_offset,
    "negated": lambda x: torch.complex(x, x).conj().imag,
    "copy on write": torch._lazy_clone,
    "inference": made_in_inference_mode,
    "subclass": lambda x: x.as_subclass(Tagged),
}
readable = pytest.mark.parametrize("make", READABLE.values(), ids=READABLE)


def stored(x):
    return torch.tensor(x.clone().tolist())


@readable
def test_an_input_gives_what_its_elements_do(make):
    x, weight = make(torch.randn(3, 8)), make(torch.randn(8))
    wanted = rowjit.layer_norm(stored(x), stored(weight), stored(weight))
    assert torch.equal(rowjit.layer_norm(x, weight, weight), wanted)


@each(BASIC)
@readable
@either_route
def test_inputs_and_gradients_of_rowjit_torch(case, make, mode):
    odd = [make(x) for x in case.inputs()]
    with mode():
        y = case.by(R)(*odd)
    torch.testing.assert_close(stored(y), case.by(F)(*map(stored, odd)))

    leaves, dy = [x.requires_grad_() for x in case.inputs()], make(torch.randn(y.shape))
    with mode():
        got = torch.autograd.grad(case.by(R)(*leaves), leaves, dy)
    wanted = torch.autograd.grad(case.by(F)(*leaves), leaves, stored(dy))
    torch.testing.assert_close([stored(one) for one in got], list(wanted))


@either_route
@pytest.mark.parametrize("kind", [kind for kind in READABLE if kind != "subclass"])
def test_inputs_and_gradients_of_a_wrapped_op(kind, mode):
    x = torch.randn(3, 8, requires_grad=True)
    weight, dy = (READABLE[kind](torch.randn(3, 8)) for _ in range(2))
    with mode(), on_rowjit(2):
        y = product(x, weight)
        (dx,) = torch.autograd.grad(y, x, dy)
    torch.testing.assert_close(y, x * x * stored(weight))
    torch.testing.assert_close(dx, 2 * x * stored(weight) * stored(dy))


@each(BASIC)
def test_a_gradient_penalty(case):
    """Its second backward passes on views of a tensor of zeros that has no memory."""

    def penalty(ops):
        a, b = (x.clone().requires_grad_() for x in (first[0], second[0]))
        both = [case.by(ops)(x, *first[1:]).reshape(-1) for x in (a, b)]
        (db,) = torch.autograd.grad(torch.cat(both).abs().sum(), b, create_graph=True)
        db.square().sum().backward()
        return b.grad

    first, second = case.inputs(torch.float64), case.inputs(torch.float64)
    torch.testing.assert_close(penalty(R), penalty(F))


@either_route
def test_training_on_features_that_were_made_in_inference_mode(mode):
    features = made_in_inference_mode(torch.randn(4, 8))
    ours, theirs = R.RMSNorm(8), torch.nn.RMSNorm(8)
    with mode(), on_rowjit(2):
        ours(features).sum().backward()
    theirs(features).sum().backward()
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)


@each(BASIC)
@either_route
@pytest.mark.parametrize("made_inside", [False, True])
def test_gradients_that_are_enabled_inside_inference_mode(case, mode, made_inside):
    with torch.inference_mode(made_inside):
        leaves = [x.requires_grad_() for x in case.inputs()]
    with torch.inference_mode(), torch.enable_grad():
        wanted = case.by(F)(*leaves)
        with mode(), on_rowjit(2):
            y, cube = case.by(R)(*leaves), product(leaves[0], leaves[0])
    torch.testing.assert_close([y, cube], [wanted, leaves[0].detach() ** 3])
    assert not y.requires_grad
    assert not cube.requires_grad


@each(BASIC)
def test_a_backward_that_asks_for_a_graph_inside_inference_mode(case):
    def gradients(function):
        y = function(*leaves)
        dy = upstream(y)
        with torch.inference_mode():
            return torch.autograd.grad(y, leaves, dy, create_graph=True)

    leaves = [x.requires_grad_() for x in case.inputs()]
    torch.testing.assert_close(gradients(case.by(R)), gradients(case.by(F)))
    leaves = leaves[:1]
    torch.testing.assert_close(gradients(lambda x: product(x, x)), gradients(lambda x: x**3))


def test_a_graph_runs_with_gradients_enabled_inside_inference_mode():
    norm, x = R.patch(torch.nn.LayerNorm(8)), torch.randn(4, 8)
    wanted = F.layer_norm(x, (8,))
    graphs = [make_fx(norm)(x), torch.compile(norm, backend="aot_eager", fullgraph=True)]
    for graph in graphs:
        with torch.inference_mode(), torch.enable_grad(), on_rowjit():
            torch.testing.assert_close(graph(x), wanted)


HOLLOW = {
    "meta device": lambda x: x.to("meta"),
    "torch.sparse_coo": lambda x: x.to_sparse(),
    "torch.sparse_csr": lambda x: x.to_sparse_csr(),
    "torch._mkldnn": lambda x: x.to_mkldnn(),
    "nested": lambda x: torch.nested.nested_tensor([x, x]),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint32),
    "functionalized": lambda x: torch._to_functional_tensor(torch.stack([x, x])[1]),
    "TwoTensor": lambda x: TwoTensor(x, x.clone()),
    "FakeTensor|a fake one": lambda x: fake_tensor.FakeTensorMode().from_tensor(x),
}


@pytest.mark.parametrize("kind", HOLLOW)
def test_a_tensor_without_dense_elements_is_named(kind):
    x = torch.randn(3, 8)
    odd = HOLLOW[kind](x)
    for call in (lambda: rowjit.softmax(odd), lambda: rowjit.softmax(x, out=odd)):
        with pytest.raises(rowjit.Error, match=f"softmax: [xy]: .*({kind})") as raised:
            call()
        assert raised.value.code == "unsupported"


@each(BASIC)
def test_a_functionalized_tensor_goes_to_pytorch(case):
    x, *weights = case.inputs()
    wrapped = [torch._to_functional_tensor(one) for one in (torch.stack([x, x])[1], *weights)]
    y = torch._from_functional_tensor(case.by(R)(*wrapped))
    torch.testing.assert_close(y, case.by(F)(x, *weights))


@pytest.mark.skipif(not hasattr(fake_tensor, "CppFakeTensorMode"), reason="needs a later PyTorch")
def test_a_fake_tensor_of_the_plain_class():
    with fake_tensor.CppFakeTensorMode():
        x = torch.empty(3, 8)[1:]
        assert R.softmax(x, -1).shape == product(x, x).shape == (2, 8)
    with pytest.raises(rowjit.Error, match="a fake one"):
        rowjit.softmax(x)


TRANSFORMS = {
    "vmap": torch.func.vmap,
    "grad": lambda f: torch.func.grad(lambda x: f(x).square().sum()),
    "jacrev": torch.func.jacrev,
    "jvp": lambda f: lambda x: torch.func.jvp(f, (x,), (x,)),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_the_transforms_of_torch_func(transform):
    x = torch.randn(3, 8)
    ours, theirs = (transform(lambda x, ops=ops: ops.softmax(x[1:], -1))(x) for ops in (R, F))
    torch.testing.assert_close(ours, theirs)
    for function in (rowjit.softmax, lambda x: product(x, x)):
        with pytest.raises(rowjit.Error, match=r"torch\.func"):
            transform(lambda x, function=function: function(x[1:]))(x)


@pytest.mark.parametrize("left", [0, 8, 15])
@either_route
def test_a_storage_that_was_freed_or_cut(left, mode):
    x, cut = torch.randn(2, 8), with_storage_of(torch.randn(8), left)
    calls = [
        lambda: rowjit.softmax(cut),
        lambda: rowjit.softmax(x[0], out=cut),
        lambda: R.layer_norm(x, (8,), cut),
        lambda: R.rms_norm(x.clone().requires_grad_(), (8,), cut),
        lambda: product(x[0], cut),
    ]
    for call in calls:
        with mode(), pytest.raises(rowjit.Error, match=f"least 64 bytes, .* cut to {4 * left}$"):
            call()


def test_a_storage_that_is_freed_before_the_backward():
    x, weight = torch.randn(2, 8, requires_grad=True), with_storage_of(torch.randn(8), 16)
    y = R.layer_norm(x, (8,), weight)
    weight.untyped_storage().resize_(0)
    with pytest.raises(rowjit.Error, match=r"layer_norm_backward: weight: .* freed"):
        y.sum().backward()


UNWRITABLE = {
    "tensor of zeros": zeros_with_an_offset,
    "negated view": torch._neg_view,
    "inference tensor": made_in_inference_mode,
    "needs no gradient": lambda x: x.requires_grad_(),
    "do not overlap": lambda x: x[0].expand(x.shape),
}


@pytest.mark.parametrize("fault", UNWRITABLE)
def test_an_output_that_cannot_be_written(fault):
    x, out = torch.randn(3, 8), UNWRITABLE[fault](torch.zeros(3, 8))
    with pytest.raises(rowjit.Error, match=f"softmax: y: .*{fault}"):
        rowjit.softmax(x, out=out)
    with pytest.raises(rowjit.Error, match=f"sparse_sgd: table: .*{fault}"):
        rowjit.sparse_sgd(out, torch.arange(3), x, lr=1)
    assert not out.clone().any()


@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter, Tagged])
def test_a_write_raises_the_version_once(kind):
    x = torch.randn(3, 8)
    out = kind(x.clone()) if kind is torch.nn.Parameter else x.clone().as_subclass(kind)
    before = out._version
    with torch.no_grad():
        rowjit.softmax(x, out=out)
    assert out._version == before + 1
    with torch.inference_mode():
        out = x.clone()
        torch.testing.assert_close(rowjit.softmax(x, out=out), x.softmax(-1))


@pytest.mark.skipif(not torch.__version__.startswith("2.16."), reason="others may lack shortcuts")
def test_only_plain_eager_calls_are_simple():
    x, weight = torch.randn(3, 8), torch.nn.Parameter(torch.randn(8))
    assert is_simple(x, None, weight.detach())
    for quiet in (torch.no_grad, torch.inference_mode):
        with quiet():
            assert is_simple(x, weight)
    for other in (weight, x.as_subclass(Tagged), x.numpy(), 1.0):
        assert not is_simple(other)
        assert not is_simple(x, other)
    for odd in (None, x.T, x[:0], x.to("meta"), x.to_sparse(), HOLLOW["nested"](x)):
        assert not is_simple(odd)
    for mode in (BaseTorchFunctionMode, Watcher, forward_ad.dual_level, fake_tensor.FakeTensorMode):
        with mode():
            assert not is_simple(x)

    def double(y):
        assert not is_simple(x)
        return 2 * y

    for transform in TRANSFORMS.values():
        transform(double)(x)
    for trace in TRACERS.values():
        trace(double, x)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, BaseTorchFunctionMode, Watcher])
@pytest.mark.parametrize("distinct", [0, 3, 1000])
def test_a_saved_result_that_was_cut_holds_no_old_memory(mode, distinct):
    keys, rows = torch.arange(1000) % max(distinct, 1) - int(distinct == 0), torch.ones(1000, 2)
    litter = [torch.full_like(keys, 12345) for _ in range(64)]
    del litter[::2]
    with mode():
        found, summed = rowjit.unique(keys), rowjit.dedup_sum(keys, rows)
    assert summed.sums.shape == (distinct, 2)
    assert summed.sums.sum() == 2000 * (distinct > 0)
    for result in (found.values, found.counts, found.first, summed.keys, summed.sums.view(-1)):
        saved = pickle.loads(pickle.dumps(result))
        assert torch.equal(saved, result)
        beyond = torch.tensor([], dtype=result.dtype).set_(saved.untyped_storage())[len(result) :]
        assert set(beyond.tolist()) <= {-1, 0}
        assert torch.equal(result.resize_(2000)[: len(saved)], saved)


def test_sums_are_cut_in_any_layout():
    keys, rows = torch.arange(6) % 2, torch.randn(4, 6).T
    sums = rowjit.dedup_sum(keys, rows).sums
    torch.testing.assert_close(sums, rows.view(3, 2, 4).sum(0))
    assert sums.untyped_storage().nbytes() == sums.nbytes


def test_a_write_to_a_lazy_clone_leaves_the_original():
    original = torch.zeros(2, 4)
    clone = torch._lazy_clone(original)
    rowjit.softmax(clone, out=clone)
    assert (clone == 0.25).all()
    assert not original.any()


def test_no_tangent_or_gradient_is_dropped():
    x, scale = torch.randn(3, 8), torch.tensor(2.0, requires_grad=True)
    with pytest.raises(rowjit.Error, match=r"scale: .* needs no gradient"):
        rowjit.softmax(x, scale=scale)
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(x.clone(), x)
        calls = [
            lambda: rowjit.softmax(dual),
            lambda: rowjit.softmax(x, out=dual),
            lambda: rowjit.softmax(x, scale=dual[0, 0]),
            lambda: product(dual, x),
        ]
        for call in calls:
            with pytest.raises(rowjit.Error, match="forward-mode AD"):
                call()
        torch.testing.assert_close(rowjit.softmax(dual.detach()), x.softmax(-1))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "export": lambda f, x: torch.export.export(Calls(f), (x,), strict=False).module(),
    "jit": lambda f, x: torch.jit._trace.trace(f, x, check_trace=False),
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_trace_holds_no_result_as_a_constant(trace):
    x, other = torch.randn(3, 8), torch.randn(3, 8)
    with pytest.raises(rowjit.Error, match=r"argmax: x: expected an eager call, got one under"):
        trace(lambda x: rowjit.argmax(x), x)
    traced = trace(lambda x: product(R.softmax(x, -1), x), x)
    torch.testing.assert_close(traced(other), other.softmax(-1).square() * other)


@torch.library.custom_op("rowjit_tests::softmax", mutates_args=())
def custom_softmax(x: torch.Tensor) -> torch.Tensor:
    return rowjit.softmax(x)


custom_softmax.register_fake(torch.empty_like)


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_call_is_traced_from_a_custom_op_but_not_from_an_autograd_function(trace):
    class Softmax(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: rowjit.softmax(x))

    x, other = torch.randn(3, 8), torch.randn(3, 8)
    with pytest.raises(rowjit.Error, match="expected an eager call"):
        trace(lambda x: Softmax.apply(x), x)
    torch.testing.assert_close(trace(lambda x: custom_softmax(x), x)(other), other.softmax(-1))


@pytest.mark.parametrize(
    ("case", "pre_dispatch"), [*((case, False) for case in BASIC), (BASIC[0], True)]
)
def test_a_traced_backward_runs_again(case, pre_dispatch):
    def gradients(ops, *inputs):
        return torch.autograd.grad(case.by(ops)(*inputs).sin().sum(), inputs)

    first, second = ([x.requires_grad_() for x in case.inputs()] for _ in range(2))
    got = make_fx(lambda *inputs: gradients(R, *inputs), pre_dispatch=pre_dispatch)(*first)(*second)
    torch.testing.assert_close(got, gradients(F, *second))
    with pytest.raises(rowjit.Error, match="create_graph=True"):
        got[0].sum().backward()


def test_other_tensors_pass_while_forward_mode_is_on():
    x = torch.randn(3, 8)
    with forward_ad.dual_level():
        got = [
            rowjit.softmax(made_in_inference_mode(x)),
            torch.ops.rowjit.softmax(x, -1, None)[0],
        ]
        with pytest.raises(rowjit.Error, match="forward-mode AD"):
            torch.ops.rowjit.softmax(forward_ad.make_dual(x, x), -1, None)
    torch.testing.assert_close(got, [x.softmax(-1)] * 2)


def test_a_fake_mode_writes_no_real_tensor():
    x = torch.zeros(3, 8)
    with fake_tensor.FakeTensorMode(), pytest.raises(rowjit.Error, match="FakeTensorMode"):
        rowjit.softmax(x, out=x)
    assert not x.any()


def test_a_compiled_graph_breaks_for_the_ops_of_rowjit():
    compiled = torch.compile(lambda x: rowjit.argmax(x + 1) + 1, backend="eager")
    with pytest.warns(UserWarning, match="Dynamo does not know"):
        compiled(torch.randn(3, 8))
    x = torch.randn(3, 8)
    assert torch.equal(compiled(x), x.argmax(-1) + 1)
    torch.compiler.reset()


@pytest.mark.parametrize("mode", [BaseTorchFunctionMode, Watcher])
def test_modes_that_only_watch(mode):
    x = torch.randn(8, 3).T
    with mode(), on_rowjit(3):
        got = [rowjit.softmax(x), R.softmax(x, -1), product(x, x)]
    torch.testing.assert_close(got, [x.softmax(-1), x.softmax(-1), x**3])


def step(kind, table, rows):
    table.grad = torch.sparse_coo_tensor([[2, 0, 2]], rows, table.shape, check_invariants=True)
    kind([table], lr=0.5).step()
    return stored(table)


@pytest.mark.parametrize("kind", ["negated", "copy on write"])
def test_sparse_adam(kind):
    first, rows = torch.randn(4, 8), torch.randn(3, 8)
    before, table = first.clone(), READABLE[kind](first)
    wanted = step(torch.optim.SparseAdam, stored(table), rows)
    torch.testing.assert_close(step(R.SparseAdam, table, rows), wanted)
    assert torch.equal(first, before)


def test_sparse_adam_refuses_what_it_cannot_write():
    first, rows = torch.randn(4, 8), torch.randn(3, 8)
    with pytest.raises(RuntimeError, match="inference tensor"):
        step(R.SparseAdam, made_in_inference_mode(first), rows)
    with pytest.raises(rowjit.Error, match=r"table: .* freed"):
        step(R.SparseAdam, with_storage_of(first, 0), rows)
