"""What rowjit 0.1.0 stored must open in every later release. version1_things.py made the files."""

import pickle
from pathlib import Path

import pytest
import torch
import version1_things as things
from torch_support import on_pytorch, on_rowjit, upstream, with_gradients
from version1_things import ramp

import rowjit.torch as R

either_format = pytest.mark.parametrize("suffix", ["pickle", "pt"])


def load(name, suffix="pickle"):
    path = Path(__file__).parent / "version1" / f"{name}.{suffix}"
    if suffix == "pickle":
        return pickle.loads(path.read_bytes())
    return torch.load(path, weights_only=name == "sparse_adam_state")


X, WEIGHT, KEEP = ramp(4, 8), ramp(8) + 2, ramp(4, 8) > -1


def l1_norm(x, weight):
    centered = x - x.mean(-1, keepdim=True)
    return centered * weight / (centered.abs().mean(-1, keepdim=True) + 0.25) * KEEP


def test_an_op_and_its_derived_backward():
    ops = load("ops")
    y, *gradients = with_gradients(l1_norm, X, WEIGHT)
    torch.testing.assert_close(ops["plain"](X, WEIGHT, KEEP), y)
    for backward in (ops["derived"], ops["plain"].grad()):
        torch.testing.assert_close(list(backward(X, WEIGHT, KEEP, dy=upstream(y))), gradients)


def test_an_op_keeps_its_traits_and_outputs():
    op = load("ops")["traits"]
    torch.testing.assert_close(op(X, axis=0), (X.softmax(0), X.amax(0)))
    assert op(torch.tensor([0.0, -90.0]))[0].tolist() == [1, 0]


def test_a_wrapped_op():
    wrapped = load("wrapped_op")
    got = with_gradients(lambda x, weight: wrapped(x, weight, KEEP), X, WEIGHT)
    torch.testing.assert_close(got, with_gradients(l1_norm, X, WEIGHT))
    assert wrapped.__doc__ == things.l1_norm.__doc__


def assert_runs_as(ours, theirs, *others):
    with on_rowjit(2):
        got = with_gradients(lambda x: ours(x, *others), X)
    torch.testing.assert_close(got, with_gradients(lambda x: theirs(x, *others), X))


@either_format
def test_a_patched_model(suffix):
    model, plain = load("models", suffix)["patched"], things.unpatched()
    patched_today = R.patch(things.unpatched())
    assert list(model) == list(plain)
    for name, norm in model.items():
        assert type(norm) is type(patched_today[name])
        assert_runs_as(norm, plain[name])
    model["switched"].enabled = False
    with on_pytorch():
        assert model["switched"](X) is X


@either_format
def test_the_modules_of_rowjit_torch(suffix):
    model, targets = load("models", suffix)["own"], torch.tensor([1, 3, 7, 0])
    for name, theirs in things.modules_of(torch.nn).items():
        assert type(model[name]) is getattr(R, type(theirs).__name__)
        assert_runs_as(model[name], theirs, *([targets] if name == "loss" else []))


def assert_goes_on(optimizer):
    """Its second step must be that of an optimizer that was never stored."""
    wanted = things.step(things.optimizer_after_a_step())
    with on_rowjit(2):
        things.step(optimizer)
    torch.testing.assert_close(optimizer.state_dict()["state"], wanted.state_dict()["state"])
    torch.testing.assert_close(*(one.param_groups[0]["params"] for one in (optimizer, wanted)))


@either_format
def test_sparse_adam(suffix):
    optimizer = load("sparse_adam", suffix)
    assert type(optimizer) is R.SparseAdam
    assert_goes_on(optimizer)


@either_format
def test_the_state_of_sparse_adam(suffix):
    optimizer = R.SparseAdam(things.optimizer_after_a_step().param_groups[0]["params"])
    optimizer.load_state_dict(load("sparse_adam_state", suffix))
    assert_goes_on(optimizer)
