"""Run-time compiled normalization, softmax, losses, top-k, sampling and embedding deduplication.

The ops take NumPy arrays, PyTorch tensors or any DLPack array without copying, and return the kind
of their first input. `rowjit.torch` has them with autograd.
"""

from . import _core, ir
from ._cache import MissingKernel, Stats, Warmed, explain, stats, warm
from ._dlpack import check
from ._error import Error
from ._keys import (
    DedupSum,
    Unique,
    dedup_sum,
    segment_sum,
    sparse_adagrad,
    sparse_adam,
    sparse_sgd,
    unique,
)
from ._metrics import (
    CrossEntropy,
    TopK,
    argmax,
    cross_entropy,
    cross_entropy_backward,
    in_top_k,
    top_k,
)
from ._norms import (
    add_layer_norm,
    add_layer_norm_backward,
    add_rms_norm,
    add_rms_norm_backward,
    group_norm,
    group_norm_backward,
    l2_normalize,
    l2_normalize_backward,
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from ._op import Op, op
from ._sample import sample
from ._softmax import log_softmax, log_softmax_backward, softmax, softmax_backward

__version__ = _core.version()

__all__ = [
    "CrossEntropy", "DedupSum", "Error", "MissingKernel", "Op", "Stats", "TopK", "Unique", "Warmed",
    "add_layer_norm", "add_layer_norm_backward", "add_rms_norm", "add_rms_norm_backward", "argmax",
    "check", "cross_entropy", "cross_entropy_backward", "dedup_sum", "explain", "group_norm",
    "group_norm_backward", "in_top_k", "ir", "l2_normalize", "l2_normalize_backward", "layer_norm",
    "layer_norm_backward", "log_softmax", "log_softmax_backward", "op", "rms_norm",
    "rms_norm_backward", "sample", "segment_sum", "softmax", "softmax_backward", "sparse_adagrad",
    "sparse_adam", "sparse_sgd", "stats", "top_k", "unique", "warm",
]  # fmt: skip
