#include "workload/keyed_case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

namespace workload {
namespace {

constexpr std::array<std::string_view, kKeyedOps.size()> kOpNames = {
    "unique", "segment_sum", "dedup_sum", "sparse_sgd", "sparse_adagrad", "sparse_adam"};
constexpr std::array<std::string_view, 7> kIdsNames = {"uniform", "zipf",   "sorted", "equal",
                                                       "half",    "i*2^16", "i*2^32"};

/// SplitMix64's finalizer: no two numbers give the same, and no pattern is left.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

bool is_optimizer(KeyedOp op) { return name_of(op).starts_with("sparse_"); }

std::string name_of(KeyedOp op) { return std::string(kOpNames[static_cast<std::size_t>(op)]); }

std::string name_of(const KeyedCase& problem) {
  std::string name = fmt::format("{} {}", name_of(problem.op), problem.keys);
  if (problem.op != KeyedOp::unique) name += fmt::format("x{}", problem.width);
  name += problem.bound ? fmt::format(" of {}", problem.bound) : " of any";
  return fmt::format("{} {}", name, kIdsNames[static_cast<std::size_t>(problem.ids)]);
}

void draw_keys(const KeyedCase& problem, std::uint64_t seed, std::span<std::int64_t> keys) {
  std::mt19937_64 generator(seed);
  const auto bound = static_cast<std::uint64_t>(problem.bound);
  const auto as_key = [&](std::uint64_t bits) {
    return static_cast<std::int64_t>(bound ? bits % bound : bits);
  };
  const double log_ids = std::log1p(static_cast<double>(bound ? bound : 10 * keys.size()));
  std::uniform_real_distribution<double> log_rank(0, log_ids);
  const std::int64_t favourite = as_key(generator());
  std::uint64_t multiple = seed * keys.size();

  std::ranges::generate(keys, [&] {
    switch (problem.ids) {
      case Ids::zipf: {
        const auto rank = static_cast<std::uint64_t>(std::exp(log_rank(generator)));
        // The factor is prime, so that ranks stay apart below any smaller bound.
        return as_key(bound ? rank * 2'654'435'761 : scramble(rank));
      }
      case Ids::equal:
        return favourite;
      case Ids::half:
        return generator() % 2 ? favourite : as_key(generator());
      case Ids::times_2_16:
        return static_cast<std::int64_t>(multiple++ << 16);
      case Ids::times_2_32:
        return static_cast<std::int64_t>(multiple++ << 32);
      default:
        return as_key(generator());
    }
  });
  if (problem.ids == Ids::sorted) std::ranges::sort(keys);
}

}  // namespace workload
