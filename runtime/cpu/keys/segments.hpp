// A SegmentStage on the CPU: lists the members of each group, sums the chains of the frequent keys,
// and runs the update. Threads take whole chains or groups, so they change no bit. Where that is
// faster, a OnePass finds the sums instead.
#pragma once

#include <optional>
#include <span>

#include "ir/interpret/keyed_binding.hpp"
#include "jit/cpu/segment.hpp"
#include "runtime/cpu/keys/conditions.hpp"
#include "runtime/cpu/keys/member_lists.hpp"
#include "runtime/cpu/keys/one_pass.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::keyed {

class Segments {
 public:
  /// At most 40 bytes for each key, or 48 in f64, and 4 MB. A stage that reduces also has
  /// a few rows for each thread.
  static std::int64_t scratch_bytes(const jit::Plan& plan, const ir::KeyedBinding& binding,
                                    int threads);

  Segments(detail::Dispatcher& dispatcher, const Executable& executable,
           const jit::GroupStage& group, const ir::KeyedBinding& binding,
           const jit::LaneUniforms& uniforms, std::byte* scratch);

  /// `numbers` has the group of each position, or -1.
  template <class Number>
  void run(std::span<const Number> numbers, std::int64_t count, const std::byte* distinct);
  /// The same with no numbering: it adds each row to a sum that its key indexes. Returns false,
  /// with no table updated, if that is slower or if a key has no such sum.
  template <class Key>
  bool run_by_key(std::span<const Key> keys, std::int64_t bound, const Conditions& conditions);

 private:
  /// Offsets into the scratch memory.
  struct Places {
    std::int64_t members, chain_begins, chain_ends, frequent, chain_owners, sort, partials,
        own_rows, end;
  };
  static Places places_for(const jit::Plan& plan, const ir::KeyedBinding& binding, int threads);

  /// The output that takes each sum as it is, if that is all that the stage does.
  [[nodiscard]] const ir::KeyedBinding::View* plain_output() const;
  /// Gives nothing if the lists are faster. With an `output`, the slots are its rows.
  [[nodiscard]] std::optional<OnePass> one_pass_for(std::int64_t slots, bool by_key,
                                                    const ir::KeyedBinding::View* output) const;
  /// Calls work(first, end, worker) for shares of the slots.
  template <class Work>
  void share_slots(std::int64_t slots, int workers, Work work) const;
  void clear(const ir::KeyedBinding::View& view) const;
  [[nodiscard]] bool streams(std::int64_t count) const;
  void sum_frequent_keys(const MemberLists& lists, std::span<const std::int32_t> frequent);
  template <class Float, class Wider>
  void add_chains(std::int64_t first, std::int64_t count) const;
  void share_out(jit::cpu::SegmentFunction function,
                 const jit::cpu::SegmentArguments& arguments) const;
  void invoke(jit::cpu::SegmentFunction function, const jit::cpu::SegmentArguments& arguments,
              std::int64_t first, std::int64_t end, int worker) const;

  detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  const jit::GroupStage& group_;
  const jit::SegmentStage& segment_;
  const ir::KeyedBinding& binding_;
  SummedRows rows_;
  int workers_;
  jit::cpu::SegmentArguments arguments_;
  std::int32_t* begins_;  // Of each group's members, and the end of the last.
  std::byte* members_;    // Or in their place, the sums of a OnePass.
  std::int32_t *chain_begins_, *chain_ends_;
  std::int32_t* frequent_;  // The groups of more than one chain.
  std::int64_t* chain_owners_;
  std::byte* sort_scratch_;
};

}  // namespace rowjit::runtime::keyed
