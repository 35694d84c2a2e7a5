"""The ops on keys. Calls take turns among batches, or the branch predictor learns them.

Each function gives its contenders, which take a batch of keys. rowjit and the peers in Python
allocate their results, and those in C++ have all their memory ahead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
import scipy.sparse
import torch
from torch import Tensor

import rowjit

from .contest import ROWJIT, Call, Contest, for_rowjit
from .native import Workload, copies

OnBatch = dict[str, Callable[[Any], Any]]
ON_TENSORS = "PyTorch"
"""The other peers are given NumPy's arrays."""


def _bound(work: Workload) -> int | None:
    return int(work.options["key_bound"]) if "key_bound" in work.options else None


def _sorted_values(keys: Any) -> tuple[Any]:
    ordered = np.sort(keys)
    return (ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])],)


def unique(work: Workload) -> OnBatch:
    """It gives the values and the inverse, or if it is sorted only the values."""
    bound, is_sorted = _bound(work), "sorted" in work.options

    def with_rowjit(keys: Any) -> Any:
        return rowjit.unique(
            keys,
            key_bound=bound,
            sorted=is_sorted,
            return_inverse=not is_sorted,
            return_counts=False,
            return_first=False,
        )[: 1 if is_sorted else 2]

    if is_sorted:
        return {ROWJIT: with_rowjit, "NumPy": _sorted_values, "PyTorch": lambda x: (x.unique(),)}
    return {
        ROWJIT: with_rowjit,
        "NumPy": lambda keys: np.unique(keys, return_inverse=True),
        "pandas": lambda keys: pandas.factorize(keys)[::-1],
        "PyTorch": lambda keys: torch.unique(keys, sorted=False, return_inverse=True),
    }


def _summed(keys: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    values, inverse = torch.unique(keys, return_inverse=True)
    return values, rows.new_zeros(len(values), rows.shape[1]).index_add_(0, inverse, rows)


def dedup_sum(work: Workload) -> OnBatch:
    rows, ours, bound = work["rows"], for_rowjit(work["rows"]), _bound(work)
    ones, starts = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)

    def with_pandas(keys: Any) -> tuple[Any, Any]:
        inverse, values = pandas.factorize(keys)
        return values, scipy.sparse.csc_array((ones, inverse, starts)) @ rows.numpy()

    return {
        ROWJIT: lambda keys: rowjit.dedup_sum(keys, ours, key_bound=bound)[:2],
        "pandas": with_pandas,
        "PyTorch": lambda keys: _summed(keys, rows),
    }


def segment_sum(work: Workload) -> OnBatch:
    rows, sums = work["rows"].squeeze(1), work["sums"].squeeze(1)
    ours, weights = for_rowjit(work["rows"]), rows.numpy()
    calls: OnBatch = {
        ROWJIT: lambda ids: rowjit.segment_sum(ours, ids, len(sums)),
        "PyTorch": lambda ids: sums.zero_().index_add_(0, ids, rows),
    }
    if rows.ndim == 1:
        calls["NumPy"] = lambda ids: np.bincount(ids, weights, len(sums))
    return calls


def sparse_sgd(work: Workload) -> OnBatch:
    table, grads, lr = work["table"].squeeze(1), work["grads"].squeeze(1), work.options["lr"]
    our_table, our_grads = for_rowjit(work["table"]), for_rowjit(work["grads"])

    def with_torch(keys: Tensor) -> None:
        table.index_add_(0, keys, grads, alpha=-lr)

    calls: OnBatch = {
        ROWJIT: lambda keys: rowjit.sparse_sgd(our_table, keys, our_grads, lr=lr),
        "PyTorch": with_torch,
    }
    if grads.ndim == 1:
        calls["NumPy"] = lambda keys: np.subtract.at(table.numpy(), keys, lr * grads.numpy())
    return calls


def sparse_adagrad(work: Workload) -> OnBatch:
    table, state, grads = work["table"], work["state"], work["grads"]
    lr, eps = work.options["lr"], work.options["eps"]
    *tables, our_grads = map(for_rowjit, (table, state, grads))

    def with_torch(keys: Tensor) -> None:
        rows, g = _summed(keys, grads)
        state[rows] = squares = state[rows].addcmul_(g, g)
        table.index_add_(0, rows, g.div_(squares.sqrt_().add_(eps)), alpha=-lr)

    op: Any = rowjit.sparse_adagrad
    return {
        ROWJIT: lambda keys: op(*tables, keys, our_grads, lr=lr, eps=eps),
        "PyTorch": with_torch,
    }


def sparse_adam(work: Workload) -> OnBatch:
    table, m, v, grads = work["table"], work["m"], work["v"], work["grads"]
    lr, eps, beta1, beta2 = (work.options[name] for name in ("lr", "eps", "beta1", "beta2"))
    step = int(work.options["step"])
    rate = lr * (1 - beta2**step) ** 0.5 / (1 - beta1**step)
    *tables, our_grads = map(for_rowjit, (table, m, v, grads))

    def with_torch(keys: Tensor) -> None:
        rows, g = _summed(keys, grads)
        m[rows] = first = m[rows].lerp_(g, 1 - beta1)
        v[rows] = second = v[rows].lerp_(g.square_(), 1 - beta2)
        table.index_add_(0, rows, first.div_(second.sqrt_().add_(eps)), alpha=-rate)

    op: Any = rowjit.sparse_adam
    options = {"step": step, "lr": lr, "betas": (beta1, beta2), "eps": eps}
    return {ROWJIT: lambda keys: op(*tables, keys, our_grads, **options), "PyTorch": with_torch}


OPS = {
    op.__name__: op
    for op in (unique, dedup_sum, segment_sum, sparse_sgd, sparse_adagrad, sparse_adam)
}


def _copies(work: Workload, keys: Tensor) -> dict[str, Call]:
    """Of a table, and of a result for each distinct key, only so many rows count."""
    distinct = len(torch.unique(keys))
    rows = [work[name] for name in ("rows", "grads") if name in work.batches]
    tables = [
        work[name][:distinct].clone()
        for name in ("table", "state", "m", "v")
        if name in work.batches
    ]
    whole = work.outputs if work.op == "segment_sum" else []
    whole += [work["inverse"]] if "inverse" in work.batches else []
    cut = [y[:distinct] for y in work.outputs if y.ndim and all(y is not x for x in whole)]
    return copies([keys, *rows, *tables], [*whole, *cut, *tables])


def contest(text: str) -> Contest:
    work = Workload(text)
    tensors = work.batches["ids" if work.op == "segment_sum" else "keys"]
    arrays, ours = [batch.numpy() for batch in tensors], list(map(for_rowjit, tensors))
    on_batch, latest = OPS[work.op](work), 0

    def batches_of(name: str) -> list[Any]:
        return ours if name == ROWJIT else tensors if name == ON_TENSORS else arrays

    def in_turn(call: Callable[[Any], Any], batches: list[Any]) -> Call:
        def on_next_batch() -> Any:
            nonlocal latest
            latest = (latest + 1) % len(batches)
            return call(batches[latest])

        return on_next_batch

    def on_first_batch(name: str) -> Any:
        if name in work.peers:
            return work.peers[name]()
        results = on_batch[name](batches_of(name)[0])
        if "count" not in work.batches:
            return results
        work.outputs[0].fill_(-1)  # The judge expects the padding that C++ gives.
        return *results, len(results[0])

    calls = {name: in_turn(call, batches_of(name)) for name, call in on_batch.items()}
    data = next((work[name] for name in ("rows", "grads") if name in work.batches), tensors[0])
    return Contest(
        data.numel(),
        lambda name: work.judge(lambda: on_first_batch(name), name == ROWJIT),
        calls | work.peers | _copies(work, tensors[0]),
        rows=len(data) if data.ndim == 2 else 0,
    )
