// On the CPU, a call is of one of three families, each with a Launch of its own. This is all that
// the dispatcher needs to know of their differences.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "base/format.hpp"
#include "ir/interpret/interpreter.hpp"
#include "ir/interpret/keyed_interpreter.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/cpu/keys/launch.hpp"
#include "runtime/cpu/launch.hpp"
#include "runtime/cpu/ranks/launch.hpp"

namespace rowjit::runtime {

/// A checked call. Each family answers these too:
///
///   has_kernels  whether its dtypes and its row length have kernels
///   launches     whether one runs, with its number of rows
///   is_empty     whether the interpreter runs it at no cost, and so under any settings
///   may_take     whether it could have a layout with fewer rows or, if `prepared`, other strides
struct CpuCall {
  using Fault = std::optional<ir::DataFault>;

  detail::Dispatcher& dispatcher;
  const Call& call;
  const Checked& checked;
};

/// What the two families without keys share.
struct CallOnRows : CpuCall {
  [[nodiscard]] bool has_kernels() const {
    return dispatcher.isa() != Isa::portable && !checked.has_f64() && checked.cols > 0;
  }
  [[nodiscard]] std::string size() const {
    return formatted("{} x {}", checked.rows, checked.cols);
  }
  [[nodiscard]] std::string interpreter_state() const {
    return formatted("the statistics of {} rows", checked.rows);
  }
  [[nodiscard]] Fault interpret(const ir::Program& program) const {
    if (!writes_anything(call, checked)) return std::nullopt;
    return ir::interpret(program, bind(call, checked));
  }
  static std::string threads(int count) {
    return formatted("{} thread{}", count, count == 1 ? "" : "s");
  }
};

/// Sweeps along rows, with reductions between them.
struct SweepingCall : CallOnRows {
  explicit SweepingCall(const CpuCall& base) : CallOnRows{base} {
    geometry.layout = jit::Layout::contiguous;
    geometry.cols = checked.cols;
    if (launches()) find_geometry(call, checked, geometry);
  }

  [[nodiscard]] bool is_empty() const { return checked.rows == 0 || checked.cols == 0; }
  /// Without rows, there are only sums of nothing to write.
  [[nodiscard]] bool launches() const { return has_kernels() && checked.rows > 0; }
  [[nodiscard]] jit::Layout layout() const {
    return choose_layout(geometry, dispatcher.threads().count());
  }
  [[nodiscard]] bool may_take(jit::Layout layout, bool /*prepared*/) const {
    if (layout == jit::Layout::split) return may_split(geometry, dispatcher.threads().count());
    return layout == jit::Layout::contiguous || layout == geometry.layout;
  }
  [[nodiscard]] Launch launch(const Executable& executable) const {
    return {dispatcher, executable, call, checked, geometry};
  }
  static std::string describe(const Launch& launch) {
    return threads(launch.workers()) +
           (launch.packs() ? ", packed: the strides fit no layout" : "");
  }

  Geometry geometry;  ///< Whole only if it launches.
};

/// Ranks the elements of each row. Strides are run-time arguments of every function.
struct RankingCall : CallOnRows {
  explicit RankingCall(const CpuCall& base) : CallOnRows{base} {}

  [[nodiscard]] bool is_empty() const { return !writes_anything(call, checked); }
  [[nodiscard]] bool launches() const { return has_kernels() && !is_empty(); }
  static jit::Layout layout() { return jit::Layout::contiguous; }
  static bool may_take(jit::Layout other, bool /*prepared*/) { return other == layout(); }
  [[nodiscard]] select::Launch launch(const Executable& executable) const {
    return {dispatcher, executable, bind(call, checked)};
  }
  static std::string describe(const select::Launch& launch) {
    return threads(launch.workers()) + (launch.uses_tiles() ? ", in tiles" : ", sifted");
  }
};

/// Groups keys.
struct GroupingCall : CpuCall {
  explicit GroupingCall(const CpuCall& base) : CpuCall(base), binding(keyed::bind(call, checked)) {}

  /// The host reads a tensor of one element, so that may be f64.
  [[nodiscard]] bool has_kernels() const {
    const auto is_f64 = [](const ir::KeyedBinding::View& view) {
      return view.dtype == DType::f64 && view.axes != 0;
    };
    return dispatcher.isa() != Isa::portable && checked.cols > 0 &&
           std::ranges::none_of(std::span(binding.operands).first(binding.size), is_f64);
  }
  [[nodiscard]] bool is_empty() const { return checked.rows == 0 || checked.cols == 0; }
  [[nodiscard]] bool launches() const { return has_kernels(); }
  [[nodiscard]] jit::Layout layout() const {
    return binding.has_dense_columns() ? jit::Layout::contiguous : jit::Layout::general;
  }
  [[nodiscard]] bool may_take(jit::Layout other, bool prepared) const {
    if (!prepared) return other == layout();
    return other == jit::Layout::contiguous || (other == jit::Layout::general && checked.cols > 1);
  }
  [[nodiscard]] std::string size() const { return formatted("{} keys", checked.rows); }
  [[nodiscard]] std::string interpreter_state() const { return "the groups of " + size(); }
  [[nodiscard]] Fault interpret(const ir::Program& program) const {
    return ir::interpret(program, binding);
  }
  [[nodiscard]] keyed::Launch launch(const Executable& executable) const {
    return {dispatcher, executable, binding};
  }
  static std::string describe(const keyed::Launch& launch) {
    return launch.indexes() ? "by index" : "by hash";
  }

  ir::KeyedBinding binding;
};

/// Calls `use` with the call as one of its family.
template <class Use>
[[gnu::always_inline]] inline auto with_family(const CpuCall& base, Use use) {
  if (base.call.op->is_keyed()) return use(GroupingCall(base));
  if (base.call.op->ranks()) return use(RankingCall(base));
  return use(SweepingCall(base));
}

}  // namespace rowjit::runtime
