"""As much of CuPy as the tests use, with its rules: all work goes to the current stream, and the
pool gives a dropped block to the next array on the stream that it was allocated on."""

import contextlib
import ctypes as c
from collections import defaultdict
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from driver import DeviceArray, call, made, new_stream, order

RELAXED_CAPTURE = 2


class Stream:
    null: ClassVar["Stream"]
    entered: ClassVar[list["Stream"]] = []

    def __init__(self, non_blocking: bool) -> None:
        self.ptr = new_stream() if non_blocking else 0

    def __enter__(self) -> "Stream":
        self.entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.entered.pop()

    def begin_capture(self) -> None:
        call("cuStreamBeginCapture_v2", self.ptr, RELAXED_CAPTURE)

    def end_capture(self) -> Any:
        graph = c.c_uint64()
        call("cuStreamEndCapture", self.ptr, c.byref(graph))
        instance = made("cuGraphInstantiateWithFlags", graph.value, 0)
        return SimpleNamespace(launch=lambda stream: call("cuGraphLaunch", instance, stream.ptr))


Stream.null = Stream(non_blocking=False)


def current(device_id: int = -1) -> Stream:
    return (Stream.entered or [Stream.null])[-1]


class Block:
    used_bytes = 0
    idle: ClassVar[dict[tuple[int, int], list[int]]] = defaultdict(list)

    def __init__(self, size: int) -> None:
        self.size, self.home = size, self.idle[current().ptr, size]
        self.address = self.home.pop() if self.home else made("cuMemAlloc_v2", size)
        Block.used_bytes += size

    def __del__(self) -> None:
        type(self).used_bytes -= self.size
        self.home.append(self.address)


class ndarray(DeviceArray):
    device = contextlib.nullcontext()

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        if (stream or 1) != (current().ptr or 1):
            order(stream or 1, current().ptr)
        return self.capsule()

    def __getitem__(self, first_rows: slice) -> "ndarray":
        return ndarray(self.address, self.form[first_rows].shape, self.form.dtype, self)

    def __int__(self) -> int:
        return int(asnumpy(self))

    def set(self, host: Any) -> Any:
        return self.upload(host, current().ptr)


def empty(shape: Any, dtype: Any) -> ndarray:
    block = Block(np.empty(shape, dtype).nbytes)
    return ndarray(block.address, shape, dtype, block)


def asarray(host: Any) -> Any:
    return empty(host.shape, host.dtype).set(host)


def asnumpy(array: ndarray) -> Any:
    return array.download(current().ptr)


def get_default_memory_pool() -> Any:
    return SimpleNamespace(used_bytes=lambda: Block.used_bytes)


from_dlpack = ndarray.from_dlpack
cuda = SimpleNamespace(Stream=Stream, get_current_stream=current, is_available=lambda: True)
