"""unique and dedup_sum. Calls take turns among batches, or the branch predictor learns them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas
import scipy.sparse
import torch

from rowjit._types import bind

from . import native
from .contest import COPY, ROWJIT, Call, Contest, Effort, copier, for_rowjit, largest_error

# As in C++, and as for Abseil: only the results that the peers give, into memory that is there.
_unique = bind("unique", "keys key_bound values inverse count")
_dedup_sum = bind("dedup_sum", "keys rows key_bound unique_keys sums count")


class Problem:
    def __init__(self, keys: int, width: int, bound: int, zipf: bool) -> None:
        self.buffers = native.open_keys(keys, width, bound, zipf)
        integers = partial(self.buffers.tensor, dtype=torch.int64)
        self.batches = list(integers("keys").view(-1, keys))
        self.arrays = [batch.numpy() for batch in self.batches]
        self.ours = [for_rowjit(batch) for batch in self.batches]
        self.values, self.inverse, self.count = map(integers, ("values", "inverse", "count"))
        self.latest = 0

    def in_turn(self, call: Callable[[int], Any]) -> Call:
        def on_next_batch() -> Any:
            self.latest = (self.latest + 1) % len(self.batches)
            return call(self.latest)

        return on_next_batch

    def results(self, name: str, call: Call, other: torch.Tensor) -> list[torch.Tensor]:
        """The distinct keys, and the other result."""
        for output in (self.values, self.count, other):
            output.fill_(-1)
        results = call()
        if name in (ROWJIT, "Abseil"):
            return [self.values[: self.count], other]
        return [torch.as_tensor(result) for result in results]


def unique(keys: int, bound: int, zipf: bool, effort: Effort) -> Contest:
    p = Problem(keys, 0, bound, zipf)
    outputs = [for_rowjit(output) for output in (p.values, p.inverse, p.count)]
    copies = [copier(p.inverse, batch) for batch in p.batches]

    def error_of(name: str, call: Call) -> float:
        values, inverse = p.results(name, call, p.inverse)
        batch = p.batches[p.latest]
        right = len(values) == len(set(batch.tolist())) and torch.equal(values[inverse], batch)
        return 0 if right else math.inf

    calls: dict[str, Any] = {
        ROWJIT: lambda i: _unique(p.ours[i], bound or None, *outputs),
        "Abseil": p.buffers.peer,
        "pandas": lambda i: pandas.factorize(p.arrays[i])[::-1],
        "PyTorch": lambda i: torch.unique(p.batches[i], sorted=False, return_inverse=True),
        COPY: lambda i: copies[i](),
    }
    return Contest(keys, error_of, calls={name: p.in_turn(call) for name, call in calls.items()})


def dedup_sum(keys: int, width: int, bound: int, zipf: bool, effort: Effort) -> Contest:
    p = Problem(keys, width, bound, zipf)
    rows, sums = (p.buffers.tensor(name).view(keys, width) for name in ("rows", "sums"))
    ours = for_rowjit(rows), bound, *map(for_rowjit, (p.values, sums, p.count))
    copy = copier(sums, rows)
    ones, starts = np.ones(keys, np.float32), np.arange(keys + 1)

    def with_pandas(batch: int) -> tuple[Any, Any]:
        inverse, values = pandas.factorize(p.arrays[batch])
        return values, scipy.sparse.csc_array((ones, inverse, starts)) @ rows.numpy()

    def with_torch(batch: int, rows: torch.Tensor = rows) -> tuple[torch.Tensor, torch.Tensor]:
        values, inverse = torch.unique(p.batches[batch], return_inverse=True)
        return values, rows.new_zeros(len(values), width).index_add_(0, inverse, rows)

    def error_of(name: str, call: Call) -> float:
        values, summed = p.results(name, call, sums)
        distinct, expected = with_torch(p.latest, rows.double())
        values, order = values.sort()
        return largest_error([summed[order]], [expected]) if values.equal(distinct) else math.inf

    calls: dict[str, Any] = {
        ROWJIT: lambda i: _dedup_sum(p.ours[i], *ours),
        "Abseil": p.buffers.peer,
        "pandas": with_pandas,
        "PyTorch": with_torch,
        COPY: lambda i: copy(),
    }
    in_turns = {name: p.in_turn(call) for name, call in calls.items()}
    # The most frequent id has thousands of rows, which the peers add one by one.
    return Contest(keys * width, error_of, 1e-3, in_turns, rows=keys)
