"""The modules that `patch` takes through `fuse`, beside the unpatched ones."""

import collections
import copy
import enum
import gc
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_support import FLOATS, Formulas, on_pytorch, on_rowjit, upstream

import rowjit
import rowjit.torch as R
from rowjit.torch._fuse._gain import LARGE


def leaf(forward, **attributes):
    """A module of a new class, with a weight and a bias of 8."""
    module = type("Leaf", (nn.Module,), {"forward": forward})()
    module.weight, module.bias = nn.Parameter(torch.randn(8)), nn.Parameter(torch.randn(8))
    vars(module).update(attributes)
    return module


def gated(self, x, gate=None):
    h = x.float() if gate is None else x.float() * F.silu(gate.float())
    return self.weight * (h / (h.var(-1, keepdim=True) + 0.1).sqrt()).to(x.dtype)


def channels_first(self, x):
    y = F.layer_norm(x.permute(0, 2, 3, 1), (8,), self.weight, self.bias)
    return F.relu(y.permute(0, 3, 1, 2), inplace=True)


def in_groups(self, x):
    rows = x.view(len(x), 2, -1)
    y = (rows * (rows.square().mean(-1, keepdim=True) + 0.1).rsqrt()).view(x.shape)
    return y * self.weight[:, None, None] + self.bias[:, None, None]


FORWARDS = {
    "gelu": lambda self, x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * torch.pow(x, 3.0)))),
    "gated": gated,
    "channels_first": channels_first,
    "groups": in_groups,
    "layer_norm": lambda self, x: F.layer_norm(x.float(), (8,), self.weight.float()).to(x.dtype),
    "channel_rms": lambda self, x: (
        x * (x.square().mean(1, keepdim=True) + 0.1).rsqrt() + self.bias[:, None, None]
    ),
    "permuted": lambda self, x: F.layer_norm(x.transpose(1, 3), (8,), bias=self.bias).mT,
    "group_norm": lambda self, x: F.group_norm(x, 2, self.weight, self.bias, 0.1),
}
each_leaf = pytest.mark.parametrize("name", FORWARDS)


def pair(name):
    plain = leaf(FORWARDS[name])
    return R.patch(copy.deepcopy(plain)), plain


def image(**options):
    return torch.randn(2, 8, 3, 8, **options)


def results(module, *inputs, call=None):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = (call or module)(*inputs)
    wrt = [*inputs, *module.parameters()]
    return y, torch.autograd.grad(y, wrt, upstream(y), allow_unused=True)


def assert_near(got, wanted, bound=1e-4):
    torch.testing.assert_close(got, wanted, rtol=bound, atol=bound)


@each_leaf
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_results_gradients_and_strides(name, dtype, layout, device):
    ours, plain = (module.to(device, dtype) for module in pair(name))
    x = image().to(device, dtype, memory_format=layout)
    if name == "groups":
        x = x.contiguous()
    results(ours, x)
    with on_rowjit(2):
        y, gradients = results(ours, x)
    wanted = plain(x)
    assert (y.dtype, y.stride()) == (wanted.dtype, wanted.stride())
    exact, exact_gradients = results(plain.float(), x.float())
    for got, right in zip((y, *gradients), (exact, *exact_gradients), strict=True):
        if right is None:
            assert got is None
        else:
            assert (got - right).norm() <= max(2 * torch.finfo(dtype).eps, 1e-5) * right.norm()


def test_further_arguments():
    (ours, plain), x, gate = pair("gated"), image(), image()
    for call in (lambda m, x, g: m(x, g), lambda m, x, g: m(gate=g, x=x)):
        with on_rowjit(2):
            got = results(ours, x, gate, call=lambda *xs, call=call: call(ours, *xs))
        assert_near(got, results(plain, x, gate))


@each_leaf
def test_every_derivative_and_transform(name):
    x = image(requires_grad=True)

    def derivatives(module):
        y = module(x)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        seeds = torch.stack([upstream(y), upstream(y).flip(-1)])
        return (
            torch.autograd.grad(y, x, seeds, is_grads_batched=True, retain_graph=True),
            torch.autograd.grad(first.sin().sum(), [x, *module.parameters()], allow_unused=True),
            torch.func.jvp(module, (x.detach(),), (x.detach().cos(),)),
            torch.vmap(module)(x[None]),
        )

    assert_near(*map(derivatives, pair(name)), bound=2e-3)


@each_leaf
def test_checkpointing_autocast_and_compilers(name):
    (ours, plain), x = pair(name), image()
    wanted = results(plain, x)
    assert_near(results(ours, x, call=lambda x: checkpoint(ours, x, use_reentrant=False)), wanted)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_near(results(ours, x, call=compiled), wanted)
    with on_pytorch():
        assert_near(torch.export.export(ours, (x,)).module()(x), wanted[0])
    with torch.autocast("cpu"):
        assert_near(ours(x.bfloat16()), plain(x.bfloat16()), bound=0.1)


def test_an_input_that_its_own_code_does_not_save_may_change():
    def step(module):
        x = start.clone()
        y = module(x)
        x += 1
        return torch.autograd.grad(y, start, upstream(y))

    ours, plain = (module.bfloat16() for module in pair("gated"))
    start = image(dtype=torch.bfloat16, requires_grad=True)
    with on_rowjit(2):
        assert_near(step(ours), step(plain), bound=0.05)


def test_the_result_may_change_in_place():
    def step(module):
        with torch.no_grad():
            first = module(x)
        first += x
        second = checkpoint(module, x, use_reentrant=True).relu_()
        (first * second * module(x).relu_() * module(x).detach_()).sum().backward()
        return module.bias.grad

    x = image(requires_grad=True)
    with on_rowjit(4):
        assert_near(*map(step, pair("channel_rms")), bound=1e-3)


def test_a_second_derivative_has_the_weights_and_the_modes_of_its_forward():
    def forward(self, x):
        return self.act(gated(self, x)) * self.gain * (1 + torch.is_autocast_enabled("cpu"))

    def derivatives(module):
        with torch.autocast("cpu"):
            y = torch.func.functional_call(module, {"weight": weight * 2}, x)
        module.gain = 0
        (first,) = torch.autograd.grad(y.sin().sum(), weight, create_graph=True)
        return first, torch.autograd.grad(first.sum(), weight)

    plain, x, weight = leaf(forward, gain=0.5), image(), torch.randn(8, requires_grad=True)
    plain.act = nn.LeakyReLU(0.3)
    with on_rowjit():
        assert_near(derivatives(R.patch(copy.deepcopy(plain))), derivatives(plain), bound=1e-3)


def test_a_forward_that_is_replaced_on_the_class():
    (ours, plain), x = pair("gated"), image()
    for forward in (FORWARDS["gelu"], gated):
        type(plain).forward = forward
        with on_rowjit():
            assert_near(ours(x), plain(x))


class Mode(enum.Enum):
    ONLY = 1


def by_exception(self):
    try:
        return self.gain
    except AttributeError:
        return 1


def by_pattern(self):
    match self:
        case nn.Module(count=2):
            return 2
    return 1


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (by_exception, lambda module: setattr(module, "gain", nn.Parameter(torch.tensor(2.0)))),
        (by_pattern, lambda module: setattr(module, "count", 2)),
        (lambda self: 1 + (self.weight is self.bias), lambda m: setattr(m, "bias", m.weight)),
        (lambda self: self.mode.gain, lambda module: setattr(Mode.ONLY, "gain", 2)),
    ],
)
def test_any_way_to_read_a_setting_counts(read, change):
    Mode.ONLY.gain = 1
    ours, x = leaf(lambda self, x: gated(self, x) * read(self), count=1, mode=Mode.ONLY), image()
    with on_rowjit():
        R.patch(ours)(x)
    change(ours)
    assert_near(ours(x), gated(ours, x) * 2)


def test_a_probe_leaves_no_mark():
    def forward(self, x):
        self.ranks.add(x.dim() + self.counts["calls"])
        sizes = self.sizes
        sizes += [1]
        return gated(self, x)

    module = leaf(forward, ranks={9}, sizes=[5], counts=collections.defaultdict(int, other=1))
    with pytest.warns(UserWarning, match="changed nothing"):
        R.patch(module)
    assert (module.ranks, module.sizes, module.counts) == ({9}, [5], {"other": 1})


def test_where_hooks_for_saved_tensors_are_disabled():
    with torch.autograd.graph.disable_saved_tensors_hooks("no hooks"):
        assert_near(*[results(module, x) for x in [image()] for module in pair("layer_norm")])


def test_a_module_is_left_to_its_own_code_where_it_does_not_gain(logged):
    model = R.patch(nn.Sequential(nn.SiLU(), nn.Tanh(), nn.ReLU(), nn.SiLU(inplace=True)))
    assert [repr(module).startswith("rowjit.") for module in model] == [True, True, False, False]
    silu, tanh, large = *model[:2], torch.randn(64, LARGE // 16)
    with on_pytorch():
        silu(large[:1])
    with on_rowjit(2):
        assert_near([silu(large), tanh(large)], [F.silu(large), large.tanh()], bound=1e-6)
    silu(large.requires_grad_()), tanh(large)  # Each is checked once.
    with on_pytorch():
        silu(large), tanh(large)
    assert "its own code saves less for the backward" in logged()


def test_its_own_code_raises_its_own_errors():
    ours, _ = pair("gated")
    with pytest.raises(RuntimeError, match="must match") as raised:
        ours(torch.randn(2, 5))
    assert not isinstance(raised.value, rowjit.Error)
    with on_rowjit():
        ours(torch.randn(2, 8))


def test_one_trace_serves_every_layer_and_keeps_no_weight_alive(logged):
    plain = leaf(gated)
    layers = R.patch(nn.ModuleList(copy.deepcopy(plain) for _ in range(40)))
    weights = [weakref.ref(nn.init.normal_(layer.weight)) for layer in layers]
    x = image()
    for rows in (2, 1):
        wanted = [gated(layer, x[:rows]) for layer in layers]
        with on_rowjit(40):
            assert_near([layer(x[:rows]) for layer in layers], wanted)
    other = torch.randn(8, requires_grad=True)
    got = torch.func.functional_call(layers[0], {"weight": nn.Parameter(other)}, x)
    assert_near(got, torch.func.functional_call(plain, {"weight": other}, x))
    assert logged().count("traced") == 1
    layers[0](x.long())  # It is refused.
    del layers, wanted, got
    gc.collect()
    assert not any(weight() is not None for weight in weights)


def test_weights_that_are_tied_in_one_layer_only():
    tied = leaf(lambda self, x: gated(self, x) * self.bias)
    untied = copy.deepcopy(tied)
    tied.bias = tied.weight
    for plain in (tied, untied):
        ours = copy.deepcopy(plain)
        R.patch(nn.Sequential(ours, nn.LayerNorm(8)))
        assert_near(results(ours, x := image()), results(plain, x))


def test_a_child_and_its_hooks_count():
    plain = leaf(lambda self, x: self.act(gated(self, x)))
    plain.act = nn.LeakyReLU(0.1)
    ours, x, heard = R.patch(copy.deepcopy(plain)), image(), []
    for slope in (0.1, 0.5):
        plain.act.negative_slope = ours.act.negative_slope = slope
        with on_rowjit():
            assert_near(ours(x), plain(x))
    with ours.act.register_forward_hook(lambda *_: heard.append(1)):
        ours(x)
    assert heard == [1]


def test_a_setting_that_keeps_changing_stops_being_traced(logged):
    ours, x = R.patch(leaf(lambda self, x: gated(self, x) * self.gain, gain=0)), image()
    for ours.gain in range(50):
        assert_near(ours(x), gated(ours, x) * ours.gain)
    assert logged().count("traced for") == 32


def test_an_activation_is_pickled_and_quantized():
    ours, x = R.patch(nn.ELU()), torch.randn(LARGE)
    with on_rowjit():
        assert_near(pickle.loads(pickle.dumps(ours))(x), F.elu(x))
    ours.qconfig = object()
    assert type(ours) is nn.ELU


def mean_square(x):
    return x.pow(2).mean(-1, keepdim=True)


def with_trimmings(x, w):
    import torch.nn.functional as functional

    with torch.profiler.record_function("norm"):
        return functional.rms_norm(x.to(torch.promote_types(x.dtype, torch.half)), (8,), w, 0.25)


RMS_NORMS = {
    "trimmings": with_trimmings,
    "f64": lambda x, w: w * (x * torch.rsqrt(mean_square(x.double()) + 0.25)).to(x.dtype),
    "rsqrt": lambda x, w: w * (x * torch.rsqrt(mean_square(x) + 0.25)),
    "weight first": lambda x, w: w * x / torch.sqrt(0.25 + (x * x).mean(dim=-1, keepdim=True)),
    "sum": lambda x, w: x * (x.square().sum(-1, keepdim=True) / x.shape[-1] + 0.25) ** -0.5 * w,
    "length": lambda x, w: x * (x.norm(dim=-1, keepdim=True) ** 2 / 8 + 0.25).rsqrt() * w,
    "function": lambda x, w: F.rms_norm(x, (8,), eps=0.25) * (1 + (w + -1)),
}


@pytest.mark.parametrize("name", RMS_NORMS)
def test_any_spelling_of_an_rms_norm_is_right_where_squares_overflow(name):
    ours = R.patch(leaf(lambda self, x: RMS_NORMS[name](x, self.weight)))
    x = torch.randn(3, 8) * torch.tensor([[1e30], [1], [0.01]])
    exact = Formulas.rms_norm(x.double(), (8,), ours.weight.double(), 0.25)
    assert_near(ours(x), exact.float(), bound=1e-5)


def test_compiled_rms_norms_keep_their_own_settings():
    def norm(self, x):
        return (self.offset + self.weight) * x * (mean_square(x) + self.eps).rsqrt()

    first = leaf(norm, eps=0.25, offset=0.0)
    del first.bias
    model, x = R.patch(nn.Sequential(first, second := copy.deepcopy(first))), torch.randn(3, 8)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for second.eps, second.offset in [(0.5, 1.0), (2.0, 1.0), (3.0, 0.5)]:
        compiled(x)
        with on_rowjit(2):
            assert_near(compiled(x), norm(second, norm(first, x)))


def test_a_compiled_rms_norm_that_reads_a_mode():
    def norm(self, x):
        return (self.weight + int(torch.is_grad_enabled())) * x * (mean_square(x) + 0.25).rsqrt()

    module, x = leaf(norm), torch.randn(3, 8)
    del module.bias
    compiled = torch.compile(R.patch(module), backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        assert_near(compiled(x), norm(module, x))


def test_under_cache_only(python, tmp_path):
    """The store has what the norm's forward needed before `patch` was built on `fuse`."""
    script = """
        import copy, torch, rowjit, rowjit.torch
        from torch import nn
        class Norm(nn.Module):
            def forward(self, x):
                return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        class Act(nn.Module):
            def forward(self, x):
                return 0.5 * x * (1 + torch.tanh(0.8 * x))
        plain = nn.Sequential(Norm(), Act())
        plain[0].weight = nn.Parameter(torch.randn(64))
        ours, x = rowjit.torch.patch(copy.deepcopy(plain)), torch.randn(5, 64, requires_grad=True)
        def step(model):
            return (y := model(x)), torch.autograd.grad(y.sum(), x)
        for _ in range(2):
            before = rowjit.stats()["hits"]
            torch.testing.assert_close(step(ours), step(plain))
        print(rowjit.stats()["hits"] - before, rowjit.stats()["compiles"])
    """

    def run(store, **settings):
        done = python(script, ROWJIT_CACHE_DIR=store, ROWJIT_VERBOSE="1", **settings)
        left = [line for line in done.stderr.splitlines() if "left to PyTorch" in line]
        assert all("cache-only" in line for line in left)
        return done.stdout.split(), [line.split(": ")[1] for line in left]

    rowjit.warm(text="rms_norm cols=64 weight rstd", dir=tmp_path / "old")
    assert run("old", ROWJIT_JIT="cache-only") == (
        ["1", "0"],
        ["fused_act", "rms_norm_backward"] * 2,
    )
    run("off", ROWJIT_RECORD="run.txt")
    rowjit.warm(tmp_path / "run.txt", dir=tmp_path / "new")
    assert run("new", ROWJIT_JIT="cache-only") == (["4", "0"], [])


def test_a_formula_is_not_interpreted(python):
    script = """
        import torch, rowjit, rowjit.torch
        mish, x = rowjit.torch.patch(torch.nn.Mish()), torch.randn(300, 300)
        mish(x)
        before = rowjit.stats()["interpreted_calls"]
        mish(x)
        assert rowjit.stats()["interpreted_calls"] == before
    """
    assert "there is no JIT" in python(script, ROWJIT_JIT="off", ROWJIT_VERBOSE="1").stderr
