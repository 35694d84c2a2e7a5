"""One trace of a function: recorded, planned and checked, with all that it depends on."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit import Error
from rowjit.torch._fuse._check import difference
from rowjit.torch._fuse._graph import leaves, mapped
from rowjit.torch._fuse._plan import Plan
from rowjit.torch._fuse._record import Recorder
from rowjit.torch._fuse._sizes import Refusal
from rowjit.torch._fuse._state import Watch
from rowjit.torch._routes import is_direct, log


def _filled(thing: Any, tensors: Iterable[Any]) -> Any:
    """With these in the places of its tensors."""
    rest = iter(tensors)
    return mapped(lambda one: next(rest) if isinstance(one, Tensor) else one, thing)


def _kinds(tensors: Sequence[Tensor]) -> list[Any]:
    return [(x.dtype, x.shape, x.device, x.requires_grad) for x in tensors]


class Trace:
    def __init__(
        self, function: Callable[..., Any], name: str, call: Any, tensors: Sequence[Tensor]
    ) -> None:
        """`call` has the positional and the named arguments, and `tensors` those in it."""
        watch = Watch(function)
        recorder = Recorder(watch)
        try:
            made = [recorder.input(x) for x in tensors]
            firsts = dict(zip(map(id, reversed(tensors)), reversed(made), strict=True))
            result = watch.run(recorder, *_filled(call, [firsts[id(x)] for x in tensors]))
            found = [recorder.own(one) for one in leaves(result) if one is not None]
            if not found or not all(isinstance(one, Tensor) for one in found):
                raise Refusal("expected tensors, or a tuple, list or dict of them")
            if any(one.seen.node.formula is None for one in found):
                raise Refusal("expected a result that is computed, got an input or a view of one")
            if len({one.seen.node for one in found}) < len(found):
                raise Refusal("two results are views of one tensor")
            everything = [*tensors, *recorder.captured]
            if len({x.device for x in everything}) > 1 or not all(map(is_direct, everything)):
                raise Refusal("expected plain tensors on one device")
        except Refusal as fault:
            raise watch.refusal("return", str(fault)) from None
        self._state, self._captured = watch.state, recorder.captured
        self._kinds = _kinds(self._captured)
        self._constant = [place for place, one in enumerate(found) if not one.requires_grad]
        self._result = (
            None if isinstance(result, Tensor) else _filled(result, [torch.empty(0)] * len(found))
        )
        name = "fused_" + re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")[:32]
        self._plan = Plan(name, recorder.inputs, [one.seen for one in found], recorder.facts)

        def itself(data: Sequence[Tensor]) -> list[Tensor]:
            args, named = _filled(call, data)
            return [one for one in leaves(function(*args, **named)) if one is not None]

        try:
            differing = difference(self._plan, itself, recorder.inputs, everything, len(tensors))
        except Error as error:
            if error.code != "invalid_program":  # As when the backward is too large.
                raise
            raise watch.refusal("return", str(error)) from None
        if differing:
            raise watch.refusal("return", f"on test data, the formula gives another {differing}")
        if not self._state.holds():
            raise watch.refusal("return", "the function has a side effect on what it reads")
        log(f"{name}: traced for the shapes {[list(x.shape) for x in everything]}")

    def run(self, arguments: list[Tensor]) -> Any:
        """The function's result, or None if this trace is not right for the call."""
        if not self._state.holds():
            return None
        if self._captured:
            if _kinds(self._captured) != self._kinds:
                return None
            arguments = arguments + self._captured
        steps = self._plan.steps(tuple([x.shape for x in arguments]))
        if steps is None:
            return None
        results = self._plan.run(arguments, steps)
        for place in self._constant:
            if results[place].requires_grad:
                results[place] = results[place].detach()
        return results[0] if self._result is None else _filled(self._result, results)
