"""patch, on modules made for the purpose."""

import abc
import copy
import gc
import inspect
import itertools
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch_support import on_pytorch, on_rowjit, with_gradients

import rowjit
import rowjit.torch as R

Logged = Callable[[], str]


class OwnRMSNorm(nn.Module):
    """As Llama's."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))
        self.variance_epsilon = 1e-3

    def normalized(self, x: Tensor) -> Tensor:
        return x.float() * (x.float().pow(2).mean(-1, keepdim=True) + self.variance_epsilon) ** -0.5

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        y = self.weight * self.normalized(x).to(x.dtype)
        return y if gate is None else y * gate


class NamedLayerNorm(nn.LayerNorm):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.weight)


def every_kind() -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(16),
        nn.Sequential(nn.RMSNorm(16), nn.GroupNorm(2, 16)),
        OwnRMSNorm(),
        NamedLayerNorm(16),
    )


def test_results_stay_the_same(device: str, logged: Logged) -> None:
    model, x = every_kind().to(device), torch.randn(5, 16, device=device)

    def step() -> Any:
        y = model(x)
        return y, torch.autograd.grad(y.sin().sum(), list(model.parameters()))

    with on_pytorch():
        wanted = step()
    assert R.patch(model) is model
    with on_rowjit(10):
        torch.testing.assert_close(step(), wanted, rtol=1e-4, atol=1e-5)
    assert [type(one) for one in (model[0], *model[1].children())] == [
        R.LayerNorm,
        R.RMSNorm,
        R.GroupNorm,
    ]
    assert repr(model).count("rowjit.") == 5
    assert "left" not in logged()


def test_all_but_the_class_is_kept() -> None:
    model = every_kind()
    model.append(model[2])
    model[0].weight = model[2].weight
    model[2].eval().requires_grad_(False)
    calls: list[nn.Module] = []
    hook = model[2].register_forward_hook(lambda module, *_: calls.append(module))
    modules = [(module, type(module), module.training) for module in model.modules()]
    state, random_state = model.state_dict(keep_vars=True), torch.get_rng_state()

    R.patch(model)
    assert torch.equal(torch.get_rng_state(), random_state)
    for now, (module, base, training) in zip(model.modules(), modules, strict=True):
        assert now is module
        assert isinstance(now, base)
        assert (type(now).__name__, now.training) == (base.__name__, training)
    assert [(name, id(p)) for name, p in model.state_dict(keep_vars=True).items()] == [
        (name, id(p)) for name, p in state.items()
    ]
    model(torch.randn(2, 16))
    hook.remove()
    model(torch.randn(2, 16))
    assert calls == [model[2], model[2]]


@pytest.mark.filterwarnings("error")
def test_a_second_patch_changes_nothing() -> None:
    model = R.patch(every_kind())
    classes = [type(module) for module in model.modules()]
    assert [type(module) for module in R.patch(model).modules()] == classes


def test_the_model_may_be_a_norm_and_have_no_weights_yet() -> None:
    with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
        assert repr(R.patch(OwnRMSNorm())).startswith("rowjit.")


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_stay_patched(duplicate: Callable[[nn.Module], nn.Module]) -> None:
    model, x = R.patch(every_kind()), torch.randn(2, 16)
    other = duplicate(model)
    with on_rowjit(5):
        y = other(x)
    assert torch.equal(y, model(x))
    assert not set(other.parameters()) & set(model.parameters())


@pytest.mark.parametrize("base", [nn.LayerNorm, OwnRMSNorm])
def test_the_hooks_of_a_class_hear_only_of_the_models_own_subclasses(base):
    heard = []

    class Registry(abc.ABCMeta):
        def __new__(cls, name, *others, **options):
            heard.append(name)
            return super().__new__(cls, name, *others, **options)

    class Registered(base, metaclass=Registry):
        def __init_subclass__(cls, *, key):
            heard.append(key)

    class MyNorm(Registered, key="mine"):
        def __setattr__(self, name, value):
            assert name != "__class__"
            super().__setattr__(name, value)

    norm = R.patch(MyNorm(16))
    with on_rowjit():
        norm(torch.randn(2, 16))
    assert heard == ["Registered", "MyNorm", "mine"]
    assert isinstance(norm, MyNorm)
    assert not isinstance(MyNorm(16), type(norm))

    class Later(type(norm), key="later"):
        pass

    assert heard[3:] == ["Later", "later"]


class SlottedLayerNorm(nn.LayerNorm):
    __slots__ = ("note",)


class RebuiltLayerNorm(nn.LayerNorm):
    def __reduce__(self):
        return type(self), (self.normalized_shape, self.eps)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
@pytest.mark.parametrize("kind", [SlottedLayerNorm, RebuiltLayerNorm])
def test_a_class_is_copied_in_its_own_way(kind, duplicate):
    norm, x = R.patch(kind(16, eps=0.5)), torch.randn(2, 16)
    other = duplicate(norm)
    with on_rowjit(2):
        assert torch.equal(other(x), norm(x))


def test_a_module_that_reads_a_slot_is_left():
    class SlottedRMSNorm(SwitchedRMSNorm):
        __slots__ = ("shift",)

    norm = SlottedRMSNorm()
    norm.shift = 1
    with pytest.warns(UserWarning, match="changed nothing"):
        assert type(R.patch(norm)) is SlottedRMSNorm


def test_no_copy_releases_anything():
    released = []

    class ClosingRMSNorm(OwnRMSNorm):
        def __del__(self):
            released.append(self.variance_epsilon)

    norm = R.patch(ClosingRMSNorm())
    with on_rowjit():
        torch.compile(norm, backend="eager", fullgraph=True)(torch.randn(2, 16))
    gc.collect()
    assert released == []


def test_a_pickle_names_no_class_that_patch_made():
    """This is what pickles hold, so every release must load it."""
    stored = b"crowjit.torch._patch\n_new_module\n(ctest_torch_patch\nOwnRMSNorm\n"
    norm = pickle.loads(stored + b"(Vllama\nVvariance_epsilon\n(tttR.")
    norm.__setstate__(vars(OwnRMSNorm()))
    with on_rowjit():
        norm(torch.randn(2, 16))
    assert type(norm) is type(R.patch(OwnRMSNorm()))


def test_a_patched_norm_may_be_parametrized():
    plain, x = every_kind(), torch.randn(2, 16)
    patched = R.patch(copy.deepcopy(plain))
    for model in (plain, patched):
        for norm in (model[0], model[2], model[3]):
            nn.utils.parametrize.register_parametrization(norm, "weight", nn.Softplus())
    with on_rowjit(5):
        torch.testing.assert_close(copy.deepcopy(patched)(x), plain(x))
    for norm in (patched[0], patched[2], patched[3]):
        nn.utils.parametrize.remove_parametrizations(norm, "weight")
    with on_rowjit(5):
        torch.testing.assert_close(pickle.loads(pickle.dumps(patched))(x), plain(x))


def test_forward_keeps_its_signature():
    plain, x = OwnRMSNorm(), torch.randn(2, 16)
    patched = R.patch(copy.deepcopy(plain))
    assert inspect.signature(patched.forward) == inspect.signature(plain.forward)
    torch.testing.assert_close(torch.fx.symbolic_trace(patched)(x, x), plain(x, x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_compiles_the_code_of_pytorch_and_of_the_model():
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms, self.loss = R.patch(every_kind()), R.CrossEntropyLoss()

        def forward(self, x, target):
            return self.loss(R.softmax(self.norms(x), -1) + R.log_softmax(x, 0), target)

    model, x, target = Head(), torch.randn(2, 16), torch.tensor([1, 5])
    scripted = torch.jit._script.script(model)
    with on_rowjit(8):
        wanted = model(x, target)
    with on_pytorch():
        torch.testing.assert_close(scripted(x, target), wanted)


@pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")
@pytest.mark.parametrize("patch_first", [True, False])
def test_static_quantization_converts_patched_norms(patch_first):
    from torch.ao import quantization

    def quantized(before, after):
        model = before(copy.deepcopy(plain))
        model.qconfig = quantization.get_default_qconfig()
        model = after(quantization.prepare(model))
        model(x)
        return quantization.convert(model)

    norms = nn.LayerNorm(16), nn.GroupNorm(2, 16)
    plain = nn.Sequential(quantization.QuantStub(), *norms, quantization.DeQuantStub()).eval()
    x = torch.randn(5, 16, 16)
    theirs = quantized(copy.copy, copy.copy)
    with on_rowjit(2):
        ours = quantized(R.patch, copy.copy) if patch_first else quantized(copy.copy, R.patch)
    assert list(map(type, ours)) == list(map(type, theirs))
    torch.testing.assert_close(ours(x), theirs(x))


def test_a_patched_model_compiles_whole() -> None:
    model, x = R.patch(every_kind()), torch.randn(2, 16)
    with on_rowjit(10):
        got = with_gradients(torch.compile(model, backend="aot_eager", fullgraph=True), x)
    torch.testing.assert_close(got, with_gradients(model, x), rtol=0, atol=0)


def test_a_later_change_of_eps_counts() -> None:
    plain, x = OwnRMSNorm(), torch.randn(2, 16)
    patched = R.patch(copy.deepcopy(plain))
    plain.variance_epsilon = patched.variance_epsilon = 2.0
    torch.testing.assert_close(patched(x), plain(x))


class SwitchedRMSNorm(OwnRMSNorm):
    gain = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        y: Tensor = super().forward(x) * self.gain + getattr(self, "shift", 0)
        return y if self.enabled else x


@pytest.mark.parametrize(
    ("name", "value", "usual"),
    [
        ("enabled", False, True),
        ("gain", torch.full((16,), 2.0), 1.0),
        ("shift", 1, None),
        ("variance_epsilon", torch.ones(2, 1), 1e-3),
    ],
)
def test_a_later_change_of_a_setting_counts(name: str, value: object, usual: object) -> None:
    plain, x = SwitchedRMSNorm(), torch.randn(2, 16)
    patched = pickle.loads(pickle.dumps(R.patch(copy.deepcopy(plain))))
    patched.unread = []
    for module in (plain, patched):
        setattr(module, name, value)
    torch.testing.assert_close(patched(x), plain(x))
    if usual is None:
        delattr(patched, name)
    else:
        setattr(patched, name, usual)
    with on_rowjit():
        patched(x)


def test_a_compiled_module_sees_a_change_of_a_setting() -> None:
    patched, x = R.patch(SwitchedRMSNorm()), torch.randn(2, 16)
    compiled = torch.compile(patched, backend="eager", fullgraph=True)
    with on_rowjit():
        compiled(x)
    patched.enabled = False
    assert torch.equal(compiled(x), x)


def test_an_eps_that_is_not_read_is_not_followed() -> None:
    class FixedRMSNorm(OwnRMSNorm):
        def normalized(self, x: Tensor) -> Tensor:
            return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-3).rsqrt()

    patched, x = R.patch(FixedRMSNorm()), torch.randn(2, 16)
    with on_rowjit():
        wanted = patched(x)
    patched.variance_epsilon = 2.0
    torch.testing.assert_close(patched(x), wanted)


def test_a_change_within_a_mutable_object_counts() -> None:
    norm: Any = SwitchedRMSNorm()
    norm.enabled, x = ["yes"], torch.randn(2, 16)
    with on_rowjit():
        R.patch(norm)(x)
    norm.enabled.clear()
    assert norm(x) is x


def note_input(self: Any, x: Tensor) -> Tensor:
    self.last_input = x
    return OwnRMSNorm.forward(self, x)


def rms(x: Tensor) -> Tensor:
    return x.float().square().mean(-1, keepdim=True).sqrt()


class Backward(torch.autograd.Function):
    """The identity, but `change` is applied to the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.change = change
        return x.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return ctx.change(dy), None


with_backward: Callable[..., Tensor] = Backward.apply


def detached_rstd(self: Any, x: Tensor) -> Any:
    rstd = (x.float().square().mean(-1, keepdim=True) + self.variance_epsilon).rsqrt()
    return self.weight * (x.float() * rstd.detach()).to(x.dtype)


OTHER_GRADIENTS: dict[str, Callable[[Any, Tensor], Any]] = {
    "detached rstd": detached_rstd,
    "in training": lambda self, x: (detached_rstd if self.training else OwnRMSNorm.forward)(
        self, x
    ),
    "in bf16": lambda self, x: (detached_rstd if x.dtype == torch.bfloat16 else OwnRMSNorm.forward)(
        self, x
    ),
    "detached weight": lambda self, x: self.weight.detach() * self.normalized(x).to(x.dtype),
    "detached result": lambda self, x: OwnRMSNorm.forward(self, x).detach(),
    "scaled": lambda self, x: OwnRMSNorm.forward(self, with_backward(x, lambda dx: dx * 0.99)),
    "clipped": lambda self, x: with_backward(
        OwnRMSNorm.forward(self, x), lambda dy: dy.clamp(-100, 100)
    ),
    "other result": lambda self, x: OwnRMSNorm.forward(self, x) + int(torch.is_grad_enabled()),
}


def assert_computes_its_own(forward: Callable[..., Any], mode: Callable[[], Any]) -> None:
    """Whether or not it is patched."""
    plain = type("LlamaRMSNorm", (OwnRMSNorm,), {"forward": forward})(64).eval()
    patched = copy.deepcopy(plain)
    with mode(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        R.patch(patched)

    def results(norm: nn.Module, x: Tensor) -> Any:
        torch.manual_seed(1)
        y = norm((leaf := x.clone().requires_grad_()) * 1)
        y = y[0] if isinstance(y, tuple) else y
        loss = (y * y.detach().sign() * 200).sum() + 0 * leaf.sum()
        return y, torch.autograd.grad(loss, (leaf, norm.weight), allow_unused=True)

    for training, dtype, shape in itertools.product(
        (False, True), (torch.float32, torch.bfloat16), ((3, 64), (2, 3, 2, 64))
    ):
        x = (torch.randn(shape) * 60).to(dtype)
        got, wanted = (results(norm.train(training), x) for norm in (patched, plain))
        bound = 1e-4 if dtype == torch.float32 else 2**-5
        for a, b in zip((got[0], *got[1]), (wanted[0], *wanted[1]), strict=True):
            assert (a is None and b is None) or (
                a.dtype == b.dtype and (a - b).float().norm() <= bound * b.float().norm()
            )


@pytest.mark.parametrize("name", OTHER_GRADIENTS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_other_gradients_stay(name: str, mode: Callable[[], Any]) -> None:
    assert_computes_its_own(OTHER_GRADIENTS[name], mode)


@pytest.mark.parametrize("width", [1, 2, 4096])
@pytest.mark.parametrize("eps", [0.0, 1e-12, 1.0])
def test_any_width_and_eps(width: int, eps: float) -> None:
    norm = OwnRMSNorm(width)
    norm.variance_epsilon = eps
    with torch.no_grad():
        R.patch(norm)
    with on_rowjit(2):
        with_gradients(norm, torch.randn(3, width))


IMPOSTORS: dict[str, Callable[[Any, Tensor], Any]] = {
    "centers": lambda self, x: OwnRMSNorm.forward(self, x - x.mean(-1, keepdim=True)),
    "eps outside": lambda self, x: self.weight * (x / (rms(x) + self.variance_epsilon)).to(x.dtype),
    "other offset": lambda self, x: (self.weight + 0.5) * self.normalized(x).to(x.dtype),
    "clamps": lambda self, x: OwnRMSNorm.forward(self, x.clamp(-100, 100)),
    "drops out": lambda self, x: nn.functional.dropout(
        OwnRMSNorm.forward(self, x), 0.1, self.training
    ),
    "images": lambda self, x: OwnRMSNorm.forward(self, x.flip(1) if x.dim() == 4 else x),
    "always f32": lambda self, x: self.weight * self.normalized(x),
    "gives a pair": lambda self, x: (OwnRMSNorm.forward(self, x), x),
    "in place": lambda self, x: OwnRMSNorm.forward(self, x.add_(1)),
    "keeps notes": note_input,
}


@pytest.mark.parametrize("name", IMPOSTORS)
def test_a_name_is_not_trusted(name: str) -> None:
    assert_computes_its_own(IMPOSTORS[name], torch.enable_grad)


def test_it_warns_if_it_changed_nothing_and_logs_why(logged: Logged) -> None:
    replaced: Any = nn.LayerNorm(4)
    replaced.forward = torch.relu
    parametrized = nn.LayerNorm(4)
    nn.utils.parametrize.register_parametrization(parametrized, "weight", nn.Identity())
    reasons = {
        replaced: "its forward has been replaced",
        parametrized: "it is parametrized",
        nn.Linear(4, 4): "linear at",
        nn.LazyLinear(4): "it has no weights yet",
        nn.BatchNorm1d(4): "add_ at",
        nn.Dropout(): "dropout at",
        nn.ReLU(): "PyTorch's own code is as fast",
    }
    model, random_state = nn.Sequential(*reasons), torch.get_rng_state()
    classes, state = list(map(type, model)), model[4].num_batches_tracked.clone()
    with pytest.warns(UserWarning, match="rowjit.torch.patch changed nothing") as caught:
        assert list(map(type, R.patch(model))) == classes
    assert caught[0].filename == __file__
    assert torch.equal(torch.get_rng_state(), random_state)
    assert model[4].num_batches_tracked == state
    text = logged()
    for place, (module, why) in enumerate(reasons.items()):
        assert f"left {place} ({type(module).__name__}) alone: {why}" in text


def test_what_is_no_module_is_an_error() -> None:
    with pytest.raises(rowjit.Error, match=r"expected a torch\.nn\.Module, got dict"):
        R.patch({})
