"""The fused norms, masks, loss and top-k in `rowjit run` and `rowjit dump`."""

import io
from pathlib import Path

import numpy as np
import pytest
from formulas import FUSED_OPS, assert_close, example, layer_norm, log_softmax, randn, softmax

TARGET = np.array([3, -100, 0, 36, 7])
CLASS_WEIGHTS = np.linspace(0.5, 2, 37)


def assert_all_close(actual, expected):
    for name, array in actual.items():
        assert_close(array, np.asarray(expected[name]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_add_norm_and_its_backward(rowjit, op, dtype):
    inputs, expected = example(op, 7, 45, dtype)
    total = inputs["x"]
    # Both parts are exact, and so is their sum.
    halves = {"x": 2 * total, "residual": -total}
    outputs = rowjit.run(f"add_{op}", [*expected, "sum"], **inputs | halves)
    assert_all_close(outputs, expected | {"sum": total})

    inputs, expected = example(f"{op}_backward", 7, 45, dtype)
    inputs |= {"sum": inputs.pop("x"), "dsum": randn(7, 45, dtype=dtype, seed=5)}
    expected["dx"] += inputs["dsum"]
    assert_all_close(rowjit.run(f"add_{op}_backward", expected, **inputs), expected)


def test_gemma_and_llama(rowjit):
    x, weight = randn(3, 20, dtype=np.float16), randn(20, seed=2)
    unit = x / np.sqrt(np.square(x, dtype=np.float64).mean(-1, keepdims=True) + 1e-6)
    y = rowjit.run("rms_norm", ["y"], "weight_offset=1", x=x, weight=weight)["y"]
    assert_close(y, unit * (1 + weight))
    y = rowjit.run("rms_norm", ["y"], "round_before_weight=true", x=x, weight=weight)["y"]
    np.testing.assert_array_equal(y, (unit.astype(np.float16) * weight).astype(np.float16))


@pytest.mark.parametrize("order", "CF")
def test_group_norm_and_its_backward(rowjit, order):
    x, dy = (np.asarray(randn(2, 6, 5, 3, seed=seed), order=order) for seed in (1, 2))
    weight, bias = (randn(6, dtype=np.float64, seed=seed) for seed in (3, 4))
    groups = x.reshape(2, 3, -1).astype(np.float64)
    unit, rstd = layer_norm(groups), (groups.var(-1) + 1e-5) ** -0.5
    y = unit.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]
    expected = {"y": y, "mean": groups.mean(-1), "rstd": rstd}
    saved = rowjit.run("group_norm", expected, "groups=3", x=x, weight=weight, bias=bias)
    assert_all_close(saved, expected)

    g = (dy * weight[:, None, None]).reshape(groups.shape)
    dx = g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)
    expected = {
        "dx": (dx * rstd[..., None]).reshape(x.shape),
        "dweight": (dy * unit.reshape(x.shape)).sum((0, 2, 3)),
        "dbias": dy.sum((0, 2, 3), dtype=np.float64),
    }
    inputs = {"dy": dy, "x": x, "weight": weight, "mean": saved["mean"], "rstd": saved["rstd"]}
    assert_all_close(rowjit.run("group_norm_backward", expected, "groups=3", **inputs), expected)


def test_l2_normalize_and_its_backward(rowjit, x):
    dy = randn(*x.shape, seed=2)
    norm = np.linalg.norm(x.astype(np.float64), axis=0)
    assert_close(rowjit.run("l2_normalize", ["y"], "axis=0", x=x)["y"], x / norm)
    dx = rowjit.run("l2_normalize_backward", ["dx"], "axis=0", dy=dy, x=x)["dx"]
    assert_close(dx, (dy - x * (dy * x).sum(0) / norm**2) / norm)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return f"--device={request.param}"


def test_softmax_with_every_option(rowjit, device):
    x, bias = randn(2, 3, 9), randn(9, dtype=np.float64, seed=2)
    mask = np.asfortranarray(randn(3, 9, seed=3) < 1)
    lengths = np.array([9, 6], np.int32).reshape(2, 1, 1)
    keeps = mask & (np.arange(9) <= np.arange(3)[:, None] + lengths - 3)
    inputs = {"x": x, "bias": bias, "mask": mask, "lengths": lengths}
    y = rowjit.run("softmax", ["y"], "scale=0.25", "causal=true", device, **inputs)["y"]
    assert_close(y, softmax(np.where(keeps, 0.25 * x + bias, -np.inf)))


@pytest.mark.parametrize("keeps", [True, False])
def test_mask_of_no_axes(rowjit, x, keeps):
    y = rowjit.run("softmax", ["y"], "causal=0", x=x, mask=np.array(keeps))["y"]
    assert_close(y, softmax(x) * keeps)


def smoothed_loss(x):
    """The loss of each row, its gradient and the weight of each target, with a smoothing of 0.1."""
    own = np.eye(37)[TARGET % 37] * CLASS_WEIGHTS
    counts = (TARGET != -100)[:, None]
    q = (0.9 * own + 0.1 / 37 * CLASS_WEIGHTS) * counts
    gradient = softmax(x) * q.sum(-1, keepdims=True) - q
    return -(q * log_softmax(x)).sum(-1), gradient, (own * counts).sum(-1)


@pytest.mark.parametrize("reduction", ["mean", "sum", "None"])
def test_cross_entropy_and_its_backward(rowjit, x, reduction):
    losses, gradient, weights = smoothed_loss(x)
    divisor = weights.sum() if reduction == "mean" else 1
    expected = {
        "loss": losses if reduction == "None" else losses.sum() / divisor,
        "loss_sum": losses.sum(),
        "weight_sum": weights.sum(),
        "grad": 8 * gradient / divisor,
    }
    words = [f"reduction={reduction}", "label_smoothing=0.1"]
    inputs = {"logits": x, "target": TARGET, "weight": CLASS_WEIGHTS}
    outputs = rowjit.run("cross_entropy", expected, *words, "grad_scale=8", **inputs)
    assert_all_close(outputs, expected)

    dloss = np.full(outputs["loss"].shape, 8.0)
    dlogits = rowjit.run("cross_entropy_backward", ["dlogits"], *words, dloss=dloss, **inputs)
    assert_close(dlogits["dlogits"], expected["grad"])


def test_hits_are_integers_of_no_axes(rowjit, x, device):
    target = np.argsort(-x)[range(5), [0, 2, 3, 0, 36]].astype(np.int32)
    target[3] = -1
    names = ["count", "top1_hits", "topk_hits"]
    words = ["top_k=3", "ignore_index=-1", device]
    outputs = rowjit.run("cross_entropy", names, *words, logits=x, target=target)
    assert [(a.dtype, a.shape, a) for a in outputs.values()] == [
        (np.int64, (), total) for total in (4, 1, 2)
    ]


@pytest.mark.parametrize(("word", "sign"), [("true", -1), ("false", 1), ("0", 1)])
def test_top_k(rowjit, x, word, sign):
    outputs = rowjit.run("top_k", ["values", "indices"], "k=3", f"largest={word}", "axis=0", x=x)
    indices = np.argsort(sign * x, axis=0, kind="stable")[:3]
    np.testing.assert_array_equal(outputs["indices"], indices)
    np.testing.assert_array_equal(outputs["values"], np.take_along_axis(x, indices, 0))


def test_sample(rowjit):
    p = np.array([[0.1, 0.4, 0.05, 0.25, 0.2]] * 3)
    inputs = {"logits": np.log(p), "uniform": np.full(3, 0.95), "top_k": np.array([1, 2, 0])}
    outputs = rowjit.run("sample", ["token", "logprob"], "top_p=0.7", **inputs)
    np.testing.assert_array_equal(outputs["token"], [1, 3, 4])
    assert_close(outputs["logprob"], np.log([0.4, 0.25, 0.2]))


@pytest.mark.parametrize("shape", [(9,), (4, 9)])
def test_argmax(rowjit, shape):
    x = randn(*shape)
    indices = rowjit.run("argmax", ["indices"], x=x)["indices"]
    assert (indices.dtype, indices.tolist()) == (np.int64, x.argmax(-1).tolist())


def test_in_top_k_writes_booleans_as_numpy_would(rowjit, x):
    target = np.argsort(-x)[range(5), [0, 2, 3, 1, 36]]
    rowjit.run("in_top_k", ["hits"], "k=3", x=x, target=target)
    expected = io.BytesIO()
    np.save(expected, np.array([True, True, False, True, False]))
    assert Path("hits.npy").read_bytes() == expected.getvalue()


@pytest.mark.usefixtures("x")
@pytest.mark.parametrize(
    ("words", "other", "hint"),
    [
        ("softmax x=x.npy y=y.npy mask=o.npy", np.zeros(37), "expected bool, got floats"),
        ("softmax x=x.npy y=y.npy mask=o.npy", np.ones(37, int), "astype(bool)"),
        ("softmax x=x.npy y=y.npy mask=o.npy", np.ones(5, bool), "broadcasts"),
        ("softmax x=x.npy y=y.npy bias=o.npy", np.ones(37, bool), "got booleans"),
        ("softmax x=x.npy y=y.npy lengths=o.npy", np.full(5, 38), "38"),
        ("softmax x=x.npy y=y.npy causal=yes", 0, "false or true"),
        ("cross_entropy logits=x.npy loss=y.npy target=o.npy", np.zeros(5), "expected integers"),
        ("cross_entropy logits=x.npy loss=y.npy target=o.npy", np.full(5, 37), "37"),
        ("cross_entropy logits=x.npy loss=y.npy target=o.npy reduction=max", TARGET, "mean, sum"),
        ("cross_entropy logits=x.npy topk_hits=y.npy target=o.npy", TARGET, "top_k"),
        ("top_k x=x.npy values=y.npy", 0, "k: "),
        ("top_k x=x.npy values=y.npy k=2.5", 0, "whole number"),
        ("top_k x=x.npy values=y.npy k=38", 0, "38"),
        ("group_norm x=x.npy y=y.npy groups=2", 0, "divisor"),
        ("group_norm x=x.npy y=y.npy groups=1 axis=1", 0, "unknown argument 'axis'"),
    ],
)
def test_bad_argument(rowjit, words, other, hint):
    np.save("o.npy", other)
    assert hint in rowjit.fails("run", *words.split())


@pytest.mark.parametrize(
    "descriptor",
    [
        *FUSED_OPS,
        "softmax scale bias mask lengths causal",
        "cross_entropy weight label_smoothing reduction=sum top_k topk_hits grad",
        "top_k largest=false",
    ],
)
def test_dump_for_every_target(rowjit, descriptor):
    for target, mark in [("avx2", "ymm"), ("avx512", "zmm"), ("sm_90", "__global__")]:
        assert mark in rowjit.text("dump", descriptor, "cols=769", "--target", target)
    assert f"\n  {descriptor.split()[0]}: " in rowjit.text("--help")
