// Whether views share memory. The tensors must have elements, and spans that were checked.
#pragma once

#include <cstdint>
#include <rowjit/tensor.hpp>

#include "runtime/call/call.hpp"

namespace rowjit::runtime {

/// Whether an output may be the very same view as another parameter.
inline bool may_replace(const ir::Parameter& output, const ir::Parameter& other) {
  return other.use != ir::Use::kOutput && other.axes == ir::kPerElement &&
         output.axes == ir::kPerElement;
}

/// Every element of one is exactly where that of the other is.
bool is_same_view(const Tensor& a, const Tensor& b);

/// These are exact, so that views may interleave, as column slices of one matrix do. Only strides
/// so tangled that the search gives up are taken to overlap without proof.
bool may_overlap(const Tensor& a, const Tensor& b);
bool may_overlap_itself(const Tensor& tensor);

}  // namespace rowjit::runtime
