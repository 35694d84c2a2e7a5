"""An embedding table sharded by rows over torch.distributed, checked against one process.

    torchrun --nproc-per-node 2 examples/sharded_embedding.py

Of R ranks, rank r holds the rows r, r + R, r + 2R, ... and their optimizer's state. Each rank
has a batch of bags of its own. It asks the owners for each distinct id once, and sends each owner
one summed gradient for each. The same training then runs without deduplication, to count its bytes.

Copy `Exchange` and `ShardedTable`.
"""

import argparse
import math
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import rowjit

ENTRIES, WIDTH, BAGS, STEPS = 10_001, 32, 256, 10
LR, EPS = 0.05, 1e-3


class Exchange:
    """Tells the owners which ids this rank needs, and then moves a row for each id either way."""

    def __init__(self, ids: Tensor) -> None:
        self.rank, ranks = dist.get_rank(), dist.get_world_size()
        self.bytes_sent = 0
        owners = ids % ranks
        self.order = owners.argsort(stable=True)
        counts = owners.bincount(minlength=ranks)
        self.needed = counts.tolist()
        self.served = self._all_to_all(counts, [1] * ranks, [1] * ranks).tolist()
        self.local_ids = self.to_owners(ids // ranks)
        """The rows of this rank's shard that the ranks have asked for."""

    def to_owners(self, rows: Tensor) -> Tensor:
        return self._all_to_all(rows[self.order], self.needed, self.served)

    def from_owners(self, rows: Tensor) -> Tensor:
        by_owner = self._all_to_all(rows, self.served, self.needed)
        return torch.empty_like(by_owner).index_copy_(0, self.order, by_owner)

    def _all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        result = rows.new_empty((sum(received), *rows.shape[1:]))
        dist.all_to_all_single(result, rows, received, sent)
        self.bytes_sent += (sum(sent) - sent[self.rank]) * math.prod(rows.shape[1:]) * rows.itemsize
        return result


class ShardedTable:
    """Sums bags of rows, and trains with Adagrad. All ranks call `lookup` and `update` together."""

    def __init__(self, shard: Tensor) -> None:
        self.shard, self.state = shard, torch.zeros_like(shard)

    def lookup(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """`offsets` ends with the number of ids."""
        self.ids, self.offsets = ids, offsets
        requests, places = self.requests()
        self.exchange = Exchange(requests)
        rows = self.exchange.from_owners(self.shard[self.exchange.local_ids])
        pooled = F.embedding_bag(places, rows, offsets, mode="sum", include_last_offset=True)
        return pooled.requires_grad_()

    def update(self, dpooled: Tensor) -> None:
        grads = self.exchange.to_owners(self.gradients(dpooled))
        # Several ranks may name one row. The optimizer adds their gradients first.
        rowjit.sparse_adagrad(
            self.shard, self.state, self.exchange.local_ids, grads, lr=LR, eps=EPS
        )

    def requests(self) -> tuple[Tensor, Tensor]:
        """The ids to ask for, and the place of each id of the batch among them."""
        distinct = rowjit.unique(self.ids, return_counts=False, return_first=False)
        return distinct.values, distinct.inverse

    def gradients(self, dpooled: Tensor) -> Tensor:
        """One for each request: `dedup_sum` gives its keys in the order that `unique` does."""
        sums: Tensor = rowjit.dedup_sum(self.ids, dpooled, offsets=self.offsets).sums
        return sums


class WithoutDeduplication(ShardedTable):
    def requests(self) -> tuple[Tensor, Tensor]:
        return self.ids, torch.arange(len(self.ids))

    def gradients(self, dpooled: Tensor) -> Tensor:
        return dpooled.repeat_interleave(self.offsets.diff(), dim=0)


# The check. Each rank can draw the batches of all, and so work out the whole.


def first_table() -> Tensor:
    return 0.1 * torch.randn(ENTRIES, WIDTH, generator=torch.Generator().manual_seed(0))


def batches(rank: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Ids by Zipf's law, the offsets of bags of 0 to 40 ids, and a target for each bag."""
    generator = torch.Generator().manual_seed(1 + rank)
    for _ in range(STEPS):
        offsets = F.pad(torch.randint(41, (BAGS,), generator=generator).cumsum(0), (1, 0))
        ids = (ENTRIES ** torch.rand(int(offsets[-1]), generator=generator)).long() - 1
        yield ids, offsets, torch.randn(BAGS, WIDTH, generator=generator)


def backward_from(pooled: Tensor, target: Tensor) -> None:
    torch.autograd.backward(F.mse_loss(pooled, target, reduction="sum") / BAGS)


def train_in_one_process(ranks: int) -> Tensor:
    table = nn.EmbeddingBag(
        ENTRIES, WIDTH, mode="sum", include_last_offset=True, _weight=first_table()
    )
    optimizer = torch.optim.Adagrad(table.parameters(), lr=LR, eps=EPS)
    for parts in zip(*map(batches, range(ranks)), strict=True):
        optimizer.zero_grad()
        for ids, offsets, target in parts:
            backward_from(table(ids, offsets), target)
        optimizer.step()
    return table.weight.detach()


def train(table: ShardedTable) -> int:
    """Gives the bytes that all ranks together sent to other ranks."""
    sent = torch.zeros((), dtype=torch.int64)
    for ids, offsets, target in batches(dist.get_rank()):
        pooled = table.lookup(ids, offsets)
        backward_from(pooled, target)
        assert pooled.grad is not None
        table.update(pooled.grad)
        sent += table.exchange.bytes_sent
    dist.all_reduce(sent)
    return int(sent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rendezvous", default="env://", help="as for init_process_group")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", parser.parse_args().rendezvous, rank=rank, world_size=ranks)
    wanted = train_in_one_process(ranks)[rank::ranks]
    for name, kind in ("with", ShardedTable), ("without", WithoutDeduplication):
        table = kind(first_table()[rank::ranks].clone())
        sent = train(table)
        torch.testing.assert_close(table.shard, wanted, rtol=1e-4, atol=1e-5)
        if rank == 0:
            print(f"{name} deduplication: {sent:,} bytes exchanged in {STEPS} steps")
    print(f"rank {rank}: its {len(wanted)} rows match one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
