"""topk, in_top_k and sample, which choose among the elements of each row."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rowjit import Error
from rowjit._types import bind
from rowjit.torch._layout import row_major
from rowjit.torch._operator import Context, Forward, Gradients, Results, define
from rowjit.torch._routes import (
    INTEGERS,
    choose,
    is_direct,
    known,
    log_fallback,
    log_refusal,
    scripted_as,
    why_not,
    wide_dtype,
)

_top_k_kernel: Callable[..., Results] = bind("top_k", "x k axis largest values indices")
_in_top_k_kernel: Callable[..., Results] = bind("in_top_k", "x target k axis hits")
_sample_kernel: Callable[..., Results] = bind(
    "sample", "logits uniform temperature top_k top_p min_p token logprob"
)


@scripted_as(torch.topk)
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> torch.return_types.topk:
    """As torch.topk, but always sorted, and ties go by index."""
    found = None
    if out is not None:
        log_fallback("top_k", "out")
    elif not (route := choose("top_k", input)):
        pass
    elif (
        type(k) not in INTEGERS
        or type(dim) not in INTEGERS
        or type(largest) is not bool
        or type(sorted) is not bool
    ):
        log_fallback("top_k", "an option of this type")
    elif route != "direct":
        found = _TOP_K.run_for_all(route, input, k, dim, largest)
    else:
        try:
            found = _top_k(input, k, dim, largest)
        except Error as error:
            log_refusal("top_k", error)
    if found is not None:
        return torch.return_types.topk((found[0], found[1]))
    if out is not None:
        return torch.topk(input, k, dim, largest, sorted, out=out)
    return torch.topk(input, k, dim, largest, sorted)


def _top_k(x: Tensor, k: int, axis: int, largest: bool) -> Results:
    values, indices = _top_k_kernel(x, k, axis, largest, None, None)
    return row_major(values), row_major(indices)


def _fake_top_k(x: Tensor, k: int, axis: int, largest: bool) -> Results:
    shape = list(x.shape)
    shape[axis] = k
    return [x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)]


def _why_not_top_k(x: Tensor, k: int, axis: int, largest: bool) -> str | None:
    if not -x.dim() <= axis < x.dim():
        return "a dim beyond the rank"
    return "a k beyond the row" if known(k < 0) or known(k > x.shape[axis]) else None


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    ctx.shape, ctx.axis = inputs[0].shape, inputs[2]
    ctx.save_for_backward(results[1])


def _backward(ctx: Context, dy: Tensor) -> Gradients:
    (indices,) = ctx.saved_tensors
    return dy.new_zeros(ctx.shape).scatter_(ctx.axis, indices, dy), None, None, None


_TOP_K = Forward(
    "top_k",
    "Tensor x, SymInt k, int axis, bool largest",
    compute=_top_k,
    fake=_fake_top_k,
    why_not=_why_not_top_k,
    save=_save,
    backward=_backward,
    gives_all=True,
)


def in_top_k(x: Tensor, target: Tensor, k: int, *, axis: int = -1) -> Tensor:
    """As `rowjit.in_top_k`, but `x` may require a gradient, and it breaks no compiled graph."""
    if is_direct(x, target):
        return _in_top_k(x.detach() if x.requires_grad else x, target, k, axis)[0]
    _check_traceable("in_top_k", x, target)
    return _in_top_k_op(x.detach(), target, k, axis)[0]


def _in_top_k(x: Tensor, target: Tensor, k: int, axis: int) -> Results:
    return [row_major(_in_top_k_kernel(x, target, k, axis, None)[0])]


def _fake_in_top_k(x: Tensor, target: Tensor, k: int, axis: int) -> Results:
    # The kernel refuses an axis beyond the rank, when the graph runs.
    shape = [size for other, size in enumerate(x.shape) if other not in (axis, axis + x.dim())]
    return [x.new_empty(shape, dtype=torch.bool)]


_in_top_k_op = define(
    "in_top_k", "Tensor x, Tensor target, SymInt k, int axis", _in_top_k, _fake_in_top_k
)


def sample(
    logits: Tensor,
    uniform: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    return_logprob: bool = False,
) -> Any:
    """As `rowjit.sample`, but it breaks no compiled graph, and its tensors may require a gradient.

    Its results have none.
    """
    wanted = bool(return_logprob)
    settings = [
        one.detach() if isinstance(one, Tensor) else one
        for one in (temperature, top_k, top_p, min_p)
    ]
    if is_direct(logits, uniform):
        results = _sample_kernel(logits.detach(), uniform.detach(), *settings, True, wanted)
    else:
        _check_traceable(
            "sample", logits, uniform, *[one for one in settings if isinstance(one, Tensor)]
        )
        if is_dynamo_compiling():
            settings = [_as_tensor_if_it_varies(one, logits) for one in settings]
        tensors = [one if isinstance(one, Tensor) else None for one in settings]
        numbers = [0 if isinstance(one, Tensor) else one for one in settings]
        results = _sample_op(logits.detach(), uniform.detach(), *tensors, *numbers, wanted)
    return (results[0], results[1]) if wanted else results[0]


def _as_tensor_if_it_varies(setting: Any, logits: Tensor) -> Any:
    """Dynamo would compile again for each float that an op is given, but not for each factor."""
    from torch.fx.experimental import symbolic_shapes

    can_tell = hasattr(symbolic_shapes, "has_static_value")  # PyTorch 2.7 cannot.
    if isinstance(setting, float) and not (can_tell and symbolic_shapes.has_static_value(setting)):
        return logits.new_ones((), dtype=torch.float64) * setting
    return setting


def _sample(logits: Tensor, uniform: Tensor, *others: Any) -> Results:
    """Each setting comes twice: as a tensor, and as the number to use if that is None."""
    pairs = zip(others[:4], others[4:8], strict=True)
    settings = [number if tensor is None else tensor for tensor, number in pairs]
    results = _sample_kernel(logits, uniform, *settings, True, others[8])
    return [row_major(one) for one in results if one is not None]


def _fake_sample(logits: Tensor, uniform: Tensor, *others: Any) -> Results:
    dtypes = [torch.int64, wide_dtype(logits)] if others[8] else [torch.int64]
    return [logits.new_empty(logits.shape[:-1], dtype=dtype) for dtype in dtypes]


_sample_op = define(
    "sample",
    "Tensor logits, Tensor uniform, "
    "Tensor? temperatures, Tensor? top_ks, Tensor? top_ps, Tensor? min_ps, "
    "Scalar temperature, Scalar top_k, Scalar top_p, Scalar min_p, bool return_logprob",
    _sample,
    _fake_sample,
)


def _check_traceable(name: str, x: Tensor, *others: Tensor) -> None:
    """PyTorch has no such op to leave the call to."""
    if why := why_not(x, *others):
        raise Error(f"{name}: cannot take {why}", "unsupported")
