"""The views between a function's tensors and its kernel's, for the shapes of one call."""

import torch
from torch import Tensor

Ints = tuple[int, ...]


def _unpermuted(x: Tensor, split: Ints, order: list[int]) -> Tensor:
    """What `x` was before `view(split).permute(order)`."""
    x = x.reshape([split[axis] for axis in order])
    return x.permute([order.index(axis) for axis in range(len(order))])


class Inward:
    """An input is split into its axes, put in the kernel's order, and repeated where it must be."""

    def __init__(self, own: Ints, split: Ints, order: list[int], shape: Ints, spread: Ints) -> None:
        self._own, self._split, self._order, self._shape = own, split, order, shape
        self._permutes = order != sorted(order)
        self._spread = spread if spread != shape else None

    def apply(self, x: Tensor) -> Tensor:
        if self._permutes:
            x = (x if self._split == self._own else x.view(self._split)).permute(self._order)
        if x.shape != self._shape:
            x = x.view(self._shape)
        return x.expand(self._spread) if self._spread else x

    def undo(self, x: Tensor) -> Tensor:
        once = x[tuple(map(slice, self._shape))]
        return _unpermuted(once, self._split, self._order).reshape(self._own)


class Outward:
    """An output is put in the order of PyTorch's memory, and then in that of the result."""

    def __init__(
        self,
        dtype: torch.dtype,
        split: Ints,
        memory: list[int],
        dense: bool,
        order: list[int],
        own: Ints,
    ) -> None:
        self._dtype, self._split, self._own = dtype, split, own
        self._memory, self._dense, self._order = memory, dense, order
        self._permutes = memory != sorted(memory) or order != sorted(order)

    def apply(self, y: Tensor) -> Tensor:
        if self._permutes:
            y = (y if y.shape == self._split else y.view(self._split)).permute(self._memory)
        if self._dense:
            y = y.contiguous()
        if self._permutes and self._order != sorted(self._order):
            y = y.permute(self._order)
        y = y if y.shape == self._own else y.reshape(self._own)
        if y.dtype is not self._dtype:
            return y.to(self._dtype)
        if not y._is_view():
            return y
        # Autograd restricts what may be done to a view in place, and nothing else has this memory.
        alias: Tensor = torch.ops.aten._unsafe_view(y, self._own) if y.requires_grad else y.detach()
        return alias

    def undo(self, y: Tensor) -> Tensor:
        """It has the kernel's axes, but for any of size 1."""
        return _unpermuted(y, self._split, [self._memory[axis] for axis in self._order])
