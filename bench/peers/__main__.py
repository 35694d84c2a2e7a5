"""Answers the requests of bench/runner, as bench/serve.hpp describes."""

import json
import os
import sys
from typing import Any

import faiss
import numpy as np
import pandas
import torch

import rowjit

from . import calls, cold, cookbook, keys, native, neighbours, onnx_runtime, rows
from .contest import Effort, hold

FULL, QUICK = Effort(1.0, 7, compiled=True), Effort(0.1, 3, compiled=False)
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
    if kind in ("search", "placement"):
        effort = GLANCE if kind == "search" else effort
        return neighbours.hold(request["text"], request["neighbours"], effort)
    if kind == "keys":
        return hold(keys.contest(request["case"]), effort)
    return hold(rows.contest(request["text"], effort.compiled), effort)


def main() -> None:
    # What a peer prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    threads = int(os.environ["ROWJIT_NUM_THREADS"])
    torch.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)
    summary = (
        f"rowjit {rowjit.__version__}, oneDNN {native.ONEDNN_VERSION}, "
        f"PyTorch {torch.__version__}, ONNX Runtime {onnx_runtime.VERSION}, "
        f"NumPy {np.__version__}, faiss {faiss.__version__} and "
        f"pandas {pandas.__version__}, on {threads} thread{'s' * (threads > 1)}"
    )
    print(json.dumps({"summary": summary}), file=answers)
    for request in json.load(sys.stdin):
        print(json.dumps(measure(request)), file=answers)


if __name__ == "__main__":
    try:
        main()
    except ValueError as error:
        sys.exit(f"bench: {error}")
