"""One problem, timed for every contender in turn, with each result checked."""

import math
import random
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import torch

Call = Callable[[], Any]
ROWJIT, COPY = "rowjit", "copy"
COPIES = COPY, "copy past the cache"
FAR_BEHIND = 4
"""A peer that takes this many times as long as rowjit and as the fastest peer gets one round."""


@dataclass(frozen=True)
class Effort:
    seconds: float
    """For all the contenders of a problem."""
    rounds: int
    compiled: bool
    """Whether torch.compile takes part, which needs seconds for each problem."""
    warm_up_seconds: float = 0.5


FULL, QUICK = Effort(1.0, 7, compiled=True), Effort(0.1, 3, compiled=False)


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


def require_vector_code() -> None:
    """Inductor's scalar code would be up to 8 times slower."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa  # It takes seconds to import.

    if not pick_vec_isa():
        raise RuntimeError(
            "Inductor has fallen back to scalar code: check that its C++ compiler works with "
            "this Python, and that ATEN_CPU_CAPABILITY is not set"
        )


def compiled(formula: Callable[..., Any]) -> Callable[..., Any]:
    """For the shapes of its first call."""
    require_vector_code()
    torch.compiler.reset()
    return torch.compile(lambda *xs: formula(*xs), dynamic=False, fullgraph=True)


def answer(contest: Contest, seconds: dict[str, float]) -> dict[str, Any]:
    """The times of a call, with the verdict on each contender. Of the copies, the faster counts."""
    contenders = {
        name: {"seconds": time} | contest.judge(name)
        for name, time in seconds.items()
        if name not in COPIES
    }
    if copies := [time for name, time in seconds.items() if name in COPIES]:
        contenders[COPY] = {"seconds": min(copies)}
    return {"elements": contest.elements, "contenders": contenders}


def warm_up(contest: Contest, effort: Effort) -> None:
    """Until rowjit has its exact kernel."""
    end = time.perf_counter() + effort.warm_up_seconds
    for _ in range(60_000 // contest.rows + 1 if contest.rows else 0):
        contest.calls[ROWJIT]()
        if time.perf_counter() > end:
            break


def _time(timer: timeit.Timer, repeats: int) -> tuple[float, float]:
    """A call's seconds, and the share of them for which other threads of the process ran."""
    others = time.process_time() - time.thread_time()
    seconds = timer.timeit(repeats)
    return seconds / repeats, (time.process_time() - time.thread_time() - others) / seconds


def time_in_turns(calls: dict[str, Call], effort: Effort) -> dict[str, float]:
    """Medians of shuffled rounds, so that a change in the machine's speed reaches all alike."""
    for call in calls.values():
        call()  # torch.compile compiles in its first.
    threaded = torch.get_num_threads() > 1
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    sample = 0.005 if threaded else 0.001
    first = {name: min(timer.repeat(2, 1)) for name, timer in timers.items()}
    repeats = {name: math.ceil(sample / seconds) for name, seconds in first.items()}
    peers = calls.keys() - {ROWJIT, *COPIES}
    limit = FAR_BEHIND * max(first[ROWJIT], min((first[name] for name in peers), default=0))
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
        order = [x for x in order if x not in peers or min(first[x], samples[x][0][0]) < limit]
    times = {}
    for name, pairs in samples.items():
        seconds, elsewhere = zip(*pairs, strict=True)
        # One sample may have met some library's housekeeping.
        if not threaded and statistics.mean(sorted(elsewhere)[:-1] or elsewhere) > 0.25:
            raise RuntimeError(f"{name} ran on more than one thread")
        times[name] = statistics.median(seconds)
    return times


def hold(contest: Contest, effort: Effort) -> dict[str, Any]:
    warm_up(contest, effort)
    return answer(contest, time_in_turns(contest.calls, effort))
