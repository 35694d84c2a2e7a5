"""Times rowjit on PyTorch's tensors, beside a copy and eager and compiled PyTorch."""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch._functorch.config
from runner.cases import BANDWIDTH
from torch import Tensor
from torch_cases import Case, Function, all_cases

import rowjit

Call = Callable[[], Tensor]
cuda: Any = torch.cuda  # Its streams and events have no annotations.

CALLS, ROUNDS = 10, 7
TOLERANCE = 2**-7  # Two roundings to bf16, with room for those of a saved result.
REHEARSED_ROWS = 2
HEADING = f"""\
PyTorch {torch.__version__}; bf16, but f32 for keys; median us for a call that allocates.
Plain calls are timed by the clock, {CALLS} at a time; a graph has {CALLS}, and is timed by events.
'of copy' is rowjit's bandwidth in the graph over that of a copy of the same tensor.
{"":<38}{"plain calls":^27}{"graph replays":^27}
{"":<38}{"   rowjit    eager compiled" * 2}  of copy"""


def bind(case: Case, function: Function, inputs: list[Tensor]) -> Call:
    """The call gives the result, or the gradient of the first input."""
    if case.timed == "forward":
        return lambda: function(*inputs)
    wanted = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    y = function(*inputs)
    generator = torch.Generator(y.device).manual_seed(0)
    dy = torch.randn(y.shape, generator=generator, device=y.device).bfloat16().to(y.dtype)
    if case.timed == "both":
        return lambda: torch.autograd.grad(function(*inputs), wanted, dy)[0]
    return lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True)[0]


def contenders(case: Case, inputs: list[Tensor]) -> dict[str, Call]:
    """Each has been called, and so has compiled what it needs."""
    functions = {"rowjit": case.ours, "eager": case.theirs}
    if not case.on_keys:
        torch.compiler.reset()
        functions["compiled"] = torch.compile(case.theirs, fullgraph=True, dynamic=False)
    calls = {name: bind(case, function, inputs) for name, function in functions.items()}
    for call in calls.values():
        call()
    return calls


def check(case: Case, inputs: list[Tensor]) -> None:
    """Against PyTorch in f64."""
    wide = [x.detach().double() if x.is_floating_point() else x for x in inputs]
    right = bind(case, case.theirs, wide)().double()
    got = bind(case, case.ours, inputs)().double().to(right.device)
    error = float((got - right).norm() / right.norm())
    if not error <= (TOLERANCE if case.op not in ("argmax", "unique") else 0):
        raise ArithmeticError(f"rowjit is WRONG: its relative error is {error:.2g}")


def time_plain(call: Call) -> float:
    seconds = []
    for _ in range(ROUNDS):
        cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) / CALLS


def time_graph(call: Call) -> float:
    graph = cuda.CUDAGraph()
    # A backward runs on the stream of its forward, so that must be the one that is captured.
    with cuda.graph(graph, stream=cuda.current_stream()):
        for _ in range(CALLS):
            call()
    graph.replay()
    events = [cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    cuda.synchronize()
    milliseconds = [float(events[i].elapsed_time(events[i + 1])) for i in range(ROUNDS)]
    return statistics.median(milliseconds) / 1e3 / CALLS


def line_of(case: Case, plain: dict[str, float], graph: dict[str, float], copy: float) -> str:
    """Of seconds for a call. A copy reads and writes the case's first tensor."""
    line = "".join(
        f"{times[name] * 1e6:>9.1f}" if name in times else f"{'-':>9}"
        for times in (plain, graph)
        for name in ("rowjit", "eager", "compiled")
    )
    is_ahead = all(
        seconds >= times["rowjit"] * (case.over_eager if name == "eager" else 1)
        for times in (plain, graph)
        for name, seconds in times.items()
    )
    verdicts = {"ahead" if case.over_eager == 1 else f"{case.over_eager:g}x eager": is_ahead}
    if case.passes:
        share = case.passes / 2 * copy / graph["rowjit"]
        line += f"{share:>9.2f}"
        verdicts[str(BANDWIDTH)] = BANDWIDTH.is_met_by(share)
    return f"{line:<63}" + "".join(
        f"  {x} {'met' if met else 'MISSED'}" for x, met in verdicts.items()
    )


def measure(case: Case, device: str, timing: bool) -> str:
    inputs = case.inputs(case.shape, device)
    if timing or device == "cpu":
        check(case, inputs)
    calls = contenders(case, inputs)
    if not timing:
        return "  compiled and ran, and was not timed"
    plain = {name: time_plain(call) for name, call in calls.items()}
    captured = ["rowjit"] if case.on_keys else calls
    graph = {name: time_graph(calls[name]) for name in captured}
    source, copied = inputs[0].detach(), torch.empty_like(inputs[0])
    line = line_of(case, plain, graph, time_graph(lambda: copied.copy_(source)))
    rowjit.check()
    return line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", metavar="I/N", help="only fill the caches, for a share")
    parser.add_argument("--rehearse", action="store_true", help="a few small calls on the CPU")
    options = parser.parse_args()
    cases, device = list(all_cases()), "cpu" if options.rehearse else "cuda"
    if options.rehearse:
        sample = [next(x for x in cases if x.timed == timed) for timed in ("both", "backward")]
        cases = [replace(x, shape=(REHEARSED_ROWS, *x.shape[1:])) for x in sample]
    else:
        cuda.set_stream(cuda.Stream())  # The default stream cannot be captured.
    if options.compile:
        index, count = map(int, options.compile.split("/"))
        cases = cases[index::count]
    timing = not (options.compile or options.rehearse)
    print(HEADING if timing else f"PyTorch {torch.__version__} on {device}", flush=True)
    failed = False
    # Or a compiled backward could not be run again.
    with torch._functorch.config.patch(donated_buffer=False):
        for case in cases:
            try:
                line = measure(case, device, timing)
            except Exception:  # One case must not cost the others their times.
                failed, line = True, f"  FAILED\n{traceback.format_exc(limit=-3)}"
            print(f"{case.name:<38}{line}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
