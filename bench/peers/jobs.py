"""A whole job, unpatched, patched and under torch.compile.

Each contender has a new process, so that its peak memory and its first result are its own. They
then take turns, and those that wait are idle.
"""

import contextlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from .contest import ROWJIT, Effort, require_vector_code
from .steps import resident_megabytes
from .workloads import COMPILED, UNPATCHED, WORKLOADS, Workload

SECONDS, TURN_SECONDS = 50, 0.3
"""The least time of all the rounds of a job, and of one contender's turn."""


class _Contender:
    """It lives in its process."""

    workload: Workload
    before: float

    @classmethod
    def start(cls, request: dict[str, Any], name: str, cache: str) -> float:
        """The seconds from a loaded model to its first result, with no kernel stored anywhere."""
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "ROWJIT_CACHE_DIR": "off"}
        torch.set_num_threads(request.get("threads", 1))
        import transformers  # It takes seconds, which the other contests need not wait.

        import rowjit.transformers  # noqa: F401

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        cls.before = resident_megabytes("VmRSS")
        cls.workload = WORKLOADS[request["workload"]](request)
        start = time.perf_counter()
        if name == COMPILED:
            require_vector_code()
        cls.workload.start(name)
        cls.workload.run()
        return time.perf_counter() - start

    @classmethod
    def seconds(cls) -> float:
        """After a run that is not timed: the others have had the caches and the free pages."""
        cls.workload.run()
        start, runs = time.perf_counter(), 0
        while time.perf_counter() < start + TURN_SECONDS:
            cls.workload.run()
            runs += 1
        return (time.perf_counter() - start) / (runs * cls.workload.units)

    @classmethod
    def finish(cls) -> tuple[float, Any]:
        """Its peak in GB, and its result."""
        return (resident_megabytes("VmHWM") - cls.before) / 1e3, cls.workload.evidence()

    @classmethod
    def judge(cls, evidence: Any, name: str) -> dict[str, Any]:
        return cls.workload.judge(evidence, name)


def hold(request: dict[str, Any], effort: Effort) -> dict[str, Any]:
    names = [UNPATCHED, ROWJIT, *[COMPILED] * effort.compiled]
    rounds = 1 if request["quick"] else request["rounds"]
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}

        def ask(name: str, *call: Any) -> Any:
            return processes[name].submit(*call).result()

        first = {name: ask(name, _Contender.start, request, name, cache) for name in names}
        samples: dict[str, list[float]] = {name: [] for name in names}
        end, order = time.perf_counter() + SECONDS * effort.seconds, random.Random(1)
        while len(samples[ROWJIT]) < rounds or time.perf_counter() < end:
            for name in order.sample(names, len(names)):
                samples[name].append(ask(name, _Contender.seconds))
        ends = {name: ask(name, _Contender.finish) for name in names}
        verdicts = {name: ask(UNPATCHED, _Contender.judge, ends[name][1], name) for name in names}

    def gain(name: str) -> float:
        return statistics.median(
            a / b for a, b in zip(samples[UNPATCHED], samples[name], strict=True)
        )

    seconds = {name: statistics.median(samples[name]) for name in names}
    figures = {"gain": gain(ROWJIT), "unpatched ms": 1e3 * seconds[UNPATCHED]}
    if effort.compiled:
        figures["compiled gain"] = gain(COMPILED)
    for name, word in zip(names, ("unpatched ", "", "compiled "), strict=False):
        figures |= {f"{word}GB": ends[name][0], f"{word}first s": first[name]}
    contenders = {name: {"seconds": seconds[name]} | verdicts[name] for name in names}
    return {"elements": 1, "contenders": contenders, "figures": figures}
