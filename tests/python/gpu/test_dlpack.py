"""Arrays on a GPU, of a library that rowjit does not know."""

from typing import Any

import numpy as np
import pytest
from driver import DeviceArray, made, new_stream
from formulas import DY, WEIGHT, X, check_norm

import rowjit

pytestmark = pytest.mark.cuda


class OnGpu:
    """Its upload is queued on its stream."""

    def __init__(self, host: Any, stream: int) -> None:
        self.array = DeviceArray(made("cuMemAlloc_v2", host.nbytes), host.shape, host.dtype)
        self.array.upload(host, stream)
        self.__cuda_array_interface__ = {"stream": stream}

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int | None = None) -> Any:
        assert stream in (None, self.__cuda_array_interface__["stream"])
        self.stream_asked_for = stream
        return self.array.capsule()


def from_dlpack(array: Any) -> Any:
    """Results are handed to this, as it is in the module of their first input's class."""
    return DeviceArray.from_dlpack(array).download(0)


@pytest.fixture(scope="module")
def stream() -> int:
    return new_stream()


def test_a_call_runs_on_the_stream_of_its_arrays_and_waits(stream: int) -> None:
    x, dy, weight = (OnGpu(one, stream) for one in (X, DY, WEIGHT))
    y, mean, rstd = rowjit.layer_norm(x, weight, return_stats=True)
    gradients = rowjit.layer_norm_backward(dy, x, OnGpu(mean, stream), OnGpu(rstd, stream), weight)
    check_norm((y, *gradients), np.asarray)
    assert x.stream_asked_for == weight.stream_asked_for == stream
    with pytest.raises(rowjit.Error, match="got one on the cpu"):
        rowjit.layer_norm(x, WEIGHT)


def test_keys(stream: int) -> None:
    keys = OnGpu(np.array([7, 3, 7]), stream)
    assert rowjit.unique(keys, key_bound=8).values.tolist() == [7, 3]
    with pytest.raises(rowjit.Error, match="got 7 at position 0"):
        rowjit.unique(keys, key_bound=4)
    rowjit.check(stream)


def test_a_stopped_call_leaves_nan_but_not_in_place(stream: int) -> None:
    logits, y = OnGpu(X, stream), OnGpu(np.ones_like(X), stream)
    lengths = OnGpu(np.array([1, 2, 41, 3, 4]), stream)
    for out in (y, logits):
        with pytest.raises(rowjit.Error, match="got 41 at position 2"):
            rowjit.softmax(logits, lengths=lengths, out=out)
    assert np.isnan(from_dlpack(y)).all()
    np.testing.assert_array_equal(from_dlpack(logits), X)
    rowjit.check(stream)


def test_explain() -> None:
    assert "sm_" in rowjit.explain("softmax cols=8", "cuda:0")
