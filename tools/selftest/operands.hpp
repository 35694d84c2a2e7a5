// The options and random tensors of a call of any op, made from the op's table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "../call.hpp"

namespace rowjit::tools::selftest {

enum class Layout : std::uint8_t {
  dense,
  transposed,  ///< Neighbouring rows are adjacent. [N, C, positions] has its channels last.
  gapped,      ///< No axis is dense.
};

/// A group norm gets about as many elements. An op on keys has a row for each key.
struct Shape {
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  Layout layout = Layout::dense;
  // These are for the ops on keys.
  std::int64_t entries = 0;  ///< Keys are drawn from so many, which a table has.
  bool bounded = true;       ///< False: an op that can do without a bound gets keys of any size.
  bool frequent = false;     ///< One key is half of them.
  std::int64_t bags = 0;     ///< If the op takes them. Any state that can be is then row-wise.
};

/// Every output is asked for, and a norm has all its inputs.
struct Trial {
  Shape shape;
  DType dtype = DType::f32;  ///< Beside f16, keys and targets are i32.
  /// Adds masks, a scale, class weights, smoothing, padding and the like.
  bool with_options = false;
};

/// A tensor with its memory, gaps included. What nothing has written is NaN, or -1.
struct Buffer {
  /// Points `tensor` at this copy's memory.
  const Tensor& view();

  Tensor tensor;
  std::vector<std::byte> bytes;
};

using Buffers = std::map<std::string, Buffer>;

struct Operands {
  runtime::Call call;  ///< With its options, and no tensors.
  Buffers inputs = {};
  Buffers outputs = {};  ///< As they start. Those that are updated in place are among them.
};

/// Inputs come from `saved` where it has them.
Operands make_operands(const ir::Op& op, const Trial& trial, Buffers saved);

/// Gives the memory of the tensors that it adds.
Storage add_tensors(runtime::Call& call, Buffers& buffers);

}  // namespace rowjit::tools::selftest
