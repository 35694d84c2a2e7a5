import argparse
import itertools
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas
import torch

import rowjit

from . import cold, native, onnx_runtime, report
from .cases import Case, all_cases
from .contest import ROWJIT, Effort, hold

FULL, QUICK = Effort(1.0, 7, compiled=True), Effort(0.1, 3, compiled=False)
SWEEP = Effort(0.15, 5, compiled=False)


def run(cases: list[Case], effort: Effort, threads: int) -> list[dict[str, Any]]:
    torch.set_num_threads(threads)
    records = []
    for section, own in itertools.groupby(cases, lambda case: case.section):
        print(report.heading(section), f"on {threads} threads" if threads > 1 else "")
        results = []
        for case in own:
            if section == "cold":
                result = cold.hold(case.make, effort)
            else:
                result = hold(case.make(effort), SWEEP if section == "sweep" else effort)
            print(report.line(case, result, threads == 1), flush=True)
            results.append((case, result))
            records.append(
                {"section": section, "name": case.name, "threads": threads, "target": case.target}
                | {"ratio": result.ratio, "fastest_peer": result.fastest_peer, **asdict(result)}
            )
        print(report.summary(results, threads == 1), flush=True)
    return records


def run_on_one_thread(cases: list[Case], effort: Effort) -> list[dict[str, Any]]:
    """In a process of its own, as rowjit reads its settings once."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("fork"), os.putenv, ("ROWJIT_NUM_THREADS", "1")
    ) as child:
        return child.submit(run, cases, effort, 1).result()


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--filter", action="append", default=[])
    parser.add_argument("--json", type=Path)
    parser.add_argument("--charts", type=Path, help="the folder to draw them in")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    cases = all_cases()
    if options.quick and not options.filter:
        cases = [case for case in cases if case.section in ("peers", "cold", "python")]
    cases = [case for case in cases if any(text in case.label for text in options.filter or [""])]
    if options.list:
        print(*(case.label for case in cases), sep="\n")
        return 0

    print(
        f"rowjit {rowjit.__version__}, oneDNN {native.ONEDNN_VERSION},",
        f"PyTorch {torch.__version__}, ONNX Runtime {onnx_runtime.VERSION},",
        f"pandas {pandas.__version__}",
        flush=True,
    )
    effort = QUICK if options.quick else FULL
    records = run_on_one_thread([case for case in cases if case.section != "all-threads"], effort)
    threaded = [case for case in cases if case.section == "all-threads"]
    records += run(threaded, effort, len(os.sched_getaffinity(0)))
    if options.json:
        options.json.write_text(json.dumps({"peers": records}))
    if options.charts:
        from . import plot

        plot.draw(records, options.charts)
    return any(ROWJIT in record["wrong"] for record in records)


if __name__ == "__main__":
    sys.exit(main())
