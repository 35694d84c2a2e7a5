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
    axis = -len(normalized_shape)
    return axis if x.shape[axis:] == tuple(normalized_shape) else 0


def why_not_eps(eps: float) -> str | None:
    if eps == 0 or _LEAST_EPS <= eps <= _MOST_EPS:
        return None
    return "an eps outside the normal range of f32"


def fake_statistic(x: Tensor, axis: int) -> Tensor:
    kept = x.shape[:axis]
    return x.new_empty((*kept, *[1] * (x.dim() - len(kept))), dtype=wide_dtype(x))


def fake_gradients(x: Tensor, weight: Tensor | None, count: int) -> Results:
    """dx, and with a weight `count` gradients of its shape."""
    if weight is None:
        return [torch.empty_like(x)]
    more = [x.new_empty(weight.shape, dtype=wide_dtype(x)) for _ in range(count)]
    return [torch.empty_like(x), *more]


def present(*gradients: Tensor | None) -> Results:
    return [gradient for gradient in gradients if gradient is not None]


def weight_for_backward(weight: Tensor | None, bias: Tensor | None) -> Tensor | None:
    """Without a weight rowjit gives no dbias, and PyTorch's own derivatives fail."""
    return torch.ones_like(bias) if weight is None and bias is not None else weight


def affine_gradients(
    gradients: Results, weight: Tensor | None, bias: Tensor | None
) -> list[Tensor | None]:
    return [
        gradients[0],
        None if weight is None else gradients[1],
        None if bias is None else gradients[2],
    ]


def contiguous_or_channels_last(y: Tensor) -> Tensor:
    """As PyTorch lays out an RMS or group norm, so that the same `view`s of it work."""
    if y.is_contiguous():
        return y
    last = torch.channels_last if y.dim() == 4 else torch.channels_last_3d
    return y if y.is_cpu and y.is_contiguous(memory_format=last) else y.contiguous()
