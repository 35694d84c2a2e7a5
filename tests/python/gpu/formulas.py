"""Data for the tests of every library, and their results in f64."""

from collections.abc import Callable
from typing import Any

import numpy as np

import rowjit

RANDOM = np.random.default_rng(0)
X, DY = RANDOM.standard_normal((2, 5, 40), np.float32)
WEIGHT = RANDOM.standard_normal(40, np.float32)
TARGET = np.array([3, 0, 39, 7, 7], np.int32)


def assert_close(got: Any, exact: Any) -> None:
    assert got.shape == np.shape(exact)
    np.testing.assert_allclose(got, exact, rtol=1e-5, atol=1e-5)


def softmax(x: Any) -> Any:
    powers = np.exp(x.astype(float))
    return powers / powers.sum(-1, keepdims=True)


def norm_and_gradients(x: Any, dy: Any, weight: Any) -> tuple[Any, ...]:
    """Two calls. The second needs a workspace."""
    y, mean, rstd = rowjit.layer_norm(x, weight, return_stats=True)
    return y, *rowjit.layer_norm_backward(dy, x, mean, rstd, weight)


def check_norm(results: Any, fetch: Callable[[Any], Any], x: Any = X) -> None:
    rstd = 1 / np.sqrt(x.var(1, float, keepdims=True) + 1e-5)
    normal, scaled = (x - x.mean(1, float, keepdims=True)) * rstd, DY.astype(float) * WEIGHT
    slope = (scaled * normal).mean(1, keepdims=True)
    dx = rstd * (scaled - scaled.mean(1, keepdims=True) - normal * slope)
    exact = normal * WEIGHT, dx, (DY * normal).sum(0), DY.sum(0, float)
    for got, wanted in zip(results, exact, strict=True):
        assert_close(fetch(got), wanted)


def mean_loss() -> Any:
    return -np.log(softmax(X)[np.arange(len(X)), TARGET]).mean()
