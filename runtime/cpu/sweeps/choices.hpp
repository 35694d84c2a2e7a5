// What a launch of sweeps chooses from a call's sizes, strides and addresses. None changes a bit.
#pragma once

#include <cstdint>

#include "jit/cpu/plan.hpp"
#include "runtime/call/geometry.hpp"

namespace rowjit::runtime {

/// Stores past the cache win from outputs of this size, and lose below half of it. In a copy of 8
/// MB they save about 0.05 ns an element, and cost the next reader about 0.09.
inline constexpr std::int64_t kStreamBytes = 16 << 20;

/// Shorter rows are never shared among threads.
inline constexpr std::int64_t kLeastSplitColumns = 128 << 10;

/// A part of a split row has at least this many columns.
inline constexpr std::int64_t kColumnsPerPart = kLeastSplitColumns / 2;

/// The most rows that are packed at a time.
inline constexpr std::int64_t kMaxBatchRows = 256;

/// Whether threads could ever share one of these rows.
bool may_split(const Geometry& geometry, int threads);
/// The geometry's layout, or the split one if there are too few rows to go round.
jit::Layout choose_layout(const Call& call, const Checked& checked, const Geometry& geometry,
                          int threads);

/// A kernel works on several rows at once. That loses if a large L2 would hold about one, since
/// the cores that have such an L2 are far from their L3.
bool goes_row_by_row(const Geometry& geometry);
/// How many rows are packed at a time, if an operand for each element is.
std::int64_t packed_rows(const Geometry& geometry);

/// `packed` has a bit for each operand that goes through a buffer.
jit::cpu::Stream choose_stream(const jit::cpu::Plan& plan, const Geometry& geometry,
                               unsigned packed);

}  // namespace rowjit::runtime
