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
from runner.job import Case

torch: Any = importlib.import_module("torch")

EPS = 1e-5


def forward(op: str, x: Any, weight: Any, bias: Any) -> Any:
    functional = torch.nn.functional
    if op == "layer_norm":
        return functional.layer_norm(x, weight.shape, weight, bias, EPS)
    if op == "rms_norm":
        return functional.rms_norm(x, weight.shape, weight, EPS)
    return getattr(functional, op)(x, dim=1)


def make_call(case: Case, device: str) -> Callable[[], Any]:
    """The weights have the data's dtype, which PyTorch's fused kernels need."""
    shape, cols = case.shape, case.shape[1]
    dtype = torch.bfloat16 if "bf16" in case.words else torch.float32
    op = case.op.removesuffix("_backward")
    backward = op != case.op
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


def time_case(case: Case, calls: int, replays: int, stream: Any) -> float:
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


def time_keys(case: Case, calls: int, replays: int) -> float:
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


def compare(result: dict[str, Any], stream: Any) -> str:
    """Without a stream the GPU is simulated."""
    request, on_keys = result["request"], result["section"] == "gpu-time/keys"
    tile = Case.parse(request["case"])
    case = tile.with_rows(tile.shape[0] * request.get("copies", 1))
    if stream is None:
        if not (torch_keys.make_call if on_keys else make_call)(case, "cpu")().isfinite().all():
            raise RuntimeError("its result is not finite")
        return "  ran on the CPU; simulated, so no times"
    counts = result["calls_in_graph"], result["replays"]
    seconds = time_keys(case, *counts) if on_keys else time_case(case, counts[0], counts[1], stream)
    ours = result["contenders"]["rowjit"]["seconds"]
    line = f"{ours * 1e6:>9.1f}{seconds * 1e6:>9.1f}{seconds / ours:>7.2f}x"
    if target := request.get("pytorch_target"):
        met = result["right"] and seconds / ours >= target
        line += f"  target {target:.0f}x {'met' if met else 'MISSED'}"
    return line


def main() -> int:
    run = json.loads(Path(sys.argv[1]).read_text())
    print(f"PyTorch {torch.__version__}, eager; median us for a call")
    print(f"{'':<46}{'rowjit':>9}{'PyTorch':>9}{'ratio':>8}")
    stream = None if run["about"]["rowjit_gpu_time"]["simulated"] else torch.cuda.Stream()
    failed = False
    for result in run["results"]:
        if result["section"] == "gpu-time/other" or "contenders" not in result:
            continue
        try:
            line = compare(result, stream)
        except (RuntimeError, AttributeError) as error:
            failed, line = True, f"  PyTorch FAILED: {error}"
        print(f"{result['name']:<46}{line}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
