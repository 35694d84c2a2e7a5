"""One trace of a function: recorded, planned and checked, with all that it depends on."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from rowjit import Error
from rowjit.torch._fuse._calls import Arguments, emptied, filled, parts_of
from rowjit.torch._fuse._check import Substitute, difference
from rowjit.torch._fuse._graph import leaves
from rowjit.torch._fuse._kernels import OwnCode
from rowjit.torch._fuse._plan import Plan, Shapes, Steps
from rowjit.torch._fuse._record import Recorder
from rowjit.torch._fuse._sizes import Refusal, compiled
from rowjit.torch._fuse._state import Find, State, traits_of
from rowjit.torch._fuse._watch import Watch
from rowjit.torch._routes import is_direct, log


def saving_apart(kept: list[Tensor]) -> contextlib.AbstractContextManager[Any]:
    """Checkpointing must not count what a trace and its check save. It is listed in `kept`."""

    def pack(x: Tensor) -> Tensor:
        kept.append(x := x.detach())
        return x

    if not vars(torch._C._autograd)["_saved_tensors_hooks_is_enabled"]():
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x)


class Saved(NamedTuple):
    """What the function's own ops keep for their backward."""

    inputs: set[int]
    is_large: bool
    """Whether anything that they keep, but for the results, is as large as the data."""


def _is_among(x: Tensor, others: Sequence[Tensor]) -> bool:
    return any(x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr() for y in others)


class Trace:
    """If it has a `refusal`, it has no plan, and still knows the calls to which that applies."""

    def __init__(self, function: Callable[..., Any], name: str, call: Arguments) -> None:
        """It runs the function on stand-ins only."""
        tensors, modules = parts_of(*call)
        self.name = "fused_" + re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")[:32]
        self.refusal: Exception | None = None
        self._captured: list[Any] = []
        """Each is a place in what the state finds, or a tensor itself and what it must be like."""
        self._function, self._call = function, emptied(call)
        on = "cuda" if tensors[0].is_cuda else "cpu"
        self._autocast = on, torch.get_autocast_dtype(on), torch.is_autocast_enabled(on)
        watch = Watch(function, modules)
        recorder = Recorder(watch)
        try:
            self._record(recorder, tensors)
        except Refusal as fault:
            self.refusal = watch.refusal("return", str(fault))
        except Exception as error:  # The function's own, too.
            self.refusal = error
        recorder.close()
        self.state, self.holds_weights = watch.state, watch.holds_weights()
        self.facts, self.met_unknown_op = list(recorder.facts), recorder.met_unknown_op
        self.names = watch.names.keys()
        self._line, self._layouts = watch.line, recorder.layouts
        self._holds = compiled(" and ".join(f"({fact})" for fact in self.facts) or "True")
        self.steps = functools.lru_cache(64)(self._steps)

    def _record(self, recorder: Recorder, tensors: Sequence[Tensor]) -> None:
        watch = recorder.watch
        made = [recorder.input(x) for x in tensors]
        firsts = dict(zip(map(id, reversed(tensors)), reversed(made), strict=True))
        call = filled(self._call, [firsts[id(x)] for x in tensors], watch.modules)
        result = watch.run(recorder, *call)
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
        places = {id(part): place for place, part in enumerate(watch.found)}
        self._captured = [places.get(id(x), (x, traits_of(x))) for x in recorder.captured]
        self._constant = [place for place, one in enumerate(found) if not one.requires_grad]
        self._result = None if isinstance(result, Tensor) else emptied(result)
        self.has_gradient = watch.has_grad and any(x.requires_grad for x in everything)
        results = [one.seen for one in found]
        self.plan = Plan(self.name, recorder.inputs, results, len(tensors), self.has_gradient)

    def _steps(self, shapes: Shapes) -> Steps | bool:
        """False if the trace is not right for arguments of these shapes."""
        try:
            if not self._holds(shapes):
                return False
        except ZeroDivisionError:
            return False
        return self.refusal is not None or self.plan.steps(shapes)

    def bind(self, tensors: list[Tensor], modules: Sequence[Module]) -> Any:
        """The plan's inputs and steps, or None if this trace is not right for the call."""
        for place, layout, answer in self._layouts:
            if tensors[place].is_contiguous(memory_format=layout) != answer:
                return None
        if (found := self._find(modules)) is None:
            return None
        shapes = (tensors[0].shape,) if len(tensors) == 1 else tuple([x.shape for x in tensors])
        if not (steps := self.steps(shapes)):
            return None
        inputs = tensors.copy()
        for one in self._captured:
            if type(one) is int:
                inputs.append(found[one])
            elif traits_of(one[0]) == one[1]:
                inputs.append(one[0])
            else:
                return None
        return inputs, steps

    @functools.cached_property
    def _find(self) -> Find:
        return self.state.finder()

    def _itself(self, modules: Sequence[Module], inputs: Sequence[Tensor]) -> list[Tensor]:
        """The function's own results for these inputs of the plan."""
        if (found := self._find(modules)) is None:
            raise Error(f"{self.name}: what the function reads changed while it was checked")
        own = [found[one] if type(one) is int else one[0] for one in self._captured]
        count = self.plan.arguments
        args, named = filled(self._call, inputs[:count], modules)
        with Substitute(dict(zip(map(id, own), inputs[count:], strict=True))):
            result = self._function(*args, **named)
        return [one for one in leaves(result) if one is not None]

    def check(self, tensors: list[Tensor], modules: Sequence[Module]) -> Saved:
        """Raises an error unless the plan gives what the function does."""
        if self.refusal:
            raise self.refusal
        if (bound := self.bind(tensors, modules)) is None:
            raise self._refused("what the function reads changed while it was traced")
        saved = Saved(set(), False)

        def itself(data: Sequence[Tensor]) -> list[Tensor]:
            nonlocal saved
            kept: list[Tensor] = []
            with saving_apart(kept):
                results = self._itself(modules, data)
            elements = data[self.plan.places[0]].numel()
            saved = Saved(
                {at for at, x in enumerate(data) if _is_among(x, kept)},
                any(x.numel() >= elements and not _is_among(x, results) for x in kept),
            )
            return results

        try:
            differing = difference(self.plan, self.steps, itself, bound[0])
        except Error as error:
            if error.code != "invalid_program":  # As when the backward is too large.
                raise
            raise self._refused(str(error)) from None
        if differing:
            raise self._refused(f"on test data, the formula gives another {differing}")
        if self.bind(tensors, modules) is None:
            raise self._refused("the function has a side effect on what it reads")
        log(f"{self.name}: traced for the shapes {[list(x.shape) for x in bound[0]]}")
        return saved

    def own_code(self, inputs: list[Tensor], steps: Steps) -> OwnCode:
        """The function, as one of the kernel's inputs. It keeps none of those alive."""
        kinds = [(x.shape, x.dtype, x.device) for x in inputs]
        return functools.partial(self._own_code, kinds, steps)

    def _own_code(self, kinds: list[Any], steps: Steps, *viewed: Tensor) -> Tensor:
        """The modules themselves may have other weights by now, as after a `functional_call`."""
        if self.state.finder(with_modules=False)(()) is None:
            raise Error(
                f"{self.name}: a global or a class that it reads has changed since its call"
            )
        data = [torch.zeros((), dtype=to, device=on).expand(shape) for shape, to, on in kinds]
        for place, inward, x in zip(self.plan.places, steps.inward, viewed, strict=True):
            data[place] = inward.undo(x).to(data[place].dtype)
        count = self.plan.arguments
        modules = self.state.rebuilt(dict(zip(self._captured, data[count:], strict=True)))
        args, named = filled(self._call, data[:count], modules)
        with torch.autocast(*self._autocast):
            results = leaves(self._function(*args, **named))
        return steps.outward[0].undo(next(y for y in results if y is not None))

    def forget_error(self) -> str:
        """Gives its words. Its frames would keep every caller's tensors alive, in a cycle."""
        error: BaseException | None = self.refusal
        words = (
            str(error) if isinstance(error, Error) else f"{type(error).__name__} at {self._line}"
        )
        while error and error is not sys.exc_info()[1]:  # That one is the caller's.
            error = error.with_traceback(None).__context__
        self.give_up(words := words.removeprefix("fuse: "))
        return words

    def give_up(self, why: str) -> None:
        """Makes it a refusal that keeps no tensor alive."""
        self.refusal, self._captured = Error(why, "unsupported"), []
        if self.holds_weights:
            self.state = State()

    def _refused(self, why: str) -> Error:
        return Error(f"fuse: return at {self._line}: {why}", "unsupported")

    def result(self, results: Sequence[Tensor]) -> Any:
        """What the function returns, from the results of the plan."""
        if self.has_gradient and self._constant:
            results = [y.detach() if at in self._constant else y for at, y in enumerate(results)]
        return results[0] if self._result is None else filled(self._result, results)
