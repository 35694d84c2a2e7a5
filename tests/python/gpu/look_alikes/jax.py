"""As much of JAX as the tests use, with its rule: all work goes to a stream of its own."""

import contextlib
from types import SimpleNamespace
from typing import Any

import numpy as np
from driver import DeviceArray, call, made, new_stream, order

COMPUTE_STREAM = new_stream()


class Device:
    allocations = 0

    def memory_stats(self) -> dict[str, int]:
        return {"num_allocs": self.allocations}


GPU = Device()


class Array(DeviceArray):
    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None) -> Any:
        order(stream or 1, COMPUTE_STREAM)
        return self.capsule()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.download(COMPUTE_STREAM)

    def __array_namespace__(self) -> Any:
        return numpy

    def block_until_ready(self) -> "Array":
        call("cuStreamSynchronize", COMPUTE_STREAM)
        return self

    def devices(self) -> set[Device]:
        return {GPU}


def device_put(host: Any, device: Device) -> Any:
    device.allocations += 1
    array = Array(made("cuMemAlloc_v2", host.nbytes), host.shape, host.dtype)
    return array.upload(host, COMPUTE_STREAM)


def devices(backend: str) -> list[Device]:
    return [GPU]


def default_backend() -> str:
    return "gpu"


ensure_compile_time_eval = default_device = contextlib.nullcontext
# Its `empty` writes zeros.
numpy = SimpleNamespace(
    empty=lambda shape, dtype: device_put(np.zeros(shape, dtype), GPU),
    from_dlpack=Array.from_dlpack,
)
