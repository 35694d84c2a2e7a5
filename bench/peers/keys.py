"""unique and dedup_sum. Calls take turns among batches, or the branch predictor learns them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
import scipy.sparse
import torch

from rowjit._types import bind

from .contest import COPY, ROWJIT, Call, Contest, copier, for_rowjit
from .native import Workload

OnBatch = dict[str, Callable[[int], Any]]

# As in C++, and as for Abseil: only the results that the peers give, into memory that is there.
_unique = bind("unique", "keys key_bound values inverse count")
_dedup_sum = bind("dedup_sum", "keys rows key_bound unique_keys sums count")


def unique(work: Workload, bound: int | None) -> OnBatch:
    batches = work.batches["keys"]
    arrays, ours = [batch.numpy() for batch in batches], list(map(for_rowjit, batches))
    outputs = list(map(for_rowjit, work.outputs))
    copies = [copier(work["inverse"], batch) for batch in batches]
    return {
        ROWJIT: lambda i: _unique(ours[i], bound, *outputs),
        "pandas": lambda i: pandas.factorize(arrays[i])[::-1],
        "PyTorch": lambda i: torch.unique(batches[i], sorted=False, return_inverse=True),
        COPY: lambda i: copies[i](),
    }


def dedup_sum(work: Workload, bound: int | None) -> OnBatch:
    batches, rows = work.batches["keys"], work["rows"]
    arrays, ours = [batch.numpy() for batch in batches], list(map(for_rowjit, batches))
    arguments = for_rowjit(rows), bound, *map(for_rowjit, work.outputs)
    copy = copier(work["sums"], rows)
    ones, starts = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)

    def with_pandas(batch: int) -> tuple[Any, Any]:
        inverse, values = pandas.factorize(arrays[batch])
        return values, scipy.sparse.csc_array((ones, inverse, starts)) @ rows.numpy()

    def with_torch(batch: int) -> tuple[torch.Tensor, torch.Tensor]:
        values, inverse = torch.unique(batches[batch], return_inverse=True)
        return values, rows.new_zeros(len(values), rows.shape[1]).index_add_(0, inverse, rows)

    return {
        ROWJIT: lambda i: _dedup_sum(ours[i], *arguments),
        "pandas": with_pandas,
        "PyTorch": with_torch,
        COPY: lambda i: copy(),
    }


OPS = {"unique": unique, "dedup_sum": dedup_sum}


def contest(work: Workload) -> Contest:
    bound, peer = work.options.get("key_bound"), work.peer
    assert peer
    calls = OPS[work.op](work, None if bound is None else int(bound))
    calls["Abseil"] = lambda i: peer()  # It takes the batches in turn by itself.
    batches, latest = len(work.batches["keys"]), 0

    def in_turn(call: Callable[[int], Any]) -> Call:
        def on_next_batch() -> Any:
            nonlocal latest
            latest = (latest + 1) % batches
            return call(latest)

        return on_next_batch

    def with_count(name: str) -> Any:
        results = calls[name](0)
        return (*results, len(results[0])) if results and len(results) == 2 else results

    data = work["rows" if "rows" in work.batches else "keys"]
    return Contest(
        data.numel(),
        lambda name: work.judge(lambda: with_count(name), name == ROWJIT),
        {name: in_turn(call) for name, call in calls.items()},
        rows=len(data) if data.ndim == 2 else 0,
    )
