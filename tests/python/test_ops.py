"""Every op with every argument, against PyTorch's formulas and autograd in f64."""

import inspect
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kinds import assert_close, every_kind, randn

import rowjit

X, DY, RESIDUAL, DSUM = (randn(3, 6, 10, seed=seed) for seed in range(4))
TARGET = np.array([[1, 5, 7, 0, 2, 3, 4, 4, 1, 0]] * 3)
KEYS = np.array([[5, 2, 5], [0, 2, 7]])
GRADS = randn(2, 3, 4)


def leaf(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def check(kind, op, expected, *inputs, **options):
    results = op(*map(kind, inputs), **{name: kind(value) for name, value in options.items()})
    if not isinstance(expected, list):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        if wanted is None:
            assert result is None
        else:
            assert_close(kind.back(result), wanted.detach() if torch.is_tensor(wanted) else wanted)


def gradients(y, *leaves):
    return list(torch.autograd.grad(y, leaves, torch.tensor(DY, dtype=torch.float64)))


def f32(*tensors):
    return [tensor.detach().float().numpy() for tensor in tensors]


@every_kind
def test_layer_norm(kind):
    weight, bias = randn(6, 10, seed=5), randn(6, 10, seed=6)
    x, w, b = leaf(X + RESIDUAL), leaf(weight), leaf(bias)
    y = F.layer_norm(x, (6, 10), w, b, 0.1)
    stats = [x.mean((1, 2), True), (x.var((1, 2), False, True) + 0.1).rsqrt()]
    dx, dw, db = gradients(y, x, w, b)
    total, options = X + RESIDUAL, {"eps": 0.1, "axis": 1}
    check(kind, rowjit.layer_norm, F.layer_norm(x, (10,)), total)
    check(kind, rowjit.layer_norm, [y, *stats], total, weight, bias, return_stats=True, **options)
    check(kind, rowjit.add_layer_norm, [y, x], X, RESIDUAL, weight, bias, **options)
    options["return_stats"] = True
    check(kind, rowjit.add_layer_norm, [y, x, *stats], X, RESIDUAL, weight, bias, **options)
    saved = [total, *f32(*stats)]
    check(kind, rowjit.layer_norm_backward, [dx, dw, db], DY, *saved, weight, axis=1)
    check(kind, rowjit.layer_norm_backward, [dx, None, None], DY * weight, *saved, axis=1)
    for dsum, added in ((DSUM, torch.tensor(DSUM)), (None, 0)):
        expected = [dx + added, dw, db]
        check(kind, rowjit.add_layer_norm_backward, expected, DY, dsum, *saved, weight, axis=1)


@every_kind
def test_rms_norm(kind):
    weight, total = randn(6, 10, seed=5), X + RESIDUAL
    x, w = leaf(total), leaf(weight)
    rstd = (x.square().mean((1, 2), True) + 0.1).rsqrt()
    y = x * rstd * (w + 1)
    dx, dw = gradients(y, x, w)
    options = {"axis": 1, "weight_offset": 1}
    check(kind, rowjit.rms_norm, F.rms_norm(x, (10,), eps=1e-6), total)
    check(kind, rowjit.rms_norm, [y, rstd], total, weight, eps=0.1, return_stats=True, **options)
    check(kind, rowjit.add_rms_norm, [y, x], X, RESIDUAL, weight, eps=0.1, **options)
    more = options | {"eps": 0.1, "return_stats": True}
    check(kind, rowjit.add_rms_norm, [y, x, rstd], X, RESIDUAL, weight, **more)
    saved = [total, *f32(rstd), weight]
    check(kind, rowjit.rms_norm_backward, [dx, dw], DY, *saved, **options)
    expected = [dx + torch.tensor(DSUM), dw]
    check(kind, rowjit.add_rms_norm_backward, expected, DY, DSUM, *saved, **options)


def test_llama_rounds_before_the_weight():
    x, weight = randn(8, 64, dtype=np.float16), randn(64, dtype=np.float16, seed=2)
    expected = rowjit.rms_norm(x) * weight
    assert (rowjit.rms_norm(x, weight) != expected).any()
    assert (rowjit.rms_norm(x, weight, round_before_weight=True) == expected).all()
    assert (rowjit.add_rms_norm(x, 0 * x, weight, round_before_weight=True)[0] == expected).all()


@every_kind
def test_group_norm(kind):
    weight, bias = randn(6, seed=5), randn(6, seed=6)
    x, w, b = leaf(X), leaf(weight), leaf(bias)
    y, groups = F.group_norm(x, 2, w, b, 0.1), x.reshape(3, 2, -1)
    stats = [groups.mean(2), (groups.var(2, False) + 0.1).rsqrt()]
    check(kind, rowjit.group_norm, F.group_norm(x, 3), X, 3)
    check(kind, rowjit.group_norm, [y, *stats], X, 2, weight, bias, eps=0.1, return_stats=True)
    check(kind, rowjit.group_norm_backward, gradients(y, x, w, b), DY, X, *f32(*stats), 2, weight)


@every_kind
def test_l2_normalize(kind):
    x = leaf(X)
    y = F.normalize(x, dim=1, eps=2)
    check(kind, rowjit.l2_normalize, y, X, axis=1, eps=2)
    check(kind, rowjit.l2_normalize_backward, gradients(y, x)[0], DY, X, axis=1, eps=2)


@every_kind
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(kind, name):
    forward, backward = getattr(rowjit, name), getattr(rowjit, name + "_backward")
    x, bias = leaf(X), randn(10, seed=5)
    y = getattr(torch, name)(x, 1)
    check(kind, forward, y, X, axis=1)
    check(kind, backward, gradients(y, x)[0], DY, *f32(y), axis=1)

    mask, lengths = np.arange(10) != 2, np.array([[10], [6], [7]])
    keep = torch.tensor(mask & np.array([np.tri(6, 10, n - 6, bool) for (n,) in lengths]))
    y = getattr(torch, name)((0.5 * x + torch.tensor(bias)).where(keep, -torch.inf), -1)
    options = {"scale": 0.5, "mask": mask, "lengths": lengths, "causal": True}
    check(kind, forward, y, X, bias=bias, **options)
    check(kind, backward, gradients(y.where(keep, 0), x)[0], DY, *f32(y), **options)


@every_kind
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(kind, reduction):
    weight, x, target = np.abs(randn(6, seed=5)), leaf(X), torch.tensor(TARGET)
    options = {"ignore_index": 7, "label_smoothing": 0.1, "reduction": reduction}
    loss = F.cross_entropy(x, target, leaf(weight).detach(), **options)
    total = F.cross_entropy(x, target, leaf(weight).detach(), **options | {"reduction": "sum"})
    (grad,) = torch.autograd.grad(3 * loss.sum(), x)
    hits = [(x.topk(k, 1).indices == target[:, None]).sum() for k in (1, 3)]
    totals = [loss, total, weight[TARGET[TARGET != 7]].sum(dtype=float), 27]
    options |= {"axis": 1, "weight": weight}
    check(kind, rowjit.cross_entropy, [*totals, None, None, None], X, TARGET, **options)
    for scale in (3, np.array(3, np.float32), np.float32(3)):
        more = options | {"top_k": 3, "return_grad": True, "grad_scale": scale}
        check(kind, rowjit.cross_entropy, [*totals, *hits, grad], X, TARGET, **more)
    dloss = np.full(loss.shape, 3, np.float32)
    check(kind, rowjit.cross_entropy_backward, grad, dloss, X, TARGET, **options)


@every_kind
def test_ranks(kind):
    x, target = torch.tensor(X), TARGET % 6
    check(kind, rowjit.top_k, list(x.topk(3)), X, 3)
    check(kind, rowjit.top_k, list(x.topk(2, 1, False)), X, 2, axis=1, largest=False)
    check(kind, rowjit.argmax, X.argmax(1), X, axis=1)
    hits = (x.topk(2, 1).indices.numpy() == target[:, None]).any(1)
    check(kind, rowjit.in_top_k, hits, X, target, 2, axis=1)


@every_kind
def test_unique(kind):
    expected = [[5, 2, 0, 7], [[0, 1, 0], [2, 1, 3]], [2, 2, 1, 1], [0, 1, 3, 5], 4]
    check(kind, rowjit.unique, expected, KEYS)
    padding = [-1, -1]
    expected = [[0, 2, 5, 7, *padding], [[2, 1, 2], [0, 1, 3]], [1, 2, 2, 1, 0, 0]]
    expected += [[3, 1, 0, 5, *padding], 4]
    check(kind, rowjit.unique, expected, KEYS, key_bound=8, sorted=True, padded=True)


@every_kind
@pytest.mark.parametrize("padded", [False, True])
def test_unique_gives_only_what_is_asked_for(kind, padded):
    keys, optional = kind(KEYS), ("inverse", "counts", "first")
    whole = rowjit.unique(keys, padded=padded)._asdict()
    for asked in itertools.product([False, True], repeat=3):
        wanted = dict(zip(optional, asked, strict=True))
        options = {f"return_{name}": value for name, value in wanted.items()}
        for name, field in rowjit.unique(keys, padded=padded, **options)._asdict().items():
            if wanted.get(name, True):
                np.testing.assert_array_equal(kind.back(field), kind.back(whole[name]))
            else:
                assert field is None


def summed(padding_idx=None):
    sums = np.zeros((8, 4))
    np.add.at(sums, KEYS[padding_idx != KEYS], GRADS[padding_idx != KEYS])
    return sums


@every_kind
def test_sums(kind):
    check(kind, rowjit.segment_sum, summed(), GRADS, KEYS, 8)
    expected = [[5, 0, 7], summed()[[5, 0, 7]], 3]
    check(kind, rowjit.dedup_sum, expected, KEYS, GRADS, key_bound=8, padding_idx=2)
    padded = rowjit.dedup_sum(kind(KEYS), kind(GRADS), padded=True)
    assert kind.back(padded.keys).tolist() == [5, 2, 0, 7, -1, -1]
    assert_close(kind.back(padded.sums)[: int(padded.count)], summed()[[5, 2, 0, 7]])


@every_kind
@pytest.mark.parametrize("lr", [0.5, np.array(0.5, np.float32)])
def test_optimizers(kind, lr):
    start, g = randn(8, 4, seed=2), summed(padding_idx=2)
    batch, options = (kind(KEYS), kind(GRADS)), {"lr": kind(lr), "padding_idx": 2}
    table = start.copy()
    assert rowjit.sparse_sgd(kind(table), *batch, **options) is None
    assert_close(table, start - 0.5 * g)

    table, state = start.copy(), np.zeros_like(start)
    rowjit.sparse_adagrad(kind(table), kind(state), *batch, eps=0.1, **options)
    assert_close(state, g * g)
    assert_close(table, start - 0.5 * g / (abs(g) + 0.1))

    table, m, v = start.copy(), np.zeros_like(start), np.zeros_like(start)
    options |= {"step": 3, "betas": (0.5, 0.75), "eps": 0.1}
    rowjit.sparse_adam(kind(table), kind(m), kind(v), *batch, **options)
    assert_close(m, 0.5 * g)
    assert_close(v, 0.25 * g * g)
    size = 0.5 * (1 - 0.75**3) ** 0.5 / (1 - 0.5**3)
    assert_close(table, start - size * 0.5 * g / (0.5 * abs(g) + 0.1))


def test_every_op_of_the_library_has_a_function():
    with pytest.raises(rowjit.Error, match="expected one of") as refusal:
        rowjit.explain("none")
    names = str(refusal.value).partition("one of ")[2].partition(", got")[0]
    names = names.replace(" or ", ", ").split(", ")
    assert len(names) >= 27
    for name in names:
        assert name in rowjit.__all__
        assert inspect.getdoc(getattr(rowjit, name))
