"""Ranks and positions in users' formulas. tests/jit/ranked_formulas_test.cpp has random ones."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import pytest
from kinds import assert_close, randn

import rowjit
from rowjit import ir


def softmax(x: np.ndarray) -> np.ndarray:
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def best(x: np.ndarray, k: int) -> np.ndarray:
    return np.argsort(-x, axis=-1, kind="stable")[..., :k]


def route(x: ir.Value, k: int = 2) -> dict[str, ir.Value]:
    top, total = ir.exp_sum(x)
    values, indices = ir.top_k(ir.exp(x - top) / total, k)
    return {"weights": values / ir.sum(values), "experts": indices}


def log_probability(x: ir.Value, target: ir.Index) -> ir.Value:
    top, total = ir.exp_sum(x)
    return ir.pick(x, target) - top - ir.log(total)


router, logprob = rowjit.op(route), rowjit.op(log_probability)


def spaced(*shape: int) -> np.ndarray:
    """No two elements of a row are so close that rounding could change their order."""
    return np.argsort(randn(*shape), -1).astype(np.float32) / shape[-1]


def check_routing(results: Any, x: np.ndarray, k: int) -> None:
    weights, experts = results
    assert experts.dtype == np.int64
    assert np.array_equal(experts, best(x, k))
    assert_close(weights, softmax(np.take_along_axis(x.astype(float), experts, -1)))


@pytest.mark.parametrize("shape", [(8,), (3, 5, 64), (1, 9000, 70), (5, 9000, 8), (0, 9)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_router(shape: tuple[int, ...], dtype: type) -> None:
    x = spaced(*shape).astype(dtype)
    check_routing(router(x), x, 2)
    check_routing(router(x[..., ::-1], k=8), x[..., ::-1], 8)
    assert [result.shape for result in router(x, k=0)] == [(*shape[:-1], 0)] * 2


def test_rows_along_other_axes() -> None:
    x = spaced(6, 20)
    check_routing(router(x.reshape(6, 4, 5), axis=1, k=3), x, 3)
    plain = rowjit.op(lambda x: ir.top_k(x, 3)._asdict())
    uneven = x.reshape(6, 4, 5).transpose(0, 2, 1)
    values, indices = plain(uneven, axis=1)
    assert np.array_equal(indices, best(uneven.reshape(6, 20), 3))
    assert np.array_equal(values, np.take_along_axis(uneven.reshape(6, 20), indices, -1))
    x = spaced(700, 30, 20)
    results = rowjit.op(route, one_axis=True)(x.swapaxes(1, 2).copy(), axis=1, k=3)
    check_routing([result.swapaxes(1, 2) for result in results], x, 3)


def test_order_is_that_of_the_built_in_op() -> None:
    @rowjit.op
    def ranks(x: ir.Value, k: int) -> dict[str, ir.Value]:
        z = x * 2
        return {**ir.top_k(z, k)._asdict(), "kth": ir.kth_largest(z, k), "first": ir.argmax(z)}

    x = np.array([[1, np.nan, np.inf, 2], [0, -0.0, 0, 0], [-np.inf] * 4], np.float32)
    values, indices, kth, first = ranks(x, k=3)
    assert indices.tolist() == [[1, 2, 3], [0, 1, 2], [0, 1, 2]]
    assert first.ravel().tolist() == [1, 0, 0]
    np.testing.assert_array_equal(values, 2 * np.take_along_axis(x, indices, -1))
    np.testing.assert_array_equal(kth, values[:, 2:])


def test_min_keeps_a_nan_and_the_sign_of_zero() -> None:
    x = np.array([[3, 0, 1], [2, np.nan, -1], [4, -5, -np.inf]], np.float32)
    least = rowjit.op(lambda x: ir.min(x))(x)[:, 0]
    np.testing.assert_array_equal(least, [0, np.nan, -np.inf])
    assert not np.signbit(least[0])


@pytest.mark.parametrize("shape", [(40, 1, 64), (300, 64), (1, 300, 1)])
def test_batches_of_rows_follow_an_input_that_is_broadcast(shape: tuple[int, ...]) -> None:
    op = rowjit.op(lambda x, gain: ir.select(x >= ir.kth_largest(x, 3), x * gain, 0))
    x, gain = spaced(40, 300, 64), randn(*shape)
    kept = np.where(x >= 61 / 64, x, 0).astype(float)
    assert_close(op(x, gain), kept * gain)
    summed = tuple(axis for axis, size in enumerate((1, *shape)[-3:]) if size == 1)
    assert_close(op.grad(wrt="gain")(x, gain, np.ones_like(x)), kept.sum(summed).reshape(shape))


def test_a_threshold_keeps_k_elements_in_place() -> None:
    @rowjit.op
    def keep_least(x: ir.Value, w: ir.Column, k: ir.Index) -> ir.Value:
        product = x * w
        z = product + 0.1
        return ir.select(z <= -ir.kth_largest(-z, k), product + 9, 0)

    x, k = randn(4000, 50), np.arange(4000, dtype=np.int32) % 50 + 1
    keep_least(x, randn(50, seed=2), k, out=x)
    assert np.array_equal((x != 0).sum(-1), k)
    k[3999] = 51
    with pytest.raises(
        rowjit.Error, match="k from 1 to the row length, 50, got 51 at position 3999"
    ):
        keep_least(x, randn(50), k)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_a_pick_and_its_gradient(dtype: type) -> None:
    x, dy, target = randn(7, 200), randn(7, seed=2), (np.arange(7) * 33).astype(dtype)
    p = softmax(x.astype(float))
    assert_close(logprob(x, target)[:, 0], np.log(p[range(7), target]))
    assert_close(logprob.grad()(x, target, dy), dy[:, None] * (np.eye(200)[target] - p))


@pytest.mark.parametrize("position", [-1, 5, 2**40])
def test_a_position_outside_the_row_is_bad_data(position: int) -> None:
    x, target = randn(3, 5), np.array([0, position, 4])
    message = f"target: expected a position in a row of length 5, got {position} at position 1"
    with pytest.raises(rowjit.Error, match=message) as error:
        logprob(x, target)
    assert error.value.code == "invalid_data"


def test_a_position_may_be_computed() -> None:
    @rowjit.op
    def last(x: ir.Value, keep: ir.Mask) -> ir.Value:
        return ir.pick(x * 2, ir.sum(ir.select(keep, 1, 0)) - 1)

    x, keep = randn(3, 5), np.arange(5) < np.array([[1], [5], [3]])
    assert np.array_equal(last(x, keep)[:, 0], 2 * x[range(3), [0, 4, 2]])
    keep[2] = False
    with pytest.raises(rowjit.Error, match="length 5, got -1 at position 2"):
        last(x, keep)
    with pytest.raises(rowjit.Error, match="length 5, got -1 at position 0"):
        rowjit.op(lambda x: ir.pick(x, ir.max(x) * np.nan))(x)


def test_positions_are_exact_beyond_the_integers_of_f32() -> None:
    @rowjit.op
    def exact(x: ir.Value, target: ir.Index) -> dict[str, ir.Value]:
        _, indices = ir.top_k(-x, 2)
        column = ir.column_index(x)
        return {
            "first": ir.argmax(-x),
            "indices": indices,
            "second": ir.pick(indices, 1),
            "hits": ir.select(indices == target, 1, 0),
            "picked": ir.pick(x + 1, target),
            "after": ir.sum(ir.select(column > target, 1, 0)),
            "at": ir.sum(ir.select(column == 2**24 + 1, x, 0)),
            "column": column,
        }

    far = 2**24
    x = np.zeros(far + 6, np.float16)
    x[far + 1], x[far + 3] = -2, -1
    *results, column = exact(x, np.array(far + 3))
    expected = [[far + 1], [far + 1, far + 3], [far + 3], [0, 1], [0], [2], [-2]]
    assert [result.tolist() for result in results] == expected
    assert column[far:].tolist() == list(range(far, far + 6))


def test_saved_results_spare_the_backward_its_ranking() -> None:
    x, dy = spaced(5, 12), randn(5, 3)
    largest = rowjit.op(lambda x, k=3: ir.top_k(x * 3, k)._asdict())
    backward = largest.grad(saved=["indices"])
    assert "top_k" not in backward.text
    expected = np.zeros_like(x)
    np.put_along_axis(expected, best(x, 3), 3 * dy, -1)
    assert_close(backward(x, best(x, 3), dy), expected)


def test_a_second_derivative() -> None:
    x, dy, ddx = spaced(5, 12), randn(5, 3), randn(5, 12, seed=2)
    backward = rowjit.op(lambda x: ir.top_k(x, 3).values ** 2).grad()
    chosen = best(x, 3)
    expected = 2 * np.take_along_axis(x * ddx, chosen, -1)
    assert_close(backward.grad(wrt="dy")(x, dy, ddx), expected)


def test_numbers_that_are_flushed_rank_as_zero() -> None:
    flushed = rowjit.op(lambda x: ir.top_k(x, 3)._asdict(), flush_subnormals=True)
    x = np.array([-1e-40, 1e-40, 2e-40, 5])
    values, indices = flushed(x.astype(np.float32))
    assert (values.tolist(), indices.tolist()) == ([5, 0, 0], [3, 0, 1])
    values, indices = flushed(x)
    assert (values.tolist(), indices.tolist()) == ([5, 2e-40, 1e-40], [3, 2, 1])


def test_picking_with_indices_needs_an_axis_to_spare() -> None:
    x = spaced(*[2] * 8)
    check_routing(router(x), x, 2)
    picker = rowjit.op(lambda x: ir.pick(-x, ir.top_k(x, 1).indices))
    assert np.array_equal(picker(x[0]), -x[0].max(-1, keepdims=True))
    assert np.array_equal(picker(x, axis=-2), -x.max((-2, -1))[..., None])
    with pytest.raises(rowjit.Error, match="x: expected at most 7 axes"):
        picker(x)


def test_text_and_pickles() -> None:
    assert "rank_axis rank k\n" in router.text
    assert "input target int [row]\n" in logprob.text
    x = spaced(4, 9)
    check_routing(pickle.loads(pickle.dumps(router))(x, k=4), x, 4)


@pytest.mark.parametrize(
    ("k", "message"),
    [(10, "k: expected at most the row length, 9"), (1.5, "whole number"), (-1, "at least 0")],
)
def test_a_bad_k(k: float, message: str) -> None:
    with pytest.raises(rowjit.Error, match=message):
        router(randn(2, 9), k=k)


@pytest.mark.parametrize(
    ("formula", "cols", "message"),
    [
        (
            lambda x, k=0: ir.kth_largest(x, k),
            4,
            "k: expected a whole number from 1 to .* 4, got 0",
        ),
        (lambda x: ir.top_k(x, 5).values, 4, "top_k: expected at most the row length, 4"),
        (lambda x: ir.argmax(x), 0, "expected rows that are not empty"),
        (lambda x: ir.top_k(x, 2).values + x, 4, "for each column with one for each of top_k's"),
        (lambda x: ir.top_k(x, ir.sum(x)).values, 4, "expected an option or a number as k"),
        (lambda x: ir.top_k(x, 2).values + ir.top_k(x, 3).values, 4, "expected the same k"),
        (lambda x: ir.top_k(x, 0.5).values, 4, "expected a whole number of at least 0"),
        (lambda x: ir.pick(x, x), 4, "got one for each column"),
        (lambda x: ir.kth_largest(x, x), 4, "a k that is fixed along the row"),
        (lambda x: ir.sum_across_rows(ir.top_k(x, 2).values), 4, "ranks only for each row"),
    ],
)
def test_what_is_refused(formula: Any, cols: int, message: str) -> None:
    with pytest.raises(rowjit.Error, match=message):
        rowjit.op(formula)(randn(2, cols))
