"""A patched module in a call that is compiled, under a mode, or empty, and so cannot be traced.

If it is an RMS norm it runs the built-in op, which has a route for such calls. Any other module
runs its own code, which a compiler fuses with its neighbours.

Dynamo guards only what it reads itself. So the code here reads the module's settings, and gives
them as constants to a function outside the graph, which traces a blank module with them.
"""

import functools
import inspect
import types
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from rowjit.torch._fuse._rms import RmsKernel, run_form
from rowjit.torch._fuse._state import MISSING, State
from rowjit.torch._fuse._trace import Trace
from rowjit.torch._quiet_class import blank_of
from rowjit.torch._routes import HALVES, autocasts_to_f32, choose, outside_the_graph

_PLAIN = (bool, int, float, str, torch.dtype, type(None))
_CODE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, torch.dtype)
_ROWS = 3
# The blank's call may differ from the real one in these.
_MODES = {
    "is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled", "get_autocast_dtype",
    "get_default_dtype", "is_compiling", "is_dynamo_compiling", "requires_grad", "is_contiguous",
}  # fmt: skip
_DEVICES = {"device", "is_cpu", "is_cuda"}


def watched_rms_norm(
    base: Any, module: nn.Module, args: tuple[Any, ...], named: dict[str, Any]
) -> Tensor | None:
    if len(args) != 1 or named or list(module._parameters) != ["weight"] or module._modules:
        return None
    x, weight = args[0], module._parameters["weight"]
    route = choose("rms_norm", x, weight)
    if not route or weight is None or weight.dim() != 1 or not x.dim():
        return None
    if x.dtype in HALVES and autocasts_to_f32(x):  # The blank is traced without autocast.
        return None
    settings = []
    for name in _names_read(base):
        value = getattr(module, name, ...)
        if isinstance(value, _PLAIN):
            settings.append((name, _constant(value)))
        elif value is not ...:
            return None
    width = int(weight.shape[0])
    form = _form(base, tuple(settings), x.dtype, x.dim(), weight.dtype, width, x.is_cpu)
    route = "patched" if route != "library" else route
    return run_form(route, x, weight, form) if form else None


def _constant(value: Any) -> Any:
    """Dynamo makes a symbol of a number that has changed, but guards one that is formatted."""
    if is_dynamo_compiling() and type(value) in (int, float):
        return int(f"{value}") if type(value) is int else float(f"{value}")
    return value


@outside_the_graph
def _names_read(base: Any) -> tuple[str, ...]:
    return _walk(base)[0]


@functools.cache
def _walk(base: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The attributes that its forward may read, but for the weight; and the methods on the way."""
    seen, waiting = {"weight"}, ["forward"]
    names: list[str] = []
    methods: list[str] = []
    while waiting:
        if (name := waiting.pop()) in seen or not name.isidentifier():
            continue
        seen.add(name)
        members = [vars(one)[name] for one in base.__mro__ if name in vars(one)]
        members = [inspect.unwrap(getattr(one, "fget", one)) for one in members]
        codes = [one.__code__ for one in members if inspect.isfunction(one)]
        (methods if codes else names).append(name)
        if name == "forward" or not hasattr(nn.Module, name):
            waiting += [word for code in codes for word in _words(code)]
    return tuple(sorted(names)), tuple(methods)


def _words(code: types.CodeType) -> list[str]:
    inner = [word for one in code.co_consts if inspect.iscode(one) for word in _words(one)]
    return [*code.co_names, *[one for one in code.co_consts if isinstance(one, str)], *inner]


@outside_the_graph
def _form(base: Any, *description: Any) -> tuple[Any, ...] | None:
    """The fields of its RmsKernel, if the module has the same one for any number of rows."""
    code = tuple(vars(one).get(name) for one in base.__mro__ for name in _walk(base)[1])
    return _cached_form(code, base, *description)


@functools.lru_cache(256, typed=True)
def _cached_form(code: object, *description: Any) -> tuple[Any, ...] | None:
    # A new thread has none of the caller's modes.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_traced_form, *description).result()


def _traced_form(
    base: Any,
    settings: tuple[tuple[str, Any], ...],
    dtype: torch.dtype,
    rank: int,
    weight_dtype: torch.dtype,
    width: int,
    is_cpu: bool,
) -> tuple[Any, ...] | None:
    if not dtype.is_floating_point or not weight_dtype.is_floating_point:
        return None
    blank = blank_of(base)
    vars(blank).update(settings)
    blank._parameters["weight"] = nn.Parameter(torch.empty(width, dtype=weight_dtype))
    x = torch.empty((_ROWS,) * (rank - 1) + (width,), dtype=dtype, requires_grad=True)
    trace = Trace(base.forward, base.__name__, ((blank, x), {}))
    if trace.refusal or not isinstance(kernel := trace.plan.kernel, RmsKernel):
        return None
    if trace.names & (_MODES if is_cpu else _MODES | _DEVICES):
        return None
    reads_rows = any("s[" in fact.replace(f"s[0][{rank - 1}]", "") for fact in trace.facts)
    if len(trace.plan.places) != 2 or reads_rows or _reads_elsewhere(trace.state, type(blank)):
        return None
    return tuple(kernel)


def _reads_elsewhere(state: State, kind: type) -> bool:
    """Whether it read a value that is no attribute of the module, such as a global number."""
    own = [vars(one) for one in kind.__mro__]

    def is_own(names: object) -> bool:
        return isinstance(names, types.MappingProxyType) and names in own

    values = [value for names, _, value in state.entries if not is_own(names)]
    values += [x for thing, items in state.containers if not is_own(thing) for x in items]
    return not all(x is MISSING or isinstance(x, _CODE) for x in values)
