"""What the three norms share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowjit.torch._operator import Results
from rowjit.torch._routes import wide_dtype

_F32 = torch.finfo(torch.float32)
_LEAST_EPS, _MOST_EPS = _F32.tiny, _F32.max


def first_axis(x: Tensor, normalized_shape: Sequence[int]) -> int:
    """Where `normalized_shape` starts, from the end. It is 0 if PyTorch would raise an error."""
    shape, axis = x.shape, -len(normalized_shape)
    if axis == -1 and shape:  # Slices take longer.
        return -1 if shape[-1] == normalized_shape[0] else 0
    return axis if shape[axis:] == tuple(normalized_shape) else 0


def why_not_eps(eps: float) -> str | None:
    if eps == 0 or _LEAST_EPS <= eps <= _MOST_EPS:
        return None
    return "an eps outside the normal range of f32"


def fake_statistic(x: Tensor, axis: int) -> Tensor:
    kept = x.shape[:axis]
    return x.new_empty((*kept, *[1] * (x.dim() - len(kept))), dtype=wide_dtype(x))


def fake_gradients(x: Tensor, shape: Sequence[int], *wanted: bool) -> Results:
    """dx, then those of dweight and dbias that are wanted."""
    sums = [x.new_empty(shape, dtype=wide_dtype(x)) for want in wanted if want]
    return [torch.empty_like(x), *sums]


def present(gradients: Sequence[Tensor | None]) -> Results:
    return [gradient for gradient in gradients if gradient is not None]


def in_places(gradients: Results, dweight: bool, dbias: bool) -> tuple[Tensor | None, ...]:
    """Undoes `present`."""
    return gradients[0], gradients[1] if dweight else None, gradients[-1] if dbias else None


def weight_beside(bias: Tensor | None, weight: Tensor | None) -> Tensor | None:
    """Some of PyTorch's derivatives fail for a bias without a weight."""
    return torch.ones_like(bias) if weight is None and bias is not None else weight


def contiguous_or_channels_last(y: Tensor) -> Tensor:
    """As PyTorch lays out an RMS or group norm, so that the same `view`s of it work."""
    if y.is_contiguous():
        return y
    last = torch.channels_last if y.dim() == 4 else torch.channels_last_3d
    return y if y.is_cpu and y.is_contiguous(memory_format=last) else y.contiguous()
