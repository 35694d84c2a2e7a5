#include "workload/case.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/dtypes.hpp"

namespace workload {
namespace {

constexpr std::array<std::string_view, kOps.size()> kOpNames = {
    "layer_norm", "layer_norm_backward", "rms_norm",    "rms_norm_backward",
    "softmax",    "softmax_backward",    "log_softmax", "log_softmax_backward",
};
constexpr std::array<std::string_view, 6> kDataNames = {"normal", "masked",     "underflowing",
                                                        "sorted", "descending", "equal"};
constexpr std::int64_t kMaxElements = std::int64_t{1} << 31;

[[noreturn]] void refuse(const std::string& text, const std::string& why) {
  throw std::invalid_argument(fmt::format("case '{}': {}", text, why));
}

}  // namespace

bool is_norm(Op op) {
  return op == Op::layer_norm || op == Op::layer_norm_backward || op == Op::rms_norm ||
         op == Op::rms_norm_backward;
}

bool is_backward(Op op) { return kOpNames[static_cast<std::size_t>(op)].ends_with("_backward"); }

std::string name_of(Op op) { return std::string(kOpNames[static_cast<std::size_t>(op)]); }

std::string name_of(Data data) { return std::string(kDataNames[static_cast<std::size_t>(data)]); }

std::string name_of(const Case& problem) {
  std::string name = fmt::format("{} {}x{}", name_of(problem.op), problem.rows, problem.cols);
  if (problem.inner != 1) name += fmt::format("x{}", problem.inner);
  if (problem.dtype != rowjit::DType::f32) {
    name += fmt::format(" {}", name_of(problem.dtype));
  }
  if (problem.data != Data::normal) name += " " + name_of(problem.data);
  if (problem.unaligned) name += " unaligned";
  if (problem.half_weights) name += " half-weights";
  return name;
}

Case parse_case(const std::string& text) {
  std::string spaced = text;
  for (std::size_t i = 1; i < spaced.size(); ++i) {
    if (spaced[i] == 'x' && std::isdigit(static_cast<unsigned char>(spaced[i - 1])))
      spaced[i] = ' ';
  }
  std::istringstream words(spaced);
  std::string word;
  words >> word;
  const auto* const op = std::ranges::find(kOpNames, word);
  if (op == kOpNames.end()) refuse(text, "expected the name of an op first");

  Case problem = {.op = static_cast<Op>(op - kOpNames.begin())};
  std::vector<std::int64_t> sizes;
  std::int64_t elements = 1;
  while (words >> word) {
    std::int64_t size = 0;
    const char* const end = word.data() + word.size();
    const auto* const data = std::ranges::find(kDataNames, word);
    const auto dtype = rowjit::parse_dtype(word);
    if (std::from_chars(word.data(), end, size).ptr == end) {
      if (size < 1 || size > kMaxElements / elements) refuse(text, "expected 1 to 2^31 elements");
      elements *= size;
      sizes.push_back(size);
    } else if (dtype && dtype != rowjit::DType::f64) {
      problem.dtype = *dtype;
    } else if (data != kDataNames.end()) {
      problem.data = static_cast<Data>(data - kDataNames.begin());
    } else if (word == "unaligned") {
      problem.unaligned = true;
    } else if (word == "half-weights") {
      problem.half_weights = true;
    } else {
      refuse(text,
             fmt::format("expected a size, f32, f16, bf16, {}, unaligned or half-weights, got '{}'",
                         fmt::join(kDataNames, ", "), word));
    }
  }
  if (sizes.size() == 2) sizes.push_back(1);
  if (sizes.size() != 3) refuse(text, "expected rows, cols and at most one more size");
  if (is_norm(problem.op) && sizes[2] != 1) refuse(text, "a norm takes no inner size");
  problem.rows = sizes[0];
  problem.cols = sizes[1];
  problem.inner = sizes[2];
  return problem;
}

}  // namespace workload
