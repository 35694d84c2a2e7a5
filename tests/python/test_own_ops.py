from __future__ import annotations

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from kinds import assert_close, every_kind, randn

import rowjit
from rowjit import ir

X, WEIGHT = randn(3, 5, 12), randn(12, seed=2)
WIDE = X.astype(np.float64)


@rowjit.op
def l1_norm(x, weight: ir.Column, eps=1e-5):
    """Centred, over the mean deviation."""
    centered = x - ir.mean(x)
    scale = 1 / (ir.mean(abs(centered)) + eps)
    return {"y": centered * scale * weight, "scale": scale}


def reference(x, weight, eps):
    centered = x - x.mean(-1, keepdims=True)
    scale = 1 / (abs(centered).mean(-1, keepdims=True) + eps)
    return centered * scale * weight, scale


@every_kind
def test_a_formula_runs(kind):
    results = l1_norm(kind(X), weight=kind(WEIGHT), eps=0.5)
    for result, expected in zip(results, reference(WIDE, WEIGHT, 0.5), strict=True):
        assert_close(kind.back(result), expected)
    out = kind(np.zeros_like(X))
    assert l1_norm(kind(X), kind(WEIGHT), out=out)[0] is out
    assert_close(kind.back(out), reference(WIDE, WEIGHT, 1e-5)[0])


@every_kind
@pytest.mark.parametrize("shape", [(3, 1, 12), (5, 12), (5, 1), (1,)], ids=str)
def test_an_input_broadcasts(kind, shape):
    product, w, dy = rowjit.op(lambda x, w: x * w), randn(*shape, seed=5), randn(*X.shape, seed=6)
    assert_close(kind.back(product(kind(X), kind(w))), WIDE * w)
    dx, dw = map(kind.back, product.grad()(kind(X), kind(w), kind(dy)))
    repeated = tuple(axis for axis in range(-3, 0) if axis < -len(shape) or shape[axis] == 1)
    assert dw.shape == shape
    assert_close(dx, dy.astype(np.float64) * w)
    assert_close(dw, (WIDE * dy).sum(repeated).reshape(shape))


def test_one_warmed_kernel_sums_any_pattern(python):
    calls = """
        import numpy as np, rowjit
        backward = rowjit.op(lambda x, w: x * w).grad()
        x, dw = np.ones((2, 3, 50), np.float16), np.empty({}, np.float16)
        backward(x, np.ones_like(dw), x, out=(None, dw))
        print(dw.max(), rowjit.stats()["compiles"], rowjit.stats()["interpreted_calls"])
    """
    python(calls.format((2, 1, 50)), ROWJIT_RECORD="app.manifest")
    python("import rowjit; rowjit.warm('app.manifest', dir='store')")
    stored = python(calls.format((3, 1)), ROWJIT_JIT="cache-only", ROWJIT_CACHE_DIR="store")
    assert stored.stdout == "100.0 0 0\n"


def test_its_gradient_is_that_of_finite_differences():
    dy, step = randn(*X.shape, seed=3), randn(*X.shape, dtype=float, seed=4) * 1e-6
    dx, dweight = l1_norm.grad()(X, WEIGHT, dy, eps=0.5)
    change = reference(WIDE + step, WEIGHT, 0.5)[0] - reference(WIDE - step, WEIGHT, 0.5)[0]
    assert (dx * step).sum() == pytest.approx((change * dy).sum() / 2, rel=1e-5)
    assert_close(dweight, (dy * reference(WIDE, 1, 0.5)[0]).sum((0, 1)))
    chosen = l1_norm.grad(of="y", wrt=["x"], saved=["scale"])
    assert (chosen.outputs, set(chosen.inputs)) == (("dx",), {"x", "weight", "scale", "dy"})


def rows(reduce):
    return lambda x: reduce(x, -1, keepdims=True)


CENTERED = WIDE - WIDE.mean(-1, keepdims=True)
FORMULAS = [
    (lambda x: (2 - x) / (3 + x * x) + np.float32(2) * -x, None),
    (lambda x: x**0 + x**3 + (x * x + 1) ** -1.5 + abs(x) ** 0.5, None),
    (
        lambda x: ir.sqrt(ir.abs(x)) + ir.log(ir.exp(x) + 1),
        abs(WIDE) ** 0.5 + np.logaddexp(WIDE, 0),
    ),
    (lambda x: abs(x) ** 0.3 + 2**x + (x * x + 1) ** (x / 4), None),
    (lambda x: ir.tanh(x) + 2 * ir.sigmoid(x), np.tanh(WIDE) + 2 / (1 + np.exp(-WIDE))),
    (lambda x: ir.erf(x), np.vectorize(math.erf)(WIDE)),
    (lambda x: ir.expm1(x) + ir.log1p(x * x), np.expm1(WIDE) + np.log1p(WIDE**2)),
    (lambda x: ir.floor(x) + 10 * ir.round(x), np.floor(WIDE) + 10 * np.round(WIDE)),
    (lambda x: ir.fma(x, 2, ir.minimum(ir.maximum(x, -1), 0.5)), 2 * WIDE + WIDE.clip(-1, 0.5)),
    (lambda x: ir.select((x > 1) | ~(x >= -1) & (x < 9), x, 7), np.where(abs(X) > 1, X, 7)),
    (lambda x: ir.select(x != ir.max(x), 0, 1), rows(np.max)(X) == X),
    (lambda x: ir.select(x <= 0, 1, 2), 2 - (X <= 0)),
    (lambda x: ir.sum(x) * ir.row_count(x) / ir.row_length(x), rows(np.sum)(WIDE) * 15 / 12),
    (lambda x: ir.sum_across_rows(x), WIDE.sum((0, 1))),
    (lambda x: ir.moments(x, 0).normalized, CENTERED / rows(np.std)(WIDE)),
    (lambda x: ir.raw_moments(x, 0).rstd, rows(np.mean)(WIDE**2) ** -0.5),
    (lambda x: ir.exp_sum(x).total * ir.exp(ir.exp_sum(x).top), rows(np.sum)(np.exp(WIDE))),
]


@pytest.mark.parametrize(("formula", "expected"), FORMULAS)
def test_each_operation(formula, expected):
    assert_close(rowjit.op(formula)(X), formula(WIDE) if expected is None else expected)


def test_each_kind_of_input_along_one_axis():
    @rowjit.op(name="mixed", one_axis=True)
    def formula(x, r: ir.Row, s: ir.Scalar, a: ir.Mask, b: ir.RowMask, c: ir.ColumnMask, *, k):
        return ir.sum(ir.select(a & b | c, x * r + s * k, 0))

    r, a, b, c = randn(3, 1, 12), X > 0, randn(3, 1, 12, seed=3) > 0, np.arange(5) == 1
    expected = np.where(a & b | c[:, None], WIDE * r + 6, 0).sum(1)
    assert_close(formula(X, r, np.float32(2), a, b, c, k=3, axis=1), expected)
    assert (formula.name, formula.masks, formula.options) == ("mixed", ("a", "b", "c"), ("k",))


def test_text_and_pickles_keep_an_op():
    assert l1_norm.__doc__ == "Centred, over the mean deviation."
    for same in (rowjit.Op.parse(l1_norm.text), pickle.loads(pickle.dumps(l1_norm))):
        assert (same(X, WEIGHT)[0] == l1_norm(X, WEIGHT)[0]).all()
    released = (Path(__file__).parents[1] / "tools/version1.rjir").read_text()
    assert rowjit.Op.parse(released).inputs


def leaked():
    values = []
    rowjit.op(lambda x: values.append(x) or x)
    rowjit.op(lambda x: x + values[0])


WRONG = {
    "use ir.select": lambda: rowjit.op(lambda x: x if x > 0 else -x),
    "an array must be one of its inputs": lambda: rowjit.op(lambda x: x * WEIGHT),
    "a dict of them by name, got tuple": lambda: rowjit.op(lambda x: (x, x)),
    "or a number, got complex": lambda: rowjit.op(lambda x: x**1j),
    "must be a bool": lambda: rowjit.op(lambda x: ir.select(x, 1, 0)),
    "only numbers": lambda: rowjit.op(lambda x: x * ir.sqrt(2) + ir.mean(2)),
    "plain parameter": lambda: rowjit.op(lambda *x: x[0]),
    "default of an option, got None": lambda: rowjit.op(lambda x, weight=None: x),
    "another": leaked,
    "line 1": lambda: rowjit.Op.parse("nonsense"),
    "l1_norm: weight: expected a tensor": lambda: l1_norm(X),
    "l1_norm: epsilon: there is no such": lambda: l1_norm(X, WEIGHT, epsilon=1),
    "l1_norm: x: it is given twice": lambda: l1_norm(X, WEIGHT, x=X),
    "l1_norm: expected the inputs": lambda: l1_norm(X, WEIGHT, X),
    "l1_norm: out: ": lambda: l1_norm(X, WEIGHT, out=(X,)),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_mistake_is_explained(message):
    with pytest.raises(rowjit.Error, match=message):
        WRONG[message]()


def test_a_power_keeps_its_shape_and_has_its_slope_at_zero():
    x = np.float32([[0, 4], [1, 9]])
    assert rowjit.op(lambda x: x**0, name="one")(x).tolist() == [[1, 1], [1, 1]]
    slopes = rowjit.op(lambda x: x**1.5, name="power").grad()(x, dy=np.ones_like(x))
    np.testing.assert_allclose(slopes, [[0, 3], [1.5, 4.5]], rtol=1e-6)
