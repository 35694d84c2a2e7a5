"""DLPack arrays on a GPU, made with nothing but the driver."""

import ctypes as c
import functools
from typing import Any

import numpy as np

capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)


@functools.cache
def cuda() -> c.CDLL:
    """Its first use makes the primary context current."""
    library, context = c.CDLL("libcuda.so.1"), c.c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
    assert library.cuCtxSetCurrent(context) == 0
    return library


def call(name: str, *arguments: Any) -> None:
    """A plain integer goes as 64 bits."""
    words = [c.c_uint64(one) if isinstance(one, int) else one for one in arguments]
    assert getattr(cuda(), name)(*words) == 0, name


def made(name: str, *arguments: Any) -> int:
    handle = c.c_uint64()
    call(name, c.byref(handle), *arguments)
    return handle.value


def new_stream() -> int:
    """It does not wait for the default one."""
    return made("cuStreamCreate", 1)


def order(later: int, earlier: int) -> None:
    event = made("cuEventCreate", 2)
    call("cuEventRecord", event, earlier)
    call("cuStreamWaitEvent", later, event, 0)
    call("cuEventDestroy_v2", event)


class Description(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("rank", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
    )

    @staticmethod
    def inside(capsule: Any) -> "Description":
        return Description.from_address(capsule_pointer(capsule, b"dltensor"))


class Form(np.ndarray[Any, Any]):
    """A shape and a dtype. A capsule that is made of it keeps `owner`."""

    owner: object


class DeviceArray:
    """Row-major, in memory that lasts as long as `owner`."""

    def __init__(self, address: int, shape: Any, dtype: Any, owner: object = None) -> None:
        self.address, self.form = address, np.empty(shape, dtype).view(Form)
        self.form.owner = owner

    @classmethod
    def from_dlpack(cls, array: Any) -> Any:
        capsule = array.__dlpack__()
        description = Description.inside(capsule)
        assert tuple(description.device) == (2, 0)
        dtype = "iuf"[description.dtype[0]] + str(description.dtype[1] // 8)
        return cls(description.data, description.shape[: description.rank], dtype, capsule)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def capsule(self) -> Any:
        capsule = self.form.__dlpack__()
        description = Description.inside(capsule)
        description.data, description.device[0] = self.address, 2
        return capsule

    def upload(self, host: Any, stream: int) -> Any:
        host = np.ascontiguousarray(host)
        call("cuMemcpyHtoDAsync_v2", self.address, host.ctypes.data, host.nbytes, stream)
        return self

    def download(self, stream: int) -> Any:
        host = np.empty(self.form.shape, self.form.dtype)
        call("cuMemcpyDtoHAsync_v2", host.ctypes.data, self.address, host.nbytes, stream)
        call("cuStreamSynchronize", stream)
        return host
