"""Finds a trace that is one `layer_norm` or `group_norm`, and runs it as the built-in op.

That saves the statistics for its backward, and reads a group norm's weights once for each channel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rowjit.torch._fuse._axes import Dim, flat, size_of
from rowjit.torch._fuse._graph import Node, View
from rowjit.torch._fuse._kernels import Kernel, OwnCode, required, route_of
from rowjit.torch._group_norm import GROUP_NORM, group_norm
from rowjit.torch._layer_norm import LAYER_NORM, layer_norm
from rowjit.torch._layout import as_group_norm
from rowjit.torch._norms import why_not_eps
from rowjit.torch._routes import HALVES, weight_dtypes

Places = list[int | None]
"""Those of the weight and the bias among the kernel's inputs."""


def _weights(inputs: list[Tensor], places: Places) -> list[Tensor | None]:
    return [None if place is None else inputs[place] for place in places]


class LayerNormKernel(NamedTuple):
    places: Places
    axis: int
    eps: float

    def __call__(
        self, inputs: list[Tensor], options: list[float], own_code: OwnCode | None
    ) -> Sequence[Tensor]:
        x, (weight, bias) = inputs[0], _weights(inputs, self.places)
        if (route := route_of("layer_norm", own_code, x, weight, bias)) == "direct":
            return (layer_norm(x, x.shape[self.axis :], weight, bias, self.eps),)
        y = LAYER_NORM.run(route, x, weight, bias, self.axis, self.eps, None)
        return (required("layer_norm", y),)


class GroupNormKernel(NamedTuple):
    """It takes the function's own tensors, with no views."""

    places: Places
    groups: int
    eps: float

    def __call__(
        self, inputs: list[Tensor], options: list[float], own_code: OwnCode | None
    ) -> Sequence[Tensor]:
        x, (weight, bias) = inputs[0], _weights(inputs, self.places)
        if (route := route_of("group_norm", own_code, x, weight, bias)) == "direct":
            return (group_norm(x, self.groups, weight, bias, self.eps).to(x.dtype),)
        y = GROUP_NORM.run(route, x, weight, bias, self.groups, self.eps, None)
        return (as_group_norm(x, required("group_norm", y)),)


def _unwidened(view: View) -> Node:
    node = view.node
    while node.is_cast and node.dtype == torch.float32 and node.operands[0].node.dtype in HALVES:
        node = node.operands[0].node
    return node


def find_affine_norm(result: View, used: Sequence[Node], row: Dim) -> Kernel | None:
    """`used` are the inputs of the trace, from its data."""
    data, node = used[0], result.node
    dtypes = weight_dtypes(data.dtype)
    if node.dtype != data.dtype or any(one.dtype not in dtypes for one in used):
        return None
    while (node.is_cast or node.op == "clone") and node.dtype in dtypes:
        node = node.operands[0].node
    weights: dict[str, Node] = {}
    for op in ("bias", "weight"):
        if node.op == op:
            weights[op], node = _unwidened(node.operands[1]), node.operands[0].node
    if node.op not in ("moments", "group_moments") or _unwidened(node.operands[0]) is not data:
        return None
    grouped, eps = node.operands
    if type(eps) is not float or why_not_eps(eps) or {data, *weights.values()} != set(used):
        return None
    places = [used.index(weights[op]) if op in weights else None for op in ("weight", "bias")]
    if node.op == "moments":
        fits = all(flat(*one.dims) == row for one in weights.values())
        return LayerNormKernel(places, -len(row), eps) if fits else None
    groups = size_of(grouped.dims[1])
    fits = (
        result.has_dims_of(data)
        and result.order is None
        and flat(*grouped.dims) == flat(*data.dims)
        and flat(grouped.dims[0]) == flat(data.dims[0])
        and all(list(map(flat, one.dims)) == [flat(data.dims[1])] for one in weights.values())
        and flat(grouped.dims[1]) == flat(data.dims[1])[: len(flat(grouped.dims[1]))]
    )
    return GroupNormKernel(places, int(groups), eps) if fits else None
