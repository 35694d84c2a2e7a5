// One call of any op on random data, and the interpreter's answer to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../call.hpp"

namespace rowjit::tools::selftest {

enum class Layout : std::uint8_t {
  dense,
  transposed,  ///< Neighbouring rows are adjacent, and the columns of a row are not.
  gapped,      ///< No axis is dense.
};

struct Shape {
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  Layout layout = Layout::dense;
};

/// A tensor with its memory, gaps included. What nothing has written is NaN, or -1.
struct Buffer {
  DType dtype = DType::f32;
  Dims shape = {};
  Dims strides = {};
  std::vector<std::byte> bytes = {};
  Tensor view = {};  ///< Set by add_tensors.
};

using Buffers = std::map<std::string, Buffer>;

/// The layout applies to tensors of the data's shape, and to those of [N, C, positions], which
/// transposed makes channels-last. The others are dense.
Buffer make_buffer(DType dtype, const Dims& dims, const Shape& data);

/// Gives the memory of the tensors that it adds.
Storage add_tensors(runtime::Call& call, Buffers& buffers);

struct Deviation {
  double of_tolerance = 0;  ///< The largest error over its tolerance; above 1 is wrong.
  std::string description;  ///< Of that element, if it is wrong.
};

class Problem {
 public:
  /// `call` has no tensors. Those updated in place are among `outputs`. The error of an element
  /// smaller than `typical`, or else its tensor's root mean square, is measured against that.
  Problem(runtime::Call call, Buffers inputs, Buffers outputs, std::optional<double> typical = {});

  /// The inputs, and the interpreter's outputs.
  [[nodiscard]] Buffers operands() const;

  /// Runs the op, and compares its outputs, and the gaps in them, with the interpreter's.
  Deviation check(Device device, const Context& context);

 private:
  runtime::Call call_;
  std::optional<double> typical_;
  Buffers inputs_;
  Buffers blank_outputs_;
  Buffers expected_;
};

}  // namespace rowjit::tools::selftest
