#include "runtime/cpu/sweeps/scalar.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include "base/elements.hpp"
#include "ir/arithmetic.hpp"
#include "ir/interpret/interpreter.hpp"
#include "ir/interpret/walk.hpp"
#include "runtime/cpu/sweeps/blocks.hpp"

namespace rowjit::runtime {
namespace {

using ir::Opcode;
using jit::cpu::ScalarLoop;
using PerDimension = ir::Binding::PerDimension;

std::int64_t numbers_bytes(const jit::ScalarStage& stage) {
  return jit::padded(2 * stage.program.size() * std::int64_t{sizeof(double)});
}

ScalarMemory lay_out(const ScalarLaunch& launch, const ir::Binding& binding, const Slice& slice,
                     std::byte* memory, std::byte* totals) {
  const Range kept = positions(binding, launch.stage.kept, slice);
  const bool of_slice = (launch.stage.kept & ir::kPerRow) != 0;
  std::byte* const scratch = memory + numbers_bytes(launch.stage);
  return {.numbers = reinterpret_cast<double*>(memory),
          .scratch = scratch,
          .buffers = scratch + launch.code.scratch.fixed,
          .kept = kept,
          .first_total = of_slice ? kept.first : 0,
          .totals = {launch, totals, of_slice ? kept.count : binding.count(launch.stage.kept)}};
}

/// The offset of the column that a position names in a row of `columns`, or kNoElement.
std::int64_t column_offset(const ir::Walk& columns, const PerDimension& strides, double position) {
  const double column = std::isnan(position) ? 0 : position;
  return column > -1 && column < static_cast<double>(columns.total())
             ? columns.offset_of(static_cast<std::int64_t>(column), strides)
             : kNoElement;
}

/// Computes what is the same everywhere, and with `stores` also stores it.
void compute_numbers(const ir::Program& program, const ir::Binding& binding, double* numbers,
                     bool stores) {
  for (ir::NodeId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (node.opcode == Opcode::kExpect) numbers[id] = 0;
    if (node.varies != 0) continue;
    const auto argument = [&](int i) { return numbers[std::max(node.args[i], 0)]; };
    if (node.form() == ir::Form::kElementwise) {
      numbers[id] = ir::evaluate(node.opcode, argument(0), argument(1), argument(2));
    } else if (node.opcode == Opcode::kConstant || node.opcode == Opcode::kScalar) {
      numbers[id] = node.opcode == Opcode::kScalar ? binding.scalars[node.index] : node.number;
    } else if (node.opcode == Opcode::kCount) {
      numbers[id] = static_cast<double>(binding.count(node.axes));
    } else if (node.opcode == Opcode::kExpect) {
      numbers[id] = 1 - argument(0);
    } else if (node.form() != ir::Form::kReduction) {
      const ir::Binding::View& view = binding.operands[node.index];
      const DType dtype = program.operands[node.index].dtype;
      if (node.opcode == Opcode::kStore) {
        if (stores) store_element(dtype, view.data, argument(0));
        continue;
      }
      const std::int64_t offset =
          node.opcode == Opcode::kPick
              ? column_offset({binding, program.column_axes()}, view.strides, argument(0))
              : 0;
      load_elements(dtype, view.data, {&offset, 1}, &numbers[id]);
    }
  }
}

}  // namespace

std::int64_t ScalarLaunch::memory_bytes() const {
  std::int64_t feeds = 0;
  for (const ScalarLoop& loop : code.scalar.loops) feeds = std::max(feeds, std::ssize(loop.feeds));
  return numbers_bytes(stage) + code.scratch.fixed + feeds * kBlockBytes;
}

std::int64_t ScalarLaunch::totals_bytes(std::int64_t positions) const {
  const std::int64_t each = executable.plan.precision == DType::f64 ? 2 : 1;
  return jit::padded(each * std::ssize(code.scalar.reductions) * positions * size_of(DType::f64));
}

void ScalarLaunch::reduce(const ir::Binding& binding, const Slice& slice, std::byte* memory,
                          std::byte* totals, bool starts) const {
  const std::span reductions = code.scalar.reductions;
  if (reductions.empty()) return;
  const ScalarMemory parts = lay_out(*this, binding, slice, memory, totals);
  // The code has a single total among the numbers.
  const auto exchange_single = [&] {
    for (std::int64_t i = 0; stage.kept == 0 && i < std::ssize(reductions); ++i) {
      std::swap(parts.numbers[reductions[i]], *parts.totals.of(i));
      if (parts.totals.compensated)
        std::swap(parts.numbers[stage.program.size() + reductions[i]], *parts.totals.of(i, true));
    }
  };
  const std::int64_t first = parts.kept.first - parts.first_total, count = parts.kept.count;
  for (std::int64_t i = 0; starts && i < std::ssize(reductions); ++i) {
    if (stage.program[reductions[i]].opcode == Opcode::kSum) {
      std::memset(parts.totals.of(i) + first, 0, count * sizeof(double));
    } else {
      std::fill_n(parts.totals.of(i) + first, count, -std::numeric_limits<double>::infinity());
    }
    if (parts.totals.compensated) std::fill_n(parts.totals.of(i, true) + first, count, 0);
  }
  std::memset(parts.numbers, 0, numbers_bytes(stage));
  compute_numbers(stage.program, binding, parts.numbers, false);
  exchange_single();
  run_blocks(*this, code.scalar.loops[0], binding, slice, parts);
  exchange_single();
}

void ScalarLaunch::merge(const ir::Binding& binding, std::byte* totals, std::byte* later) const {
  const Totals to(*this, totals, binding.count(stage.kept)), from(*this, later, to.count);
  for (std::int64_t i = 0; i < std::ssize(code.scalar.reductions); ++i) {
    const std::span own(to.of(i), to.count), other(from.of(i), to.count);
    if (stage.program[code.scalar.reductions[i]].opcode != Opcode::kSum) {
      std::ranges::transform(other, own, own.begin(),
                             [](double a, double b) { return a > b ? a : b; });
    } else if (!to.compensated) {
      std::ranges::transform(own, other, own.begin(), std::plus());
    } else {
      for (std::int64_t j = 0; j < to.count; ++j) {
        ir::Sum sum = {own[j], to.of(i, true)[j] + from.of(i, true)[j]};
        sum.add(other[j]);
        own[j] = sum.rounded, to.of(i, true)[j] = sum.lost;
      }
    }
  }
}

std::optional<ir::DataFault> ScalarLaunch::finish(const ir::Binding& binding, const Slice& slice,
                                                  std::byte* memory, std::byte* totals) const {
  const ScalarMemory parts = lay_out(*this, binding, slice, memory, totals);
  for (std::int64_t i = 0; i < std::ssize(code.scalar.reductions); ++i) {
    double* const own = parts.totals.of(i);
    for (std::int64_t j = 0; parts.totals.compensated && j < parts.totals.count; ++j)
      own[j] = ir::Sum{own[j], parts.totals.of(i, true)[j]}.value();
    if (stage.kept == 0) parts.numbers[code.scalar.reductions[i]] = *own;
  }
  compute_numbers(stage.program, binding, parts.numbers, true);
  if (stage.kept != 0) run_blocks(*this, code.scalar.loops.back(), binding, slice, parts);

  // The code only tells whether the data is bad. The interpreter finds the first place.
  for (ir::NodeId id = 0; id < stage.program.size(); ++id) {
    if (stage.program[id].opcode == Opcode::kExpect && parts.numbers[id] != 0)
      return ir::interpret(stage.program, binding);
  }
  return std::nullopt;
}

}  // namespace rowjit::runtime
