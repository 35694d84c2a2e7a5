"""The contenders on one case on rows, and their judge."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from . import native, onnx_runtime
from .contest import ROWJIT, Call, Contest, compiled, for_rowjit
from .operands import Operands

# rowjit's error, and a peer's. PyTorch rounds each step to 16 bits, which must not put it out.
BOUNDS = {
    torch.float64: (1e-12, 1e-6),
    torch.float32: (1e-4, 1e-3),
    torch.float16: (2**-10, 2**-4),
    torch.bfloat16: (2**-7, 2**-2),
}


def _tensors(results: Any) -> list[Tensor]:
    def tensor(x: Any) -> Tensor:
        is_bf16 = not torch.is_tensor(x) and x.dtype.name == "bfloat16"
        return torch.as_tensor(x.astype("float32") if is_bf16 else x)

    return [tensor(x) for x in (results if isinstance(results, tuple | list) else [results])]


class Entries:
    """Each contender returns the same results, in the same order."""

    def __init__(self, case: Operands, compiles: bool, every_peer: bool) -> None:
        self.case, self._compiles = case, compiles
        self.every_peer = every_peer
        self.calls: dict[str, Call] = {}
        self.reads: list[Tensor] = []
        """What any contender has to read."""
        self.comparable: Callable[[Tensor], Tensor] = lambda result: result
        """Of a result, if more than one can be right."""
        self.cancelling: Tensor | None = None
        """The size of the terms of the first result, if they can cancel in all of it."""
        self._results: list[Tensor] = []
        self._exact: Call = list

    def result(self) -> Tensor:
        """Of the data's shape. The contenders share it, unless they allocate."""
        self._results.append(self.case.result())
        return self._results[-1]

    def with_rowjit(self, op: Callable[..., Any], *inputs: Any, **options: Any) -> None:
        def given(x: Any) -> Any:
            return for_rowjit(x) if torch.is_tensor(x) and not self.case.allocates else x

        if self.case.allocates:
            options = {name: x for name, x in options.items() if not name.endswith("out")}
        named = {name: given(x) for name, x in options.items()}
        self.calls[ROWJIT] = partial(op, *map(given, inputs), **named)

    def with_torch(self, formula: Callable[..., Any], *inputs: Tensor, **out: Tensor) -> None:
        """In f64, the formula also gives the right results."""
        self.reads = list(inputs)
        self._exact = lambda: formula(*(x.double() if x.is_floating_point() else x for x in inputs))
        self.calls["PyTorch"] = partial(formula, *inputs, **({} if self.case.allocates else out))
        if self._compiles:
            self.calls["compiled"] = partial(compiled(formula), *inputs)

    def with_numpy(self, formula: Callable[..., Any], x: Tensor) -> None:
        if self.every_peer and x.dtype != torch.bfloat16:
            self.calls["NumPy"] = partial(formula, x.numpy())

    def with_onnx(
        self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor | None], **attributes: Any
    ) -> None:
        """It has no bf16 kernels for the CPU, and no strides."""
        if self.every_peer and self.case.dtype != torch.bfloat16 and self.case.is_dense:
            make = onnx_runtime.allocating if self.case.allocates else onnx_runtime.bound
            self.calls["ONNX"] = make(op, inputs, outputs, **attributes)

    def onednn(
        self, op: str, inputs: dict[str, Tensor], outputs: dict[str, Tensor], **options: float
    ) -> native.Primitive | None:
        """Its shapes are those of the data folded to two or three axes."""
        has_layout = self.case.is_dense or (self.case.is_channels_last and "groups" in options)
        if not (self.every_peer and has_layout):
            return None
        return native.Primitive.make(op, inputs, outputs, options)

    def with_onednn(
        self, op: str, inputs: dict[str, Tensor], outputs: dict[str, Tensor], **options: float
    ) -> None:
        if primitive := self.onednn(op, inputs, outputs, **options):
            self.calls["oneDNN"] = primitive.allocating if self.case.allocates else primitive.run

    def contest(self) -> Contest:
        case, calls = self.case, self.calls

        @cache
        def expected() -> list[tuple[Tensor, Tensor]]:
            """An error is relative to the right value, or the typical one where that is larger."""
            smallest = torch.finfo(case.dtype).smallest_normal
            exact = [self.comparable(x).double() for x in _tensors(self._exact())]
            typical = [max(x.square().mean().sqrt().item(), smallest) for x in exact]
            scales = [x.abs().clamp_(min=y) for x, y in zip(exact, typical, strict=True)]
            if self.cancelling is not None:
                scales[0].clamp_(min=self.cancelling.double())
            return list(zip(exact, scales, strict=True))

        def judge(name: str) -> dict[str, Any]:
            for result in self._results:
                result.fill_(math.nan)
            errors = [
                (right - self.comparable(x).reshape(right.shape)).abs_().div_(scale).max()
                for x, (right, scale) in zip(_tensors(calls[name]()), expected(), strict=True)
            ]
            error = torch.stack(errors).max().item()
            right = error <= BOUNDS[case.dtype][name != ROWJIT]
            return {"error": error if math.isfinite(error) else None, "right": right}

        elements = math.prod(case.shape)
        copies = native.copies(self.reads, self._results) if self.every_peer else {}
        return Contest(elements, judge, calls | copies, rows=elements // case.shape[case.axis])
