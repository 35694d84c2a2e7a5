"""Compares a new trace with the function itself, on a few rows of test data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rowjit.torch._fuse._axes import flat
from rowjit.torch._fuse._graph import mapped
from rowjit.torch._fuse._plan import Plan, Shapes

# Of the whole error's length, relative to the result's, by the narrowest dtype in the trace.
_BOUNDS = {torch.bfloat16: 2**-4, torch.float16: 2**-7, torch.float32: 1e-4, torch.float64: 1e-7}
_ROWS, _ELEMENTS, _DRAWS = 3, 2**17, 3


class Substitute(TorchFunctionMode):
    """Keeps the function from its own parameters, whose hooks a gradient would run."""

    def __init__(self, twins: dict[int, Tensor]) -> None:
        super().__init__()
        self._twins = twins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, named = mapped(lambda one: self._twins.get(id(one), one), (args, kwargs or {}))
        return func(*args, **named)


def _small_shapes(plan: Plan, steps: Callable[[Shapes], Any], shapes: Shapes) -> Shapes:
    """Rows keep their length if they can, so that the check needs the call's own kernels."""
    dims = [[flat(dim) for dim in node.dims] for node in plan.inputs[: plan.arguments]]
    every = [dim for own in dims for dim in own if dim]
    for dim in sorted(every, key=lambda dim: dim[-1] in plan.row):
        in_row = dim[-1] in plan.row
        if in_row and max(map(math.prod, shapes)) <= _ELEMENTS:
            break
        smaller = tuple(
            tuple(
                min(size, 64 if in_row else _ROWS) if other == dim else size
                for size, other in zip(shape, own, strict=True)
            )
            for shape, own in zip(shapes, dims, strict=True)
        )
        if steps(smaller):
            shapes = smaller
    return shapes


def _noise(shape: Sequence[int], like: Tensor, generator: torch.Generator) -> Tensor:
    """Multiples of an eighth, so that there are zeros and ties."""
    steps = torch.randint(-24, 25, tuple(shape), generator=generator, device="cpu")
    if like.dtype == torch.bool:
        return (steps > -12).to(like.device)
    return (steps / 8 if like.is_floating_point() else steps.abs()).to(like.device, like.dtype)


def _differs(got: Tensor | None, wanted: Tensor | None, bound: float, is_gradient: bool) -> bool:
    if got is None or wanted is None:
        return any(one is not None and bool(one.any()) for one in (got, wanted))
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return True
    if not got.is_floating_point():
        return float((got != wanted).float().mean()) > 0.01
    got, wanted = got.detach().double(), wanted.detach().double()
    finite = wanted.isfinite()
    if not finite.all():
        # Where PyTorch's chain rule makes NaN of zero times infinity, rowjit's makes 0.
        if not is_gradient and got[~finite].isfinite().any():
            return True
        got, wanted = got[finite], wanted[finite]
    limit = bound * (float(wanted.norm()) + 0.01 * math.sqrt(wanted.numel()))
    return not float((got - wanted).norm()) <= limit


def difference(
    plan: Plan,
    steps: Callable[[Shapes], Any],
    function: Callable[[Sequence[Tensor]], list[Tensor]],
    tensors: Sequence[Tensor],
) -> str | None:
    """What differs, if anything. The plan and the function both take tensors like these."""
    arguments, shapes = plan.arguments, tuple(tuple(x.shape) for x in tensors)
    shapes = _small_shapes(plan, steps, shapes[:arguments]) + shapes[arguments:]
    bound = max(_BOUNDS.get(node.dtype, _BOUNDS[torch.float64]) for node in plan.nodes)
    generator = torch.Generator("cpu").manual_seed(0)

    def compare(positive: bool) -> str | None:
        data = []
        for place, (like, shape) in enumerate(zip(tensors, shapes, strict=True)):
            x = _noise(shape, like, generator)
            if place >= arguments:
                x = like.detach() + x.abs() / 8 if x.is_floating_point() else like
            elif positive and x.is_floating_point():
                x = x.abs() / 4 + 0.125
            if isinstance(like, torch.nn.Parameter) and place < arguments:
                x = torch.nn.Parameter(x, requires_grad=False)
            data.append(x.requires_grad_() if like.requires_grad else x)
        ids = list(map(id, tensors[:arguments]))
        data[:arguments] = [data[ids.index(one)] for one in ids]
        wanted = function(data)
        if not positive and any(y.isnan().float().mean() > 0.25 for y in wanted):
            return compare(True)
        got = plan.run(data, steps(shapes[:arguments]))
        if len(got) != len(wanted) or any(
            _differs(a, b, bound, False) for a, b in zip(got, wanted, strict=True)
        ):
            return "result"
        places = [place for place, y in enumerate(wanted) if y.requires_grad]
        if not places:
            return None
        seeds = {place: _noise(got[place].shape, got[place], generator) for place in places}
        wrt = [x for x in data if x.requires_grad]
        # Given a seed for each output, autograd would import SymPy.
        losses = [sum((ys[at] * seeds[at]).sum() for at in places) for ys in (got, wanted)]
        if not all(isinstance(loss, Tensor) and loss.requires_grad for loss in losses):
            return "gradient"
        ours, theirs = (
            torch.autograd.grad(torch.as_tensor(loss), wrt, allow_unused=True) for loss in losses
        )
        differs = any(_differs(a, b, bound, True) for a, b in zip(ours, theirs, strict=True))
        return "gradient" if differs else None

    # A sum that happens to cancel can fail one draw. A wrong formula fails all.
    fault = None
    for _ in range(_DRAWS):
        if (fault := compare(False)) is None:
            break
    return fault
