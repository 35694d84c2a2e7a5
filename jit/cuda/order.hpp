// The kernels of an OrderStage. prelude/order.cuh explains them. They serve every length and any
// strides.
#pragma once

#include <cstdint>
#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

enum OrderKernel : std::uint8_t { kOrderRows, kReportFault };

/// Lists the kernels in `code`, and gives their source.
std::string generate_order(const OrderStage& stage, StageCode& code);

}  // namespace rowjit::jit::cuda
