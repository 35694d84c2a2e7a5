"""fuse(function): plain PyTorch as one formula. docs/fuse.md has the rules.

_record.py runs the function on stand-ins, while _state.py watches what its Python reads.
_plan.py makes a wrapped op of the recording, and _check.py compares that with the function.
"""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rowjit import Error
from rowjit.torch._fuse._graph import leaves
from rowjit.torch._fuse._state import VALUES
from rowjit.torch._fuse._trace import Trace
from rowjit.torch._routes import is_direct, log_fallback, why_not

_MAX_KINDS, _MAX_TRACES = 64, 16


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives what this one does, from one fused kernel, and has its gradients.

    `function` may also be a module or a method. It is traced at its first call, and again when
    anything that it depends on has changed. What a formula cannot hold raises `rowjit.Error`.
    """
    if not callable(function):
        raise Error(f"fuse: expected a function or a module, got {type(function).__name__}")
    return function if isinstance(function, Fused) else Fused(function)


def _kind(thing: Any) -> Any:
    """All that a trace takes for granted of an argument."""
    if isinstance(thing, Tensor):
        return type(thing), thing.dtype, thing.dim(), thing.device, thing.requires_grad
    if isinstance(thing, tuple | list):
        return type(thing), *map(_kind, thing)
    if type(thing) is dict:
        return dict, *[(key, _kind(value)) for key, value in thing.items()]
    if isinstance(thing, VALUES):
        return type(thing), repr(thing)
    raise Error(
        f"fuse: expected tensors and plain values as arguments, got {type(thing).__name__}; "
        "to fuse a method, give `fuse` the bound one",
        "unsupported",
    )


def _modes(x: Tensor) -> tuple[Any, ...]:
    device = "cpu" if x.is_cpu else x.device.type
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        torch.get_default_dtype(),
    )


class Fused:
    """It is no closure, so that it can be pickled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        owner = function.__self__ if isinstance(function, types.MethodType) else function
        self.__name__: str = getattr(owner, "__name__", type(owner).__name__)
        self.__doc__ = function.__doc__
        self._traces: dict[Any, list[Trace]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> "Fused":
        if instance is None:
            return self
        raise Error(
            f"fuse: {self.__name__}: to fuse a method, give `fuse` the bound one", "unsupported"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.__wrapped__
        home = sys.modules.get(getattr(function, "__module__", ""))
        if home is not None and getattr(home, self.__name__, None) is self:  # It is decorated.
            return pkgutil.resolve_name, (f"{home.__name__}:{self.__name__}",)
        if isinstance(function, types.MethodType):
            # By name, a copy would look the method up on its object, where this may have its place.
            function = functools.partial(function.__func__, function.__self__)
        return fuse, (function,)

    def __repr__(self) -> str:
        return f"rowjit.torch.fuse({self.__name__})"

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        # A compiler fuses the function's own ops, with their neighbours, and guards what they read.
        if is_dynamo_compiling():
            return self.__wrapped__(*args, **named)
        tensors = [one for one in args if isinstance(one, Tensor)]
        if named or len(tensors) < len(args):
            tensors = [one for one in leaves((args, named)) if isinstance(one, Tensor)]
        if not tensors:
            raise Error(f"fuse: {self.__name__}: expected a tensor among the arguments")
        for x in tensors:
            if not is_direct(x) or not x.numel():
                return self._itself("a tensor is empty, is not plain or is watched", args, named)
        ids = list(map(id, tensors))
        repeats = tuple(map(ids.index, ids))
        kind = (_modes(tensors[0]), repeats, *map(_kind, args), _kind(named) if named else None)
        for trace in self._traces.get(kind, ()):
            if (result := trace.run(tensors)) is not None:
                return result
        data = next((x for x in tensors if x.dtype != torch.bool), tensors[0])
        if why := why_not(data, *tensors, integers=True):
            return self._itself(why, args, named)
        # Checkpointing must not count what the trace and its check save.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x):
            trace = Trace(self.__wrapped__, self.__name__, (args, named), tensors)
        if len(self._traces) >= _MAX_KINDS:
            self._traces = {}
        self._traces[kind] = [trace, *self._traces.get(kind, ())][:_MAX_TRACES]
        if (result := trace.run(tensors)) is None:
            raise Error(f"fuse: {self.__name__}: what it reads changed while it was traced")
        return result

    def _itself(self, why: str, args: Any, named: dict[str, Any]) -> Any:
        log_fallback(self.__name__, why)
        return self.__wrapped__(*args, **named)
