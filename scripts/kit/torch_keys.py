"""What a user of eager PyTorch would write for rowjit's ops on keys."""

import importlib
import math
from collections.abc import Callable
from typing import Any

from runner.job import Case

torch: Any = importlib.import_module("torch")

OPTIMIZERS = {"sparse_sgd": "SGD", "sparse_adagrad": "Adagrad", "sparse_adam": "SparseAdam"}


def entries_of(case: Case) -> int:
    return int(case.words[case.words.index("of") + 1]) if "of" in case.words else 2**62


def draw_keys(case: Case, device: str) -> Any:
    """From the benchmark's distribution, but not the same keys."""
    count, bound, ids = case.shape[0], entries_of(case), case.words[-1]
    if ids == "i*2^32":
        return torch.arange(count, device=device) << 32
    uniform = torch.rand(count, dtype=torch.float64, device=device)
    if ids == "zipf":
        return (uniform * math.log1p(bound)).exp().long() * 2654435761 % bound
    keys = torch.randint(bound, (count,), device=device)
    return torch.where(uniform < 0.5, keys[0], keys) if ids == "half" else keys


def make_call(case: Case, device: str) -> Callable[[], Any]:
    op, keys = case.op, draw_keys(case, device)
    if op == "unique":
        return lambda: torch.unique(keys, sorted=False, return_inverse=True)[1]
    rows = torch.randn(case.shape, device=device)

    def dedup_sum() -> Any:
        values, inverse = torch.unique(keys, sorted=False, return_inverse=True)
        return rows.new_zeros(len(values), case.shape[1]).index_add_(0, inverse, rows)

    if op == "dedup_sum":
        return dedup_sum
    table = rows.new_zeros(entries_of(case), case.shape[1])
    if op == "segment_sum":
        return lambda: table.zero_().index_add_(0, keys, rows)
    optimizer = getattr(torch.optim, OPTIMIZERS[op])([table.requires_grad_()], lr=0.125)

    def step() -> Any:
        # As the backward of an Embedding with sparse=True leaves it.
        table.grad = torch.sparse_coo_tensor(keys[None], rows, table.shape, check_invariants=False)
        optimizer.step()
        return table

    return step
