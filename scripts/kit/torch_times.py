"""Times eager PyTorch on the cases of rowjit_gpu_time, in the same way, and compares the two.

Usage: torch_times.py RESULTS.json
The ops on keys are timed without a graph, so there the host's time counts against PyTorch.
For a simulated GPU it only checks its own calls, on the CPU.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch_keys

torch: Any = importlib.import_module("torch")

EPS = 1e-5
TARGETS = {"layer_norm_backward": 2.0}


def forward(op: str, x: Any, weight: Any, bias: Any) -> Any:
    functional = torch.nn.functional
    if op == "layer_norm":
        return functional.layer_norm(x, weight.shape, weight, bias, EPS)
    if op == "rms_norm":
        return functional.rms_norm(x, weight.shape, weight, EPS)
    return getattr(functional, op)(x, dim=1)


def make_call(case: dict[str, Any], device: str) -> Callable[[], Any]:
    """The weights have the data's dtype, which PyTorch's fused kernels need."""
    rows, cols, inner = case["shape"]
    shape = (rows, cols) if inner == 1 else (rows, cols, inner)
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[case["dtype"]]
    op = case["op"].removesuffix("_backward")
    backward = op != case["op"]
    inputs = [
        torch.randn(size, dtype=dtype, device=device, requires_grad=backward)
        for size in (shape, (cols,), (cols,))
    ]
    if not backward:
        return lambda: forward(op, *inputs)
    y = forward(op, *inputs)
    dy = torch.randn_like(y)
    wanted = inputs[: {"layer_norm": 3, "rms_norm": 2}.get(op, 1)]
    return lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True)[0]


def time_case(case: dict[str, Any], calls: int, replays: int, stream: Any) -> float:
    # A backward runs on the stream of its forward, so that must be the one that is captured.
    with torch.cuda.stream(stream):
        call = make_call(case, "cuda")
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(calls):
            call()
    graph.replay()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds = [events[i].elapsed_time(events[i + 1]) for i in range(replays)]
    return float(statistics.median(milliseconds)) / 1e3 / calls


def time_keys(case: dict[str, Any], calls: int, replays: int) -> float:
    """By the clock: most of these wait for the GPU, so no graph can hold them."""
    call = torch_keys.make_call(case, "cuda")
    seconds = []
    for _ in range(replays + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]) / calls


def compare(case: dict[str, Any], seconds: float) -> str:
    ours = case["seconds"]["exact_kernel"]
    line = f"{ours * 1e6:>9.1f}{seconds * 1e6:>9.1f}{seconds / ours:>7.2f}x"
    if case.get("beyond_cache") and (target := TARGETS.get(case["op"])):
        met = case["right"] and seconds / ours >= target
        line += f"  target {target:.0f}x {'met' if met else 'MISSED'}"
    return line


def rehearse(case: dict[str, Any]) -> str:
    make = torch_keys.make_call if "keys" in case else make_call
    if not make(case, "cpu")().isfinite().all():
        raise RuntimeError("its result is not finite")
    return "  ran on the CPU; simulated, so no times"


def main() -> int:
    results = json.loads(Path(sys.argv[1]).read_text())["gpu_time"]
    print(f"PyTorch {torch.__version__}, eager; median us for a call")
    print(f"{'':<46}{'rowjit':>9}{'PyTorch':>9}{'ratio':>8}")
    stream = None if results["simulated"] else torch.cuda.Stream()
    failed = False
    for case in results["cases"] + results["keys"]:
        try:
            if results["simulated"]:
                line = rehearse(case)
            elif "keys" in case:
                line = compare(case, time_keys(case, results["calls_in_graph"], results["replays"]))
            else:
                line = compare(
                    case, time_case(case, results["calls_in_graph"], results["replays"], stream)
                )
        except (RuntimeError, AttributeError) as error:
            failed, line = True, f"  PyTorch FAILED: {error}"
        print(f"{case['name']:<46}{line}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
