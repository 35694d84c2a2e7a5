"""One definition of an op, for both of the routes in _routes.py."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled
from torch.compiler import is_dynamo_compiling

from rowjit import Error
from rowjit.torch._routes import (
    Route,
    choose,
    is_direct,
    log_fallback,
    log_refusal,
    widened,
)

Context = Any  # Autograd's, which takes any attribute.
ResultT = TypeVar("ResultT")
Results = Sequence[Tensor]
Gradients = tuple[Tensor | None, ...]


# A result is laid out as the data is, so a compiler must keep the strides that it traced.
_STRIDES_TAG = getattr(torch.Tag, "needs_exact_strides", None) or torch.Tag.needs_fixed_stride_order


def without_grad(function: Callable[..., ResultT], *inputs: Any) -> ResultT:
    """For calls in inference mode, where PyTorch's ops record nothing even under `enable_grad`.

    There an autograd.Function would still save its inputs, and a kernel would refuse any input
    that requires a gradient.
    """
    with torch.no_grad():
        return function(*inputs)


def define(
    name: str, arguments: str, compute: Callable[..., Results], fake: Callable[..., Results]
) -> Callable[..., Results]:
    """Registers rowjit::`name`, which gives a list of tensors.

    torch.library.custom_op would do, but it checks every call for aliases, which takes longer.
    """

    def kernel(*inputs: Any) -> Results:
        if is_grad_enabled() and is_inference_mode_enabled():
            return without_grad(compute, *inputs)
        return compute(*inputs)

    tags = (torch.Tag.pt2_compliant_tag, _STRIDES_TAG)
    torch.library.define(f"rowjit::{name}", f"({arguments}) -> Tensor[]", tags=tags)
    torch.library.impl(f"rowjit::{name}", ("cpu", "cuda"), kernel)
    torch.library.register_fake(f"rowjit::{name}", fake)
    op: Callable[..., Results] = getattr(torch.ops.rowjit, name).default
    return op


def _with_plain_extras(compute: Callable[..., Sequence[Any]]) -> Callable[..., Results]:
    """Drops the results that are None.

    The others are made contiguous, but for the first: rowjit gives a statistic or dweight the
    strides of the data, if it has its shape.
    """

    def kernel(*inputs: Any) -> Results:
        first, *others = compute(*inputs)
        return [first, *[other.contiguous() for other in others if other is not None]]

    return kernel


def savable(inputs: Sequence[Any]) -> Sequence[Any]:
    """With copies of any inference tensors, which autograd refuses to save.

    PyTorch's ops take such an input where they save only what they compute from it.
    """
    if is_dynamo_compiling() or not is_grad_enabled():
        return inputs
    return [x.clone() if isinstance(x, Tensor) and x.is_inference() else x for x in inputs]


class Forward:
    """An op whose first result has a gradient, and whose others are kept for its backward.

    Each callback takes all the `arguments`. `why_not` gives what rowjit would refuse. `save` and
    `backward` are as for torch.library.register_autograd. If it `gives_all`, its caller gets the
    other results too, from `run_for_all`.

    The direct route is not here: each function calls its kernel itself, as every Python call on the
    way adds a twentieth to a small op.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        *,
        compute: Callable[..., Results],
        fake: Callable[..., Results],
        why_not: Callable[..., str | None],
        save: Callable[[Context, tuple[Any, ...], Results], None],
        backward: Callable[[Context, Tensor], Gradients],
        gives_all: bool = False,
    ) -> None:
        def setup_context(ctx: Context, inputs: tuple[Any, ...], output: Results) -> None:
            ctx.route = "library"
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
            save(ctx, inputs, output)

        def forward(route: Route, ctx: Context, *inputs: Any) -> Tensor | Results:
            results, ctx.route = compute(*inputs), route
            ctx.set_materialize_grads(False)
            save(ctx, inputs, results)
            if not gives_all:
                return results[0]
            ctx.mark_non_differentiable(*results[1:])
            return tuple(results)

        def pass_back(ctx: Context, dy: Tensor | None, *others: None) -> Gradients:
            # As in PyTorch, a missing gradient stays missing, so that an optimizer skips its step.
            return (None,) * len(ctx.needs_input_grad) if dy is None else backward(ctx, dy)

        self._op = define(name, arguments, _with_plain_extras(compute), fake)
        torch.library.register_autograd(
            f"rowjit::{name}",
            lambda ctx, grads: pass_back(ctx, grads[0]),
            setup_context=setup_context,
        )

        def apply(route: Route) -> Any:
            members: dict[str, Any] = {
                "forward": functools.partial(forward, route),
                "backward": pass_back,
            }
            function: Any = type(
                "Rowjit" + name.title().replace("_", ""),
                (torch.autograd.Function,),
                {key: staticmethod(member) for key, member in members.items()},
            )
            return function.apply

        self.name = name
        self._why_not = why_not
        self._gives_all = gives_all
        self._apply: dict[Route, Callable[..., Tensor]] = {
            "autograd": apply("autograd"),
            "patched": apply("patched"),
        }

    def run(self, route: Route, *inputs: Any) -> Tensor | None:
        """The first result, or None if the call is left to PyTorch."""
        if route != "library":
            try:
                if is_inference_mode_enabled():
                    return without_grad(self._apply[route], *inputs)
                return self._apply[route](*savable(inputs))
            except Error as error:
                log_refusal(self.name, error, patched=route == "patched")
                return None
        if why := self._why_not(*inputs):
            log_fallback(self.name, why)
            return None
        results: Any = self._op(*savable(inputs))
        given: Tensor = results if self._gives_all else results[0]
        return given

    def run_for_all(self, route: Route, *inputs: Any) -> Results | None:
        return cast("Results | None", self.run(route, *inputs))


class Backward:
    """An op that gives gradients, and has none of its own.

    The last `optional` of its `arguments` say which gradients after the first are wanted. `compute`
    gives None for each of the others, and `fake` leaves them out.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        *,
        compute: Callable[..., Gradients],
        fake: Callable[..., Results],
        optional: int = 0,
    ) -> None:
        def refuse(ctx: Context, grads: Results) -> Gradients:
            fault = "it has no gradient; trace the backward with create_graph=True"
            raise Error(f"{name}: {fault}", "unsupported")

        self._op = define(name, arguments, _with_plain_extras(compute), fake)
        # A trace of a backward may be run again on tensors that require a gradient.
        torch.library.register_autograd(f"rowjit::{name}", refuse)
        self.name = name
        self._compute = compute
        self._optional = optional

    def run(self, ctx: Context, *inputs: Any) -> tuple[Any, ...] | None:
        """The gradients, or None if they are left to PyTorch. The first input is dy."""
        if is_grad_enabled():
            if is_inference_mode_enabled():
                return without_grad(self.run, ctx, *inputs)
            log_fallback(self.name, "create_graph=True")
            return None
        if is_direct(inputs[0]):
            try:
                return self._compute(*inputs)
            except Error as error:
                log_refusal(self.name, error, patched=ctx.route == "patched")
                return None
        if not choose(self.name, inputs[0]):
            return None
        dx, *others = self._op(*inputs)
        wanted = inputs[len(inputs) - self._optional :]
        return (dx, *[others.pop(0) if want else None for want in wanted])


def derive(
    formula: Callable[..., Tensor], needed: Sequence[bool], dy: Tensor, *inputs: Tensor | None
) -> list[Tensor | None]:
    """The gradients of an op's first `inputs`, by PyTorch's autograd on its `formula`."""
    create_graph, needed = is_grad_enabled(), needed[: len(inputs)]
    with torch.enable_grad():
        # Through views, so that a weight which was computed from x adds nothing to dx.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        y = formula(*map(widened, views)).to(dy.dtype).reshape(dy.shape)
        wanted = [
            view for view, need in zip(views, needed, strict=True) if need and view is not None
        ]
        grads = iter(
            torch.autograd.grad(y, wanted, dy, create_graph=create_graph, allow_unused=True)
        )
    return [next(grads) if need else None for need in needed]
