"""One problem, timed for every contender in turn, with each result checked."""

import math
import random
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

Call = Callable[[], Any]
ROWJIT, COPY = "rowjit", "copy"


@dataclass(frozen=True)
class Effort:
    seconds: float
    """For all the contenders of a problem."""
    rounds: int
    compiled: bool
    """Whether torch.compile takes part, which needs seconds for each problem."""


@dataclass
class Contest:
    elements: int
    judge: Callable[[str], dict[str, Any]]
    """Runs the contender of that name once, and gives its "error" and whether it is "right"."""
    calls: dict[str, Call]
    rows: int = 0
    """Of each call, if enough of them earn rowjit an exact kernel."""


def as_numpy(tensor: torch.Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def for_rowjit(tensor: torch.Tensor) -> Any:
    """With several threads, a tensor puts rowjit on the pool that PyTorch and oneDNN use."""
    return tensor if torch.get_num_threads() > 1 else as_numpy(tensor)


def copier(to: torch.Tensor, source: torch.Tensor) -> Call:
    """The C library's copy, or with several threads PyTorch's."""
    if torch.get_num_threads() > 1:
        return partial(to.copy_, source)
    return partial(np.copyto, to.view(torch.uint8).numpy(), source.view(torch.uint8).numpy())


def answer(contest: Contest, seconds: dict[str, float]) -> dict[str, Any]:
    """The times of a call, with the verdict on each contender."""
    contenders = {
        name: {"seconds": time} | ({} if name == COPY else contest.judge(name))
        for name, time in seconds.items()
    }
    return {"elements": contest.elements, "contenders": contenders}


def _warm_up(contest: Contest) -> None:
    end = time.perf_counter() + 0.5
    for _ in range(60_000 // contest.rows + 1 if contest.rows else 0):
        contest.calls[ROWJIT]()
        if time.perf_counter() > end:
            break


def _time(timer: timeit.Timer, repeats: int) -> tuple[float, float]:
    """A call's seconds, and the share of them for which other threads of the process ran."""
    others = time.process_time() - time.thread_time()
    seconds = timer.timeit(repeats)
    return seconds / repeats, (time.process_time() - time.thread_time() - others) / seconds


def hold(contest: Contest, effort: Effort) -> dict[str, Any]:
    """Medians of shuffled rounds, so that a change in the machine's speed reaches all alike."""
    _warm_up(contest)
    calls = contest.calls
    for call in calls.values():
        call()  # torch.compile compiles in its first.
    threaded = torch.get_num_threads() > 1
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    sample = 0.005 if threaded else 0.001
    repeats = {name: math.ceil(sample / min(timer.repeat(2, 1))) for name, timer in timers.items()}
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    order, shuffle = list(calls), random.Random(1).shuffle
    end = time.perf_counter() + effort.seconds
    while len(samples[ROWJIT]) < effort.rounds or time.perf_counter() < end:
        shuffle(order)
        for name in order:
            if threaded:
                time.sleep(0.02)  # For another pool's threads to go idle.
            calls[name]()  # So each meets the caches as it leaves them.
            samples[name].append(_time(timers[name], repeats[name]))
    times = {}
    for name, pairs in samples.items():
        seconds, elsewhere = zip(*pairs, strict=True)
        if not threaded and statistics.mean(elsewhere) > 0.25:
            raise RuntimeError(f"{name} ran on more than one thread")
        times[name] = statistics.median(seconds)
    return answer(contest, times)
