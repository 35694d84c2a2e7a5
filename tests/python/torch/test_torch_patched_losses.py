"""The softmaxes and losses that the two `patch`es take, beside the unpatched ones."""

import copy
import importlib
import math
import pickle

import pytest
import torch
from torch import nn
from torch_support import FLOATS, Watcher, assert_rounded, on_pytorch, on_rowjit, with_gradients

import rowjit
import rowjit.torch as R
from rowjit.torch import _drop_ins

TARGET = torch.tensor([[1, 4], [-100, 0], [2, 2]])
MODULES = {
    "softmax": nn.Softmax(1),
    "log_softmax": nn.LogSoftmax(-2),
    "mean": nn.CrossEntropyLoss(),
    "none": nn.CrossEntropyLoss(torch.arange(5.0), reduction="none", label_smoothing=0.25),
}
each_module = pytest.mark.parametrize("name", MODULES)


@pytest.fixture(autouse=True)
def _take_small_tensors_too(monkeypatch):
    monkeypatch.setattr(_drop_ins, "LEAST_WITH_GRADIENT", 0)


def patched(name):
    return R.patch(copy.deepcopy(MODULES[name]))


def called(module, target=TARGET):
    """As a function of the logits."""
    is_loss = isinstance(module, nn.CrossEntropyLoss)
    return lambda x: module(x, target.to(x.device)) if is_loss else module(x)


def assert_as_pytorch(ours, theirs, x, target=TARGET):
    got, wanted = (with_gradients(called(one, target), x) for one in (ours, theirs))
    torch.testing.assert_close(got, wanted, equal_nan=True, check_stride=True)


@each_module
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_patched_module(name, dtype, device):
    x = torch.randn(3, 5, 2).to(device, dtype)
    module = pickle.loads(pickle.dumps(patched(name))).to(device, dtype)
    assert repr(module).startswith("rowjit.")
    with on_pytorch() if x.is_cuda and name in ("mean", "none") else on_rowjit(2):
        y, dx = with_gradients(called(module), x)
    exact = with_gradients(called(copy.deepcopy(MODULES[name]).to(device).double()), x.double())
    assert y.dtype == dtype
    assert_rounded(y, exact[0])
    torch.testing.assert_close(dx.double(), exact[1], rtol=0, atol=8 * torch.finfo(dtype).eps)


@each_module
def test_patched_modules_keep_pytorchs_edge_cases(name):
    ours, theirs = patched(name), MODULES[name]
    for value in (-math.inf, math.inf, math.nan):
        for row in (0, 1):  # The second is ignored.
            for columns in (slice(None), 0, 1):
                x = torch.randn(3, 5, 2)
                x[row, columns, 0] = value
                assert_as_pytorch(ours, theirs, x)
    assert_as_pytorch(ours, theirs, torch.randn(3, 5, 2), torch.full((3, 2), -100))
    assert_as_pytorch(ours, theirs, torch.randn(0, 5, 2), TARGET[:0])
    assert_as_pytorch(ours, theirs, torch.randn(2, 5, 3).permute(2, 1, 0))
    with torch.autocast("cpu"):
        x = torch.randn(3, 5, 2).bfloat16()
        assert called(ours)(x).dtype == called(theirs)(x).dtype


@pytest.mark.parametrize("name", ["softmax", "mean"])
def test_small_calls_with_a_gradient_are_left_to_pytorch(name, monkeypatch):
    monkeypatch.undo()
    with on_pytorch():
        with_gradients(called(patched(name)), torch.randn(3, 5, 2))
    with on_rowjit(3):
        called(patched(name))(torch.randn(3, 5, 2))
        with_gradients(called(patched(name)), torch.randn(3, 11_000, 2))


def test_a_patched_softmax_keeps_subnormal_probabilities():
    with on_rowjit():
        y = patched("softmax")(torch.tensor([[0.0, -90.0]]))
    assert y[0, 1].double().log().item() == pytest.approx(-90, abs=1e-4)


def test_a_patched_loss_keeps_pytorchs_rules():
    weightless = nn.CrossEntropyLoss(torch.zeros(5))
    assert_as_pytorch(R.patch(copy.deepcopy(weightless)), weightless, torch.randn(3, 5, 2))
    loss, x = patched("mean"), torch.randn(3, 5, 2, requires_grad=True)
    assert_as_pytorch(loss, MODULES["mean"], x, torch.rand(3, 5, 2))
    with pytest.raises(IndexError):
        loss(x, TARGET + 1)
    logits = x * 1
    result = loss(logits, TARGET)
    logits.sigmoid_()
    result.backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(MODULES["mean"](x, TARGET), x)[0])


@each_module
def test_patched_modules_have_every_derivative(name):
    x = torch.randn(3, 5, 2, dtype=torch.float64, requires_grad=True)
    function = called(patched(name).double())
    assert torch.autograd.gradcheck(function, x, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


@each_module
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_tracers_get_pytorchs_ops(name):
    x, module = torch.randn(3, 5, 2), patched(name)
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    inputs = (x, TARGET) if name in ("mean", "none") else (x,)
    scripted = [torch.jit.script(module)] if hasattr(torch.jit, "script") else []
    for traced in (compiled, torch.fx.symbolic_trace(module), *scripted):
        with on_pytorch():
            assert torch.equal(traced(*inputs), MODULES[name](*inputs))
    torch.compiler.reset()


def test_a_softmax_that_is_to_be_quantized_is_pytorchs():
    before, after = nn.Softmax(1), patched("softmax")
    before.qconfig = after.qconfig = object()
    assert type(R.patch(before)) is type(after) is nn.Softmax


@pytest.fixture
def patch(transformers):
    return importlib.import_module("rowjit.transformers").patch


def tiny(transformers, family="gpt2", kind="AutoModelForCausalLM"):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **tokens, intermediate_size=16)
    return getattr(transformers, kind).from_config(config).eval()


TOKENS = torch.tensor([[7, 9, 3, 3, 40], [5, 11, 7, 30, 49]])
LABELS = torch.tensor([[-100, -100, 3, 3, 40], [5, 11, 7, 30, -100]])


def step(model, **settings):
    settings = {"labels": LABELS} | settings
    loss = model(TOKENS.to(model.device), **settings).loss
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def is_rowjits(loss):
    return "Rowjit" in loss.grad_fn.next_functions[0][0].name()


@pytest.mark.parametrize(
    ("family", "kind"),
    [("gpt2", "CausalLM"), ("llama", "CausalLM"), ("modernbert", "MaskedLM")],
)
def test_the_loss_of_labels(family, kind, transformers, patch, device):
    plain = tiny(transformers, family, f"AutoModelFor{kind}").to(device)
    model = patch(copy.deepcopy(plain))
    for settings in [
        {},
        {"num_items_in_batch": 11},
        {"num_items_in_batch": torch.tensor(11)},
        {"labels": TOKENS, "ignore_index": 3},
        {"shift_labels": LABELS.flip(0)},
        {"labels": torch.full_like(LABELS, -100)},
    ]:
        got = step(model, **settings)
        assert is_rowjits(got[0])
        torch.testing.assert_close(got, step(plain, **settings), equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_loss_copies_no_logits(dtype, transformers, patch, device):
    plain = tiny(transformers)
    ours, theirs = patch(copy.deepcopy(plain)).loss_function, plain.loss_function
    logits = torch.randn(2, 6, 50).to(device, dtype).requires_grad_()[:, 1:]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        got = ours(logits, LABELS, vocab_size=50)
    assert [x.data_ptr() for x in saved if x.numel() >= logits.numel()] == [logits.data_ptr()]
    wanted = theirs(logits.contiguous(), LABELS, vocab_size=50)
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (got, wanted)))


def test_what_the_loss_leaves_to_transformers(transformers, patch, logged):
    plain = tiny(transformers)
    model = patch(copy.deepcopy(plain))
    assert "left the loss" not in logged()
    with Watcher():
        torch.testing.assert_close(step(model), step(plain))
    assert "loss: left to transformers: a call that is traced" in logged()
    compiled = torch.compile(model.loss_function, fullgraph=True, backend="eager")
    x = torch.randn(2, 5, 50)
    assert compiled(x, LABELS, 50) == plain.loss_function(x, LABELS, 50)
    torch.compiler.reset()
    with pytest.raises(IndexError):
        step(model, labels=TOKENS + 1)
    with pytest.raises(ValueError, match="batch_size"):
        step(model, labels=LABELS[:, 1:])
    torch.testing.assert_close(step(model.double()), step(plain.double()))
    assert "loss: left to transformers: logits of this dtype" in logged()

    plain.loss_function = nn.functional.mse_loss
    assert patch(plain).loss_function is nn.functional.mse_loss
    assert "(GPT2LMHeadModel) alone: its loss_function is mse_loss" in logged()
    patch(tiny(transformers, "bert", "AutoModelForMaskedLM"))
    assert "(BertForMaskedLM) alone: its forward does not call loss_function" in logged()


def test_copies_keep_the_loss_and_saved_models_do_not(transformers, patch, tmp_path):
    model = patch(patch(tiny(transformers)))
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert is_rowjits(step(other)[0])
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not is_rowjits(step(loaded)[0])
    torch.testing.assert_close(step(loaded), step(model))


def test_under_cache_only_what_is_not_stored_runs_its_own_code(transformers, python, tmp_path):
    """The store has only the forward of the loss of labels, in f32."""
    script = """
        import copy, torch, rowjit.torch
        from torch import nn
        from rowjit.transformers._loss import causal_lm_loss, loss_utils
        rowjit.torch._drop_ins.LEAST_WITH_GRADIENT = 0
        target = torch.tensor([[1, 2, -100], [0, 6, 3]])
        plain = nn.ModuleList([nn.Softmax(1), nn.LogSoftmax(1), nn.CrossEntropyLoss()])
        def results(modules, loss, x):
            rows = x.requires_grad_().view(6, 7)
            ys = [modules[0](rows), modules[1](rows), modules[2](rows, target.view(6))]
            ys.append(loss(x, target, 7))
            return ys, [torch.autograd.grad(y.square().sum(), x) for y in ys]
        for x in torch.randn(2, 3, 7), torch.randn(2, 3, 7).half():
            got = results(rowjit.torch.patch(copy.deepcopy(plain)), causal_lm_loss, x)
            torch.testing.assert_close(got, results(plain, loss_utils.ForCausalLMLoss, x))
    """
    rowjit.warm(text="cross_entropy cols=any reduction=sum loss", dir=tmp_path / "store")
    done = python(script, ROWJIT_JIT="cache-only", ROWJIT_CACHE_DIR="store", ROWJIT_VERBOSE="1")
    left = [line for line in done.stderr.splitlines() if "left to PyTorch" in line]
    modules = ["patched_softmax", "patched_log_softmax", "cross_entropy"]
    wanted = [*modules, "cross_entropy_backward", *modules, "cross_entropy"]
    assert [line.split(": ")[1] for line in left] == wanted
    assert all("cache-only" in line for line in left)
