"""Three recipes for rowjit under torch.distributed, each checked against PyTorch in one process.

    torchrun --nproc-per-node 2 examples/distributed.py

For ranks that share one store, and never compile:

    ROWJIT_RECORD=run.txt torchrun --nproc-per-node 1 examples/distributed.py
    rowjit warm run.txt --any-cols --dir store
    ROWJIT_JIT=cache-only ROWJIT_CACHE_DIR=store torchrun --nproc-per-node 2 examples/distributed.py

Copy `sharded_cross_entropy` and `gather_embedding_gradient`. DistributedDataParallel needs only
`patch`.
"""

import argparse
import copy
import os
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import rowjit
import rowjit.torch
from rowjit import ir


def gather(tensor: Tensor) -> Tensor:
    """Every rank's tensor, along a new first axis."""
    gathered = tensor.new_empty((dist.get_world_size(), *tensor.shape))
    dist.all_gather(list(gathered.unbind()), tensor)
    return gathered


# A cross-entropy whose classes are split across the ranks.


@rowjit.op(flush_subnormals=True)
def shard_sums(x: ir.Element) -> dict[str, ir.Value]:
    top, total = ir.exp_sum(x)
    return {"top": top, "total": total, "shifts": ir.sum(x - top)}


@rowjit.op(flush_subnormals=True)
def shard_gradient(x: ir.Element, top: ir.Row, share: ir.Row, spread: ir.Row) -> ir.Value:
    return ir.select(share == 0, 0, ir.exp(x - top) * share - spread)


class ShardedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        target: Tensor,
        first_class: int,
        ignore_index: int,
        smoothing: float,
    ) -> Tensor:
        width = logits.shape[1]
        counts = (target != ignore_index)[:, None]
        column = (target - first_class)[:, None]
        is_here = counts & (column >= 0) & (column < width)
        column = column.clamp(0, width - 1)
        sums = shard_sums(logits)
        picked = logits.gather(1, column).to(sums[0].dtype)
        own = (*sums, picked.where(is_here, 0), torch.full_like(picked, width))
        tops, totals, shifts, picks, widths = gather(torch.stack(own)).unbind(1)

        # A shard that has only -inf in a row has a total of 0, and no maximum.
        maxima = tops.where(totals != 0, -torch.inf)
        top = maxima.amax(0)
        total = (totals * (maxima - top).exp()).sum(0)
        classes = widths.sum(0)
        losses = total.log() - (1 - smoothing) * (picks.sum(0) - top)
        if smoothing:
            losses -= smoothing * (shifts + widths * (tops - top)).sum(0) / classes

        ctx.save_for_backward(logits, counts, column, is_here, picked, top, total, classes)
        ctx.smoothing = smoothing
        return losses.where(counts, 0).sum() / counts.sum().clamp(min=1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
        logits, counts, column, is_here, picked, top, total, classes = ctx.saved_tensors
        scale = dloss / counts.sum().clamp(min=1)
        share, spread = (scale / total).where(counts, 0), scale * ctx.smoothing / classes
        dlogits = shard_gradient(logits, top, share, spread)
        # Computed anew, so that a 16-bit gradient is rounded once, after the terms cancel.
        at_target = (picked - top).exp() * share - spread - scale * (1 - ctx.smoothing)
        at_target = at_target.to(logits.dtype).where(is_here, dlogits.gather(1, column))
        return dlogits.scatter_(1, column, at_target), None, None, None, None


def sharded_cross_entropy(
    logits: Tensor,
    target: Tensor,
    first_class: int,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The mean loss, where this rank has `logits[rows, width]` for the classes from `first_class`.

    Every rank has all the targets, and gets the same loss. Five numbers a row are exchanged, and
    nothing for the gradient. Targets are not checked.
    """
    apply: Any = ShardedCrossEntropy.apply
    loss: Tensor = apply(logits, target, first_class, ignore_index, label_smoothing)
    return loss


# Embedding gradients, with one row for each distinct key on the wire.


def gather_embedding_gradient(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Keys and rows, the same on every rank, that add up to the mean of the ranks' sparse `grad`s.

    Keys of -1 are padding, which rowjit's optimizers skip.
    """
    keys, sums, count = rowjit.dedup_sum(grad._indices()[0], grad._values(), key_bound=len(grad))
    padding = int(gather(count.reshape(1)).max()) - len(keys)
    keys = F.pad(keys, (0, padding), value=-1)
    sums = F.pad(sums / dist.get_world_size(), (0, 0, 0, padding))
    return gather(keys), gather(sums)


# The checks. All ranks have the same seed, so each can also work out the whole.


def mine(tensor: Tensor, dim: int = 0) -> Tensor:
    return tensor.tensor_split(dist.get_world_size(), dim)[dist.get_rank()]


def check_data_parallel() -> str:
    whole = nn.Sequential(
        nn.EmbeddingBag(100, 16, sparse=True),
        nn.Linear(16, 48),
        nn.LayerNorm(48),
        nn.GELU(),
        nn.RMSNorm(48),
        nn.Linear(48, 10),
    )
    shared = nn.parallel.DistributedDataParallel(rowjit.torch.patch(copy.deepcopy(whole)))
    optimizer = torch.optim.SGD([*whole.parameters(), *shared.parameters()], lr=0.1)
    rows = 16 * dist.get_world_size()
    for _ in range(20):
        x, target = torch.randint(100, (rows, 5)), torch.randint(10, (rows,))
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(whole(x), target))
        torch.autograd.backward(rowjit.torch.cross_entropy(shared(mine(x)), mine(target)))
        optimizer.step()
    torch.testing.assert_close(shared.module.state_dict(), whole.state_dict())
    return "the weights match after 20 steps"


def check_sharded_loss() -> str:
    rows, classes = 64, 1001
    for smoothing in (0.0, 0.1):
        logits, target = 4 * torch.randn(rows, classes) - 200, torch.randint(classes, (rows,))
        target[::7] = -100
        if not smoothing:  # A row in which all but the last class are ruled out.
            logits[1, :-1], target[1] = -torch.inf, classes - 1
        shard = mine(logits, dim=1).clone().requires_grad_()
        first_class = int(mine(torch.arange(classes))[0])
        loss = sharded_cross_entropy(shard, target, first_class, label_smoothing=smoothing)
        whole = F.cross_entropy(logits.requires_grad_(), target, label_smoothing=smoothing)
        dshard, dlogits = torch.autograd.grad(3 * (loss + whole), (shard, logits))
        torch.testing.assert_close(loss, whole)
        torch.testing.assert_close(dshard, mine(dlogits, dim=1), rtol=1e-5, atol=1e-8)
    return "the loss and its gradient match"


def check_embedding() -> str:
    entries, width, lookups = 1000, 32, 512 * dist.get_world_size()
    whole = nn.Embedding(entries, width, sparse=True)
    optimizer: torch.optim.Optimizer = torch.optim.SparseAdam(whole.parameters(), lr=0.01, eps=1e-6)
    own = copy.deepcopy(whole)
    m, v = torch.zeros(2, entries, width)
    sent = 0
    for step in range(1, 11):
        ids = torch.multinomial(1 / torch.arange(1, entries + 1), lookups, replacement=True)
        wanted = torch.randn(lookups, width)
        whole.zero_grad()
        torch.autograd.backward(F.mse_loss(whole(ids), wanted))
        optimizer.step()

        (grad,) = torch.autograd.grad(F.mse_loss(own(mine(ids)), mine(wanted)), own.weight)
        keys, rows = gather_embedding_gradient(grad)
        rowjit.sparse_adam(own.weight.detach(), m, v, keys, rows, step=step, lr=0.01, eps=1e-6)
        sent += keys.numel()
    torch.testing.assert_close(own.weight, whole.weight)
    return f"the table matches after 10 steps, with {sent} rows sent in place of {10 * lookups}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rendezvous", default="env://", help="as for init_process_group")
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", parser.parse_args().rendezvous, rank=rank, world_size=size)
    torch.manual_seed(0)
    print(f"rank {rank}: data parallel: {check_data_parallel()}")
    print(f"rank {rank}: sharded loss: {check_sharded_loss()}")
    print(f"rank {rank}: embedding: {check_embedding()}")
    stats = rowjit.stats()
    print(f"rank {rank}: {stats['compiles']} compiles, {stats['disk_hits']} kernels from the store")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
