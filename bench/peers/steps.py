"""A training step of an EmbeddingBag: the lookup, a logistic loss, the backward, the update."""

import functools
import itertools
import math
import multiprocessing
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import rowjit
import rowjit.torch

from .contest import ROWJIT, Contest, Effort, answer, time_in_turns

BATCHES = 4
"""They take turns, so that the branch predictor cannot learn the ids."""
# With a smaller eps, a step would magnify the rounding of a sum near 0, and could not be checked.
LR, EPS, BETAS = 0.01, 1e-3, (0.9, 0.999)
CHECKED_STEPS, TOLERANCE = 2, 1e-3


class Batch(NamedTuple):
    ids: Tensor
    offsets: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Problem:
    entries: int
    width: int
    bags: int
    bag_size: int
    optimizer: str
    """SGD, Adagrad, row-wise Adagrad or SparseAdam."""
    uniform: bool
    """Otherwise the ids follow Zipf's law, with an exponent of 1."""

    def fill(self, table: Tensor) -> Tensor:
        return table.uniform_(-0.1, 0.1, generator=_seeded(0))

    def first_table(self) -> Tensor:
        return self.fill(torch.empty(self.entries, self.width))

    def batch(self, seed: int) -> Batch:
        count, generator = self.bags * self.bag_size, _seeded(seed + 1)
        shares = torch.rand(count, dtype=torch.float64, generator=generator)
        ranks = (shares * self.entries if self.uniform else self.entries**shares).long()
        ids = ranks * 2_654_435_761 % self.entries  # A prime, so that ranks stay apart.
        labels = torch.randint(2, (self.bags,), generator=generator).float()
        return Batch(ids, torch.arange(0, count + 1, self.bag_size), labels)


class Trainer(NamedTuple):
    table: Tensor
    step: Callable[[Batch], object]


Make = Callable[[Problem], Trainer]


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


@functools.cache
def _head(width: int) -> Tensor:
    return torch.linspace(-1, 1, width) / math.sqrt(width)


def backward_from(pooled: Tensor, batch: Batch) -> None:
    logits = pooled @ _head(pooled.shape[1])
    loss = F.binary_cross_entropy_with_logits(logits, batch.labels, reduction="sum")
    torch.autograd.backward(loss)


def bag_of(problem: Problem) -> nn.EmbeddingBag:
    return nn.EmbeddingBag(
        problem.entries,
        problem.width,
        mode="sum",
        sparse=True,
        include_last_offset=True,
        _weight=problem.first_table(),
    )


def with_modules(problem: Problem, model: nn.EmbeddingBag, patched: bool) -> Trainer:
    home: Any = rowjit.torch if patched else torch.optim
    if patched:
        rowjit.torch.patch(model)
    optimizers: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "SGD": torch.optim.SGD,
        "Adagrad": functools.partial(home.Adagrad, eps=EPS),
        "row-wise Adagrad": functools.partial(home.Adagrad, eps=EPS, rowwise=True),
        "SparseAdam": functools.partial(home.SparseAdam, eps=EPS, betas=BETAS),
    }
    optimizer = optimizers[problem.optimizer](model.parameters(), lr=LR)

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        backward_from(model(batch.ids, batch.offsets), batch)
        optimizer.step()

    return Trainer(model.weight.detach(), step)


def pytorch(problem: Problem) -> Trainer:
    warnings.filterwarnings("ignore", "Sparse invariant checks")  # From its own Adagrad.
    return with_modules(problem, bag_of(problem), patched=False)


def drop_in(problem: Problem) -> Trainer:
    return with_modules(problem, bag_of(problem), patched=True)


def fused(problem: Problem) -> Trainer:
    table, steps = problem.first_table(), itertools.count(1)
    update: Callable[..., None]
    if problem.optimizer == "SGD":
        update = functools.partial(rowjit.sparse_sgd, table)
    elif problem.optimizer == "SparseAdam":
        m, v = torch.zeros_like(table), torch.zeros_like(table)

        def update(*batch: Tensor, **options: Any) -> None:
            rowjit.sparse_adam(table, m, v, *batch, step=next(steps), eps=EPS, **options)
    else:
        sums = torch.zeros(table.shape if problem.optimizer == "Adagrad" else len(table))
        update = functools.partial(rowjit.sparse_adagrad, table, sums, eps=EPS)

    def step(batch: Batch) -> None:
        ids, offsets = batch.ids, batch.offsets
        pooled = F.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)
        backward_from(pooled.requires_grad_(), batch)
        assert pooled.grad is not None
        update(ids, pooled.grad, offsets=offsets, lr=LR)

    return Trainer(table, step)


ROUTES = {"drop-in": drop_in, "fused": fused}


@functools.lru_cache(1)
def _exact_change(problem: Problem) -> tuple[Tensor, Tensor]:
    """The rows that the checked batches name, and how far their steps move them, in f64."""
    batches = [problem.batch(seed) for seed in range(CHECKED_STEPS)]
    keys, positions = torch.unique(torch.cat([batch.ids for batch in batches]), return_inverse=True)
    first, head = problem.first_table()[keys].double(), _head(problem.width).double()
    rows, m, v = first.clone(), torch.zeros_like(first), torch.zeros_like(first)
    for step, (batch, ids) in enumerate(
        zip(batches, positions.chunk(len(batches)), strict=True), 1
    ):
        logits = (rows @ head)[ids].view(problem.bags, -1).sum(1)
        slopes = (logits.sigmoid() - batch.labels).repeat_interleave(problem.bag_size)
        g = torch.bincount(ids, slopes, len(keys))[:, None] * head
        if problem.optimizer == "SGD":
            rows -= LR * g
        elif problem.optimizer == "SparseAdam":
            named = torch.bincount(ids, minlength=len(keys))[:, None] > 0
            m += named * (1 - BETAS[0]) * (g - m)
            v += named * (1 - BETAS[1]) * (g * g - v)
            rate = LR * math.sqrt(1 - BETAS[1] ** step) / (1 - BETAS[0] ** step)
            rows -= named * rate * m / (v.sqrt() + EPS)
        else:
            v += g * g if problem.optimizer == "Adagrad" else (g * g).mean(1, keepdim=True)
            rows -= LR * g / (v.sqrt() + EPS)
    return keys, rows - first


def verdict(problem: Problem, trainer: Trainer) -> dict[str, Any]:
    """It takes a new trainer's first steps."""
    keys, exact = _exact_change(problem)
    first = trainer.table[keys]
    for seed in range(CHECKED_STEPS):
        trainer.step(problem.batch(seed))
    error = float((trainer.table[keys] - first - exact).abs().max() / exact.abs().max())
    return {"error": error if math.isfinite(error) else None, "right": error < TOLERANCE}


def resident_megabytes(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def _peak_megabytes(make: Make, problem: Problem) -> float:
    """What the table, its state and its steps add to a process that has loaded all their code."""
    torch.set_num_threads(1)
    tiny = replace(problem, entries=100, bags=4)
    make(tiny).step(tiny.batch(0))
    before = resident_megabytes("VmRSS")
    trainer = make(problem)
    for seed in range(BATCHES):
        trainer.step(problem.batch(seed))
    return resident_megabytes("VmHWM") - before


@functools.cache
def _peak_in_a_new_process(make: Make, problem: Problem) -> float:
    context = multiprocessing.get_context("forkserver")
    # Each takes seconds to import. An optimizer needs Dynamo, and a missing module is passed over.
    context.set_forkserver_preload([__name__, "torch._dynamo", "fbgemm_gpu"])
    with ProcessPoolExecutor(1, context) as child:
        return child.submit(_peak_megabytes, make, problem).result()


def hold(request: dict[str, Any], effort: Effort, peer: str, make_peer: Make) -> dict[str, Any]:
    problem = Problem(**request["problem"])
    makers = {ROWJIT: ROUTES[request["route"]], peer: make_peer}
    ours, theirs = (_peak_in_a_new_process(make, problem) for make in makers.values())
    batches = [problem.batch(seed) for seed in range(BATCHES)]
    trainers = {name: make(problem) for name, make in makers.items()}
    verdicts = {name: verdict(problem, trainer) for name, trainer in trainers.items()}

    def in_turns(trainer: Trainer) -> Callable[[], object]:
        turns = itertools.cycle(batches)
        return lambda: trainer.step(next(turns))

    calls = {name: in_turns(trainer) for name, trainer in trainers.items()}
    seconds = time_in_turns(calls, effort)
    contest = Contest(len(batches[0].ids) * problem.width, verdicts.__getitem__, calls)
    figures = {"ms": 1e3 * seconds[ROWJIT], "MB": ours, "memory": ours / theirs}
    return answer(contest, seconds) | {"figures": figures}
