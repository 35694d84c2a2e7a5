"""The cases of the C++ benchmark as tensors, with their judge and their peers. See native.cpp."""

import ctypes as c
import json
import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import LIBRARY

for function in (LIBRARY.onednn_version, LIBRARY.describe_case, LIBRARY.judge_call):
    function.restype = c.c_char_p
LIBRARY.open_case.restype = c.c_void_p
LIBRARY.run_peer.restype = None

ONEDNN_VERSION: str = LIBRARY.onednn_version().decode()


class _Memory:
    """The tensors of a case keep it alive."""

    def __init__(self, text: str) -> None:
        self.handle = c.c_void_p(LIBRARY.open_case(text.encode()))
        if not self.handle:
            raise RuntimeError("the case could not be set up")
        weakref.finalize(self, LIBRARY.close_case, self.handle)

    def tensor(self, address: int, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
        memory = (c.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
        vars(memory)["owner"] = self
        return torch.frombuffer(memory, dtype=dtype).view(shape)


class Workload:
    """A dense case, placed so that timings repeat."""

    def __init__(self, text: str) -> None:
        self._memory = _Memory(text)
        about = json.loads(LIBRARY.describe_case(self._memory.handle))
        self.op: str = about["op"]
        self.options: dict[str, float] = about["options"]
        self.batches = {
            name: [
                self._memory.tensor(address, getattr(torch, each["dtype"]), each["shape"])
                for address in dict.fromkeys(each["addresses"])
            ]
            for name, each in about["tensors"].items()
        }
        """Only keys have more than one."""
        self.outputs = [self[name] for name, each in about["tensors"].items() if each["is_output"]]
        self.peer = partial(LIBRARY.run_peer, self._memory.handle) if about["has_peer"] else None

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.batches[name][0]

    def judge(self, call: Callable[[], Any], is_rowjit: bool) -> dict[str, Any]:
        """`call` fills the outputs, or returns the first rows of each, in the order of the op."""
        raised: list[BaseException] = []

        def run() -> None:
            try:
                self._keep(call())
            except BaseException as error:  # It cannot pass through C++.
                raised.append(error)

        reply = LIBRARY.judge_call(self._memory.handle, c.CFUNCTYPE(None)(run), is_rowjit)
        if raised:
            raise raised[0]
        verdict: dict[str, Any] = json.loads(reply)
        return verdict

    def _keep(self, results: Any) -> None:
        if results is None:
            return
        several = results if isinstance(results, tuple | list) else [results]
        for output, result in zip(self.outputs, several, strict=True):
            if hasattr(result, "astype") and output.is_floating_point():
                result = result.astype("float32")  # PyTorch does not know NumPy's bf16.
            values = torch.as_tensor(result).reshape(-1)
            output.view(-1)[: len(values)] = values
