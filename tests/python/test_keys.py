"""Padding, dtypes of keys, and bags. test_ops.py has the other results of the ops on keys."""

import numpy as np
import pytest

import rowjit


def ones(keys):
    return np.ones((len(keys), 1), np.float32)


@pytest.mark.parametrize("key_bound", [None, 2**63 - 1])
def test_dedup_sum_keeps_every_hash(key_bound):
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 1000)
    twice = np.r_[keys, -1, keys]
    result = rowjit.dedup_sum(twice, ones(twice), key_bound=key_bound)
    np.testing.assert_array_equal(result.keys, keys)
    np.testing.assert_array_equal(result.sums, 2 * ones(keys))


@pytest.mark.parametrize("padding_idx", [-100, -100.0, np.int64(-(2**62) - 1), -(2**63)])
def test_padding_idx_of_dedup_sum_is_any_key(padding_idx):
    keys = np.array([int(padding_idx), int(padding_idx) + 1, -1])
    assert rowjit.dedup_sum(keys, ones(keys), padding_idx=padding_idx).keys.tolist() == [keys[1]]


@pytest.mark.parametrize("name", ["padding_idx", "key_bound"])
@pytest.mark.parametrize("value", [float(2**53 + 1), 2**63, -(2**63) - 1, np.uint64(2**64 - 1)])
def test_a_number_that_may_name_another_key_is_refused(name, value):
    keys = np.array([2**53])
    with pytest.raises(rowjit.Error, match=f"{name}: expected an int64, or a float below 2"):
        rowjit.dedup_sum(keys, ones(keys), **{name: value})


def test_an_optimizer_takes_no_negative_key_but_minus_one():
    table, keys = np.zeros((5, 1), np.float32), np.array([3, -1, -4])
    with pytest.raises(rowjit.Error, match="at least 0 and below 5, got -4 at position 2"):
        rowjit.sparse_sgd(table, keys, ones(keys), lr=1)
    with pytest.raises(rowjit.Error, match="padding_idx: expected 0 or more, got -4"):
        rowjit.sparse_sgd(table, keys, ones(keys), lr=1, padding_idx=-4)
    assert not table.any()


INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64, np.ulonglong]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_keys_come_back_in_a_dtype_that_holds_minus_one(dtype):
    limits = np.iinfo(dtype)
    keys = np.random.default_rng(0).integers(limits.min, limits.max, 600, dtype, endpoint=True)
    result = rowjit.unique(np.r_[keys, keys], sorted=True, padded=True)
    expected = np.unique(keys)
    narrow_unsigned = limits.kind == "u" and limits.bits < 64
    assert result.values.dtype == (np.int64 if narrow_unsigned else dtype)
    assert result.values[: len(expected)].tolist() == expected.tolist()
    assert (result.values[len(expected) :].astype(np.int64) == -1).all()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_targets_and_lengths_of_any_integer_dtype(dtype):
    x = np.random.default_rng(0).normal(size=(4, 100)).astype(np.float32)
    numbers = np.array([0, 99, 17, 64])
    narrow = numbers.astype(dtype)
    assert rowjit.cross_entropy(x, narrow).loss == rowjit.cross_entropy(x, numbers).loss
    np.testing.assert_array_equal(
        rowjit.softmax(x, lengths=narrow), rowjit.softmax(x, lengths=numbers)
    )


def bags_and_their_gradient(weighted, mean):
    """Keys, a row for each bag, the options, and the gradient of a table of 30 rows in f64."""
    random = np.random.default_rng(0)
    sizes = np.array([0, 7, 1, 0, 300, 2, 0])
    keys, bag_of = random.integers(-1, 30, sizes.sum()), np.repeat(np.arange(7), sizes)
    rows = random.normal(size=(7, 20)).astype(np.float32)
    weights = random.normal(size=len(keys)).astype(np.float32) if weighted else None
    kept = (keys != -1) & (keys != 3)
    factors = np.ones(len(keys)) if weights is None else weights.astype(np.float64)
    if mean:
        factors /= np.bincount(bag_of, kept, 7).clip(1)[bag_of]
    gradient = np.zeros((30, 20))
    np.add.at(gradient, keys[kept], (factors[:, None] * rows[bag_of])[kept])
    offsets = np.r_[0, sizes.cumsum()]
    options = {"offsets": offsets, "weights": weights, "mean": mean, "padding_idx": 3}
    return keys, rows, options, gradient


@pytest.mark.parametrize(("weighted", "mean"), [(False, False), (True, False), (False, True)])
def test_a_gradient_for_each_bag(weighted, mean):
    keys, rows, options, g = bags_and_their_gradient(weighted, mean)

    def check(got, expected):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)

    result = rowjit.dedup_sum(keys, rows, sorted=True, **options)
    assert result.keys.tolist() == sorted(set(keys) - {-1, 3})
    check(result.sums, g[result.keys])

    table, m, v = np.zeros((3, 30, 20), np.float32)
    rowjit.sparse_sgd(table, keys, rows, lr=0.5, **options)
    check(table, -0.5 * g)
    rowjit.sparse_adam(table, m, v, keys, rows, step=1, lr=0, **options)
    check(m, 0.1 * g)

    table, state = np.zeros_like(table), np.ones(30, np.float32)
    rowjit.sparse_adagrad(table, state, keys, rows, lr=0.5, **options)
    squares = 1 + (g * g).mean(1)
    check(state, squares)
    check(table, -0.5 * g / np.sqrt(squares)[:, None])


def test_bad_offsets_leave_the_table_untouched():
    table, keys = np.zeros((5, 1), np.float32), np.array([3, 1, 4])
    with pytest.raises(rowjit.Error, match=r"offsets: .* from 0 to 3, got 1 at position 2"):
        rowjit.sparse_sgd(table, keys, ones(keys), lr=1, offsets=np.array([0, 2, 1, 3]))
    assert not table.any()
