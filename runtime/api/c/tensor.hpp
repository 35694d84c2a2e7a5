// Between DLPack's tensors and ours.
#pragma once

#include <rowjit/rowjit.h>

#include <rowjit/tensor.hpp>
#include <string_view>

#include "ir/ops/op.hpp"

namespace rowjit::runtime::c_api {

/// `op` and `name` are for errors.
Tensor import_tensor(const ir::Op& op, std::string_view name, const rowjit_tensor* given);

/// Row-major and without data. It points to `shape`, which gets `dims`.
rowjit_tensor export_tensor(DType dtype, const Dims& dims, Device device, std::int64_t* shape);

}  // namespace rowjit::runtime::c_api
