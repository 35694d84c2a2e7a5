// Runs a GroupStage on the CPU, and any SegmentStage after it.
#pragma once

#include <optional>

#include "ir/interpret/keyed_binding.hpp"
#include "runtime/cpu/keys/numbering.hpp"

namespace rowjit::runtime::keyed {

class Launch {
 public:
  Launch(detail::Dispatcher& dispatcher, const Executable& executable, const Call& call,
         const ir::KeyedBinding& binding);

  /// It also suffices for fewer keys of the same strides.
  [[nodiscard]] std::int64_t workspace_bytes() const { return scratch_start_ + scratch_bytes_; }
  /// For the log.
  [[nodiscard]] std::string describe() const {
    return numbering_.indexes() ? "by index" : "by hash";
  }

  /// Throws ErrorCode::invalid_data, with no table updated, if a requirement fails.
  void run(std::byte* workspace) const;

 private:
  using View = ir::KeyedBinding::View;

  [[nodiscard]] bool is_dense(int operand) const;
  [[nodiscard]] std::int64_t integer(ir::NodeId id) const { return integers_[group_.slot_of(id)]; }
  std::optional<ir::DataFault> evaluate_uniforms(jit::LaneUniforms& uniforms) const;
  /// Makes them dense, and of the dtype that is numbered.
  void copy_keys(std::byte* to) const;
  // Three routes that need no Numbering. Each gives up where it does not suit, or if it meets a key
  // that is unusual or bad. The numbering then deals with that key.
  [[nodiscard]] bool sum_by_key(const Numbering::Memory& memory,
                                const jit::LaneUniforms& uniforms) const;
  // These two give the number of distinct keys.
  [[nodiscard]] std::optional<std::int64_t> number_by_bits(const Numbering::Memory& memory) const;
  [[nodiscard]] std::optional<std::int64_t> sort_without_numbering(
      const Numbering::Memory& memory) const;
  /// The distinct keys, and their number.
  void write_keys(std::int64_t count, const std::byte* distinct) const;
  template <class Number>
  void finish(std::int64_t count, bool sorts, std::byte* distinct, Number* numbers,
              const jit::LaneUniforms& uniforms, std::byte* scratch) const;
  template <class Value>
  void write(const jit::GroupStage::Output& output, std::int64_t count, Value value) const;

  detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  const Call& call_;
  const jit::GroupStage& group_;
  const ir::KeyedBinding& binding_;
  DType numbered_;  // Of the keys, as the generated code takes them.
  jit::Integers integers_;
  Numbering numbering_;
  // In the workspace, or -1 where a tensor itself serves. The scratch is used by each step in turn.
  std::int64_t keys_start_ = -1, distinct_start_ = -1, numbers_start_ = -1;
  std::int64_t scratch_start_ = 0, scratch_bytes_ = 0;
};

}  // namespace rowjit::runtime::keyed
