"""fuse, against the functions themselves."""

import copy
import functools
import math
import operator
import os
import pickle
import random
import subprocess
import sys
import time
import types

import numpy.random
import pytest
import torch
import torch.nn.functional as F
from recipes import RECIPES, error_of, in_f64, seed_for, with_gradients
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_support import environment

import rowjit
from rowjit.torch import fuse


def assert_same(fused, function, *inputs, parameters=(), **tolerances):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    got, wanted = fused(*inputs), function(*inputs)
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)
    if wanted.requires_grad:
        wrt, seed = [x for x in (*inputs, *parameters) if x.requires_grad], torch.randn_like(got)
        ours, theirs = (torch.autograd.grad(y, wrt, seed) for y in (got, wanted))
        torch.testing.assert_close(ours, theirs, **tolerances)
    return got, wanted


class Children(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.LeakyReLU(0.1)

    def forward(self, x):
        for child in self.children():
            x = child(x)
        return x


def test_children_that_a_method_of_module_finds_are_watched():
    module = Children()
    fused, x = fuse(module), torch.randn(3, 8)
    assert_same(fused, module, x)
    module.act.negative_slope = 0.5
    assert_same(fused, module, x)
    module.act = nn.Tanh()
    assert_same(fused, module, x)


@pytest.mark.parametrize("has_class", [False, True])
def test_an_attribute_that_getattr_reads_is_watched(has_class):
    owner = type("Settings", (), {}) if has_class else types.ModuleType("settings")
    holder, x = owner() if has_class else owner, torch.ones(2, 4)
    fused = fuse(lambda x: x * getattr(holder, "scale", 2.0))
    assert fused(x)[0, 0] == 2
    for scale in (5.0, 7.0):
        owner.scale = scale
        assert fused(x)[0, 0] == scale


def test_types_and_identity_are_those_of_the_call():
    x, other = torch.full((2, 2, 4), 100.0)
    by_size = fuse(
        lambda x: x.clamp(max=x.shape[1:].numel()) if isinstance(x.shape[1], int) else -x
    )
    assert by_size(x)[0, 0] == 4
    by_type = fuse(lambda w: w * 2 if isinstance(w, nn.Parameter) else w * 3)
    assert [by_type(w)[0, 0] for w in (x, nn.Parameter(x, requires_grad=False))] == [300, 200]
    by_identity = fuse(lambda a, b: a * 2 if a is b else a + b * 3)
    assert [by_identity(x, b)[0, 0] for b in (other, x)] == [400, 200]


def test_a_branch_on_the_layout_is_that_of_the_call():
    fused, x = fuse(lambda x: (x if x.is_contiguous() else x.contiguous()) * 2), torch.ones(3, 4)
    assert [fused(one).stride() for one in (x, x.T, x[:, ::2])] == [(4, 1), (3, 1), (2, 1)]


def test_a_comparison_is_in_the_common_dtype():
    limit = torch.tensor(0.1, dtype=torch.float64)
    assert not fuse(lambda x, limit: x > limit)(torch.full((2, 4), 0.1), limit).any()
    assert fuse(lambda x: x == -1)(torch.full((2, 4), 255, dtype=torch.uint8)).all()


def test_several_results():
    z, w = torch.randn(2, 4), torch.randn(4, requires_grad=True)
    results = fuse(lambda z, w: (z * 2, z * w))(z, w)
    assert [y.requires_grad for y in results] == [False, True]
    with pytest.raises(rowjit.Error, match="views of one tensor"):
        fuse(lambda z: (y := z * 2, y.view(-1)))(z)


def test_an_input_that_no_gradient_reaches_gets_none():
    x, w, limit = (torch.randn(2, 4, requires_grad=True) for _ in range(3))
    fuse(lambda x, w, limit: (x * (x > limit), x * w))(x, w, limit)[0].sum().backward()
    assert (w.grad, limit.grad) == (None, None)
    assert torch.equal(x.grad, (x > limit).float())


def test_a_position_in_permuted_axes_is_refused_even_if_one_has_size_1():
    with pytest.raises(rowjit.Error, match="another order"):
        fuse(lambda x: x.transpose(1, 2).flatten(1).max(1))(torch.randn(2, 1, 3))


@fuse
def decorated(x):
    return x * 2


def test_as_a_decorator():
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_decorated_method_has_one_trace_for_modules_that_are_alike(logged):
    class Scaled(nn.Module):
        def __init__(self, shift):
            super().__init__()
            self.weight, self.shift = nn.Parameter(torch.randn(4)), shift

        @fuse
        def forward(self, x):
            return x * self.weight + self.shift

    for module in (Scaled(1), Scaled(1), Scaled(2)):
        plain = functools.partial(Scaled.forward.__wrapped__, module)
        assert_same(module, plain, torch.randn(3, 4), parameters=[module.weight])
    assert logged().count("traced") == 2


def in_groups(x):
    n, c, h, w = x.shape
    y = x.reshape(n, 2, c // 2 * h * w)
    return ((y - y.mean(-1, keepdim=True)) / y.std(-1, keepdim=True)).view(n, c, h, w)


def in_place(x):
    y = x * 2
    y += 1
    return F.relu(y.mul_(x), inplace=True)


def in_place_through_a_view(x):
    return (x * 2).permute(0, 2, 3, 1).relu_().permute(0, 3, 1, 2)


def used_after_a_write(x):
    return (y := x * 2).view(-1).relu_().view(x.shape) + y


FUNCTIONS = {
    "in_place_view": in_place_through_a_view,
    "expand": lambda x: x / (x.square().sum(1, keepdim=True) + 1).expand(x.shape).expand_as(x),
    "one_group_norm": lambda x: F.group_norm(x, 2, eps=0.5),
    "var_mean": lambda x: torch.mul(*torch.var_mean(x, 1)) + torch.std_mean(x, dim=1)[0],
    "rms": lambda x: x / (x.square().mean(-1, keepdim=True) + 0.5).sqrt(),
    "arithmetic": lambda x: (1 - x) / (2 + x * x) + 2**x - 3 / (x.abs() + 1) + (-x).exp(),
    "functions": lambda x: x.erf() + x.expm1() + x.square().log1p() * (x * x + 1).rsqrt(),
    "kinks": lambda x: F.relu(x) + F.leaky_relu(x) + F.relu6(3 * x) + F.hardtanh(x) + x.abs(),
    "activations": lambda x: F.elu(x, 2) + F.mish(x) + F.softplus(x, 2) + F.silu(x),
    "hard": lambda x: F.hardswish(x) + F.hardsigmoid(x),
    "clamp": lambda x: x.clamp(-1, 1) + x.clamp(min=0) + x.clamp_max(0.5) + x.clamp(min=x * x),
    "maximum": lambda x: torch.max(x, -x) + torch.minimum(x, torch.zeros_like(x)),
    "steps": lambda x: x * (x.floor() + x.ceil() + x.round() + x.trunc() + x.sign()),
    "masks": lambda x: torch.where((x > 0) & ~(x >= 2), x, 0.5).masked_fill(x == 1, 3) * (x < 1),
    "mask": lambda x: x <= x.mean(-1, keepdim=True),
    "amax": lambda x: x.amax(-1) - x.amin(-1),
    "max": lambda x: x.max(-1).values + x.min(dim=-1)[0],
    "indices": lambda x: x.max(-1).indices,
    "all": lambda x: x.max() + x.sum(),
    "var": lambda x: x.var(1) + x.std(1, unbiased=False) + x.logsumexp(1),
    "norm": lambda x: F.normalize(x, dim=1) * x.norm(dim=1, keepdim=True),
    "softmax": lambda x: x.softmax(1) + F.log_softmax(x, dim=1),
    "sizes": lambda x: x.sum((1, 3), keepdim=True) / x.shape[1] * x.size(-1) ** -0.5 + x,
    "permute": lambda x: F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2),
    "contiguous": lambda x: (x.transpose(1, 2) * 2).contiguous().flatten(2)[:, None],
    "groups": in_groups,
    "group_norm": lambda x: F.silu(F.group_norm(x, 2)),
    "in_place": in_place,
    "int8": lambda x: (x * 70.3).to(torch.int8),
    "uint8": lambda x: (x.abs() * 70.3).byte(),
    "rounded": lambda x: (x * 71).round().clamp(-100, 100).to(torch.int8),
    "wrapped": lambda x: (x * 71).round().to(torch.int8),
    "entropy": lambda x: (x.log_softmax(1) * x.softmax(1)).sum(1),
    "rest": lambda x: torch.addcmul(x, x.reciprocal().isnan().type_as(x), x.sigmoid(), value=2),
    "constants": lambda x: F.dropout(x, 0.5, False) * torch.tensor(3.0) + torch.full_like(x, 2),
    "axes": lambda x: x.movedim(1, -1).unflatten(-1, (2, -1)).unsqueeze(0).sum(-1).squeeze(0),
    "long": lambda x: (x * 1.5).long(),
    "through_int": lambda x: (x * 1.5).int() * x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_gradients_and_strides_at_kinks_and_ties(name, logged):
    if name == "hard" and torch.__version__ < "2.8":
        pytest.skip("hardswish has other slopes at its kinks, so that fuse refuses it")
    function = FUNCTIONS[name]
    fused = fuse(function)
    for shape in [(2, 4, 3, 10), (1, 6, 5, 9), (3, 8, 2, 12)]:
        x = torch.randint(-6, 7, shape).double() / 2
        got, wanted = assert_same(fused, function, x, rtol=1e-6, atol=1e-6)
        assert got.is_contiguous() == wanted.is_contiguous()
    assert logged().count("traced") == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"rope", "log_prob", "route"}))
def test_the_cookbook(name, dtype):
    recipe = RECIPES[name]
    inputs = [x.requires_grad_() for x in recipe.inputs((2, 5, 3, 22), dtype)]
    seed = seed_for(recipe, inputs)
    # Its jumps follow PyTorch's roundings.
    wanted = with_gradients(recipe.pytorch, inputs if name == "quantize" else in_f64(inputs), seed)
    for got, right in zip(with_gradients(fuse(recipe.pytorch), inputs, seed), wanted, strict=True):
        assert error_of(got, right) <= (1e-5 if dtype == torch.float32 else 2**-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_casts_and_what_leads_to_a_jump_are_rounded(dtype):
    x = torch.randn(50, 40)
    for function, data in [
        (lambda x: x - x.to(dtype), x),
        (lambda x: (x * 37 + 1).floor(), x.to(dtype)),
        (lambda x: x == 0.1, torch.full((2, 3), 0.1, dtype=dtype)),
    ]:
        torch.testing.assert_close(fuse(function)(data), function(data), rtol=0, atol=0)


def test_views_copy_nothing_and_only_inputs_are_saved():
    x, saved = torch.randn(2, 4, 3, 5, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        fuse(lambda x: in_groups(x.permute(0, 1, 3, 2)))(x)
    assert [t.data_ptr() for t in saved] == [x.data_ptr()]


SCALE = 2.0


class Norm(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8))
        self.config = types.SimpleNamespace(eps=[1e-3])
        self.act = nn.LeakyReLU(0.1)

    def forward(self, x, power=1):
        y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.config.eps[0]) * self.weight
        y = self.act(y) * SCALE if self.training else y
        return (y + self.shift + getattr(self, "extra", 0)) ** power


def test_nothing_is_stale(monkeypatch, logged):
    norm, x = Norm(), torch.randn(3, 8)
    fused = fuse(norm)
    for change in [
        lambda: None,
        lambda: norm.config.eps.insert(0, 0.5),
        lambda: setattr(norm.act, "negative_slope", 0.7),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: setattr(norm, "act", nn.Tanh()),
        lambda: monkeypatch.setattr(Norm, "shift", 1.0),
        lambda: setattr(norm, "shift", 2.0),
        lambda: setattr(norm, "extra", 2.0),
        lambda: setattr(norm, "weight", nn.Parameter(torch.randn(8))),
        norm.eval,
        norm.bfloat16,
    ]:
        change()
        for _ in range(2):
            assert_same(fused, norm, x, parameters=[norm.weight])
            norm.weight.data += 1
        assert logged().count("traced") == 1
    torch.testing.assert_close(fused(x[None], power=2), norm(x[None], power=2))


def test_a_closure_and_a_size_that_python_reads_are_not_stale():
    scale = 2

    @functools.wraps(F.relu)  # It only seems to be PyTorch's.
    def function(x):
        return x * scale / math.sqrt(x.shape[-1]) if x.shape[0] > 2 else -x

    fused = fuse(function)
    for scale, shape in [(2, (3, 4)), (3, (3, 4)), (3, (3, 9)), (3, (2, 9))]:  # noqa: B007
        assert_same(fused, function, torch.randn(shape))


@pytest.mark.parametrize("owner", [types.SimpleNamespace(), types.ModuleType("settings")])
def test_an_attribute_whose_name_is_data_is_not_stale(owner):
    def function(x, name="scale"):
        return x * operator.attrgetter(name)(owner)

    fused = fuse(function)
    for owner.scale in (2, 3):
        assert_same(fused, function, torch.randn(2, 3))


def counts(x, calls=[0]):  # noqa: B006
    calls[0] += 1
    return x * 2


LOG = []


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x @ x, "matmul"),
        (lambda x: x.cumsum(-1), "cumsum"),
        (lambda x: x + x.T, "add.*two axes"),
        (lambda x: x.softmax(0).softmax(1), "softmax.*other axes"),
        (lambda x: x[:, :2] * 2, "getitem"),
        (lambda x: x * 2 if x.sum() > 0 else x, "bool.*branch"),
        (lambda x: x * x.max().item(), "item"),
        (lambda x: x + torch.randn_like(x), "randn_like.*random"),
        (lambda x: F.dropout(x, 0.5), "dropout.*random"),
        (lambda x: x * random.random(), "random"),
        (lambda x: x * numpy.random.rand(), "rand"),
        (lambda x: x * time.time(), "time"),
        (lambda x: x * torch.get_num_threads(), "get_num_threads.*setting"),
        (lambda x: x * getattr(x, "mine", 1), "mine"),
        (lambda x: x.T, "return.*computed"),
        (lambda x: x.mul_(2), "mul_.*side effect"),
        (lambda x: LOG.append(1) or x * 2, "append.*side effect"),
        (lambda x: print(1) or x * 2, "print"),
        (lambda x: x * x.detach(), "detach"),
        (lambda x: x.long() * 3, "mul.*integers"),
        (lambda x: x.double().exp().float(), "f64"),
        (lambda x: x * (2 if type(x) is torch.Tensor else 3), "another result"),
        (used_after_a_write, "add.*changed in place"),
        (counts, "assignment.*side effect"),
    ],
)
def test_a_refusal_names_the_op_and_the_line(function, words):
    x = torch.randn(4, 4, requires_grad=True)
    with pytest.raises(rowjit.Error, match=words) as raised:
        fuse(function)(x)
    line = function.__code__.co_firstlineno + (function in (counts, used_after_a_write))
    assert f"{__file__}:{line}:" in str(raised.value)
    assert (LOG, counts.__defaults__) == ([], ([0],))


def test_a_backward_of_the_functions_own_is_refused():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, dy: -dy)

    with pytest.raises(rowjit.Error):
        fuse(lambda x: Reversed.apply(x) * 2)(torch.randn(3, 4, requires_grad=True))


def test_the_check_finds_a_wrong_gradient(monkeypatch):
    from rowjit.torch._fuse._record import _POINTWISE

    monkeypatch.setitem(_POINTWISE, "relu", lambda x: rowjit.ir.maximum(x, 0))
    with pytest.raises(rowjit.Error, match="another gradient"):
        fuse(F.relu)(torch.randn(3, 400, requires_grad=True))


def test_the_check_leaves_no_mark_and_a_later_hook_is_refused():
    norm, x, calls = Norm(), torch.randn(3, 8), []
    norm.weight.register_hook(calls.append)
    fused, before = fuse(norm), torch.get_rng_state()
    fused(x)
    assert (calls, norm.weight.grad) == ([], None)
    assert torch.equal(before, torch.get_rng_state())
    norm.act.register_forward_hook(lambda *_: None)
    with pytest.raises(rowjit.Error, match="hook"):
        fused(x)


def test_modes():
    norm, x = Norm(), torch.randn(3, 8)
    fused = fuse(norm.forward)
    for reentrant in (False, True):
        fresh = fuse(norm.forward)
        grads = []
        for call in (lambda x, f=fresh, r=reentrant: checkpoint(f, x, use_reentrant=r), norm):
            call(leaf := x.clone().requires_grad_()).sum().backward()
            grads.append(leaf.grad)
        torch.testing.assert_close(*grads)
    with torch.inference_mode():
        torch.testing.assert_close(fused(x.clone()), norm(x))
    assert fused(x[:0]).shape == (0, 8)
    torch.testing.assert_close(torch.vmap(fused)(x), norm(x))

    torch.compiler.reset()
    compiled = torch.compile(lambda x: fused(x) + 1, backend="aot_eager", fullgraph=True)
    for norm.shift in (0.0, 1.0):
        assert_same(compiled, lambda x: norm(x) + 1, x, parameters=[norm.weight])


def test_autocast_gives_pytorchs_dtypes():
    def function(x):
        return F.kl_div(x, x, reduction="none", log_target=True) + x

    fused, x = fuse(function), torch.randn(3, 8).bfloat16()
    assert fused(x).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert assert_same(fused, function, x, rtol=0.02, atol=0.05)[0].dtype == torch.float32


def test_a_copy_of_a_module_with_a_fused_forward_has_its_own_weights():
    norm, x = Norm(), torch.randn(3, 8)
    norm.forward = fuse(norm.forward)
    norm(x)
    for twin in (copy.deepcopy(norm), pickle.loads(pickle.dumps(norm))):
        twin.weight.data += 1
        torch.testing.assert_close(twin(x), Norm.forward(twin, x))


def test_norms_and_activations_of_transformers(transformers):
    from transformers.activations import ACT2FN
    from transformers.models.cohere.modeling_cohere import CohereLayerNorm
    from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
    from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
    from transformers.models.llama.modeling_llama import LlamaRMSNorm
    from transformers.models.t5.modeling_t5 import T5LayerNorm

    modules = [norm(8) for norm in (CohereLayerNorm, GemmaRMSNorm, LlamaRMSNorm, T5LayerNorm)]
    modules += [ConvNextLayerNorm(8, data_format="channels_first"), nn.GroupNorm(2, 8)]
    modules += [ACT2FN[name] for name in ("gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu2")]
    for module in modules:
        parameters = [nn.init.normal_(one) for one in module.parameters()]
        x = torch.randn(2, 8, 3, 8)
        assert_same(fuse(module), module, x, parameters=parameters, rtol=1e-4, atol=1e-4)


def test_several_results_and_inputs_that_broadcast():
    def function(pair, *, mask):
        y = (pair[0] * pair[1]).masked_fill(mask, -math.inf).softmax(-1)
        return {"y": y, "more": [y.amax(-1), None]}

    fused, mask = fuse(function), torch.tensor([True, False, False, False])
    for shapes in [((1, 4), (1, 4)), ((3, 4), (1, 4)), ((1, 4), (3, 4)), ((3, 4), (3, 1))]:
        pair = tuple(map(torch.randn, shapes))
        torch.testing.assert_close(fused(pair, mask=mask), function(pair, mask=mask))


def test_one_fused_function_in_another():
    inner = fuse(lambda x: x.tanh())
    assert_same(fuse(lambda x: inner(x) * x), lambda x: x.tanh() * x, torch.randn(3, 4))


def test_a_recorded_run_needs_no_compiler(tmp_path):
    script = """if True:
        import sys, torch, rowjit.torch
        x = torch.randn(int(sys.argv[1]), 40, requires_grad=True)
        rowjit.torch.fuse(lambda x: (x * x).softmax(-1))(x).square().sum().backward()
        print(rowjit.stats()["compiles"])"""
    manifest, store = tmp_path / "run.txt", tmp_path / "store"

    def compiles(rows, **settings):
        command = [sys.executable, "-c", script, rows]
        return int(subprocess.check_output(command, env=environment(**settings)))

    assert compiles("5", ROWJIT_RECORD=str(manifest), ROWJIT_CACHE_DIR="off") > 0
    rowjit.warm(manifest, dir=store)
    assert compiles("9", ROWJIT_JIT="cache-only", ROWJIT_CACHE_DIR=os.fspath(store)) == 0
