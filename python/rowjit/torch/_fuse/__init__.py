"""fuse(function): plain PyTorch as one formula. docs/fuse.md has the rules.

_record.py runs the function on stand-ins, while _watch.py notes what its Python reads.
_plan.py makes one op of the recording, and _check.py compares that with the function. _leaf.py
does the same for the modules that `patch` takes, which run their own code in place of any error.
"""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from rowjit import Error
from rowjit.torch._fuse._calls import kind_of, parts_of
from rowjit.torch._fuse._trace import Trace, saving_apart
from rowjit.torch._routes import log_fallback, why_not

_MAX_KINDS, _MAX_TRACES = 64, 16


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives what this one does, from one fused kernel, and has its gradients.

    `function` may also be a module or a method. It is traced at its first call, and again when
    anything that it depends on has changed. What a formula cannot hold raises `rowjit.Error`.
    """
    if not callable(function):
        raise Error(f"fuse: expected a function or a module, got {type(function).__name__}")
    return function if isinstance(function, Fused) else Fused(function)


class Fused:
    """It is no closure, so that it can be pickled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        owner = function.__self__ if isinstance(function, types.MethodType) else function
        self.__name__: str = getattr(owner, "__name__", type(owner).__name__)
        self.__doc__ = function.__doc__
        self._traces: dict[Any, list[Trace]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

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
        tensors, modules = parts_of(args, named)
        if not tensors:
            raise Error(f"fuse: {self.__name__}: expected a tensor among the arguments")
        if (kind := kind_of(args, named, tensors)) is None:
            return self._itself("a tensor is empty, is not plain or is watched", args, named)
        for trace in self._traces.get(kind, ()):
            if bound := trace.bind(tensors, modules):
                return trace.result(trace.plan.run(*bound))
        data = next((x for x in tensors if x.dtype != torch.bool), tensors[0])
        if why := why_not(data, *tensors, integers=True):
            return self._itself(why, args, named)
        with saving_apart([]):
            trace = Trace(self.__wrapped__, self.__name__, (args, named))
            trace.check(tensors, modules)
        if len(self._traces) >= _MAX_KINDS:
            self._traces = {}
        self._traces[kind] = [trace, *self._traces.get(kind, ())][:_MAX_TRACES]
        return trace.result(trace.plan.run(*trace.bind(tensors, modules)))

    def _itself(self, why: str, args: Any, named: dict[str, Any]) -> Any:
        log_fallback(self.__name__, why)
        return self.__wrapped__(*args, **named)
