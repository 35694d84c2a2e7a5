"""patch, on every distinct norm that transformers and timm define."""

import ast
import copy
import importlib
import inspect
import re
import types
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_support import kernel_calls, on_rowjit

import rowjit.torch as R

WIDTH = 64
SHAPES = [(2, 6, WIDTH), (2, WIDTH, 5, 5), (2, WIDTH, 6), (2, 6, 4, WIDTH)]
NORM = re.compile(r"^class \w*Norm(?!al)\w*\(.*?(?=^\S|\Z)", re.M | re.S)
UNRELATED = {"__init__", "extra_repr", "reset_parameters", "_load_from_state_dict"}


def code_of(definition):
    """Its methods, without their docstrings and annotations."""
    methods = [x for x in definition.body if isinstance(x, ast.FunctionDef)]
    if not any(method.name == "forward" for method in methods):
        return None
    bodies = [x.body[bool(ast.get_docstring(x)) :] for x in methods if x.name not in UNRELATED]
    return "\n".join(ast.unparse(line) for body in bodies for line in body)


def distinct_classes(package):
    root, found = Path(package.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        for text in [] if "modular_" in path.name else NORM.findall(path.read_text("utf-8")):
            definition = ast.parse(text).body[0]
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            found.setdefault(code_of(definition), (module, definition.name))
    found.pop(None, None)
    return [getattr(importlib.import_module(module), name) for module, name in found.values()]


def built(kind):
    """None for a class that needs a whole model's configuration."""
    sizes = dict.fromkeys(("hidden_size", "input_size", "head_dim"), WIDTH)
    epsilons = dict.fromkeys(("rms_norm_eps", "layer_norm_eps", "eps"), 1e-5)
    config = types.SimpleNamespace(
        **sizes, **epsilons, num_key_value_heads=4, num_groups=4, hidden_act="relu"
    )
    known = {"config": config, "num_groups": 4, "n_groups": 4, "hidden_size": WIDTH, **epsilons}
    arguments = {
        name: known.get(name, WIDTH // 4 if name == "group_size" else WIDTH)
        for name, one in inspect.signature(kind).parameters.items()
        if one.kind is one.POSITIONAL_OR_KEYWORD and (one.default is one.empty or name in known)
    }
    for make in (lambda: kind(**arguments), lambda: kind(WIDTH), lambda: kind(4, WIDTH)):
        try:
            return make().eval()
        except (AttributeError, TypeError, ValueError, AssertionError):
            continue
    return None


def inputs_for(norm):
    parameters = inspect.signature(norm.forward).parameters.values()
    count = sum(one.default is one.empty or one.name == "gate" for one in parameters)
    for shape in SHAPES:
        inputs = [torch.randn(shape, requires_grad=True) for _ in range(count)]
        try:
            norm(*inputs)
        except (RuntimeError, AssertionError, ValueError, IndexError):
            continue
        return inputs
    raise AssertionError(f"{type(norm).__name__} takes none of the shapes")


def results(norm, inputs):
    y = norm(*inputs)
    y = y[0] if isinstance(y, tuple) else y
    seed = torch.linspace(-1, 2, y.numel()).reshape(y.shape)
    return y, torch.autograd.grad(y, [*inputs, *norm.parameters()], seed, allow_unused=True)


@pytest.mark.filterwarnings("ignore:.*changed nothing")
def test_five_in_six_run_on_rowjit_and_all_stay_right(transformers, timm):
    taken = {}
    for kind in [*distinct_classes(transformers), *distinct_classes(timm)]:
        norm = built(kind)
        # Many blocks and layers have "Norm" in their name.
        layers = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding)
        if norm is None or any(isinstance(one, layers) for one in norm.modules()):
            continue
        for tensor in norm.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
        patched, inputs = R.patch(copy.deepcopy(norm)), inputs_for(norm)
        torch.testing.assert_close(
            results(patched, inputs), results(norm, inputs), rtol=1e-4, atol=1e-4, msg=str(kind)
        )
        with torch.no_grad():
            patched(*inputs)
            before = kernel_calls()
            patched(*inputs)
        taken[kind] = kernel_calls() > before and type(patched) is not kind
    left = [kind.__name__ for kind, is_taken in taken.items() if not is_taken]
    print(f"{len(taken) - len(left)} of {len(taken)}; left: {left}")
    assert len(taken) >= 80
    assert len(left) <= len(taken) / 6, left


@pytest.mark.parametrize(("name", "norms"), [("test_vit", 13), ("test_convnext", 14)])
def test_a_model_of_timm(timm, name, norms):
    plain, images = timm.create_model(name), torch.randn(2, 3, 160, 160, requires_grad=True)
    patched = R.patch(copy.deepcopy(plain))
    assert len(re.findall(r"rowjit\.LayerNorm", repr(patched))) == norms
    results(patched, [images])
    with on_rowjit(2 * norms):
        got = results(patched, [images])
    torch.testing.assert_close(got, results(plain, [images]), rtol=1e-3, atol=1e-4)
