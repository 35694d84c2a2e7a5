"""What only C++ can reach: oneDNN, a fast copy, and the cases on keys. See native.cpp."""

import ctypes as c
import json
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from . import LIBRARY
from .contest import COPIES, Call

for function in (LIBRARY.onednn_version, LIBRARY.describe_case, LIBRARY.judge_call):
    function.restype = c.c_char_p
for function in (LIBRARY.open_case, LIBRARY.open_primitive):
    function.restype = c.c_void_p
for function in (LIBRARY.run_peer, LIBRARY.run_primitive, LIBRARY.move_bytes):
    function.restype = None

ONEDNN_VERSION: str = LIBRARY.onednn_version().decode()


class Primitive:
    """One of oneDNN's, bound to its tensors. A call returns the outputs."""

    def __init__(
        self, handle: c.c_void_p, inputs: dict[str, torch.Tensor], outputs: dict[str, torch.Tensor]
    ) -> None:
        self._handle, self._inputs, self._outputs = handle, inputs, outputs
        self._results, self._run = list(outputs.values()), partial(LIBRARY.run_primitive, handle)
        weakref.finalize(self, LIBRARY.close_primitive, handle)

    @staticmethod
    def make(
        op: str,
        inputs: dict[str, torch.Tensor],
        outputs: dict[str, torch.Tensor],
        options: dict[str, float],
    ) -> "Primitive | None":
        """None where oneDNN has none."""
        tensors = {
            name: [x.data_ptr(), str(x.dtype).removeprefix("torch."), x.shape, x.stride()]
            for name, x in (inputs | outputs).items()
        }
        call = json.dumps({"op": op, "tensors": tensors, "options": options})
        handle = c.c_void_p(LIBRARY.open_primitive(call.encode()))
        return Primitive(handle, inputs, outputs) if handle else None

    def run(self) -> list[torch.Tensor]:
        self._run()
        return self._results

    def allocating(self, **inputs: torch.Tensor) -> list[torch.Tensor]:
        """Into new tensors, and from any new `inputs`. After it, `run` has no valid outputs."""
        outputs = {name: torch.empty_like(y) for name, y in self._outputs.items()}
        for name, x in (inputs | outputs).items():
            LIBRARY.place_operand(self._handle, name.encode(), c.c_void_p(x.data_ptr()))
        self._run()
        return list(outputs.values())


def copies(reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]) -> dict[str, Call]:
    """Each moves as many bytes as these have, from and to their memory, and computes nothing."""
    numbers = [number for x in [*reads, *writes] for number in (x.data_ptr(), x.nbytes)]
    ranges = (c.c_size_t * len(numbers))(*numbers)
    vars(ranges)["tensors"] = reads, writes
    move = partial(LIBRARY.move_bytes, ranges, len(reads), len(writes), torch.get_num_threads())
    return {name: partial(move, streams) for streams, name in enumerate(COPIES[: 1 + bool(writes)])}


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
    """A case on keys, placed so that timings repeat."""

    def __init__(self, text: str) -> None:
        self._memory = _Memory(text)
        about = json.loads(LIBRARY.describe_case(self._memory.handle))
        self.op: str = about["op"]
        self.options: dict[str, float] = about["options"]
        """Those that the case gives, and an optimizer's others."""
        self.batches = {
            name: [
                self._memory.tensor(address, getattr(torch, each["dtype"]), each["shape"])
                for address in dict.fromkeys(each["addresses"])
            ]
            for name, each in about["tensors"].items()
        }
        """Only keys have more than one."""
        self.outputs = [self[name] for name, each in about["tensors"].items() if each["is_output"]]
        self.peers: dict[str, Call] = {
            name: partial(LIBRARY.run_peer, self._memory.handle, index)
            for index, name in enumerate(about["peers"])
        }
        """They take the batches in turn by themselves."""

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
            values = torch.as_tensor(result).reshape(-1)
            output.view(-1)[: len(values)] = values
