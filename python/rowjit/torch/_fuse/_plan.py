"""Turns a trace into one wrapped op, and the views that lead to it and from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowjit import Error, Op, _core, ir
from rowjit.torch._fuse._affine import GroupNormKernel, find_affine_norm
from rowjit.torch._fuse._arrange import Inward, Outward
from rowjit.torch._fuse._axes import Dim, flat, size_of
from rowjit.torch._fuse._forms import Whole
from rowjit.torch._fuse._graph import DTYPE_NAMES, Node, View, leaves
from rowjit.torch._fuse._kernels import FormulaKernel, Kernel, OwnCode
from rowjit.torch._fuse._pointwise import SMOOTH, number
from rowjit.torch._fuse._rms import RmsKernel, find_rms_norm
from rowjit.torch._fuse._sizes import Refusal, Size, compiled, text_of
from rowjit.torch._routes import HALVES

Shapes = tuple[tuple[int, ...], ...]


class Steps(NamedTuple):
    """What depends on the shapes of a call."""

    inward: list[Inward]
    outward: list[Outward]
    options: list[float]


def _refusal(node: Node, why: object) -> Error:
    return Error(f"fuse: {node.place}: {why}", "unsupported")


def _needed(results: Sequence[View]) -> list[Node]:
    """Each after its operands."""
    done: dict[Node, None] = {}
    stack = [view.node for view in reversed(results)]
    while stack:
        operands = leaves((stack[-1].operands, stack[-1].named))
        waiting = [one.node for one in operands if isinstance(one, View) and one.node not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def _longest_row(axes: Dim, nodes: Sequence[Node]) -> Dim:
    """Where nothing is reduced. The width of an image alone would make rows that are too short."""
    last = set(axes[-2:])
    is_whole = all(len(last & set(flat(*node.dims))) != 1 for node in nodes)
    return axes[-2:] if len(axes) > 3 and is_whole else axes[-1:]


def _sizes(sizes: Sequence[Any]) -> str:
    return "(" + "".join(text_of(size) + "," for size in sizes) + ")"


class Plan:
    def __init__(
        self,
        name: str,
        inputs: Sequence[Node],
        results: Sequence[View],
        arguments: int,
        has_gradient: bool,
    ) -> None:
        """The first `arguments` of the inputs have sizes that may change."""
        self.inputs, self.arguments, self.results = inputs, arguments, results
        self.nodes = nodes = _needed(results)
        self._find_grid(inputs, nodes, results[0].node)
        self.places = [inputs.index(node) for node in self._used]
        """Those of the kernel's inputs, from its data."""
        found = len(results) == 1 and (
            find_rms_norm(results[0], nodes, self._used, self.row)
            or find_affine_norm(results[0], self._used, self.row)
        )
        self.is_built_in = bool(found)
        self._has_views = not isinstance(found, RmsKernel | GroupNormKernel)
        self.kernel: Kernel
        if found and not self._has_views:
            self.kernel = found
            return
        op = self._build(name)
        sources = [self._sources(view.node) for view in results] if has_gradient else None
        self.kernel = found or FormulaKernel(op, -len(self.row), sources)

    def _build(self, name: str) -> Op:
        """It also finds the views, as expressions of the shapes."""
        self._is_wide = self._used[0].dtype == torch.float64
        self._is_exact = any(node.jumps for node in self.nodes)
        self._builder = _core.Builder(name, False, False)
        self._options: dict[str, ir.Value] = {}
        self._values: dict[Node, Any] = {}
        before = [self._declare(place, node) for place, node in enumerate(self._used)]
        node = self.results[0].node
        try:
            for node in self.nodes:
                if node.formula is not None:
                    self._values[node] = self._lower(node, node.formula)
            for place, view in enumerate(self.results):
                self._builder.output(f"y{place}", self._stored(node := view.node)._node)
            op = Op(self._builder.build())
        except (Error, Refusal, TypeError, AttributeError) as fault:
            raise _refusal(node, fault) from None
        after = [self._undo(op.per[f"y{place}"], view) for place, view in enumerate(self.results)]
        self._numbers = compiled(
            f"[{','.join(before)}], [{','.join(after)}], [{','.join(self._options)}]"
        )
        del self._builder, self._values, self._options
        return op

    def _find_grid(self, inputs: Sequence[Node], nodes: Sequence[Node], last: Node) -> None:
        """The axes of the data, with those of a row at the end."""
        for node in reversed(nodes):
            if len(set(axes := flat(*node.dims))) < len(axes):
                raise _refusal(node if node.place else last, "it mixes two axes of one tensor")
        every = {axis for node in nodes for axis in flat(*node.dims)}
        used = [node for node in inputs if node in nodes]
        whole = [one for one in used if one.dtype != torch.bool and set(flat(*one.dims)) == every]
        if not whole:
            raise _refusal(last, "expected an input of numbers that has all axes of the others")
        data = next((one for one in whole if one.dtype == torch.float64), whole[0])
        axes, rows = flat(*data.dims), [node for node in nodes if node.row is not None]
        row = set(flat(rows[0].row or []) if rows else _longest_row(axes, nodes))
        for node in rows:
            if set(flat(node.row or [])) != row:
                raise _refusal(node, f"it reduces other axes than {rows[0].place}")
        self.row = [axis for axis in axes if axis in row]
        for node in rows:
            if node.jumps and flat(node.row or []) != self.row:
                raise _refusal(node, "it numbers a row in another order than the data has")
        self._grid = [axis for axis in axes if axis not in row] + self.row
        if not self.row or len(self._grid) > 8:
            raise _refusal(last, "expected from 1 to 8 axes, and one at least along a row")
        self._used = [data, *[node for node in used if node is not data]]

    def _sources(self, result: Node) -> set[int]:
        """The kernel's inputs that lead to it through floats alone."""
        reached = {result}
        for node in reversed(self.nodes):
            if node in reached and node.dtype.is_floating_point:
                operands = leaves((node.operands, node.named))
                reached |= {one.node for one in operands if isinstance(one, View)}
        return {place for place, node in enumerate(self._used) if node in reached}

    def _declare(self, place: int, node: Node) -> str:
        """Gives the expression of how to view the input."""
        axes, grid = flat(*node.dims), self._grid
        shape = spread = [axis.size if axis in axes else 1 for axis in grid]
        per = _core.Per.element
        if place and not axes:
            per, shape, spread = _core.Per.call, [], []
        elif place and set(axes) == set(self.row) != set(grid):
            per, shape, spread = _core.Per.column, *[shape[-len(self.row) :]] * 2
        elif place and not set(axes) & set(self.row):
            per, spread = _core.Per.row, [1 if axis in self.row else axis.size for axis in grid]
        declare = self._builder.mask if node.dtype == torch.bool else self._builder.input
        self._values[node] = ir.Value(self._builder, declare(f"x{place}", per))
        order = [axes.index(axis) for axis in grid if axis in axes]
        own, split = _sizes([size_of(dim) for dim in node.dims]), [axis.size for axis in axes]
        return f"({own},{_sizes(split)},{order},{_sizes(shape)},{_sizes(spread)})"

    def _operand(self, one: Any) -> Any:
        if isinstance(one, Size):
            if one.text not in self._options:
                option = self._builder.option(f"n{len(self._options)}")
                self._options[one.text] = ir.Value(self._builder, option)
            return self._options[one.text]
        if not isinstance(one, View):
            return one
        node, value = one.node, self._values[one.node]
        if not isinstance(value, ir.Value) or node.formula is None:
            return value
        if isinstance(value, Whole):  # Its dtype held what was rounded, and so holds this.
            return value
        if node.dtype in HALVES and (node.is_cast or self._is_exact):
            return ir.cast(value, DTYPE_NAMES[node.dtype])
        if node.dtype == torch.float32 and self._is_wide and (node.is_cast or self._is_exact):
            return ir.cast(value, "f32")
        return value

    def _lower(self, node: Node, formula: Callable[..., Any]) -> Any:
        if node.dtype == torch.float64 and not self._is_wide:
            raise Refusal("a formula computes in f64 only if its data is f64")
        args = [self._operand(one) for one in node.operands]
        named = {key: self._operand(one) for key, one in node.named.items()}
        divisor = args[-1] if formula is SMOOTH["div"] and not named else None
        if isinstance(divisor, int | float) and not self._is_exact and 1e-30 < abs(divisor) < 1e30:
            return args[0] * (1 / divisor)
        return formula(*args, **named)

    def _stored(self, node: Node) -> Any:
        value, dtype = self._values[node], node.dtype
        if not isinstance(value, ir.Value):
            raise Refusal("expected the function to compute its result from a tensor")
        if isinstance(value, Whole) and not dtype.is_floating_point:
            value = value.unrounded
        if dtype == torch.bool:
            return ir.cast(number(value), "i8")
        if dtype == torch.float64 or (dtype == torch.int64 and node.row is not None):
            return value
        is_whole = set(flat(*node.dims)) == set(self._grid)
        if is_whole and dtype == self._used[0].dtype and dtype.is_floating_point:
            return value
        return ir.cast(value, DTYPE_NAMES.get(dtype, "i32"))

    def _undo(self, per: str, view: View) -> str:
        """Gives the expression of how to view the op's output as the function's result."""
        axes = flat(*view.dims)
        own = [axis for axis in self._grid if axis in axes]
        outer = self._grid[: -len(self.row)]
        if own != {"element": self._grid, "row": outer}.get(per):
            raise _refusal(view.node, "expected a result for each element or for each row")
        memory: Dim = axes if view.order is None else flat(view.order)
        dense = view.order is not None and set(memory) == set(axes)
        memory = memory if dense else axes
        return (
            f"({_sizes([axis.size for axis in own])},{[own.index(axis) for axis in memory]},"
            f"{dense},{[memory.index(axis) for axis in axes]},"
            f"{_sizes([size_of(dim) for dim in view.dims])})"
        )

    def steps(self, shapes: Shapes) -> Steps:
        """For arguments of these shapes."""
        if not self._has_views:
            return Steps([], [], [])
        before, after, numbers = self._numbers(shapes)
        inward = [Inward(*one) for one in before]
        dtypes = [view.node.dtype for view in self.results]
        outward = [Outward(dtype, *one) for one, dtype in zip(after, dtypes, strict=True)]
        return Steps(inward, outward, list(map(float, numbers)))

    def run(
        self, tensors: Sequence[Tensor], steps: Steps, own_code: OwnCode | None = None
    ) -> Sequence[Tensor]:
        inward, outward, options = steps
        inputs = list(map(tensors.__getitem__, self.places))
        if not self._has_views:
            return self.kernel(inputs, options, own_code)
        made = self.kernel(list(map(Inward.apply, inward, inputs)), options, own_code)
        return list(map(Outward.apply, outward, made))
