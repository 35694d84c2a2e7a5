"""The forward of the modules of one class that `patch` has fused.

Where `fuse` would raise an error, or its kernel would gain nothing, the module's own code runs.
A call's way never changes once it is known, as checkpointing needs the same way twice.
"""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

import rowjit
from rowjit import Error
from rowjit.torch._fuse._calls import kind_of, parts_of
from rowjit.torch._fuse._gain import LARGE, NO_GAIN, least_elements
from rowjit.torch._fuse._plan import Steps
from rowjit.torch._fuse._rms import RmsKernel
from rowjit.torch._fuse._trace import Trace, saving_apart
from rowjit.torch._fuse._watched import watched_rms_norm
from rowjit.torch._layout import empty_like
from rowjit.torch._routes import log_fallback, log_refusal, why_not

_MAX_KINDS, _MAX_TRACES = 64, 32


def traced(base: Any, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Trace:
    return Trace(base.forward, base.__name__, ((module, *args), named))


def why_not_kept(trace: Trace) -> str | None:
    if trace.refusal:
        return trace.forget_error()
    if trace.holds_weights:
        return "it reads tensors that are not its own"
    return "it has several results" if len(trace.plan.results) > 1 else None


class _Way:
    """A trace, and whether the calls that it fits run its kernel."""

    def __init__(self, trace: Trace, tensors: list[Tensor], modules: Sequence[Module]) -> None:
        self.trace = trace
        self.least = 0.0
        self.copied: list[int] = []
        """The inputs that the module's own code does not save, and so may change in place."""
        self.why_not = why_not_kept(trace) or why_not(*tensors) or self._check(tensors, modules)
        if self.why_not:
            trace.give_up(self.why_not)

    def _check(self, tensors: list[Tensor], modules: Sequence[Module]) -> str | None:
        trace, plan = self.trace, self.trace.plan
        self.least = least_elements(plan, has_gradient=trace.has_gradient, is_cpu=tensors[0].is_cpu)
        if self.least == math.inf:
            return NO_GAIN
        interpreted = rowjit.stats()["interpreted_calls"]
        try:
            saved = trace.check(tensors, modules)
        except Exception as error:
            # A store that was warmed for the built-in op need not have what a check runs.
            lacks = isinstance(error, Error) and error.code == "missing_kernel"
            return None if lacks and plan.is_built_in else str(error).removeprefix("fuse: ")
        if isinstance(plan.kernel, RmsKernel):
            return None
        if rowjit.stats()["interpreted_calls"] > interpreted:
            return "there is no JIT"
        if trace.has_gradient:
            if not saved.is_large:
                return "its own code saves less for the backward"
            self.copied = [place for place in plan.places if place not in saved.inputs]
        return None

    def run(self, inputs: list[Tensor], steps: Steps) -> Any:
        """The result, or None if the call is left to the module."""
        trace = self.trace
        if self.why_not or (self.least and inputs[trace.plan.places[0]].numel() < self.least):
            log_fallback(trace.name, self.why_not or "a small tensor")
            return None
        own_code = trace.own_code(inputs, steps) if trace.has_gradient else None
        for place in self.copied:
            inputs[place] = empty_like(inputs[place]).copy_(inputs[place])
        try:
            return trace.result(trace.plan.run(inputs, steps, own_code))
        except Error as error:
            log_refusal(trace.name, error, patched=True)
            return None


class Leaf:
    def __init__(self, base: Any, only_large: bool) -> None:
        """With `only_large`, a small call goes to the module's own code without a look at it."""
        self._base, self._only_large = base, only_large
        self._ways: dict[Any, list[_Way]] = {}

    def make_room(self) -> None:
        """For a module that is newly patched, if earlier ones have used up the traces."""
        if len(self._ways) >= _MAX_KINDS // 2:
            self._ways = {}
        self._ways = {
            kind: ways for kind, ways in self._ways.items() if len(ways) < _MAX_TRACES // 2
        }

    def forward(self) -> Callable[..., Any]:
        """It passes for the class's own with `inspect`, torch.fx and torch.jit.script."""
        base, on_rowjit = self._base, self._on_rowjit

        def forward(self: Any, *args: Any, **named: Any) -> Any:
            y = on_rowjit(self, args, named)
            return base.forward(self, *args, **named) if y is None else y

        # TorchScript reads the source of the wrapped function, but the globals of the wrapper.
        scope = getattr(base.forward, "__globals__", {})
        return functools.wraps(base.forward)(
            types.FunctionType(forward.__code__, scope, closure=forward.__closure__)
        )

    def _on_rowjit(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if is_dynamo_compiling():
            return watched_rms_norm(self._base, module, args, named)
        if self._only_large and args and type(args[0]) is Tensor and args[0].numel() < LARGE:
            return None
        tensors, others = parts_of(args, named)
        try:
            kind = kind_of(args, named, tensors) if tensors else None
        except Error:
            kind = None
        if kind is None:
            if (y := watched_rms_norm(self._base, module, args, named)) is None:
                log_fallback(self._base.__name__, "an argument is empty, not plain or watched")
            return y
        modules, ways = (module, *others), self._ways.get(kind, ())
        for way in ways:
            if bound := way.trace.bind(tensors, modules):
                return way.run(*bound)
        if len(ways) >= _MAX_TRACES or (not ways and len(self._ways) >= _MAX_KINDS):
            log_fallback(self._base.__name__, "it has been traced too often")
            return None
        with saving_apart([]):
            way = _Way(traced(self._base, module, args, named), tensors, modules)
        self._ways[kind] = [*ways, way]
        bound = way.trace.bind(tensors, modules)
        return way.run(*bound) if bound else None
