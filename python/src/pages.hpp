// Spares a large new result most of its page faults, which can cost several times as much as the
// kernel that fills it. Each function takes a dense array, and passes over a small one or one on a
// GPU. What they ask of Linux is advice, and may be refused.
#pragma once

#include <rowjit/tensor.hpp>

namespace rowjit::python {

/// If not, neither function does anything.
bool is_worth_preparing(const Tensor& fresh);

void advise_huge_pages(const Tensor& fresh);

/// Has all its pages mapped, if they are not yet, on the threads that a call from here would use.
/// Only for a result that will be written whole. It needs no GIL.
void map_pages(const Tensor& fresh);

}  // namespace rowjit::python
