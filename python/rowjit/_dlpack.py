"""Streams, and arrays of libraries other than NumPy and PyTorch."""

import sys
from typing import Any

import numpy as np

from . import _core
from ._error import Error

CUDA_DEVICES = (2, 13)
DEFAULT_STREAM = 1


def stream_of(array: Any) -> int | None:
    if array.__dlpack_device__()[0] not in CUDA_DEVICES:
        return None
    try:
        return array.__cuda_array_interface__.get("stream") or DEFAULT_STREAM
    except (AttributeError, TypeError):  # That interface has no bfloat16.
        return DEFAULT_STREAM


def export(array: Any, stream: int | None) -> Any:
    """A capsule, whose memory is ready for work on the stream."""
    options = {"stream": stream} if stream and array.__dlpack_device__()[0] in CUDA_DEVICES else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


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


def check(stream: Any = None) -> None:
    """Waits for a CUDA stream, and raises the first data error of the calls on it.

    `stream` is one of PyTorch or CuPy, or its address. Left out, it is PyTorch's current stream if
    that has used a GPU, and otherwise the default stream. Calls on the CPU raise for themselves.
    """
    torch = sys.modules.get("torch")
    if stream is None:
        stream = torch.cuda.current_stream() if torch and torch.cuda.is_initialized() else 0
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(address, int):
        raise Error(f"check: stream: expected a stream or its address, got {type(stream).__name__}")
    _core.check(address)


def counted(count: Any) -> int:
    """Reads how many keys a call found, which on a GPU waits for it."""
    if getattr(count, "is_cuda", False):
        check(sys.modules["torch"].cuda.current_stream(count.device))
    return int(count)
