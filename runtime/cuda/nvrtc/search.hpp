#pragma once

namespace rowjit::runtime::cuda {

/// Opens NVRTC from a toolkit, the loader's path, a conda environment or a PyPI wheel. One that
/// goes with `driver_version` is preferred; 0 if that is not known. Throws a Failure if there is
/// none.
void* open_nvrtc_library(int driver_version);

/// NVRTC opens its builtins by name alone, and wheels keep them off the loader's path.
void preload_builtins(const void* nvrtc_function, int major, int minor);

}  // namespace rowjit::runtime::cuda
