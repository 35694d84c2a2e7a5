"""The tensors of a case on rows, such as "softmax 8x12x128x128 bf16 scale=0.125 mask allocating".

f32 bf16 f16 f64     the dtype of the data
transposed           the input is column-major
permuted             its two axes before the last are swapped in memory
sliced               it is the first third of each row of a wider tensor
channels-last        axis 1 is the dense one, in the results and in `dy` too
axis= k= scale=      options. `axis` is the last unless it is given
causal mask bias     a softmax's. The mask pads each sequence, and the batch shares the bias
grad                 a loss also gives its gradient
allocating           each call makes its results, and all tensors lie where PyTorch puts them
inputs@N results@N   otherwise, how many bytes into a page they start. glibc's large blocks give 64
"""

import math
import re
from collections.abc import Sequence

import torch
from runner.job import Case
from torch import Tensor

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "f64": torch.float64}
PAGE = 4096
WORD = re.compile(
    r"f32|bf16|f16|f64|transposed|permuted|sliced|channels-last|causal|mask|bias|grad|allocating"
    r"|(axis=|k=|inputs@|results@)\d+|scale=[\d.]+"
)


class Operands:
    def __init__(self, text: str) -> None:
        case = Case.parse(text)
        self.op, self.shape, self.words = case.op, case.shape, case.words
        if unknown := [word for word in self.words if not WORD.fullmatch(word)]:
            raise ValueError(f"case '{text}': unknown word '{unknown[0]}'")
        if len(self.shape) < 2 + ("permuted" in self.words) or 0 in self.shape:
            raise ValueError(
                f"case '{text}': expected two sizes or more, three if permuted, and no 0"
            )
        self.dtype = next((DTYPES[x] for x in self.words if x in DTYPES), torch.float32)
        self.wide = torch.promote_types(self.dtype, torch.float32)
        """Of statistics."""
        self.axis = int(self.number("axis=", len(self.shape) - 1))
        self.allocates = "allocating" in self.words
        self.is_dense = not {"transposed", "permuted", "sliced", "channels-last"} & {*self.words}
        self.is_channels_last = "channels-last" in self.words
        torch.manual_seed(1)

    def number(self, prefix: str, otherwise: float) -> float:
        given = [word.removeprefix(prefix) for word in self.words if word.startswith(prefix)]
        return float(given[0]) if given else otherwise

    def _empty(
        self, shape: Sequence[int], order: list[int], dtype: torch.dtype, role: str
    ) -> Tensor:
        """`order` has the axes from the outermost in memory to the dense one."""
        size = math.prod(shape) * dtype.itemsize
        if self.allocates:
            memory = torch.empty(size, dtype=torch.uint8)
        else:
            memory = torch.empty(size + PAGE, dtype=torch.uint8)
            start = (int(self.number(f"{role}@", 64)) - memory.data_ptr()) % PAGE
            memory = memory[start : start + size]
        stored = memory.view(dtype).view([shape[axis] for axis in order])
        return stored.permute([order.index(axis) for axis in range(len(shape))])

    def _result_order(self) -> list[int]:
        axes = list(range(len(self.shape)))
        return [0, *axes[2:], 1] if self.is_channels_last else axes

    def data(self, values: Tensor | None = None) -> Tensor:
        """The main input, in the layout of the case."""
        shape, order = list(self.shape), self._result_order()
        if "transposed" in self.words:
            order.reverse()
        if "permuted" in self.words:
            order[-3:-1] = order[-2], order[-3]
        if "sliced" in self.words:
            shape[-1] *= 3
        tensor = self._empty(shape, order, self.dtype, "inputs")[..., : self.shape[-1]]
        return tensor.copy_(torch.randn(self.shape) if values is None else values)

    def beside(self, values: Tensor | None = None) -> Tensor:
        """Another input of the data's shape, such as `dy`, laid out as the results are."""
        tensor = self._empty(self.shape, self._result_order(), self.dtype, "inputs")
        return tensor.copy_(torch.randn(self.shape) if values is None else values)

    def result(self) -> Tensor:
        return self._empty(self.shape, self._result_order(), self.dtype, "results").zero_()

    def weight(self, axis: int = -1) -> Tensor:
        """A backward op has wide weights, as in mixed precision."""
        dtype = self.wide if self.op.endswith("_backward") else self.dtype
        return (torch.rand(self.shape[axis]) + 0.5).to(dtype)
