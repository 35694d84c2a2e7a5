"""PyTorch's norms, softmax, cross-entropy, top-k, embeddings and optimizers, on rowjit's kernels.

Each has the signature of its namesake in PyTorch, which runs whatever rowjit does not cover.
docs/pytorch.md lists the differences.
"""

from rowjit.torch._adagrad import Adagrad
from rowjit.torch._cross_entropy import cross_entropy
from rowjit.torch._fuse import fuse
from rowjit.torch._group_norm import group_norm
from rowjit.torch._layer_norm import layer_norm
from rowjit.torch._modules import (
    CrossEntropyLoss,
    Embedding,
    EmbeddingBag,
    GroupNorm,
    LayerNorm,
    RMSNorm,
)
from rowjit.torch._patch import patch
from rowjit.torch._ranks import in_top_k, sample, topk
from rowjit.torch._rms_norm import rms_norm
from rowjit.torch._softmax import log_softmax, softmax
from rowjit.torch._sparse_adam import SparseAdam
from rowjit.torch._wrap import wrap

__all__ = [
    "Adagrad",
    "CrossEntropyLoss",
    "Embedding",
    "EmbeddingBag",
    "GroupNorm",
    "LayerNorm",
    "RMSNorm",
    "SparseAdam",
    "cross_entropy",
    "fuse",
    "group_norm",
    "in_top_k",
    "layer_norm",
    "log_softmax",
    "patch",
    "rms_norm",
    "sample",
    "softmax",
    "topk",
    "wrap",
]

# Pickles name a class or function by its module, and only this one is public.
for _named in (
    Adagrad,
    CrossEntropyLoss,
    Embedding,
    EmbeddingBag,
    GroupNorm,
    LayerNorm,
    RMSNorm,
    SparseAdam,
    fuse,
    wrap,
):
    _named.__module__ = __name__
