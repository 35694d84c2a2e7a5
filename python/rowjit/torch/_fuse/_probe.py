"""Whether `patch` should take a module, of whose inputs it knows nothing yet.

It records the module's forward for likely shapes, and runs no kernel. This only decides which
modules get a new class: each real call is traced and checked for itself.
"""

import inspect
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rowjit.torch._fuse._gain import NO_GAIN, least_elements
from rowjit.torch._fuse._leaf import traced, why_not_kept

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_OTHER_SIZE = 2


class Finding(NamedTuple):
    why_not: str | None
    only_large: bool = False


def behaviour_of(module: nn.Module) -> str:
    """Equal for modules that differ only in their weights, so that one probe serves them all."""
    settings = [
        (name, repr(value) if isinstance(value, int | float | str | tuple | None) else id(value))
        for name, value in vars(module).items()
        if name not in _BOOKKEEPING
    ]
    shapes = [None if nn.parameter.is_lazy(x) else x.shape for x in _tensors(module)]
    return repr((id(type(module)), settings, shapes, list(map(behaviour_of, module.children()))))


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _likely_shapes(module: nn.Module) -> Iterator[tuple[int, ...]]:
    """With the channels last or second, and as many as a weight or a setting suggests."""
    rows = [tuple(x.shape) for x in _tensors(module) if x.dim()][:1]
    for value in vars(module).values():
        if isinstance(value, tuple) and value and all(type(n) is int and n > 0 for n in value):
            rows.append(value)
    counts = [n for n in vars(module).values() if type(n) is int and 1 < n < 2**20]
    rows += [(math.prod(row),) for row in rows] + [(n,) for n in counts] + [(math.lcm(8, *counts),)]
    for row, rank in itertools.product(list(dict.fromkeys(rows))[:4], (3, 4, 2, 5)):
        others = (_OTHER_SIZE,) * (rank - len(row))
        yield *others, *row
        if len(others) > 1:
            yield others[0], *row, *others[1:]


def _likely_counts(module: nn.Module) -> list[int]:
    """Of the tensors that it is given. A gate may have a default of None, and be needed anyway."""
    own = list(inspect.signature(type(module).forward).parameters.values())[1:]
    defaults = [x.default for x in own if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    count = max(sum(default is inspect.Parameter.empty for default in defaults), 1)
    return [count, count + 1] if len(defaults) > count and defaults[count] is None else [count]


def probe(module: nn.Module) -> Finding:
    tensors = _tensors(module)
    if any(map(nn.parameter.is_lazy, tensors)):
        return Finding("it has no weights yet")
    floats = [x for x in tensors if x.is_floating_point() and x.itemsize > 1]
    like = floats[0] if floats else torch.empty((), dtype=torch.float32, device="cpu")
    first = None
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        for count, shape in itertools.product(_likely_counts(module), _likely_shapes(module)):
            one = torch.empty((), dtype=like.dtype, device=like.device, requires_grad=True)
            args = tuple(one.expand(shape) for _ in range(count))
            trace = traced(type(module), module, args, {})
            if (why := why_not_kept(trace)) is None:
                least = least_elements(trace.plan, has_gradient=False, is_cpu=True)
                return Finding(None, least > 0) if least < math.inf else Finding(NO_GAIN)
            first = first or why
            if trace.met_unknown_op:
                break
    return Finding(first)
