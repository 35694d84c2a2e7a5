"""What the three norms share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rowjit.torch._operator import Results
from rowjit.torch._routes import INTEGERS, differ, wide_dtype

_SEQUENCES = (tuple, list)
_F32 = torch.finfo(torch.float32)
_LEAST_EPS, _MOST_EPS = _F32.tiny, _F32.max


def first_axis(x: Tensor, normalized_shape: Sequence[int]) -> int:
    """Where `normalized_shape` starts, from the end. It is 0 if PyTorch would raise an error."""
    if not isinstance(normalized_shape, _SEQUENCES):
        return 0
    shape = x.shape
    if len(normalized_shape) == 1 and shape and not is_dynamo_compiling():  # The usual case.
        size, last = normalized_shape[0], shape[-1]
        if type(size) is int and type(last) is int:
            return -1 if size == last else 0
    if [size for size in normalized_shape if type(size) not in INTEGERS]:
        return 0
    axis = -len(normalized_shape)
    return 0 if differ(shape[axis:], normalized_shape) else axis


def why_not_eps(eps: float) -> str | None:
    if eps == 0 or _LEAST_EPS <= eps <= _MOST_EPS:
        return None
    return "an eps outside the normal range of f32"


def fake_statistic(x: Tensor, axis: int) -> Tensor:
    kept = x.shape[:axis]
    return x.new_empty((*kept, *[1] * (x.dim() - len(kept))), dtype=wide_dtype(x))


def fake_sums(x: Tensor, shape: Sequence[int], *wanted: bool) -> Results:
    """Those of dweight and dbias that are wanted."""
    return [x.new_empty(shape, dtype=wide_dtype(x)) for want in wanted if want]
