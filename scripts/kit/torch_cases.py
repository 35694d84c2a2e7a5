"""The calls that torch_times.py times, each in rowjit's words and in PyTorch's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from runner.cases import LARGE, VOCABULARIES
from torch import Tensor
from torch.nn import functional

import rowjit
import rowjit.torch

Function = Callable[..., Tensor]
Inputs = Callable[[tuple[int, ...], str], list[Tensor]]


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    inputs: Inputs
    """For a shape and a device."""
    ours: Function
    theirs: Function
    timed: str = "forward"
    """Or "backward", or "both"."""
    passes: int = 0
    """How often it must read or write a tensor of that shape. 0 if a copy is no measure of it."""
    over_eager: float = 1
    """The least that eager PyTorch's time over rowjit's should be."""
    on_keys: bool = False
    """Then PyTorch waits for the GPU, so it cannot be compiled whole or captured."""

    @property
    def name(self) -> str:
        return f"{self.op} {'x'.join(map(str, self.shape))} {self.timed}"


def floats(count: int, shape: tuple[int, ...], device: str) -> list[Tensor]:
    """The data, and then weights. They have its dtype, which PyTorch's fused kernels need."""
    shapes = [shape, *[shape[1:2]] * (count - 1)]
    return [torch.randn(size, dtype=torch.bfloat16, device=device) for size in shapes]


def logits(shape: tuple[int, ...], device: str) -> list[Tensor]:
    return [*floats(1, shape, device), torch.randint(shape[1], shape[:1], device=device)]


def either(op: str, shape: tuple[int, ...], timed: str, passes: int, over_eager: float = 1) -> Case:
    """An op that rowjit.torch has under PyTorch's name."""
    inputs, call = FUNCTIONS[op]
    ours, theirs = (partial(call, getattr(module, op)) for module in (rowjit.torch, functional))
    return Case(op, shape, inputs, ours, theirs, timed, passes, over_eager)


FUNCTIONS: dict[str, tuple[Inputs, Function]] = {
    "cross_entropy": (logits, lambda op, x, target: op(x, target)),
    "softmax": (partial(floats, 1), lambda op, x: op(x, -1)),
    "log_softmax": (partial(floats, 1), lambda op, x: op(x, -1)),
    "layer_norm": (partial(floats, 3), lambda op, x, w, b: op(x, x.shape[1:], w, b, 1e-5)),
    "rms_norm": (partial(floats, 2), lambda op, x, w: op(x, x.shape[1:], w, 1e-5)),
    "group_norm": (partial(floats, 3), lambda op, x, w, b: op(x, 32, w, b, 1e-5)),
}


def large(*sizes: int) -> tuple[int, ...]:
    return (LARGE // math.prod(sizes), *sizes)


def ranks(shape: tuple[int, ...], passes: int) -> Iterator[Case]:
    def case(op: str, ours: Function, theirs: Function) -> Case:
        return Case(op, shape, partial(floats, 1), ours, theirs, passes=passes)

    yield case("argmax", rowjit.argmax, lambda x: x.argmax(-1))
    yield case("top_k 50", lambda x: rowjit.top_k(x, 50).values, lambda x: x.topk(50).values)


def table_and_rows(entries: int, shape: tuple[int, ...], device: str) -> list[Tensor]:
    """Zipf keys, as the benchmark draws them, a row for each, and a table."""
    uniform = torch.rand(shape[0], dtype=torch.float64, device=device)
    keys = (uniform * math.log1p(entries)).exp().long() * 2654435761 % entries
    return [keys, torch.randn(shape, device=device), torch.zeros(entries, shape[1], device=device)]


def keys(shape: tuple[int, ...], entries: int) -> Iterator[Case]:
    """Each gives something that does not depend on the order of the distinct keys."""

    def case(op: str, ours: Function, theirs: Function) -> Case:
        return Case(op, shape, partial(table_and_rows, entries), ours, theirs, on_keys=True)

    def our_unique(keys: Tensor, *_: Tensor) -> Any:
        return rowjit.unique(keys, key_bound=entries, padded=True).count

    def their_unique(keys: Tensor, *_: Tensor) -> Tensor:
        return torch.tensor(len(torch.unique(keys, sorted=False, return_inverse=True)[0]))

    def our_sum(keys: Tensor, rows: Tensor, _: Tensor) -> Any:
        return rowjit.segment_sum(rows, keys, entries)

    def their_sum(keys: Tensor, rows: Tensor, table: Tensor) -> Tensor:
        return torch.zeros_like(table).index_add_(0, keys, rows)

    def our_step(keys: Tensor, rows: Tensor, table: Tensor) -> Tensor:
        rowjit.sparse_sgd(table, keys, rows, lr=0.125)
        return table

    def their_step(keys: Tensor, rows: Tensor, table: Tensor) -> Tensor:
        # As SGD does after the backward of an Embedding with sparse=True.
        grad = torch.sparse_coo_tensor(keys[None], rows, table.shape, check_invariants=False)
        return table.add_(grad, alpha=-0.125)

    yield case("unique", our_unique, their_unique)
    yield case("segment_sum", our_sum, their_sum)
    yield case("sparse_sgd", our_step, their_step)


def all_cases() -> Iterator[Case]:
    """The most telling first."""
    for shape in map(large, VOCABULARIES):
        yield either("cross_entropy", shape, "forward", 1)
        yield either("cross_entropy", shape, "both", 3)
        yield either("softmax", shape, "forward", 2)
        yield from ranks(shape, 1)
    for op in ("layer_norm", "rms_norm"):
        for shape in map(large, (4096, 1024)):
            yield either(op, shape, "forward", 2)
            yield either(op, shape, "backward", 3, over_eager=2 if op == "layer_norm" else 1)
    # A step of decoding has few rows, so its time is that of the host and of the launches.
    yield either("rms_norm", (8, 4096), "forward", 0)
    yield either("softmax", (8, 128256), "forward", 0)
    yield from ranks((8, 128256), 0)
    for op, shape in [
        ("softmax", large(197)),
        ("softmax", large(4096)),
        ("log_softmax", large(128256)),
        ("group_norm", large(256, 64, 64)),
    ]:
        yield either(op, shape, "forward", 2)
        yield either(op, shape, "backward", 3)
    yield from keys((70681, 32), 100_000)
    yield from keys((315805, 128), 300_000)
