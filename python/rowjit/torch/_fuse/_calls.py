"""The arguments of a call: its tensors and modules, and what a trace takes for granted of it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled, is_inference_mode_enabled
from torch.nn import Module

from rowjit import Error
from rowjit._core import is_simple
from rowjit.torch._fuse._graph import leaves, mapped
from rowjit.torch._fuse._rules import VALUES
from rowjit.torch._routes import is_direct

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def parts_of(args: tuple[Any, ...], named: dict[str, Any]) -> tuple[list[Tensor], list[Module]]:
    if len(args) == 1 and not named and isinstance(args[0], Tensor):
        return [args[0]], []
    parts = leaves((args, named))
    return [x for x in parts if isinstance(x, Tensor)], [x for x in parts if isinstance(x, Module)]


def filled(thing: Any, tensors: Iterable[Any], modules: Iterable[Any] = ()) -> Any:
    """With these in the places of its tensors and modules, or of what `emptied` left of them."""
    rests = {Tensor: iter(tensors), Module: iter(modules)}
    return mapped(
        lambda one: next(rests[one]) if one is Tensor or one is Module else one, emptied(thing)
    )


def emptied(thing: Any) -> Any:
    """It keeps no tensor or module alive."""
    return mapped(
        lambda one: next((kind for kind in (Tensor, Module) if isinstance(one, kind)), one), thing
    )


def _kind(thing: Any) -> Any:
    if isinstance(thing, Tensor):
        return type(thing), thing.dtype, thing.dim(), thing.device, thing.requires_grad
    if isinstance(thing, Module):
        return type(thing)
    if isinstance(thing, tuple | list):
        return type(thing), *map(_kind, thing)
    if type(thing) is dict:
        return dict, *[(key, _kind(value)) for key, value in thing.items()]
    if isinstance(thing, VALUES):
        return type(thing), repr(thing)
    raise Error(
        "fuse: expected tensors, modules and plain values as arguments, "
        f"got {type(thing).__name__}",
        "unsupported",
    )


def kind_of(args: tuple[Any, ...], named: dict[str, Any], tensors: list[Tensor]) -> Any:
    """Equal for calls that differ only in sizes. None if a tensor is empty or is not for rowjit."""
    x, device = tensors[0], "cpu"
    is_usual = len(args) == 1 and not named and args[0] is x and is_simple(x)
    if not is_usual and not (all(map(is_direct, tensors)) and (x.is_cpu or x.is_cuda)):
        return None
    for one in tensors:
        if 0 in one.shape:
            return None
    if not is_usual and x.is_cuda:
        device = "cuda"
    modes = (
        is_grad_enabled(),
        is_inference_mode_enabled(),
        is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        torch.get_default_dtype(),
    )
    if is_usual:
        return modes, type(x), x.dtype, len(x.shape), x.requires_grad
    ids = list(map(id, tensors))
    return modes, tuple(map(ids.index, ids)), _kind(args), _kind(named)
