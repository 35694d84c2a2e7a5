"""The kinds of array that the ops take, each with the way there from NumPy and back."""

import array_api_strict
import numpy as np
import pytest
import torch


class Kind:
    def __init__(self, make):
        self.make = make
        self.type = type(make(np.zeros(1)))

    def __call__(self, value):
        """It shares the memory. What is not an array stays as it is."""
        return self.make(value) if isinstance(value, np.ndarray) else value

    def back(self, result):
        assert type(result) is self.type
        return np.from_dlpack(result)


KINDS = {
    "numpy": Kind(np.asarray),
    "torch": Kind(torch.from_numpy),
    "dlpack": Kind(array_api_strict.asarray),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def randn(*shape, dtype=np.float32, seed=1):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def assert_close(actual, expected):
    """To within the rounding of the type of `actual`."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    tolerance = {"float16": 1e-3, "float32": 5e-6, "float64": 1e-12}.get(actual.dtype.name, 0)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
