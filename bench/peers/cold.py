"""Times first calls. Python cannot empty the kernel cache, so each round is in a new process."""

import multiprocessing
import os
import random
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

import rowjit

from .contest import Contest, Effort, answer

Make = Callable[[], Contest]


def _round(make: Make, seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    contest = make()
    order = random.Random(seed).sample(list(contest.calls), len(contest.calls))
    before = rowjit.stats()
    seconds = {name: timeit.timeit(contest.calls[name], number=1) for name in order}
    after = rowjit.stats()
    if before["entries"] or after["disk_hits"] or not after["compiles"]:
        raise RuntimeError(f"the cache was not cold: it went from {before} to {after}")
    return seconds


def hold(make: Make, effort: Effort) -> dict[str, Any]:
    """Medians of shuffled rounds, on one thread and with no disk store."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.calls"])
    rounds = []
    for seed in range(3 * effort.rounds):
        with ProcessPoolExecutor(1, context, os.putenv, ("ROWJIT_CACHE_DIR", "off")) as child:
            rounds.append(child.submit(_round, make, seed).result())
    times = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    return answer(make(), times)
