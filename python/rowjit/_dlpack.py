"""Streams, and arrays of libraries other than NumPy and PyTorch."""

import sys
from typing import Any

import numpy as np

from . import _core
from ._error import Error

CUDA_DEVICES = (2, 13)
DEFAULT_STREAM = 1


def is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_jax(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def stream_of(array: Any) -> int | None:
    kind, device = array.__dlpack_device__()
    if kind not in CUDA_DEVICES:
        return None
    if is_cupy(array):
        return sys.modules["cupy"].cuda.get_current_stream(device).ptr or DEFAULT_STREAM
    try:
        return array.__cuda_array_interface__.get("stream") or DEFAULT_STREAM
    except (AttributeError, TypeError):  # That interface has no bfloat16.
        return DEFAULT_STREAM


def export(array: Any, stream: int | None) -> Any:
    """A capsule, whose memory is ready for work on the stream."""
    options = {"stream": stream} if stream and array.__dlpack_device__()[0] in CUDA_DEVICES else {}
    if is_cupy(array):
        with array.device:  # It orders the stream behind the current one of the current device.
            return array.__dlpack__(**options)
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def new_bytes(like: Any, count: int) -> Any:
    """Memory on the device of `like`, from its library's allocator. None for an unknown library."""
    if is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(count, np.uint8)
    if is_jax(like):
        jax = sys.modules["jax"]
        (device,) = like.devices()
        # A traced function may call an op on its constants.
        with jax.ensure_compile_time_eval(), jax.default_device(device):
            return jax.numpy.empty(count, np.uint8)
    return None


def hand_over(made: Any, like: Any) -> Any:
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules.get(type(like).__module__.partition(".")[0])
    from_dlpack = getattr(library, "from_dlpack", None)
    if from_dlpack is not None:
        return from_dlpack(made)
    try:
        return np.from_dlpack(made)
    except (BufferError, RuntimeError):  # On a GPU, or bfloat16.
        return made


def current_streams() -> list[Any]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    streams = [torch.cuda.current_stream()] if torch and torch.cuda.is_initialized() else []
    if cupy and cupy.cuda.is_available():
        streams.append(cupy.cuda.get_current_stream())
    return streams or [0]


def check(stream: Any = None) -> None:
    """Waits for a CUDA stream, and raises the first data error of the calls on it.

    `stream` is one of PyTorch or CuPy, or its address. Left out, it stands for the current streams
    of those libraries, or else the default stream. Calls on the CPU raise for themselves.
    """
    for each in current_streams() if stream is None else [stream]:
        address = getattr(each, "cuda_stream", getattr(each, "ptr", each))
        if not isinstance(address, int):
            got = type(each).__name__
            raise Error(f"check: stream: expected a stream or its address, got {got}")
        _core.check(address)


def counted(count: Any) -> int:
    """Reads how many keys a call found, which on a GPU waits for it."""
    if getattr(count, "is_cuda", False):
        check(sys.modules["torch"].cuda.current_stream(count.device))
    elif is_cupy(count):
        check(stream_of(count))
    return int(count)
