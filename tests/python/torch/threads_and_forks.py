"""Run by test_torch_processes.py, since it needs a process in which no thread has started."""

import os
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import rowjit
import rowjit.torch as R

SHAPE = (2048, 1024)  # Large enough to be shared among threads.


def nanoseconds_by_thread() -> dict[str, int]:
    tasks = Path("/proc/self/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) for task in tasks}


def check_the_pool(x: Tensor) -> None:
    def busy_threads() -> int:
        before = nanoseconds_by_thread()
        for _ in range(20):
            R.softmax(x, -1)
        after = nanoseconds_by_thread()
        assert after.keys() == before.keys(), "a thread was started"
        spent = [after[thread] - before[thread] for thread in after]
        return sum(time > 0.05 * sum(spent) for time in spent)

    torch.set_num_threads(2)
    F.softmax(x, -1)
    # On a crowded machine one thread may take all the work for a while.
    assert any(busy_threads() == 2 for _ in range(50))
    torch.set_num_threads(1)
    assert busy_threads() == 1


class Normalized(torch.utils.data.Dataset[tuple[Tensor, int, int]]):
    def __init__(self, x: Tensor) -> None:
        self.x = x

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        """Each width needs a kernel that the parent never had."""
        compiles, width = rowjit.stats()["compiles"], SHAPE[1] >> index
        y = R.layer_norm(self.x.view(-1, width), (width,))
        return y[-2:].clone(), os.getpid(), int(rowjit.stats()["compiles"] - compiles)


def check_forked_workers(x: Tensor) -> None:
    torch.set_num_threads(2)
    R.softmax(x, -1)
    rowjit.softmax(x.numpy())  # This one starts rowjit's own threads.
    loader = torch.utils.data.DataLoader(
        Normalized(x), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    results = list(loader)
    assert len(results) == 4
    for y, process, compiles in results:
        assert process != os.getpid()
        assert compiles > 0
        torch.testing.assert_close(y, F.layer_norm(x.view(-1, y.shape[1])[-2:], y.shape[1:]))


if __name__ == "__main__":
    assert "transformers" not in sys.modules
    data = torch.randn(SHAPE)
    check_the_pool(data)
    check_forked_workers(data)
    R.softmax(torch.zeros(2, device="meta"), 0)
