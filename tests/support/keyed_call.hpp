// The six ops that group keys behind one signature, so that one test body serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <rowjit/rowjit.hpp>
#include <span>

namespace rowjit::test {

enum class KeyedOp : std::uint8_t { unique, segment_sum, dedup_sum, sgd, adagrad, adam };

inline constexpr std::array kKeyedOps = {KeyedOp::unique, KeyedOp::segment_sum, KeyedOp::dedup_sum,
                                         KeyedOp::sgd,    KeyedOp::adagrad,     KeyedOp::adam};
inline constexpr auto kSummingOps = std::span(kKeyedOps).subspan<1>();
inline constexpr auto kOptimizers = std::span(kKeyedOps).subspan<3>();

/// Their tensors: inputs, those updated in place, and outputs. `keys` also stands for ids, `rows`
/// for grads, `v` for Adagrad's state, and `values` for unique_keys.
enum class Part : std::uint8_t {
  keys,
  rows,
  step,
  lr,
  table,
  m,
  v,
  sums,
  values,
  inverse,
  counts,
  first,
  count,
};

inline constexpr std::array kParts = {
    Part::keys, Part::rows,   Part::step,    Part::lr,     Part::table, Part::m,    Part::v,
    Part::sums, Part::values, Part::inverse, Part::counts, Part::first, Part::count};

constexpr bool is_input(Part part) { return part < Part::table; }
constexpr bool is_output(Part part) { return part >= Part::sums; }
constexpr bool is_integer_output(Part part) { return part > Part::sums; }
constexpr bool is_optimizer(KeyedOp op) { return op >= KeyedOp::sgd; }

const char* name_of(KeyedOp op);
const char* name_of(Part part);

template <class Item>
class ByPart {
 public:
  Item& operator[](Part part) { return items_[static_cast<std::size_t>(part)]; }
  const Item& operator[](Part part) const { return items_[static_cast<std::size_t>(part)]; }

 private:
  std::array<Item, kParts.size()> items_ = {};
};

/// An op takes those that it has.
struct KeyedOptions {
  std::optional<std::int64_t> key_bound = {}, padding_idx = {}, segments = {};
  bool sorted = false;
  double step = 1, lr = 0.1, eps = 1e-8;  ///< A tensor takes the place of `step` or `lr`.
  std::array<double, 2> betas = {0.9, 0.999};
};

struct KeyedCall {
  KeyedOp op = KeyedOp::unique;
  ByPart<Tensor> tensors = {};
  KeyedOptions options = {};
};

void run(const KeyedCall& call, const Exec& exec);
std::size_t workspace_bytes_of(const KeyedCall& call, const Exec& exec);

/// rowjit::Prepared, for any of them.
class PreparedKeyedOp {
 public:
  PreparedKeyedOp(const KeyedCall& call, const Exec& exec);
  void operator()(const Exec& exec = {}) const { run_(nullptr, exec); }
  void operator()(const KeyedCall& call, const Exec& exec = {}) const { run_(&call, exec); }

 private:
  std::function<void(const KeyedCall*, const Exec&)> run_;
};

}  // namespace rowjit::test
