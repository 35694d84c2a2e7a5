#include "runtime/cpu/keys/segments.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "runtime/cpu/keys/pass_choice.hpp"
#include "runtime/cpu/keys/sort.hpp"
#include "runtime/cpu/share_out.hpp"
#include "runtime/cpu/sweeps/choices.hpp"

namespace rowjit::runtime::keyed {

using jit::padded;
using jit::cpu::SegmentArguments;

// A group of more than one chain has fewer than twice its share of them.
Segments::Places Segments::places_for(const jit::Plan& plan, const ir::KeyedBinding& binding,
                                      int threads) {
  const std::int64_t keys = binding.positions,
                     chains = 2 * (keys / jit::chain_length(binding.cols));
  const std::int64_t row_bytes = size_of(plan.precision) * binding.cols;
  const jit::SegmentStage& segment = *plan.find<jit::SegmentStage>();
  const std::int64_t rows = jit::cpu::scratch_rows(segment);
  const std::int64_t members =
      jit::cpu::member_bytes(segment, plan.precision) * (keys + jit::cpu::kMembersAhead);
  std::int64_t end = padded(4 * (keys + 1));
  const auto take = [&](std::int64_t bytes) { return std::exchange(end, end + padded(bytes)); };
  return {take(std::max(members, PassChoice::room_for(keys, row_bytes))),
          take(4 * chains),
          take(4 * chains),
          take(4 * (chains / 2 + 1)),
          take(8 * (chains / 2)),
          take(sort_scratch_bytes(chains / 2)),
          take(chains * row_bytes),
          take(workers_for(keys * binding.cols, threads) * rows * padded(row_bytes)),
          end};
}

std::int64_t Segments::scratch_bytes(const jit::Plan& plan, const ir::KeyedBinding& binding,
                                     int threads) {
  return places_for(plan, binding, threads).end;
}

Segments::Segments(detail::Dispatcher& dispatcher, const Executable& executable,
                   const jit::GroupStage& group, const ir::KeyedBinding& binding,
                   const jit::LaneUniforms& uniforms, std::byte* scratch)
    : dispatcher_(dispatcher),
      executable_(executable),
      group_(group),
      segment_(std::get<jit::SegmentStage>(executable.plan.stages[1])),
      binding_(binding),
      rows_(binding, group, segment_),
      workers_(workers_for(binding.positions * binding.cols, dispatcher.threads().count())) {
  const Places places = places_for(executable.plan, binding, dispatcher.threads().count());
  const auto numbers_at = [&](std::int64_t offset) {
    return reinterpret_cast<std::int32_t*>(scratch + offset);
  };
  begins_ = numbers_at(0);
  members_ = scratch + places.members;
  chain_begins_ = numbers_at(places.chain_begins);
  chain_ends_ = numbers_at(places.chain_ends);
  frequent_ = numbers_at(places.frequent);
  chain_owners_ = reinterpret_cast<std::int64_t*>(scratch + places.chain_owners);
  sort_scratch_ = scratch + places.sort;
  arguments_.cols = binding.cols;
  arguments_.chain = jit::chain_length(binding.cols);
  arguments_.entries = binding.entries;
  arguments_.members = members_;
  const std::int64_t size = size_of(executable.plan.precision);
  arguments_.partials = {scratch + places.partials, size * binding.cols, size};
  arguments_.scratch = {scratch + places.own_rows, padded(size * binding.cols), size};
  arguments_.uniforms = uniforms;
  for (int i = 0; i < binding.size; ++i) {
    const ir::KeyedBinding::View& view = binding.operands[i];
    arguments_.operands[i] = {view.data, view.row_strides[0], view.column_stride};
  }
}

template <class Number>
void Segments::run(std::span<const Number> numbers, std::int64_t count, const std::byte* distinct) {
  if (binding_.cols == 0) return;
  for (const int operand : group_.cleared) clear(binding_.operands[operand]);
  if (count == 0) return;
  arguments_.end = count;
  arguments_.distinct = distinct;
  arguments_.stream = streams(count) ? 1 : 0;
  const ir::KeyedBinding::View* const output = segment_.indexed ? nullptr : plain_output();
  if (const auto pass = one_pass_for(count, false, output); pass && pass->run(numbers)) {
    arguments_.partials.data = pass->sums;
    arguments_.partials.row_stride = pass->stride;
    arguments_.sums_key_stride = 0;
    return share_slots(count, output != nullptr ? pass->workers : workers_,
                       [&](std::int64_t first, std::int64_t end, int worker) {
                         output != nullptr
                             ? pass->store(first, end, *output)
                             : invoke(jit::cpu::kUpdateFromSums, arguments_, first, end, worker);
                       });
  }
  const MemberLists lists = {rows_, executable_.plan.precision, begins_, members_, frequent_};
  if (const auto frequent = lists.make(numbers, count); !frequent.empty())
    sum_frequent_keys(lists, frequent);
  arguments_.begins = begins_;
  arguments_.ends = begins_ + 1;
  share_out(jit::cpu::kUpdate, arguments_);
}

template void Segments::run(std::span<const std::int32_t>, std::int64_t, const std::byte*);
template void Segments::run(std::span<const std::int64_t>, std::int64_t, const std::byte*);

template <class Key>
bool Segments::run_by_key(std::span<const Key> keys, std::int64_t bound,
                          const Conditions& conditions) {
  if (!segment_.indexed || binding_.cols == 0 || bound <= 0 || bound != binding_.entries)
    return false;
  // A pass stores 0 in the rows that no key names.
  const ir::KeyedBinding::View* output = plain_output();
  if (group_.cleared.size() != 1 || output != &binding_.operands[group_.cleared[0]])
    output = nullptr;
  std::optional<OnePass> pass = one_pass_for(bound, true, output);
  if (!pass || !conditions.keep_keys_below(bound)) return false;
  // A pass adds the rows of such a key and then forgets them, but a bag must not count it.
  bool leaves_out = false;
  conditions.for_each_left_out_below(bound, [&](std::int64_t) { leaves_out = true; });
  if (leaves_out && segment_.factor == jit::SegmentStage::Factor::kShare) return false;
  pass->least_left_out = conditions.least_left_out();
  if (!pass->run(keys)) return false;
  conditions.for_each_left_out_below(bound, [&](std::int64_t key) { pass->forget(key); });
  // More threads than the pass had would spend their time fetching the sums from its cache.
  if (output != nullptr) {
    share_slots(bound, pass->workers, [&](std::int64_t first, std::int64_t end, int) {
      pass->store(first, end, *output);
    });
    return true;
  }
  for (const int operand : group_.cleared) clear(binding_.operands[operand]);
  arguments_.stream = 0;
  arguments_.partials.data = pass->sums;
  arguments_.partials.row_stride = 0;
  arguments_.sums_key_stride = pass->stride;
  share_slots(bound, pass->workers, [&](std::int64_t first, std::int64_t end, int worker) {
    std::array<Key, 1024> used;  // Few, so that the update finds their sums in the cache.
    SegmentArguments arguments = arguments_;
    arguments.distinct = reinterpret_cast<const std::byte*>(used.data());
    for (; first < end; first += std::ssize(used)) {
      const std::int64_t count =
          pass->list_used(first, std::min(first + std::ssize(used), end), used.data());
      invoke(jit::cpu::kUpdateFromSums, arguments, 0, count, worker);
    }
  });
  return true;
}

template bool Segments::run_by_key(std::span<const std::int32_t>, std::int64_t, const Conditions&);
template bool Segments::run_by_key(std::span<const std::int64_t>, std::int64_t, const Conditions&);

const ir::KeyedBinding::View* Segments::plain_output() const {
  if (segment_.program.size() != 2) return nullptr;  // The load of the sum, and its store.
  const ir::KeyedBinding::View& view = binding_.operands[segment_.program[1].index];
  const bool is_dense = binding_.cols == 1 || view.column_stride == size_of(view.dtype);
  return view.dtype == executable_.plan.precision && is_dense ? &view : nullptr;
}

std::optional<OnePass> Segments::one_pass_for(std::int64_t slots, bool by_key,
                                              const ir::KeyedBinding::View* output) const {
  const std::int64_t cols = binding_.cols, size = size_of(rows_.view.dtype);
  const bool can_add = rows_.view.dtype == executable_.plan.precision &&
                       cols <= OnePass::kMostColumns &&
                       (cols == 1 || rows_.view.column_stride == size);
  const PassChoice choice = {binding_.positions, slots,  size * cols,
                             workers_,           by_key, output != nullptr};
  const bool is_narrow = OnePass::is_narrow(size * cols),
             in_place = output != nullptr && !is_narrow;
  // The lists find a bag's row in the cache, which leaves a pass over wide rows nothing to gain.
  if (!can_add || (segment_.in_bags && !is_narrow) || !choice.beats_lists()) return std::nullopt;
  return OnePass{.rows = rows_,
                 .threads = dispatcher_.threads(),
                 .workers = is_narrow ? 1 : workers_,
                 .flush_subnormals = group_.program.flush_subnormals,
                 .slots = slots,
                 .least_left_out = -1,
                 .sums = in_place ? output->data : members_,
                 .stride = in_place ? output->row_strides[0] : OnePass::stride_for(size * cols),
                 .counts = reinterpret_cast<std::uint8_t*>(begins_),
                 .chain_sums = arguments_.partials.data,
                 .chain_owners = chain_owners_,
                 .sort_scratch = sort_scratch_};
}

template <class Work>
void Segments::share_slots(std::int64_t slots, int workers, Work work) const {
  runtime::share_out(dispatcher_, workers_for(slots * binding_.cols, workers),
                     group_.program.flush_subnormals, slots, 1, work);
}

bool Segments::streams(std::int64_t count) const {
  return std::ranges::all_of(segment_.schedule.sweeps.back().stores, [&](ir::NodeId id) {
    const ir::KeyedBinding::View& view = binding_.operands[segment_.program[id].index];
    const std::int64_t row_bytes = binding_.cols * size_of(view.dtype);
    const std::int64_t bits =
        reinterpret_cast<std::intptr_t>(view.data) | view.row_strides[0] | row_bytes;
    return count * row_bytes >= kStreamBytes && bits % jit::kLineBytes == 0;
  });
}

void Segments::clear(const ir::KeyedBinding::View& view) const {
  const std::int64_t size = size_of(view.dtype), cols = binding_.cols;
  const bool dense_rows = view.column_stride == size,
             dense = dense_rows && view.row_strides[0] == cols * size;
  runtime::share_out(
      dispatcher_, workers_for(binding_.entries * cols, dispatcher_.threads().count()), false,
      binding_.entries, 1, [&](std::int64_t begin, std::int64_t end, int) {
        if (dense && begin < end)
          return void(std::memset(view.data + begin * cols * size, 0, (end - begin) * cols * size));
        for (std::int64_t row = begin; row < end; ++row) {
          for (std::int64_t column = 0; column < (dense_rows ? 1 : cols); ++column) {
            std::memset(view.data + row * view.row_strides[0] + column * view.column_stride, 0,
                        dense_rows ? cols * size : size);
          }
        }
      });
}

void Segments::sum_frequent_keys(const MemberLists& lists, std::span<const std::int32_t> frequent) {
  SegmentArguments chains = arguments_;
  chains.end = 0;
  chains.begins = chain_begins_;
  chains.ends = chain_ends_;
  for (const std::int32_t group : frequent) {
    const std::int64_t end = begins_[group + 1];
    for (std::int64_t begin = begins_[group]; begin < end; begin += chains.chain, ++chains.end) {
      chain_begins_[chains.end] = static_cast<std::int32_t>(begin);
      chain_ends_[chains.end] = static_cast<std::int32_t>(std::min(begin + chains.chain, end));
    }
  }
  share_out(jit::cpu::kSumChains, chains);
  std::int64_t first = 0;
  for (const std::int32_t group : frequent) {
    const std::int64_t count = (begins_[group + 1] - begins_[group] - 1) / chains.chain + 1;
    executable_.plan.precision == DType::f64 ? add_chains<double, long double>(first, count)
                                             : add_chains<float, double>(first, count);
    lists.point_to_sum(group, std::exchange(first, first + count));
  }
}

// Into the first, in a wider type: there can be millions.
template <class Float, class Wider>
void Segments::add_chains(std::int64_t first, std::int64_t count) const {
  constexpr std::int64_t kColumns = 512;
  const std::int64_t cols = binding_.cols;
  Float* const rows = reinterpret_cast<Float*>(arguments_.partials.data) + first * cols;
  for (std::int64_t column = 0; column < cols; column += kColumns) {
    const std::int64_t width = std::min(kColumns, cols - column);
    std::array<Wider, kColumns> sums;
    std::copy_n(rows + column, width, sums.begin());
    for (std::int64_t row = 1; row < count; ++row) {
      for (std::int64_t i = 0; i < width; ++i) sums[i] += rows[row * cols + column + i];
    }
    for (std::int64_t i = 0; i < width; ++i) rows[column + i] = static_cast<Float>(sums[i]);
  }
}

// The keys that appear first tend to have the most members, so shares are of work and not of
// groups.
void Segments::share_out(jit::cpu::SegmentFunction function,
                         const SegmentArguments& arguments) const {
  // A group's update costs about as much as so many members.
  constexpr std::int64_t kMembersPerUpdate = 4;
  // That is only a guess, so the shares are small.
  constexpr int kSharesForEach = 16;
  const std::span begins(arguments.begins, arguments.end);
  const auto work_before = [&](const std::int32_t& begin) {
    return begin - begins.front() + kMembersPerUpdate * (&begin - begins.data());
  };
  const auto starting_at = [&](std::int64_t work) {
    return std::ranges::lower_bound(begins, work, {}, work_before) - begins.begin();
  };
  runtime::share_out(
      dispatcher_, workers_, group_.program.flush_subnormals, work_before(begins.back()) + 1, 1,
      [&](std::int64_t begin, std::int64_t end, int worker) {
        invoke(function, arguments, starting_at(begin), starting_at(end), worker);
      },
      kSharesForEach);
}

void Segments::invoke(jit::cpu::SegmentFunction function, const SegmentArguments& arguments,
                      std::int64_t first, std::int64_t end, int worker) const {
  if (first == end) return;
  SegmentArguments share = arguments;
  share.scratch.data += share.scratch.row_stride * worker * jit::cpu::scratch_rows(segment_);
  share.first = first;
  share.end = end;
  dispatcher_.invoke(executable_, executable_.plan.stage_code[1].functions[function], &share,
                     nullptr);
}

}  // namespace rowjit::runtime::keyed
