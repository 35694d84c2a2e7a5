"""What warm calls ask of the stand-in. test_simulated.py runs these, in a process of their own."""

import contextlib
import ctypes as c
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cupy
import jax
import numpy as np
import pytest
import torch
from driver import Description, call, cuda, made, new_stream
from formulas import DY, TARGET, WEIGHT, X, assert_close, check_norm, norm_and_gradients, softmax
from torch.overrides import TorchFunctionMode

import rowjit
from rowjit import ir

pytestmark = pytest.mark.cuda


def calls_of(name: str) -> int:
    """By `count_calls` in tests/support/stand_in/control.hpp."""
    cuda().stand_in_control.restype = c.POINTER(c.c_void_p)
    return int(c.CFUNCTYPE(c.c_int64, c.c_char_p)(cuda().stand_in_control()[7])(name.encode()))


def all_calls() -> int:
    """By `get_counts`, whose first field it is."""
    counts = (c.c_int64 * 64)()
    cuda().stand_in_control.restype = c.POINTER(c.c_void_p)
    c.CFUNCTYPE(None, c.c_void_p)(cuda().stand_in_control()[6])(counts)
    return int(counts[0])


@contextlib.contextmanager
def at_most_five_each(ops: int) -> Iterator[None]:
    def read() -> Any:
        return np.array([all_calls(), calls_of("cuLaunchKernel") + calls_of("cuMemsetD32Async")])

    before = read()
    yield
    calls, launches = read() - before
    assert launches >= ops
    assert calls - (launches - ops) <= 5 * ops


@contextlib.contextmanager
def without(*names: str) -> Iterator[None]:
    before = [calls_of(name) for name in names]
    yield
    assert [calls_of(name) for name in names] == before


class TensorsOnGpu(TorchFunctionMode):
    """PyTorch cannot start on the stand-in. So CPU tensors are made in host memory that the device
    can reach, and DLPack describes them as on the device."""

    SIZE = 32 << 20

    def __init__(self) -> None:
        super().__init__()
        self.host = made("cuMemHostAlloc", self.SIZE, 2)
        self.on_device = made("cuMemHostGetDevicePointer_v2", self.host, 0)
        self.stream, self.used, self.workspaces = new_stream(), 0, 0

    def empty(self, shape: Any, dtype: torch.dtype) -> torch.Tensor:
        size = torch.Size(shape).numel() * dtype.itemsize
        memory = (c.c_char * size).from_address(self.host + self.used)
        self.used += -(-size // 512) * 512
        assert self.used <= self.SIZE
        self.workspaces += dtype == torch.uint8
        return torch.frombuffer(memory, dtype=dtype).view(shape)

    def put(self, host: Any) -> torch.Tensor:
        tensor = torch.from_numpy(host)
        return self.empty(host.shape, tensor.dtype).copy_(tensor)

    def fetch(self, tensor: torch.Tensor) -> Any:
        rowjit.check(self.stream)
        return tensor.numpy()

    def describe(self, tensor: torch.Tensor) -> Any:
        capsule = tensor.numpy().__dlpack__()
        description = Description.inside(capsule)
        description.data, description.device[0] = description.data - self.host + self.on_device, 2
        return capsule

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.empty_like, torch.Tensor.new_empty):
            return func(*args, **(kwargs or {}))
        shape = args[0].shape if func is torch.empty_like else args[1]
        return self.empty(shape, (kwargs or {}).get("dtype", args[0].dtype))


@pytest.fixture
def tensors(monkeypatch: pytest.MonkeyPatch) -> Iterator[TensorsOnGpu]:
    with TensorsOnGpu() as mode:
        stream = SimpleNamespace(cuda_stream=mode.stream)
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
        monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", mode.describe)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
        yield mode


@rowjit.op
def top_two(x: ir.Value) -> ir.Value:
    """It has steps."""
    powers = ir.top_k(ir.exp(x), 2).values
    return powers / ir.sum(powers)


def test_every_workspace_under_pytorch_is_a_tensor(tensors: TensorsOnGpu) -> None:
    x, dy, weight, target, table = map(tensors.put, (X, DY, WEIGHT, TARGET, X))
    keys = tensors.put(np.array([4, 1, 4, 0, 1]))
    work = [
        (2, lambda: norm_and_gradients(x, dy, weight)),
        (1, lambda: rowjit.cross_entropy(x, target, return_grad=True)),
        (1, lambda: rowjit.sparse_sgd(table, keys, dy, lr=0.5)),
        (1, lambda: top_two(x)),
    ]
    results = []
    with without("cuMemAlloc", "cuMemAllocAsync", "cuStreamSynchronize", "cuCtxSynchronize"):
        for ops, action in work:
            action()
            before = tensors.workspaces
            with at_most_five_each(ops):
                results.append(action())
            assert tensors.workspaces > before
    check_norm(results[0], tensors.fetch)
    assert_close(tensors.fetch(results[3]), softmax(-np.sort(-X)[:, :2]))
    assert_close(tensors.fetch(table)[4], X[4] - DY[0] - DY[2])


def test_a_captured_call_under_pytorch_has_no_allocation_node(tensors: TensorsOnGpu) -> None:
    given, graph = list(map(tensors.put, (X, DY, WEIGHT))), c.c_uint64()
    with without("cuMemAlloc", "cuMemAllocAsync"):
        call("cuStreamBeginCapture_v2", tensors.stream, 0)
        results = norm_and_gradients(*given)
        call("cuStreamEndCapture", tensors.stream, c.byref(graph))
    call("cuGraphLaunch", made("cuGraphInstantiateWithFlags", graph.value, 0), tensors.stream)
    check_norm(results, tensors.fetch)


def test_the_error_of_an_allocator_reaches_the_caller(
    tensors: TensorsOnGpu, monkeypatch: pytest.MonkeyPatch
) -> None:
    def refuse(shape: Any, dtype: torch.dtype) -> torch.Tensor:
        raise torch.OutOfMemoryError

    table, keys, dy = map(tensors.put, (X, np.arange(5), DY))
    monkeypatch.setattr(tensors, "empty", refuse)
    with pytest.raises(torch.OutOfMemoryError):
        rowjit.sparse_sgd(table, keys, dy, lr=0.5)
    np.testing.assert_array_equal(tensors.fetch(table), X)


def test_a_warm_call_on_cupy_neither_waits_nor_allocates() -> None:
    with cupy.cuda.Stream(non_blocking=True):
        given = [cupy.asarray(one) for one in (X, DY, WEIGHT)]
        norm_and_gradients(*given)
        with at_most_five_each(2), without("cuMemAlloc", "cuMemFree", "cuStreamSynchronize"):
            norm_and_gradients(*given)


def test_a_graph_owns_the_workspace_that_cupy_would_give_to_others() -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given, before = [cupy.asarray(one) for one in (X, DY, WEIGHT)], calls_of("cuMemAllocAsync")
        stream.begin_capture()
        norm_and_gradients(*given)
        stream.end_capture()
    assert calls_of("cuMemAllocAsync") == before + 1


def test_jax_waits_for_no_more_than_the_stream() -> None:
    given = [jax.device_put(one, jax.GPU) for one in (X, DY, WEIGHT)]
    with without("cuCtxSynchronize", "cuMemFree"):
        norm_and_gradients(*given)
