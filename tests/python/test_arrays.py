"""Arrays of every kind, layout and dtype, and arguments that are wrong."""

import gc
import pickle
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from kinds import KINDS, assert_close, every_kind, randn

import rowjit

X = randn(4, 6, 10)


def softmax(x):
    e = np.exp(x.astype(np.float64))
    return e / e.sum(-1, keepdims=True)


class Bare:
    """Speaks only the first version of DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, dtype) for kind in KINDS for dtype in "efd" if (kind, dtype) != ("dlpack", "e")],
)
def test_any_layout(kind, dtype):
    kind = KINDS[kind]
    x = X.astype(dtype)
    views = [x, x.T, x.transpose(1, 0, 2), x[1:, ::2, 3:], x[..., ::3], x[0, 0], x[:0], x[..., :0]]
    if kind.type is not torch.Tensor:
        views += [x[::-1, :, ::-1], np.broadcast_to(x[0, 0], (3, 10))]
    for view in views:
        y = kind.back(rowjit.softmax(kind(view)))
        assert y.dtype == dtype
        assert_close(y, softmax(view))


def test_results_are_laid_out_as_the_data_is():
    x = torch.randn(2, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    assert rowjit.group_norm(x, 2).stride() == x.stride()
    assert rowjit.group_norm(x.numpy(), 2).strides == x.numpy().strides
    assert rowjit.softmax(np.broadcast_to(X[0, 0], (3, 10))).flags.c_contiguous
    assert rowjit.softmax(x[0, 0, 0].expand(5, 3)).is_contiguous()


def test_tensors_are_ordinary_ones():
    y, mean, _ = rowjit.layer_norm(torch.nn.Parameter(torch.ones(2, 3), False), return_stats=True)
    assert (type(y), type(mean)) == (torch.Tensor, torch.Tensor)
    assert y.resize_(100).numel() == 100
    with torch.inference_mode():
        assert rowjit.softmax(mean, out=rowjit.softmax(mean)).is_inference()


def test_bfloat16():
    x = X.astype(ml_dtypes.bfloat16)
    y, rstd = rowjit.rms_norm(x, np.ones(10, np.float32), return_stats=True)
    assert (y.dtype, rstd.dtype) == (x.dtype, np.float32)
    np.testing.assert_allclose(y.astype(float), x.astype(float) * rstd, rtol=2**-8)
    same = rowjit.rms_norm(torch.tensor(X).bfloat16())
    assert same.dtype == torch.bfloat16
    assert (same.float().numpy() == y.astype(np.float32)).all()


@every_kind
def test_out_is_written_and_returned(kind):
    x, half = X.copy(), np.zeros((4, 6, 20), np.float16)
    out = Bare(half[..., ::2]) if kind is KINDS["dlpack"] else kind(half[..., ::2])
    assert rowjit.softmax(kind(x), out=out) is out
    assert_close(half[..., ::2], softmax(X))
    assert not half[..., 1::2].any()
    rowjit.softmax(kind(x), out=kind(x))
    assert_close(x, softmax(X))
    x = X.copy()
    rowjit.add_rms_norm(kind(X), kind(x), sum_out=kind(x))
    assert (x == 2 * X).all()


@every_kind
def test_nothing_is_copied(kind):
    x, out = kind(randn(512, 1024)[:, ::2]), kind(np.empty((512, 512), np.float32))
    tracemalloc.start()
    rowjit.softmax(x, out=out)
    assert tracemalloc.get_traced_memory()[1] < 20_000
    tracemalloc.stop()


@every_kind
def test_empty(kind):
    none = kind(np.zeros((0, 4), np.float32))
    _, mean, rstd = rowjit.layer_norm(none, return_stats=True)
    _, dweight, _ = rowjit.layer_norm_backward(none, none, mean, rstd, kind(np.ones(4, "f")))
    assert kind.back(dweight).tolist() == [0] * 4
    keys = kind(np.zeros(0, np.int32))
    assert kind.back(rowjit.unique(keys).values).dtype == np.int32
    assert kind.back(rowjit.dedup_sum(keys, none).sums).shape == (0, 4)
    assert kind.back(rowjit.top_k(kind(X), 0).indices).shape == (4, 6, 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_output_at_an_odd_address(axis):
    x = np.random.default_rng(1).standard_normal((4200, 1024), np.float32)
    out = np.zeros(x.nbytes + 2, np.uint8)[2:].view(np.float32).reshape(x.shape)
    assert np.array_equal(rowjit.softmax(x, axis=axis, out=out), rowjit.softmax(x, axis=axis))


def test_read_only_unaligned_and_mapped_arrays(tmp_path):
    frozen = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    np.save(tmp_path / "x.npy", X)
    for x in (frozen, np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert_close(rowjit.softmax(x), softmax(X))


def test_kinds_mix_and_the_first_decides():
    weight = randn(10, seed=2)
    expected = rowjit.rms_norm(X, weight)
    assert torch.equal(rowjit.rms_norm(torch.tensor(X), weight), torch.tensor(expected))
    assert (rowjit.rms_norm(X, torch.tensor(weight)) == expected).all()
    assert (rowjit.rms_norm(Bare(X), Bare(weight)) == expected).all()


def test_options_may_be_any_kind_of_number():
    expected = rowjit.softmax(X, axis=1, scale=2.0)
    for axis, scale in [(np.int64(1), np.float32(2)), (torch.tensor(1), torch.tensor(2.0)), (1, 2)]:
        assert (rowjit.softmax(X, axis=axis, scale=scale, causal=np.False_) == expected).all()
    huge = np.array([2**63 - 2])
    assert rowjit.dedup_sum(huge + 1, X[0, :1], padding_idx=2**63 - 2).count == 1


def test_autograd_is_told_of_writes_and_never_cut_silently():
    x = torch.randn(3, 4, requires_grad=True)
    with pytest.raises(rowjit.Error, match=r"softmax: x: .* use rowjit\.torch"):
        rowjit.softmax(x)
    y = x.exp()
    with torch.no_grad():
        rowjit.softmax(x, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@every_kind
def test_no_reference_is_kept(kind):
    x = kind(X.copy())
    before = sys.getrefcount(x)
    y = rowjit.softmax(x, out=rowjit.softmax(x))
    with pytest.raises(rowjit.Error):
        rowjit.layer_norm(x, x)
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(y)) == (before, 2)


FROZEN = np.broadcast_to(X, X.shape)
WRONG = {
    "softmax: x: expected a NumPy array, .* got list": lambda: rowjit.softmax([1.0]),
    "softmax: x: .* got None": lambda: rowjit.softmax(None),
    "softmax_backward: y: expected a tensor": lambda: rowjit.softmax_backward(X, None),
    "softmax: x: .* got i64": lambda: rowjit.softmax(np.arange(3)),
    "x: .* got u8": lambda: rowjit.softmax(np.zeros(3, np.uint8)),
    "x: .* got complex64": lambda: rowjit.softmax(torch.zeros(3, dtype=torch.complex64)),
    "x: .* got object": lambda: rowjit.softmax(np.array([None])),
    "byte order": lambda: rowjit.softmax(X.astype(">f4")),
    "strides of whole elements": lambda: rowjit.softmax(np.zeros(3, "f4,i1")["f0"]),
    "masked": lambda: rowjit.softmax(np.ma.masked_less(X, 0)),
    "x: expected at least one axis": lambda: rowjit.softmax(np.float32(1)),
    "x: expected a rank of at most 8, got 9": lambda: rowjit.softmax(torch.zeros([1] * 9)),
    "y: expected a writable": lambda: rowjit.softmax(X, out=FROZEN),
    "table: expected a writable": lambda: rowjit.sparse_sgd(FROZEN[0], [], [], lr=1),
    "y: expected shape": lambda: rowjit.softmax(X, out=X[0].copy()),
    "y: .*overlaps": lambda: rowjit.softmax(X[1:], out=X[:-1]),
    r"weight: expected shape \[10\]": lambda: rowjit.layer_norm(X, X[0, 0, :3]),
    "axis: ": lambda: rowjit.softmax(X, axis=3),
    "axis: .* got 1.5": lambda: rowjit.softmax(X, axis=1.5),
    "axis: expected a number, got tuple": lambda: rowjit.softmax(X, axis=(0, 1)),
    "axis: expected a number, got None": lambda: rowjit.argmax(X, axis=None),
    "eps: .*'small'": lambda: rowjit.layer_norm(X, eps="small"),
    "k: expected a whole number, got 2.5": lambda: rowjit.top_k(X, 2.5),
    "k: .* got 11": lambda: rowjit.top_k(X, 11),
    "key_bound: .* got 1e": lambda: rowjit.unique(np.arange(3), key_bound=10**30),
    "keys: .* got f32": lambda: rowjit.unique(X),
    "segments: ": lambda: rowjit.segment_sum(X[0], np.arange(6), -1),
    "'average'": lambda: rowjit.cross_entropy(X[0], np.arange(6), reduction="average"),
    "UTF-8": lambda: rowjit.cross_entropy(X[0], np.arange(6), reduction="a\ud800"),
    "got 'sum": lambda: rowjit.cross_entropy(X[0], np.arange(6), reduction="sum\0x"),
    "reduction: .* got None": lambda: rowjit.cross_entropy(X[0], np.arange(6), reduction=None),
    "eps: expected a number, got None": lambda: rowjit.layer_norm(X, eps=None),
    "target: expected an integer dtype, got complex64": lambda: rowjit.in_top_k(
        X[0], np.zeros(6, "F"), 1
    ),
    "betas": lambda: rowjit.sparse_adam(X, X, X, X, X, step=1, lr=1, betas=0.9),
    "its __dlpack__ failed": lambda: rowjit.softmax(Bare(X.astype(">f4"))),
    "explain: device": lambda: rowjit.explain("softmax cols=8", "gpu"),
    "check: stream": lambda: rowjit.check("default"),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_argument_is_named(message):
    with pytest.raises(rowjit.Error, match=message):
        WRONG[message]()


def test_a_bad_key_leaves_the_table_alone():
    table = np.zeros((5, 4), np.float32)
    with pytest.raises(rowjit.Error, match="got 9 at position 1") as raised:
        rowjit.sparse_sgd(table, np.array([1, 9]), np.ones((2, 4), np.float32), lr=1)
    assert not table.any()
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.code, str(error)) == ("invalid_data", str(raised.value))
