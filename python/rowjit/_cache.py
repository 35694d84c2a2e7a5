"""The kernel cache and the disk store."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

from . import _core
from ._error import Error


class Stats(TypedDict):
    hits: int
    misses: int
    compiles: int
    disk_hits: int
    evictions: int
    entries: int
    bytes: int
    compile_seconds: float
    interpreted_calls: int


class MissingKernel(NamedTuple):
    descriptor: str
    target: str
    fault: str
    """Why the store's entry cannot be used. Empty if there is none."""


class Warmed(NamedTuple):
    dir: str
    compiled: int
    present: int
    missing: list[MissingKernel]


def stats() -> Stats:
    """The figures of the kernel cache, since the process started."""
    return _core.stats()


def explain(descriptor: str, device: object = "cpu") -> str:
    """Which kernel a call such as "softmax cols=100" would run now, and why. It compiles nothing.

    `device` is "cpu", "cuda", "cuda:1" or a `torch.device`.
    """
    match = re.fullmatch(r"cpu|(cuda)(?::(\d{1,6}))?", str(device))
    if match is None:
        raise Error(f"explain: device: expected cpu, cuda or cuda:N, got '{device}'")
    return _core.explain(descriptor, int(match[2] or 0) if match[1] else -1)


def warm(
    manifest: str | os.PathLike[str] | None = None,
    *,
    text: str | None = None,
    targets: str | Iterable[str] = (),
    dir: str | os.PathLike[str] | None = None,
    any_cols: bool = False,
    check: bool = False,
) -> Warmed:
    """Compiles the kernels of a manifest, given by its path or as `text`, into a disk store.

    `targets`, such as "avx2" and "sm_90", default to this machine's, and `dir` to the store in use.
    `any_cols` widens each line to all lengths. `check` compiles nothing, and lists what is missing.
    """
    path, compiled, present, missing = _core.warm(
        os.fsencode(manifest or ""),
        text or "",
        [targets] if isinstance(targets, str) else list(targets),
        os.fsencode(dir or ""),
        bool(any_cols),
        bool(check),
    )
    return Warmed(os.fsdecode(path), compiled, present, [MissingKernel(*one) for one in missing])
