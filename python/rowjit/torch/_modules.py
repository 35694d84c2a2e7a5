"""PyTorch's modules with another `forward`.

They add no attribute, so `patch` can make one of PyTorch's by changing its class.
"""

from typing import Any

from torch import Tensor, nn

from rowjit.torch._cross_entropy import cross_entropy
from rowjit.torch._embedding import embedding, embedding_bag
from rowjit.torch._group_norm import group_norm
from rowjit.torch._layer_norm import layer_norm
from rowjit.torch._rms_norm import rms_norm


class Marked:
    """Shows in `print(model)` which modules are rowjit's."""

    def _get_name(self) -> str:
        return f"rowjit.{type(self).__name__}"


class LayerNorm(Marked, nn.LayerNorm):
    """As torch.nn.LayerNorm."""

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Marked, nn.RMSNorm):
    """As torch.nn.RMSNorm."""

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Marked, nn.GroupNorm):
    """As torch.nn.GroupNorm."""

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class Quantizable(Marked):
    def __setattr__(self, name: str, value: Any) -> None:
        """Quantization takes only PyTorch's own class, so a module with a qconfig gets that."""
        super().__setattr__(name, value)
        if name == "qconfig" and value is not None and Quantizable in type(self).__bases__:
            object.__setattr__(self, "__class__", type(self).__bases__[-1])


class Embedding(Quantizable, nn.Embedding):
    """As torch.nn.Embedding, but a sparse gradient is already summed."""

    def forward(self, input: Tensor) -> Tensor:
        return embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(Quantizable, nn.EmbeddingBag):
    """As torch.nn.EmbeddingBag, but a sparse gradient is already summed."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )


class CrossEntropyLoss(Marked, nn.CrossEntropyLoss):
    """As torch.nn.CrossEntropyLoss, but a mean over no targets is 0."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
