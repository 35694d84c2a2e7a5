"""The RMS norms that models define for themselves, and how to tell which one a module is.

They differ in where they round, and a name says little: Olmo's is documented as T5's, and is not.
So a copy of the module is run on test data, and its results and gradients are compared with each
formula's.
"""

import inspect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rowjit.torch._layout import as_rms_product
from rowjit.torch._quiet_class import quiet_subclass
from rowjit.torch._rms_norm import run_rms_norm
from rowjit.torch._routes import HALVES, NUMBERS, choose, log_fallback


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


class Finding(NamedTuple):
    """What a module computes, for as long as its `settings` stay as they were."""

    style: str
    eps_name: str
    settings: tuple[tuple[str, object], ...]  # What else `forward` read; `...` if it was not there.


BOOKKEEPING = frozenset(vars(nn.Module()))
_SCALARS = (bool, int, float, str, torch.dtype, type(None), type(...))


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


def styled_rms_norm(style: Style, x: Tensor, weight: Tensor | None, eps: float) -> Tensor | None:
    """The norm over the last axis, or None if it is left to the module's own code."""
    route = choose("rms_norm", x, weight)
    if not route:
        return None
    if weight is None or type(eps) not in NUMBERS:
        log_fallback("rms_norm", "no weight, or an eps of this type")
        return None
    rounding = _rounding(style, x, weight)
    if rounding is None:
        log_fallback("rms_norm", "data and a weight of these dtypes")
        return None
    y = run_rms_norm(route, x, weight, -1, eps, style.weight_offset, *rounding)
    return None if y is None else as_rms_product(x, y, weight)


def eps_name_of(module: nn.Module) -> str | None:
    """What the module calls its eps, if it holds just that and a weight, as an RMS norm does."""
    parameters = {name: p for name, p in module._parameters.items() if p is not None}
    if list(parameters) != ["weight"] or module._modules or module._buffers:
        return None
    if nn.parameter.is_lazy(parameters["weight"]) or parameters["weight"].dim() != 1:
        return None
    names = ("variance_epsilon", "eps", "epsilon")
    return next((name for name in names if type(vars(module).get(name)) is float), None)


def examine(module: nn.Module, eps_name: str) -> Finding | str:
    """What the module computes, in training and out of it; or why rowjit cannot."""
    read: set[str] = set()
    style = _style_of(module, getattr(module, eps_name), _noting_reads(type(module), read))
    if style is None:
        return "it computes no RMS norm that rowjit has, or has other gradients"
    # An eps that `forward` does not read has the right value only by chance.
    names = (read ^ {eps_name}) - BOOKKEEPING - {"weight"}
    for name in sorted(names):
        if inspect.ismemberdescriptor(inspect.getattr_static(type(module), name, None)):
            return f"it reads {name} from __slots__"
    settings = tuple(
        (name, getattr(module, name, ...)) for name in sorted(names) if not _is_code(module, name)
    )
    for name, value in settings:
        if not _is_immutable(value):
            return f"it reads {name}, which could change unseen"
    return Finding(style, eps_name, settings)


def has_settings(module: nn.Module, settings: tuple[tuple[str, object], ...]) -> bool:
    for name, then in settings:
        now = getattr(module, name, ...)
        if not _is_immutable(now) or now != then:
            log_fallback("rms_norm", f"a module whose {name} has changed")
            return False
    return True


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return False not in [_is_immutable(one) for one in value]
    return isinstance(value, _SCALARS)


def _is_code(module: nn.Module, name: str) -> bool:
    """Whether it is a method, a property or one of Python's own attributes."""
    if name in vars(module):
        return False
    member = inspect.getattr_static(type(module), name, None)
    return hasattr(member, "__get__") or (name.startswith("__") and name.endswith("__"))


def _noting_reads(base: Any, read: set[str]) -> type[nn.Module]:
    def note(self: nn.Module, name: str) -> Any:
        read.add(name)
        return base.__getattribute__(self, name)

    # A copy shares the module's state, so its end must release nothing.
    return quiet_subclass(base, {"__getattribute__": note, "__del__": lambda self: None})


def _style_of(module: nn.Module, eps: float, kind: type[nn.Module]) -> str | None:
    """Its copies have the class `kind`."""
    left = dict(STYLES)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
    ):
        trials = list(_trials(module.get_parameter("weight").shape[0], eps))
        for x, weight, training in trials:
            y = _result_of_copy(module, kind, x, nn.Parameter(weight, False), training)
            left = {name: s for name, s in left.items() if _agree(y, _formula(s, x, weight, eps))}
            if not left:
                return None
        name, style = next(iter(left.items()))
        for x, weight, training in trials:
            # The gradients of very small or large rows are beyond f16.
            x = (x[:1] if x.dtype in HALVES else x).detach().requires_grad_()
            weight = nn.Parameter(weight)
            with torch.enable_grad():
                y = _result_of_copy(module, kind, x, weight, training)
                wanted = _formula(style, x, weight, eps)
            if not _agree(y, wanted) or not _gradients_agree(y, wanted, x, weight, eps):
                return None
    return name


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


def _result_of_copy(
    module: nn.Module, kind: type[nn.Module], x: Tensor, weight: nn.Parameter, training: bool
) -> Any:
    """None if `forward` fails, or does more than return. No hook runs."""
    copy = object.__new__(kind)
    parameters = {**module._parameters, "weight": weight}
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


def _gradients_agree(y: Tensor, wanted: Tensor, x: Tensor, weight: Tensor, eps: float) -> bool:
    """Errors count against the size of the terms, as their sums may cancel."""
    generator = torch.Generator().manual_seed(1)
    noise = torch.randn(y.shape, generator=generator, dtype=torch.float32, device="cpu")
    # What passes through rstd would average out for a dy of only noise. A large dy shows a clip.
    dy = ((wanted.float() + noise) * (1 if x.dtype in HALVES else 1e3)).to(y.dtype)
    try:
        dx, dweight = torch.autograd.grad(y, (x, weight), dy)
    except Exception:
        return False
    wanted_dx, wanted_dweight = torch.autograd.grad(wanted, (x, weight), dy)
    rstd = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    dx_terms = dy.float() * (weight.float().abs() + 1) * rstd
    dweight_terms = (dy.float() * x.float() * rstd).abs().flatten(end_dim=-2).sum(0)
    tolerance = 2**-5 if x.dtype in HALVES else 1e-4

    def near(got: Tensor, right: Tensor, terms: Tensor) -> bool:
        return bool(((got.float() - right).norm(dim=-1) <= tolerance * terms.norm(dim=-1)).all())

    return near(dx, wanted_dx, dx_terms) and near(dweight, wanted_dweight, dweight_terms)
