"""One problem, timed for every contender in turn, with each result checked."""

import math
import random
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
    error_of: Callable[[str, Call], float]
    """Runs a contender once, and gives its largest relative error against f64."""
    tolerance: float = 1e-4
    calls: dict[str, Call] = field(default_factory=dict)
    rows: int = 0
    """Of each call, if enough of them earn rowjit an exact kernel."""


@dataclass
class Result:
    ns_per_element: dict[str, float]
    errors: dict[str, float]
    wrong: list[str]

    @property
    def fastest_peer(self) -> str:
        """Of those that are right, if any is."""
        peers = set(self.ns_per_element) - {ROWJIT, COPY}
        return min(peers, key=lambda name: (name in self.wrong, self.ns_per_element[name]))

    @property
    def ratio(self) -> float:
        return self.ns_per_element[self.fastest_peer] / self.ns_per_element[ROWJIT]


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


def largest_error(
    results: Sequence[Any], expected: Sequence[torch.Tensor], terms: torch.Tensor | None = None
) -> float:
    """Relative to each value, or to the typical one where that is larger.

    If the first result is a difference, `terms` is the size of what may cancel in it.
    """
    errors: list[float] = []
    for result, right in zip(results, expected, strict=True):
        actual = result if torch.is_tensor(result) else torch.from_numpy(result.astype(float))
        typical = float(right.norm() / right.numel() ** 0.5) or 1
        scale = right.abs().clamp_min_(typical)
        if terms is not None and not errors:
            scale.clamp_min_(terms)
        errors.append(float((actual.reshape(right.shape) - right).abs_().div_(scale).max()))
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def checked(contest: Contest) -> tuple[dict[str, float], list[str]]:
    """Each contender's error, and those that are wrong."""
    calls = contest.calls
    errors = {name: contest.error_of(name, call) for name, call in calls.items() if name != COPY}
    return errors, [name for name, error in errors.items() if error > contest.tolerance]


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


def hold(contest: Contest, effort: Effort) -> Result:
    """Medians of shuffled rounds, so that a change in the machine's speed reaches all alike."""
    _warm_up(contest)
    calls = contest.calls
    errors, wrong = checked(contest)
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
        times[name] = statistics.median(seconds) * 1e9 / contest.elements
    return Result(times, errors, wrong)
