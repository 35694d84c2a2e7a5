"""Runs a function on stand-ins, and records its PyTorch ops.

A stand-in has one element, and the rank, dtype and device of the tensor that it stands for. Each op
really runs on those. So PyTorch itself checks its arguments, promotes types and applies autocast.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rowjit import ir
from rowjit.torch._fuse._axes import Axis, Dim, size_of
from rowjit.torch._fuse._graph import DTYPE_NAMES, Node, View, leaves, mapped, pointwise
from rowjit.torch._fuse._pointwise import JUMPING, LOGICAL, MASKS, SMOOTH, SYNONYMS, cast, number
from rowjit.torch._fuse._rows import ROWS
from rowjit.torch._fuse._sizes import Refusal, Shape, Size, now
from rowjit.torch._fuse._views import VIEWS
from rowjit.torch._fuse._watch import Watch
from rowjit.torch._routes import HALVES

_POINTWISE = SMOOTH | JUMPING | LOGICAL
_CASTS = {
    "to", "type", "type_as", "float", "double", "half", "bfloat16", "bool", "char", "byte", "short",
    "int", "long",
}  # fmt: skip
_FACTS = {
    "dtype", "device", "ndim", "dim", "ndimension", "is_cuda", "is_cpu", "is_floating_point",
    "is_complex", "requires_grad", "layout", "is_nested", "is_sparse", "_assert",
    "promote_types", "can_cast", "result_type",
}  # fmt: skip
_READS = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "equal"}
_RANDOM = ("rand", "dropout", "bernoulli", "normal_", "uniform", "multinomial", "rrelu", "gumbel")
_CONSTANTS = {"tensor", "zeros_like", "ones_like", "full_like"}


def _unparsed(name: str) -> Any:
    """PyTorch's parser would read the value of each size, and so fix it."""

    def method(self: "StandIn", *args: Any, **named: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return self.recorder.__torch_function__(getattr(Tensor, name), (), (self, *args), named)

    return method


@dataclass
class _Memory:
    """What a tensor has in common with its views."""

    is_input: bool = False
    writes: int = 0


class StandIn(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    recorder: "Recorder"
    seen: View
    memory: _Memory
    writes: int
    """Those to its memory that it knows of."""
    view, reshape, unflatten, expand = map(_unparsed, ("view", "reshape", "unflatten", "expand"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        with self.recorder.watch.paused():
            raise self.recorder.watch.refusal(name, "it is no attribute of PyTorch's tensors")


class Recorder(TorchFunctionMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.facts: dict[str, None] = {}
        self.inputs: list[Node] = []
        self.captured: list[Tensor] = []
        """The inputs after the arguments: parameters, buffers and the like."""
        self._stand_ins: dict[int, StandIn] = {}
        self.watch = watch
        self.met_unknown_op = False
        self._arguments: list[tuple[View, Tensor]] = []
        self.layouts: list[tuple[int, torch.memory_format, bool]] = []
        """What `is_contiguous` has said of the arguments."""

    def input(self, tensor: Tensor, *, fixed: bool = False) -> StandIn:
        dims: list[Dim] = [
            [Axis(Size(f"s[{len(self.inputs)}][{place}]", size, self.facts))]
            if not fixed
            else [Axis(size)] * (size != 1)
            for place, size in enumerate(tensor.shape)
        ]
        if tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize < 2):
            raise Refusal(f"a formula cannot read {tensor.dtype}")
        self.inputs.append(node := Node(None, (), tensor.dtype, dims))
        made = self._stand_in(View(node, dims), tensor.device, tensor.requires_grad, _Memory(True))
        vars(made)["_is_param"] = isinstance(tensor, torch.nn.Parameter)  # `isinstance` reads it.
        if not fixed:
            self._arguments.append((made.seen, tensor))
        return made

    def _stand_in(self, view: View, device: torch.device, grad: bool, memory: _Memory) -> StandIn:
        one = torch.ones([1] * len(view.dims), dtype=view.node.dtype, device=device)
        made: StandIn = Tensor._make_subclass(StandIn, one, grad and one.is_floating_point())
        made.recorder, made.seen, made.memory, made.writes = self, view, memory, memory.writes
        return made

    def close(self) -> None:
        """Its stand-ins refer to it, and such a cycle would keep the function's weights alive."""
        self._stand_ins.clear()
        self._arguments.clear()

    def own(self, thing: Any) -> Any:
        """A tensor's stand-in."""
        if isinstance(thing, StandIn) and thing.writes != thing.memory.writes:
            raise Refusal("a tensor is used after a view of it was changed in place")
        if not isinstance(thing, Tensor) or isinstance(thing, StandIn):
            return thing
        if id(thing) not in self._stand_ins:
            if not self.watch.has_reached(thing):
                raise Refusal("a tensor is no argument, attribute, closure variable or global")
            self._stand_ins[id(thing)] = self.input(thing, fixed=True)
            self.captured.append(thing)
        return self._stand_ins[id(thing)]

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        with self.watch.paused():
            try:
                args, named = mapped(self.own, (tuple(args), dict(kwargs or {})))
                return self._op(name, func, args, named)
            except (Refusal, TypeError, IndexError, RuntimeError) as fault:
                raise self.watch.refusal(name, str(fault)) from None

    def _op(self, full_name: str, func: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        name = full_name[2:-2] if full_name.startswith("__") else full_name
        name = SYNONYMS.get(name, name)
        if "input" in named and not args:
            args = (named.pop("input"),)
        if name in _FACTS or name.startswith(("_set_grad_enabled", "_record_function")):
            return func(*args, **named)
        if name in ("shape", "size", "numel", "len"):
            shape = Shape(size_of(dim) for dim in args[0].seen.dims)
            place = 0 if name == "len" else (*args[1:], *named.values(), None)[0]
            return shape.numel() if name == "numel" else shape if place is None else shape[place]
        if name == "is_contiguous":
            return self._is_contiguous(*args, **named)
        if full_name in _READS:
            raise Refusal("Python reads a tensor's data, as a branch on it does; use torch.where")
        if name == "dropout" and (named.get("training") is False or named.get("p") == 0):
            return args[0]
        if any(word in name for word in _RANDOM):
            raise Refusal("it draws random numbers")
        if named.pop("out", None) is not None:
            raise Refusal("it writes to `out`, which is a side effect")
        if name in VIEWS or name == "detach":
            return self._view(name, args, named)
        if not (named.pop("inplace", False) or name.endswith("_")):
            return self._compute(name, func, args, named)
        if args[0].memory.is_input:
            raise Refusal("it writes to an input, which is a side effect")
        made = self._compute(name.rstrip("_"), func, args, named)
        args[0].memory.writes += 1
        args[0].seen, args[0].writes = made.seen, args[0].memory.writes
        return args[0].requires_grad_(made.requires_grad)

    def _is_contiguous(
        self, x: StandIn, memory_format: torch.memory_format = torch.contiguous_format
    ) -> bool:
        place = next((at for at, (one, _) in enumerate(self._arguments) if x.seen is one), None)
        if place is None:
            raise Refusal("a trace knows the strides only of its arguments")
        answer = self._arguments[place][1].is_contiguous(memory_format=memory_format)
        self.layouts.append((place, memory_format, answer))
        return answer

    def _view(self, name: str, args: tuple[Any, ...], named: dict[str, Any]) -> StandIn:
        x = args[0]
        if (
            x.requires_grad
            and self.watch.has_grad
            and (name == "detach" or not torch.is_grad_enabled())
        ):
            raise Refusal("a formula cannot stop a gradient")
        view = x.seen if name == "detach" else VIEWS[name](*_seen(args), **_seen(named))
        return self._stand_in(view, x.device, x.requires_grad, x.memory)

    def _compute(self, name: str, func: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        tensors = [one for one in leaves((args, named)) if isinstance(one, StandIn)]
        if name in ("max", "min") and len(tensors) == 2:
            name += "imum"
        if not any(name in table for table in (_POINTWISE, ROWS, _CASTS, _CONSTANTS)):
            self.met_unknown_op = True
            raise Refusal("it is no element-wise op, view or reduction that has a formula")
        if torch.is_grad_enabled() != self.watch.has_grad and any(
            tensor.requires_grad for tensor in tensors
        ):
            raise Refusal("a formula cannot stop or start a gradient")
        result = _tried(name, func, args, named)
        if isinstance(result, str):  # Of x.type().
            return result
        first = result[0] if isinstance(result, tuple) else result
        if any(tensor.device != first.device for tensor in tensors if tensor.dim()):
            raise Refusal("it moves a tensor to another device")
        if name in _CASTS and first.dtype == args[0].dtype and not named.get("copy"):
            if "memory_format" in named:
                raise Refusal("expected no memory_format")
            return args[0]
        if name == "where" and func is Tensor.where:
            args = (args[1], args[0], *args[2:])
        made = self._formula(name, first, _seen(args), _seen(named))
        views = made if isinstance(made, tuple) else (made,)
        for view in views:
            view.node.op, view.node.place = view.node.op or name, self.watch.place(name)
        ins = [self._stand_in(view, first.device, first.requires_grad, _Memory()) for view in views]
        return type(result)(ins) if isinstance(made, tuple) else ins[0]

    def _formula(self, name: str, result: Tensor, args: Any, named: dict[str, Any]) -> Any:
        to = result.dtype
        if to.is_complex or (to.is_floating_point and to.itemsize < 2):
            raise Refusal(f"a formula cannot hold {to}")
        if name in _CONSTANTS:
            if name == "tensor" and result.dim():
                raise Refusal("expected one number")
            if any(
                isinstance(one, Size | View) for one in [*args[name != "tensor" :], *named.values()]
            ):
                raise Refusal("expected a plain number")
            value, dims = float(result), [] if name == "tensor" else args[0].dims
            return View(Node(lambda: value, (), to, dims), dims)
        if name in _CASTS:
            return _cast(args[0], to)
        args = [
            one if place in MASKS.get(name, ()) else _as_number(one)
            for place, one in enumerate(args)
        ]
        named = {key: one if key == "mask" else _as_number(one) for key, one in named.items()}
        views = [one for one in (*args, *named.values()) if isinstance(one, View)]
        wide = any(view.node.dtype in (torch.int32, torch.int64) for view in views)
        if not to.is_floating_point and (wide or to != torch.bool):
            raise Refusal("a formula computes in floats; cast the integers first")
        if name in ROWS:
            if named.pop("dtype", None) is not None:
                args[0] = _cast(args[0], to)
            if "axis" in named:
                named["dim"] = named.pop("axis")
            return ROWS[name](to, *args, **named)
        formula: Callable[..., Any] = _POINTWISE[name]
        if to == torch.bool and name in JUMPING:
            common = torch.result_type(*_tiny(args)) if args[1:] else to
            formula = _in_dtype(formula, common, {view.node.dtype for view in views})
        made = pointwise(formula, to, *args, **named)
        made.node.jumps = name in JUMPING
        if name == "clamp":
            limits = dict(zip(("min", "max"), args[1:], strict=False)) | named
            low, high = limits.get("min"), limits.get("max")
            if isinstance(low, int | float) and isinstance(high, int | float):
                made.node.bounds = (low, high)
        return made


def _tiny(args: Any) -> list[Any]:
    return [
        torch.empty([1] * len(one.dims), dtype=one.node.dtype)
        if isinstance(one, View)
        else now(one)
        for one in args
    ]


def _in_dtype(
    compare: Callable[..., Any], dtype: torch.dtype, given: set[torch.dtype]
) -> Callable[..., Any]:
    """PyTorch rounds both sides to their common dtype before it compares them."""
    casts = dtype in HALVES or (dtype == torch.float32 and torch.float64 in given)

    def rounded(one: Any) -> Any:
        if isinstance(one, ir.Value):
            return ir.cast(one, DTYPE_NAMES[dtype]) if casts else one
        if dtype.is_floating_point:
            return float(torch.tensor(one, dtype=dtype, device="cpu"))
        return int(torch.tensor(one, device="cpu").to(dtype))

    return lambda *operands: compare(*map(rounded, operands))


def _seen(thing: Any) -> Any:
    return mapped(lambda one: one.seen if isinstance(one, StandIn) else one, thing)


def _as_number(one: Any) -> Any:
    if isinstance(one, View) and one.node.dtype == torch.bool:
        return pointwise(number, torch.uint8, one)
    return one


def _cast(x: View, to: torch.dtype) -> View:
    made = pointwise(cast(x.node.dtype, to, x.node.bounds), to, _as_number(x))
    made.node.is_cast, made.node.jumps = True, not to.is_floating_point
    return made


def _tried(name: str, func: Any, args: Any, named: dict[str, Any]) -> Any:
    """The op's result for copies of the stand-ins."""
    args, named = mapped(
        lambda one: one.clone() if isinstance(one, StandIn) else now(one), (list(args), named)
    )
    if name in ("layer_norm", "rms_norm"):
        args[1] = [1] * len(args[1])
    elif name == "group_norm":
        args[:2] = torch.cat([args[0], args[0]]), 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as that one element has no variance.
        return func(*args, **named)
