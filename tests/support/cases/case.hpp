// A Case describes one call of any op. From it come, in turn:
//
//   Problem (problem.hpp)    its inputs, as plain values that a test may change
//   Operands (operands.hpp)  those in guarded memory, or a Workload (workload.hpp) to be timed
//   Call (call.hpp)          the tensors and options, which go to the op's public function
//   Verdict (judge.hpp)      how the results compare with the op's reference
//
// All of them follow the op's own table in ir/ops/. What a table cannot say is in op_cases.hpp.
#pragma once

#include <concepts>
#include <cstdint>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/cases/by_name.hpp"
#include "tests/support/cases/floats.hpp"
#include "tests/support/cases/memory/guarded_buffer.hpp"

namespace rowjit::cases {

/// A number, an integer, a flag or a word.
struct OptionValue {
  OptionValue() = default;
  OptionValue(double value) : number(value), integer(to_integer(value)) {}
  template <std::integral Integer>
  OptionValue(Integer value)
      : number(static_cast<double>(value)), integer(static_cast<std::int64_t>(value)) {}
  OptionValue(const char* value) : word(value) {}

  double number = 0;
  std::int64_t integer = 0;
  std::string word;
};

/// Such as {{"axis", 1}, {"reduction", "none"}}. An op takes those that it has.
using Options = ByName<OptionValue>;

/// The order of an operand's elements in memory.
enum class Order : std::uint8_t {
  dense,
  gapped,         ///< An odd gap follows each run of the last axis.
  padded,         ///< One follows each run of every axis, so that no two axes merge.
  transposed,     ///< Column-major.
  channels_last,  ///< Axis 1 is the dense one.
  scattered,      ///< No axis has a unit stride, and the first runs backwards.
  reversed,       ///< The first axis runs backwards.
};

/// Where the operands lie in memory.
struct Placement {
  /// Of the operands that have the data's shape. If it is `scattered`, or the op groups keys, it is
  /// that of all.
  Order order = Order::dense;
  /// If not 0, the outputs of the data's shape replace such inputs, starting with this one.
  int in_place = 0;
  Edge edge = Edge::end;
  std::int64_t shift = 0;  ///< Elements between each operand and its guard page.
  Dims data_strides = {};  ///< In place of `order`, for the operands that have the data's shape.
  // Exceptions, for single operands.
  ByName<Dims> strides = {};
  ByName<Order> orders = {};
  ByName<std::int64_t> shifts = {};

  /// The same, with every operand one element past an aligned address.
  [[nodiscard]] Placement misaligned() const;
  /// The same, with the first output in the place of the first input.
  [[nodiscard]] Placement overwriting() const;
};

/// What the rows of the data hold, or which keys there are.
enum class Data : std::uint8_t {
  /// Standard normal values, or uniform keys. A mask drops a quarter at random, and lengths keep
  /// the first quarter.
  normal,
  /// For tests. Each row has a centre and a spread of its own, so that another row's statistics
  /// would show. Lengths and targets gather where kernels change from one loop to the next. Half of
  /// the keys are one key, and some are padding.
  varied,
  sorted,
  equal,
  // These are for rows.
  descending,
  masked,        ///< The second half is -inf.
  underflowing,  ///< The second half is -100, whose exp is subnormal.
  // These are for keys.
  zipf,  ///< With exponent 1, and the frequent ids scattered. With no bound, of ten ids a key.
  half,  ///< One id is half of the batch, and the rest are uniform.
  times_2_16,
  times_2_32,
};

/// Every tensor of the op is given, in its usual dtype and shape, except for the optional inputs
/// that broadcast, that stand for an option or that are for bags. A shape for `offsets` puts the
/// keys in bags, which have equal sizes unless the data is varied.
struct Case {
  std::string op;
  /// Of the data. If the op groups keys, it is their shape and then the width of any rows.
  Dims shape = {};
  DType dtype = DType::f32;
  Options options = {};
  Data data = Data::normal;
  /// The rows of the tables, and the bound of the keys that are drawn. 0: any key.
  std::int64_t entries = 0;
  std::vector<std::string> with = {};     ///< More inputs.
  std::vector<std::string> without = {};  ///< Operands that are left out.
  std::vector<std::string> outputs = {};  ///< If any are named, the others are left out.
  ByName<DType> dtypes = {};
  ByName<Dims> shapes = {};
  Placement placement = {};
  std::uint64_t seed = 0;
};

/// Its words are the op, and then in any order:
///
///   64x768  bf16  sorted  of 300000    the shape, dtype, kind of data and entries
///   axis=1  reduction=none  causal=1   options
///   +mask  -weight  =loss              `with`, `without` and `outputs`
///   weight:f32  mask[1x768]            the dtype or the shape of one operand
///   channels-last  unaligned  in-place the placement
///
/// A name leaves out what is usual, and the placement of single operands.
std::string name_of(const Case& form);
/// Throws std::invalid_argument for a word that the op does not take.
Case parse_case(std::string_view text);

std::string_view name_of(Order order);
std::string name_of(const Options& options);

}  // namespace rowjit::cases
