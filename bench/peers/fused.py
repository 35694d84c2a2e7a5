"""The cookbook's formulas in PyTorch under `fuse`, beside their forms in rowjit.ir."""

import time
from functools import partial
from typing import Any

from recipes import RECIPES, cookbook, error_of, in_f64

from rowjit.torch import fuse

from . import contest
from .cookbook import BOUNDS, prepare


def hold(request: dict[str, Any], effort: contest.Effort) -> dict[str, Any]:
    name = request["recipe"]
    recipe = RECIPES[name]
    dtype, inputs, run = prepare(request)
    functions = {contest.ROWJIT: fuse(recipe.pytorch), "baseline": cookbook()[name]}
    calls = {key: partial(run, function, inputs) for key, function in functions.items()}
    exact = dict.fromkeys(calls, run(recipe.pytorch, in_f64(inputs)))
    if name == "quantize":  # `fuse` rounds as PyTorch does on the way to a jump.
        exact[contest.ROWJIT] = run(recipe.pytorch, inputs)

    def judge(key: str) -> dict[str, Any]:
        error = max(error_of(*pair) for pair in zip(calls[key](), exact[key], strict=True))
        return {"error": min(error, 1e9), "right": error <= BOUNDS[dtype]}

    start = time.perf_counter()
    calls[contest.ROWJIT]()
    first = time.perf_counter() - start
    elements = inputs[0].numel()
    # It names no rows, since the warm-up would give only one of the two its exact kernel.
    answer = contest.hold(contest.Contest(elements, judge, dict(calls)), effort)
    usual = answer["contenders"][contest.ROWJIT]["seconds"]
    return answer | {"figures": {"ms": 1e3 * (first - usual)}}
