"""Which way a call goes.

direct    Plain eager mode: straight to rowjit, which checks the arguments itself. The dispatcher
          would cost more than a small kernel does.
autograd  The same from within an autograd.Function, as a tensor needs a gradient.
patched   The same for a module that `patch` once left alone. A warmed store may lack its kernels,
          and then PyTorch's ops run.
library   Something is watching, such as torch.compile or a dispatch mode: through
          torch.ops.rowjit. There may be no data yet, so the arguments are checked in Python.
none      PyTorch's own op, which also raises PyTorch's own errors.

A tensor that passes for plain here may still not be plain memory. python/src/torch_kinds.cpp
decides that on every route, and after its refusal the call goes to PyTorch's own op.

torch.compile traces the code here, so it must stay within what Dynamo understands. In PyTorch 2.7
that leaves out `any` of a generator.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _get_function_stack_at,
    _has_storage,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils import _python_dispatch
from torch.utils._device import DeviceContext

from rowjit import Error, _core
from rowjit._core import is_simple

Route = Literal["direct", "autograd", "patched", "library"]
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

HALVES: Final = (torch.float16, torch.bfloat16)
# The types of options. rowjit would also take some that PyTorch does not, such as 1.0 for an axis.
INTEGER_DTYPES: Final = tuple(
    getattr(torch, f"{sign}int{bits}") for bits in (64, 32, 16, 8) for sign in ("", "u")
)
INTEGERS: Final = (int, torch.SymInt, np.int64, np.int32)
NUMBERS: Final = (float, torch.SymFloat, *INTEGERS, np.float64, np.float32)
_PLAIN: Final = (Tensor, torch.nn.Parameter)
_TRACEABLE: Final = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_MAX_RANK: Final = 8
# Of torch.jit.trace, which PyTorch is removing.
_is_jit_tracing: Callable[[], object] = getattr(torch._C, "_get_tracing_state", lambda: None)


def outside_the_graph(function: FunctionT) -> FunctionT:
    """Dynamo calls such a function as it traces, and keeps the result.

    It is torch.compiler.assume_constant_result, but for the import of Dynamo, which takes seconds.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def scripted_as(theirs: Callable[..., Any]) -> Callable[[FunctionT], FunctionT]:
    """torch.jit.script compiles PyTorch's function in place of the one that this decorates."""

    def mark(function: FunctionT) -> FunctionT:
        vars(function)["__prepare_scriptable__"] = lambda: theirs
        return function

    return mark


def is_direct(x: Tensor, a: Tensor | None = None, b: Tensor | None = None) -> bool:
    return (
        not is_dynamo_compiling()
        and type(x) in _PLAIN
        and (a is None or type(a) in _PLAIN)
        and (b is None or type(b) in _PLAIN)
        and not _len_torch_dispatch_stack()
        and not (_python_dispatch._is_in_torch_dispatch_mode and _is_in_unstacked_mode())
        and (not _is_torch_function_mode_enabled() or _only_sets_a_device())
        and not _are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and not _is_jit_tracing()
        and _has_storage(x)
        and not x.is_nested
    )


def choose(name: str, x: Tensor, a: Tensor | None = None, b: Tensor | None = None) -> Route | None:
    """The route for data `x` and up to two more tensors, or None for PyTorch's own op."""
    if not is_dynamo_compiling() and is_simple(x, a, b):
        return "direct"
    if is_direct(x, a, b):
        if is_grad_enabled() and (
            x.requires_grad
            or (a is not None and a.requires_grad)
            or (b is not None and b.requires_grad)
        ):
            return "autograd"
        return "direct"
    # What is exported must run where there is no Python.
    if _is_exporting():
        log_fallback(name, "the model is being exported")
        return None
    if why := why_not(x, *[tensor for tensor in (a, b) if tensor is not None]):
        log_fallback(name, why)
        return None
    return "library"


@outside_the_graph  # Where some versions of Dynamo take torch.compile for an export too.
def _is_exporting() -> bool:
    return torch.compiler.is_exporting() or bool(_is_jit_tracing())


def _is_in_unstacked_mode() -> bool:
    """Whether this thread is in a pre-dispatch trace or a C++ fake mode, which no stack holds."""
    return (
        torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    )


def _only_sets_a_device() -> bool:
    """Whether the one mode in force is that of `torch.set_default_device`."""
    return _len_torch_function_stack() == 1 and type(_get_function_stack_at(0)) is DeviceContext


def why_not(x: Tensor, *others: Tensor, integers: bool = False) -> str | None:
    """What keeps these tensors from any op of torch.ops.rowjit. The first is the data."""
    if _are_functorch_transforms_active():
        return "a transform of torch.func"
    if forward_ad._current_level >= 0:
        return "forward-mode AD"
    for tensor in (x, *others):
        if type(tensor) not in _TRACEABLE:
            return "a tensor subclass" if isinstance(tensor, Tensor) else "what is not a tensor"
        if tensor.is_nested or tensor.layout != torch.strided:
            return "a nested or sparse tensor"
        if not is_dynamo_compiling() and not _has_storage(tensor):
            return "a batched tensor"
        if tensor.device != x.device:
            return "tensors on several devices"
        if tensor.dim() > _MAX_RANK:
            return "a rank above 8"
    if not x.is_cpu and not (x.is_cuda and torch.version.hip is None):
        return "a device other than the CPU or CUDA"
    if integers and x.dtype in INTEGER_DTYPES:
        return None
    if x.dtype not in (torch.float32, *HALVES) and not (x.dtype == torch.float64 and x.is_cpu):
        return "data of this dtype"
    return None


def differ(shape: Sequence[int], other: Sequence[int], *, of_batches: bool = False) -> bool:
    """Whether two shapes are known to differ. Sizes that come from data are checked at run time.

    PyTorch 2.7 cannot tell Dynamo which those are. There it is assumed of the sizes `of_batches`,
    and of no others.
    """
    if len(shape) != len(other):
        return True
    return True in [_unequal(shape[axis], other[axis], of_batches) for axis in range(len(shape))]


def _unequal(size: int, other: int, of_batches: bool) -> bool:
    if known(size != other, on_2_7=not of_batches):
        return True
    if is_dynamo_compiling() or not isinstance(size == other, bool):
        torch._check(size == other)
    return False


def known(condition: bool, *, on_2_7: bool = True) -> bool:
    """False for a condition that depends on data. PyTorch 2.7 tests it anyway, or not at all."""
    if not is_dynamo_compiling() and isinstance(condition, bool):
        return condition
    # It brings SymPy, which is too slow to import for eager calls.
    from torch.fx.experimental import symbolic_shapes

    if hasattr(symbolic_shapes, "guard_or_false"):
        return symbolic_shapes.guard_or_false(condition)
    return on_2_7 and condition


def weight_dtypes(data: torch.dtype) -> tuple[torch.dtype, ...]:
    """Those that the built-in ops take beside such data."""
    return (data, torch.float32) if data in HALVES else (data,)


def why_not_weights(x: Tensor, shape: tuple[int, ...], *weights: Tensor | None) -> str | None:
    for weight in weights:
        if weight is None:
            continue
        if differ(weight.shape, shape):
            return "a weight of this shape"
        if weight.dtype not in weight_dtypes(x.dtype):
            return "a weight of this dtype"
    return None


def is_refusal(error: Error) -> bool:
    """Whether rowjit has only declined the arguments, and written nothing."""
    return error.code in ("invalid_argument", "unsupported")


@outside_the_graph
def log(line: str) -> None:
    if _core.verbose() > 0:
        sys.stderr.write(f"rowjit: {line}\n")


def log_fallback(name: str, why: str) -> None:
    log(f"{name}: left to PyTorch: {why}")


def log_refusal(name: str, error: Error, *, patched: bool = False) -> None:
    """Raises any other error again. For the route `patched`, a missing kernel is a refusal too."""
    if not is_refusal(error) and not (patched and error.code == "missing_kernel"):
        raise error
    log_fallback(name, str(error).removeprefix(f"{name}: "))


def is_plain_backward(name: str, dy: Tensor) -> bool:
    """Whether a kernel may be called directly. If not, it logs that PyTorch takes over."""
    if is_grad_enabled() or not is_direct(dy):
        why = "create_graph=True" if is_grad_enabled() else "a traced or batched gradient"
        log_fallback(name, why)
        return False
    return True


def autocasts_to_f32(x: Tensor) -> bool:
    """Whether autocast would run a norm or a softmax of `x` in f32. That of the CPU does not."""
    return x.is_cuda and torch.is_autocast_enabled("cuda") and x.dtype != torch.float64


def widened(tensor: Tensor | None) -> Tensor | None:
    return tensor.float() if tensor is not None and tensor.dtype in HALVES else tensor


def wide_dtype(x: Tensor) -> torch.dtype:
    """That of the statistics, losses and weights' gradients that go with `x`."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32
