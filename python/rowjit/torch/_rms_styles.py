"""The RMS norms that models define for themselves, and how to tell which one a module is.

They differ in where they round, and a name says little: Olmo's is documented as T5's, and is not.
So a copy of the module is run on test data, and compared with each formula.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rowjit.torch._rms_norm import run_rms_norm
from rowjit.torch._routes import HALVES, choose, log_fallback


class Style(NamedTuple):
    weight_offset: float
    rounds: bool  # x * rstd is rounded to 16 bits before a 16-bit weight,
    rounds_before_f32: bool  # or before an f32 one.
    promotes: bool  # 16-bit data and an f32 weight give f32.


STYLES = {
    "llama": Style(0.0, rounds=True, rounds_before_f32=True, promotes=True),
    "t5": Style(0.0, rounds=True, rounds_before_f32=False, promotes=True),
    "gemma": Style(1.0, rounds=False, rounds_before_f32=False, promotes=False),
    "olmo": Style(0.0, rounds=False, rounds_before_f32=False, promotes=False),
}


def _rounding(style: Style, x: Tensor, weight: Tensor) -> tuple[bool, torch.dtype | None] | None:
    """round_before_weight and any other dtype of y, or None for dtypes that are not tried."""
    dtype = x.dtype
    if dtype == weight.dtype:
        if dtype == torch.float32:
            return False, None
        if dtype in HALVES:
            return style.rounds, None
    elif dtype in HALVES and weight.dtype == torch.float32:
        return style.rounds_before_f32, torch.float32 if style.promotes else None
    return None


def styled_rms_norm(style: Style, x: Tensor, weight: Tensor, eps: float) -> Tensor | None:
    """The norm over the last axis, or None if it is left to the module's own code."""
    route = choose("rms_norm", x, weight)
    if not route:
        return None
    rounding = _rounding(style, x, weight)
    if rounding is None:
        log_fallback("rms_norm", "data and a weight of these dtypes")
        return None
    return run_rms_norm(route, x, weight, -1, eps, style.weight_offset, *rounding)


def eps_name_of(module: nn.Module) -> str | None:
    """What the module calls its eps, if it holds just that and a weight, as an RMS norm does."""
    parameters = {name: p for name, p in module._parameters.items() if p is not None}
    if list(parameters) != ["weight"] or module._modules or module._buffers:
        return None
    if nn.parameter.is_lazy(parameters["weight"]) or parameters["weight"].dim() != 1:
        return None
    names = ("variance_epsilon", "eps", "epsilon")
    return next((name for name in names if type(vars(module).get(name)) is float), None)


def style_of(module: nn.Module, eps: float) -> str | None:
    """The name of the style that the module computes, in training and out of it."""
    left = dict(STYLES)
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.random.fork_rng(devices=[]):
        for x, weight, training in _trials(module.get_parameter("weight").shape[0], eps):
            y = _result_of_copy(module, x, weight, training)
            left = {name: s for name, s in left.items() if _agree(y, _formula(s, x, weight, eps))}
            if not left:
                return None
    return next(iter(left))


def _trials(width: int, eps: float) -> Iterator[tuple[Tensor, Tensor, bool]]:
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    # A mean shows a layer norm, small rows where eps goes, and large ones a clamp.
    repeats = max(1, 512 // max(width, 1))
    x = torch.stack(
        [(noise(repeats, width) + 0.5) * scale for scale in (1, math.sqrt(abs(eps)) or 1, 1e3)]
    )
    weight = noise(width) + 1
    yield x, weight, False
    yield x, weight, True
    # Some norms take the second axis of an image for the channels.
    for other_rank in (x[0], x[None], x[None, None]):
        yield other_rank, weight, False
    for half in HALVES:
        yield x.to(half), weight.to(half), False
        yield x.to(half), weight, False


def _result_of_copy(module: nn.Module, x: Tensor, weight: Tensor, training: bool) -> object:
    """None if `forward` fails, or does more than return. No hook runs."""
    copy = object.__new__(type(module))
    parameters = {**module._parameters, "weight": nn.Parameter(weight, requires_grad=False)}
    state = {**vars(module), "_parameters": parameters, "training": training}
    vars(copy).update(state)
    given = x.clone()
    try:
        y = copy.forward(given)
    except Exception:
        return None
    unchanged = all(name in state and value is state[name] for name, value in vars(copy).items())
    return y if unchanged and torch.equal(given, x) else None


def _formula(style: Style, x: Tensor, weight: Tensor, eps: float) -> Tensor:
    rounds, dtype = _rounding(style, x, weight) or (False, None)
    wide = x.float()
    normalized = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    if rounds:
        normalized = normalized.to(x.dtype).float()
    return (normalized * (weight.float() + style.weight_offset)).to(dtype or x.dtype)


def _agree(y: object, wanted: Tensor) -> bool:
    if type(y) is not Tensor or y.dtype != wanted.dtype or y.shape != wanted.shape:
        return False
    # Another order of f32 steps changes a rare rounding to 16 bits; a rounding more changes a
    # quarter of the results.
    differs = ~torch.isclose(y.float(), wanted.float(), rtol=1e-5, atol=0)
    close = torch.allclose(y.float(), wanted.float(), rtol=2**-6, atol=2**-20)
    return close and int(differs.sum()) <= differs.numel() // 100
