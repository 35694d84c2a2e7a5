"""llama.cpp's chain of samplers, from the library that ./dev installs in build/llama."""

import ctypes
import functools
import time
import weakref
from pathlib import Path
from typing import Any

import numpy as np

_PATH = Path(__file__).parents[2] / "build/llama/lib/libllama.so"
# These three are llama_token_data, llama_token_data_array and llama_sampler_chain_params.
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class _Candidates(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


class _Parameters(ctypes.Structure):
    _fields_ = (("no_perf", ctypes.c_bool),)


def is_installed() -> bool:
    return _PATH.exists()


@functools.cache
def _function(name: str) -> Any:
    """What it returns, if anything, is a sampler."""
    function = ctypes.PyDLL(str(_PATH))[f"llama_sampler_{name}"]
    function.restype = ctypes.c_void_p
    return function


def _new(name: str, *arguments: object) -> ctypes.c_void_p:
    return ctypes.c_void_p(_function(name)(*arguments))


class Chain:
    """Has only the samplers that `options` need, in Hugging Face's order."""

    def __init__(self, logits: Any, options: dict[str, Any]) -> None:
        self._rows = np.zeros(logits.shape, _CANDIDATE)
        self._rows["id"], self._rows["logit"] = np.arange(logits.shape[1]), logits
        self._work = self._rows[0].copy()
        self.seconds: list[float] = []
        """Of each call, without the time to fill the list of candidates again."""
        self._chain = _new("chain_init", _Parameters(no_perf=True))
        weakref.finalize(self, _function("free"), self._chain)
        if options.get("temperature") == 0:
            self._add("greedy")
            return
        if "temperature" in options:
            self._add("temp", ctypes.c_float(options["temperature"]))
        if "top_k" in options:
            self._add("top_k", options["top_k"])
        for name in ("top_p", "min_p"):
            if name in options:
                self._add(name, ctypes.c_float(options[name]), ctypes.c_size_t(1))
        self._add("dist", 1)

    def _add(self, name: str, *arguments: object) -> None:
        _function("chain_add")(self._chain, _new(f"init_{name}", *arguments))

    def __call__(self) -> list[int]:
        apply, tokens, seconds = _function("apply"), [], 0.0
        for row in self._rows:
            ctypes.memmove(self._work.ctypes.data, row.ctypes.data, row.nbytes)
            candidates = _Candidates(self._work.ctypes.data, len(row), -1, False)
            start = time.perf_counter()
            apply(self._chain, ctypes.byref(candidates))
            seconds += time.perf_counter() - start
            chosen = candidates.data + candidates.selected * _CANDIDATE.itemsize
            tokens.append(ctypes.c_int32.from_address(chosen).value)
        self.seconds.append(seconds)
        return tokens
