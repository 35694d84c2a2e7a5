// top_k and argmax, as the head of a stable sort of each row.
#include <algorithm>
#include <numeric>

#include "tests/support/cases/arguments.hpp"
#include "tests/support/cases/judge.hpp"

namespace rowjit::cases {
namespace {

/// All NaNs are equal, and above every number.
bool is_above(double a, double b) { return std::isnan(a) ? !std::isnan(b) : a > b; }

void judge_head(const Problem& problem, Judge& judge, std::int64_t k, bool largest) {
  Integers order(problem.cols());
  std::vector<Approximation> values(k);
  Estimates indices(k);
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Values x = problem.row_of(problem.input("x"), row);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + k, [&](std::int64_t a, std::int64_t b) {
      if (is_above(x[a], x[b])) return largest;
      return is_above(x[b], x[a]) ? !largest : a < b;
    });
    for (std::int64_t rank = 0; rank < k; ++rank) {
      values[rank].value = x[order[rank]];
      indices[rank].value = static_cast<double>(order[rank]);
    }
    judge.expect_within("values", values, row);
    judge.expect("indices", indices, row);
  }
}

void best_few(const Problem& problem, Judge& judge) {
  judge_head(problem, judge, problem.options["k"].integer,
             problem.options.get("largest", true).integer != 0);
}

void best_one(const Problem& problem, Judge& judge) { judge_head(problem, judge, 1, true); }

}  // namespace

std::vector<OpCases> rank_cases() {
  return {
      {.name = "top_k",
       .function = public_function<top_k>(),
       .reference = best_few,
       .variants = {{"k=1 largest=0", {{8, DType::f32}}}},
       .usual = {"4x50257 k=50", "16384x8 k=2", "1024x32768 k=5"},
       .options = {{"k", 1}}},
      {.name = "argmax",
       .function = public_function<argmax>(),
       .reference = best_one,
       .variants = {{"", {{8, DType::f32}}}},
       .usual = {"4x50257", "1024x32768"}},
  };
}

}  // namespace rowjit::cases
