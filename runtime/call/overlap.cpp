// Two views meet if sum(step[i] * n[i]) = target has a solution in bounded integers n[i].
#include "runtime/call/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace rowjit::runtime {
namespace {

constexpr int kSearchBudget = 100'000;

class Equation {
 public:
  explicit Equation(std::int64_t target) : target_(target) {}

  /// Adds step * n, for n from `low` to `high`.
  void add(std::int64_t step, std::int64_t low, std::int64_t high) {
    target_ -= step * (step < 0 ? high : low);
    if (step == 0 || low == high) return;
    auto* const end = terms_.begin() + size_;
    auto* const found = std::find_if(terms_.begin(), end,
                                     [&](const Term& term) { return term.step <= std::abs(step); });
    if (found == end || found->step != std::abs(step)) {
      std::copy_backward(found, end, end + 1);
      *found = {std::abs(step), 0};
      ++size_;
    }
    found->bound += high - low;
  }

  bool may_be_solvable() {
    for (int i = size_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i].step * terms_[i].bound + terms_[i + 1].reach;
      terms_[i].divisor = std::gcd(terms_[i].step, terms_[i + 1].divisor);
    }
    return search(0, target_);
  }

 private:
  struct Term {
    std::int64_t step = 0, bound = 0;
    std::int64_t reach = 0, divisor = 0;  // Of this term and all after it.
  };

  bool search(int i, std::int64_t target) {
    if (i == size_) return target == 0;
    const Term& term = terms_[i];
    if (target < 0 || target > term.reach || target % term.divisor != 0) return false;
    for (std::int64_t n = std::min(term.bound, target / term.step);
         n >= 0 && target - n * term.step <= terms_[i + 1].reach; --n) {
      if (--budget_ < 0 || search(i + 1, target - n * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxRank + 2> terms_;  // By falling step, and an empty one last.
  int size_ = 0;
  int budget_ = kSearchBudget;
  std::int64_t target_;
};

}  // namespace

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.data() != b.data() || size_of(a.dtype()) != size_of(b.dtype()) || a.shape() != b.shape())
    return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const std::int64_t distance =
      reinterpret_cast<std::intptr_t>(b.data()) - reinterpret_cast<std::intptr_t>(a.data());
  // In units that all addresses are multiples of, an element is often a single point.
  const std::int64_t unit = std::gcd(distance, std::min(size_of(a.dtype()), size_of(b.dtype())));
  Equation equation(distance / unit);
  for (const auto& [tensor, sign] : {std::pair(&a, 1), std::pair(&b, -1)}) {
    const std::int64_t size = size_of(tensor->dtype()) / unit;
    equation.add(sign, 0, size - 1);
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      if (tensor->shape()[axis] > 1)
        equation.add(sign * size * tensor->strides()[axis], 0, tensor->shape()[axis] - 1);
    }
  }
  return equation.may_be_solvable();
}

bool may_overlap_itself(const Tensor& tensor) {
  const Dims &shape = tensor.shape(), &strides = tensor.strides();
  // Usually each axis steps over all those after it.
  std::int64_t reach = 0;
  bool nested = true;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    nested = nested && std::abs(strides[axis]) > reach;
    reach += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  if (nested) return false;
  // Two indices of one element first differ on some axis.
  for (int first = 0; first < tensor.rank(); ++first) {
    if (shape[first] == 1) continue;
    Equation equation(0);
    equation.add(strides[first], 1, shape[first] - 1);
    for (int axis = first + 1; axis < tensor.rank(); ++axis) {
      equation.add(strides[axis], 1 - shape[axis], shape[axis] - 1);
    }
    if (equation.may_be_solvable()) return true;
  }
  return false;
}

}  // namespace rowjit::runtime
