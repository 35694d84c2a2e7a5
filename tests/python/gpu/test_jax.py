"""JAX's arrays, and its allocator."""

from typing import Any

import numpy as np
import pytest
from formulas import DY, TARGET, WEIGHT, X, assert_close, check_norm, mean_loss, norm_and_gradients

import rowjit
from rowjit import _dlpack

jax = pytest.importorskip("jax")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def device(request: pytest.FixtureRequest) -> Any:
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax.devices(request.param)[0]


def test_results_are_arrays_that_are_ready(device: Any) -> None:
    results = norm_and_gradients(*(jax.device_put(one, device) for one in (X, DY, WEIGHT)))
    assert all(isinstance(one, jax.Array) and one.devices() == {device} for one in results)
    check_norm(results, np.asarray)


def test_a_bad_target_is_raised_at_once(device: Any) -> None:
    x = jax.device_put(X, device)
    with pytest.raises(rowjit.Error, match="got 40 at position 2"):
        rowjit.cross_entropy(x, jax.device_put(TARGET + 1, device))
    loss = rowjit.cross_entropy(x, jax.device_put(TARGET, device)).loss
    assert_close(np.asarray(loss), mean_loss())


def test_each_block_is_new_even_in_a_traced_function(device: Any) -> None:
    like, blocks = jax.device_put(X, device), []
    jax.jit(lambda: blocks.extend(_dlpack.new_bytes(like, size) for size in (1, 1, 64, 64)))()
    assert len({block.unsafe_buffer_pointer() for block in blocks}) == 4
    assert all(block.devices() == {device} for block in blocks)


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_results_and_the_workspace_come_from_its_allocator(device: Any) -> None:
    given = [jax.device_put(one, device).block_until_ready() for one in (X, DY, WEIGHT)]
    before = device.memory_stats()["num_allocs"]
    norm_and_gradients(*given)
    assert device.memory_stats()["num_allocs"] >= before + 6 + 1
