"""Sends each request of bench/runner to its contest."""

import os
from typing import Any

import faiss
import numpy as np
import pandas
import torch

import rowjit

from . import (
    calls,
    cold,
    cookbook,
    fused,
    jobs,
    keys,
    native,
    neighbours,
    onnx_runtime,
    rows,
    sampling,
    steps,
)
from .contest import FULL, QUICK, Effort, hold
from .serve import serve

# Without torch.compile, which would take half an hour over the shapes of the sweep.
BRIEF = Effort(0.15, 5, compiled=False)
GLANCE = Effort(0.05, 5, compiled=False, warm_up_seconds=0.05)


def measure(request: dict[str, Any]) -> dict[str, Any]:
    kind = request.get("kind")
    effort = BRIEF if kind == "brief" else QUICK if request["quick"] else FULL
    if kind == "cold":
        return cold.hold(calls.stream, effort)
    if kind == "random shapes":
        return hold(calls.stream(), effort)
    if kind == "small":
        return hold(calls.small(request["call"]), effort)
    if kind == "recipe":
        return hold(cookbook.contest(request, effort), effort)
    if kind == "fused":
        return fused.hold(request, effort)
    if kind in ("search", "placement"):
        effort = GLANCE if kind == "search" else effort
        return neighbours.hold(request["text"], request["neighbours"], effort)
    if kind == "step":
        return steps.hold(request, effort, "PyTorch", steps.pytorch)
    if kind == "sample":
        return sampling.hold(request, QUICK if request["quick"] else BRIEF)
    if kind == "job":
        return jobs.hold(request, effort)
    if kind == "keys":
        return hold(keys.contest(request["case"]), effort)
    return hold(rows.contest(request["text"], effort.compiled), effort)


def main() -> None:
    threads = int(os.environ["ROWJIT_NUM_THREADS"])
    torch.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)
    summary = (
        f"rowjit {rowjit.__version__}, oneDNN {native.ONEDNN_VERSION}, "
        f"PyTorch {torch.__version__}, ONNX Runtime {onnx_runtime.VERSION}, "
        f"NumPy {np.__version__}, faiss {faiss.__version__} and "
        f"pandas {pandas.__version__}, on {threads} thread{'s' * (threads > 1)}"
    )
    serve(summary, measure)


if __name__ == "__main__":
    main()
