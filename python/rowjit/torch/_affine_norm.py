"""The routes of layer norm and group norm through autograd and a trace.

The two differ only in the integer that says what is normalized together: an axis, or the groups.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowjit._types import bind
from rowjit.torch import _norms
from rowjit.torch._layout import empty_like, row_major
from rowjit.torch._operator import Backward, Context, Forward, Gradients, Results, derive
from rowjit.torch._routes import why_not_weights

Kernel = Callable[..., Results]


def define_affine_norm(
    name: str,
    argument: str,
    *,
    statistic: Callable[[Tensor, int], Tensor],
    weight_shape: Callable[[Tensor, int], tuple[int, ...]],
    formula: Callable[[Tensor, int, Tensor | None, Tensor | None, float], Tensor],
    why_not_part: Callable[[Tensor, int], str | None] = lambda x, part: None,
    empty_dx: Callable[[Tensor], Tensor] = empty_like,
    lay_out_dx: Callable[[Tensor, Tensor], Tensor] = lambda x, dx: dx,
) -> tuple[Kernel, Forward]:
    """Gives the kernel, for the direct route, and the op.

    `argument` is that integer in a schema, such as "int axis". Each callback takes the data and
    its value, `part`. `statistic` gives a fake mean, and `formula` is PyTorch's own op.
    The last two give dx the strides of PyTorch's: as the kernel writes it, or afterwards.
    """
    option = argument.split()[1]
    kernel: Kernel = bind(name, f"x weight bias {option} eps y mean rstd")
    backward_kernel: Callable[..., Gradients] = bind(
        f"{name}_backward", f"dy x mean rstd weight {option} dx dweight dbias"
    )

    def compute(
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        part: int,
        eps: float,
        dtype: torch.dtype | None,
    ) -> Results:
        out = dtype and empty_like(x, dtype)
        return kernel(x, weight, bias, part, eps, out, True, True)

    def fake(
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        part: int,
        eps: float,
        dtype: torch.dtype | None,
    ) -> Results:
        return [torch.empty_like(x, dtype=dtype), statistic(x, part), statistic(x, part)]

    def why_not(
        x: Tensor, weight: Tensor | None, bias: Tensor | None, part: int, eps: float, _: object
    ) -> str | None:
        return (
            why_not_part(x, part)
            or why_not_weights(x, weight_shape(x, part), weight, bias)
            or _norms.why_not_eps(eps)
        )

    def save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
        x, weight, bias, ctx.part, ctx.eps, _ = inputs
        ctx.save_for_backward(x, weight, bias, results[1], results[2])

    def gradients(
        dy: Tensor,
        x: Tensor,
        mean: Tensor,
        rstd: Tensor,
        weight: Tensor | None,
        part: int,
        dweight: bool,
        dbias: bool,
    ) -> Gradients:
        return backward_kernel(dy, x, mean, rstd, weight, part, empty_dx(x), dweight, dbias)

    backward_op = Backward(
        f"{name}_backward",
        f"Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? weight, {argument}, "
        "bool dweight, bool dbias",
        compute=gradients,
        optional=2,
        fake=lambda dy, x, mean, rstd, weight, part, *wanted: [
            empty_dx(x),
            *_norms.fake_sums(x, weight_shape(x, part), *wanted),
        ],
    )

    def pass_back(ctx: Context, dy: Tensor) -> Gradients:
        x, weight, bias, mean, rstd = ctx.saved_tensors
        dweight, dbias = ctx.needs_input_grad[1:3]
        found = backward_op.run(ctx, dy, x, mean, rstd, weight, ctx.part, dweight, dbias)
        if found is not None:
            dx, *sums = found
            sums = [None if total is None else row_major(total) for total in sums]
            return (lay_out_dx(x, dx), *sums, None, None, None)

        def of_tensors(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
            # Some of PyTorch's derivatives fail for a bias without a weight.
            if weight is None and bias is not None:
                weight = torch.ones_like(bias)
            return formula(x, ctx.part, weight, bias, ctx.eps)

        return (*derive(of_tensors, ctx.needs_input_grad, dy, x, weight, bias), None, None, None)

    return kernel, Forward(
        name,
        f"Tensor x, Tensor? weight, Tensor? bias, {argument}, float eps, ScalarType? dtype",
        compute=compute,
        fake=fake,
        why_not=why_not,
        save=save,
        backward=pass_back,
    )
