#pragma once

#include <optional>

#include "runtime/cpu/lent_threads.hpp"

namespace rowjit::python::torch {

/// Has this thread's calls run on PyTorch's threads, as many as torch.get_num_threads(). Beside
/// those, which spin between its ops, a second pool gains almost nothing. It leaves `lent` empty if
/// PyTorch was built without OpenMP. Call it with the GIL, once PyTorch is loaded.
void borrow_threads(std::optional<runtime::LentThreads>& lent);

}  // namespace rowjit::python::torch
