"""CuPy's arrays: its streams, its pool and its graphs."""

import gc
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from formulas import DY, TARGET, WEIGHT, X, assert_close, check_norm, mean_loss, norm_and_gradients

import rowjit

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.cuda


@pytest.fixture(params=["default", "side"])
def stream(request: pytest.FixtureRequest) -> Iterator[Any]:
    is_default = request.param == "default"
    with cupy.cuda.Stream.null if is_default else cupy.cuda.Stream(non_blocking=True) as current:
        yield current
        rowjit.check()


def inputs() -> list[Any]:
    return [cupy.asarray(one) for one in (X, DY, WEIGHT)]


def test_results_are_arrays_in_the_order_of_the_current_stream(stream: Any) -> None:
    results = norm_and_gradients(*inputs())
    assert all(isinstance(one, cupy.ndarray) for one in results)
    check_norm(results, cupy.asnumpy)
    loss = rowjit.cross_entropy(cupy.asarray(X), cupy.asarray(TARGET)).loss
    assert_close(cupy.asnumpy(loss), mean_loss())


def test_results_come_from_the_pool_and_go_back(stream: Any) -> None:
    pool, given = cupy.get_default_memory_pool(), inputs()
    gc.collect()
    before = pool.used_bytes()
    results = norm_and_gradients(*given)
    assert pool.used_bytes() >= before + 2 * X.nbytes + 2 * WEIGHT.nbytes
    del results
    assert pool.used_bytes() == before


def test_a_bad_target_gives_nan_and_is_raised_once(stream: Any) -> None:
    loss = rowjit.cross_entropy(cupy.asarray(X), cupy.asarray(TARGET + 1)).loss
    assert np.isnan(cupy.asnumpy(loss))
    with pytest.raises(rowjit.Error, match="got 40 at position 2"):
        rowjit.check()


def test_cut_results_wait_and_raise(stream: Any) -> None:
    keys = cupy.asarray(np.array([7, 3, 7]))
    assert cupy.asnumpy(rowjit.unique(keys, key_bound=8).values).tolist() == [7, 3]
    with pytest.raises(rowjit.Error, match="got 7 at position 0"):
        rowjit.unique(keys, key_bound=4)


def test_a_graph_captures_calls_and_the_drop_of_a_result() -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, dy, weight = inputs()
        earlier = norm_and_gradients(x, dy, weight)
        stream.begin_capture()
        results = norm_and_gradients(x, dy, weight)
        del earlier
        graph = stream.end_capture()
        for data in (X, 3 * X[::-1]):
            x.set(np.ascontiguousarray(data))
            graph.launch(stream)
            check_norm(results, cupy.asnumpy, data)
