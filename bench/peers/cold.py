"""Times first calls. Python cannot empty the kernel cache, so each round is in a new process."""

import multiprocessing
import os
import random
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch

import rowjit

from .contest import Contest, Effort, Result, checked

Make = Callable[[Effort], Contest]


def _round(make: Make, effort: Effort, seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    contest = make(effort)
    order = random.Random(seed).sample(list(contest.calls), len(contest.calls))
    before = rowjit.stats()
    seconds = {name: timeit.timeit(contest.calls[name], number=1) for name in order}
    after = rowjit.stats()
    if before["entries"] or after["disk_hits"] or not after["compiles"]:
        raise RuntimeError(f"the cache was not cold: it went from {before} to {after}")
    return {name: time * 1e9 / contest.elements for name, time in seconds.items()}


def hold(make: Make, effort: Effort) -> Result:
    """Medians of shuffled rounds, on one thread and with no disk store."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.cases"])
    rounds = []
    for seed in range(3 * effort.rounds):
        with ProcessPoolExecutor(1, context, os.putenv, ("ROWJIT_CACHE_DIR", "off")) as child:
            rounds.append(child.submit(_round, make, effort, seed).result())
    times = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    return Result(times, *checked(make(effort)))
