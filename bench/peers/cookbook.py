"""The recipes of docs/cookbook.md, beside the same formulas in PyTorch. All allocate results."""

import math
from functools import partial
from typing import Any

import torch
from recipes import RECIPES, cookbook, error_of, in_f64, results_of, seed_for, with_gradients

from .contest import ROWJIT, Contest, Effort, compiled

# PyTorch rounds each step to bf16. That must not put it out, so it need only be finite.
BOUNDS = {torch.float32: 1e-3, torch.bfloat16: 2**-7}


def prepare(request: dict[str, Any]) -> tuple[torch.dtype, Any, Any]:
    """The type and the inputs that a request asks for, and how to run a function on them."""
    name, shape, form = request["recipe"], tuple(request["shape"]), request["form"]
    dtype = torch.bfloat16 if "bf16" in form else torch.float32
    recipe = RECIPES[name]
    torch.manual_seed(1)
    inputs = recipe.inputs(shape, dtype)
    run: Any = results_of
    if "backward" in form:
        run = partial(with_gradients, seed=seed_for(recipe, inputs))
        for x in inputs[: len(inputs) - recipe.constants]:
            x.requires_grad_()
    return dtype, inputs, run


def contest(request: dict[str, Any], effort: Effort) -> Contest:
    name, shape = request["recipe"], request["shape"]
    recipe = RECIPES[name]
    dtype, inputs, run = prepare(request)
    functions = {ROWJIT: cookbook()[name], "PyTorch": recipe.pytorch}
    if effort.compiled:
        functions["compiled"] = compiled(recipe.pytorch)
    calls = {key: partial(run, function, inputs) for key, function in functions.items()}
    exact = run(recipe.pytorch, in_f64(inputs))

    def judge(key: str) -> dict[str, Any]:
        error = max(error_of(*pair) for pair in zip(calls[key](), exact, strict=True))
        right = error <= BOUNDS[dtype] if key == ROWJIT else math.isfinite(error)
        return {"error": error if math.isfinite(error) else None, "right": right}

    return Contest(inputs[0].numel(), judge, dict(calls), rows=inputs[0].numel() // shape[-1])
