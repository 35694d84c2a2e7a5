"""The buffers of the C++ benchmark as tensors, and its peers. See native.cpp."""

import ctypes as c
import weakref
from collections.abc import Callable
from functools import partial

import torch

from . import LIBRARY

LIBRARY.onednn_version.restype = c.c_char_p
LIBRARY.open_rows.restype = LIBRARY.open_keys.restype = LIBRARY.array_of.restype = c.c_void_p
LIBRARY.open_keys.argtypes = (c.c_int64, c.c_int64, c.c_int64, c.c_bool)
LIBRARY.has_peer.restype = c.c_bool
LIBRARY.run_peer.argtypes = (c.c_void_p, c.c_int64)

ONEDNN_VERSION: str = LIBRARY.onednn_version().decode()


class Buffers:
    """Placed so that timings repeat. Its tensors keep it alive."""

    def __init__(self, address: int | None) -> None:
        if address is None:
            raise RuntimeError("the case could not be set up")
        self._handle = c.c_void_p(address)
        weakref.finalize(self, LIBRARY.close_case, self._handle)
        # It takes the number of a batch of keys.
        self.peer: Callable[[int], None] | None = None
        if LIBRARY.has_peer(self._handle):
            self.peer = partial(LIBRARY.run_peer, self._handle)

    def tensor(self, name: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        size = c.c_size_t()
        address = LIBRARY.array_of(self._handle, name.encode(), c.byref(size))
        memory = (c.c_char * size.value).from_address(address)
        vars(memory)["owner"] = self
        return torch.frombuffer(memory, dtype=dtype)


def open_rows(case: str) -> Buffers:
    return Buffers(LIBRARY.open_rows(case.encode()))


def open_keys(keys: int, width: int, bound: int, zipf: bool) -> Buffers:
    return Buffers(LIBRARY.open_keys(keys, width, bound, zipf))
