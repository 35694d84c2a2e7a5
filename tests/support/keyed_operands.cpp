#include "tests/support/keyed_operands.hpp"

#include <algorithm>

namespace rowjit::test {
namespace {

constexpr std::int64_t kUnwritten = 0x5a5a5a5a;

Dims strides_of(const Dims& shape, Spacing spacing) {
  Dims strides = shape;
  std::int64_t stride = spacing == Spacing::scattered ? 2 : 1;
  for (int i = 0; i < shape.size(); ++i) {
    const int axis = spacing == Spacing::transposed ? i : shape.size() - 1 - i;
    strides[axis] = spacing == Spacing::reversed && axis == 0 ? -stride : stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
    if (spacing == Spacing::padded || spacing == Spacing::scattered) stride += 3;
  }
  return strides;
}

bool holds_integers(const Tensor& tensor) {
  return tensor.dtype() == DType::i32 || tensor.dtype() == DType::i64;
}

Values first_floats(const KeyedProblem& problem, Part part) {
  if (part == Part::step || part == Part::lr) return {problem.scalar(part)};
  return is_output(part) ? Values(element_count(problem.shape_of(part)), kNan)
                         : problem.floats[part];
}

Integers first_integers(const KeyedProblem& problem, Part part) {
  if (part == Part::keys) return problem.keys;
  if (is_input(part)) return {static_cast<std::int64_t>(problem.scalar(part))};
  return Integers(element_count(problem.shape_of(part)), kUnwritten);
}

}  // namespace

Placement::Placement(Spacing all, Edge at, std::int64_t shift) : edge(at) {
  for (const Part part : kParts) {
    spacings[part] = all;
    shifts[part] = shift;
  }
}

KeyedOperands::KeyedOperands(const KeyedProblem& problem, const Placement& placement)
    : call_{problem.op, {}, problem.options} {
  for (const Part part : kParts) {
    const std::optional<DType> dtype = problem.dtypes[part];
    if (!dtype) continue;
    const Dims shape = problem.shape_of(part);
    const Dims strides = strides_of(shape, placement.spacings[part]);
    const Tensor& own = arrays_[part]
                            .emplace(*dtype, shape, strides, placement.edge, placement.shifts[part])
                            .tensor();
    const void* const data = own.data();
    call_.tensors[part] = is_input(part) ? Tensor(data, *dtype, shape, strides, own.device()) : own;
  }
  fill(problem);
}

void KeyedOperands::fill(const KeyedProblem& problem) const {
  for (const Part part : kParts) {
    if (problem.has(part)) fill(problem, part);
  }
}

void KeyedOperands::fill(const KeyedProblem& problem, Part part) const {
  const Tensor& tensor = call_.tensors[part];
  if (holds_integers(tensor)) return write_integers(tensor, first_integers(problem, part));
  write(tensor, first_floats(problem, part));
}

KeyedResults KeyedOperands::results() const {
  KeyedResults results;
  for (const Part part : kParts) {
    const Tensor& tensor = call_.tensors[part];
    if (!tensor.defined() || is_input(part)) continue;
    if (is_integer_output(part)) {
      results.integers[part] = read_integers(tensor);
    } else {
      results.floats[part] = read(tensor);
    }
  }
  return results;
}

std::string KeyedOperands::damage(const KeyedProblem& problem) const {
  for (const Part part : kParts) {
    const std::optional<Array>& array = arrays_[part];
    if (!array) continue;
    if (!array->gaps_intact()) return std::string("a write beside ") + name_of(part);
    if (!is_input(part)) continue;
    const Tensor& tensor = array->tensor();
    if (holds_integers(tensor) ? read_integers(tensor) != first_integers(problem, part)
                               : !same_bits(read(tensor), first_floats(problem, part))) {
      return std::string("a write to ") + name_of(part);
    }
  }
  return {};
}

std::string KeyedOperands::describe() const {
  std::string text = "strides:";
  for (const Part part : kParts) {
    const Tensor& tensor = call_.tensors[part];
    if (tensor.defined()) text += std::string(" ") + name_of(part) + to_string(tensor.strides());
  }
  return text;
}

}  // namespace rowjit::test
