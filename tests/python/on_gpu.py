"""Run by test_cuda.py: DLPack arrays on a GPU, made with nothing but the driver."""

import ctypes as c

import numpy as np

import rowjit

cuda = c.CDLL("libcuda.so.1")
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


def made(name, *arguments):
    handle = c.c_void_p()
    call(name, c.byref(handle), *arguments)
    return handle


class Description(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("rank", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
    )

    @staticmethod
    def inside(capsule):
        return Description.from_address(capsule_pointer(capsule, b"dltensor"))


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
stream = made("cuStreamCreate", 1)
streams_asked_for = set()


class OnGpu:
    """Its upload is queued on `stream`."""

    def __init__(self, host):
        self.host, size = host, c.c_size_t(host.nbytes)
        self.address = made("cuMemAlloc_v2", size)
        call("cuMemcpyHtoDAsync_v2", self.address, c.c_void_p(host.ctypes.data), size, stream)
        self.__cuda_array_interface__ = {"stream": stream.value}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        streams_asked_for.add(stream)
        capsule = self.host.__dlpack__()
        description = Description.inside(capsule)
        description.data, description.device[0] = self.address, 2
        return capsule


def from_dlpack(array):
    """Results are handed to this, as it is in the module of their first input's class."""
    capsule = array.__dlpack__()
    description = Description.inside(capsule)
    assert tuple(description.device) == (2, 0)
    dtype = "iuf"[description.dtype[0]] + str(description.dtype[1] // 8)
    host = np.empty(description.shape[: description.rank], dtype)
    source, size = c.c_void_p(description.data), c.c_size_t(host.nbytes)
    call("cuMemcpyDtoH_v2", c.c_void_p(host.ctypes.data), source, size)
    return host


def refusal(op, *arguments, **options):
    try:
        op(*arguments, **options)
    except rowjit.Error as error:
        return str(error)
    raise AssertionError("it ran")


x = np.random.default_rng(0).standard_normal((5, 40), np.float32)
y, mean, _ = rowjit.layer_norm(OnGpu(x), return_stats=True)
np.testing.assert_allclose(mean, x.mean(1, float, keepdims=True), atol=1e-6)
np.testing.assert_allclose(y, (x - mean) / np.sqrt(x.var(1, float)[:, None] + 1e-5), atol=2e-6)
assert "got one on the cpu" in refusal(rowjit.layer_norm, OnGpu(x), x[0])

keys = OnGpu(np.array([7, 3, 7]))
assert rowjit.unique(keys, key_bound=8).values.tolist() == [7, 3]
assert "got 7 at position 0" in refusal(rowjit.unique, keys, key_bound=4)
rowjit.check(stream.value)
assert streams_asked_for == {stream.value}

# A stopped call leaves NaN in its result, but not in place, and its fault is raised once.
logits, y = OnGpu(x), OnGpu(np.ones_like(x))
lengths = OnGpu(np.array([1, 2, 41, 3, 4]))
for out in (y, logits):
    assert "got 41 at position 2" in refusal(rowjit.softmax, logits, lengths=lengths, out=out)
assert np.isnan(from_dlpack(y)).all()
np.testing.assert_array_equal(from_dlpack(logits), x)
rowjit.check(stream.value)

assert "sm_" in rowjit.explain("softmax cols=8", "cuda:0")
