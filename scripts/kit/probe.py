"""Prints as JSON what the CUDA driver finds. It is a program, as a broken driver may hang."""

import ctypes
import json


def probe() -> dict[str, object]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"missing": "there is no CUDA driver"}
    version, count = ctypes.c_int(), ctypes.c_int()
    error = (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGetCount(ctypes.byref(count))
    )
    if error or count.value == 0:
        return {"missing": f"the CUDA driver finds no GPU (error {error})"}
    return {"major": version.value // 1000, "simulated": hasattr(driver, "stand_in_control")}


if __name__ == "__main__":
    print(json.dumps(probe()))
