#include "runtime/cpu/keys/segments.hpp"

#include <cstring>
#include <utility>

#include "runtime/cpu/keys/one_pass.hpp"
#include "runtime/cpu/share_out.hpp"
#include "runtime/cpu/sweeps/launch.hpp"

namespace rowjit::runtime::keyed {

using jit::padded;
using jit::cpu::SegmentArguments;

// Members between the prefetch of a place in their list and its store.
constexpr std::int64_t kListAhead = 16;

namespace {

/// For the list of members, or in its place the sums of a OnePass, as far as the workspace's bound
/// allows.
std::int64_t room_for_members(std::int64_t keys, std::int64_t row_bytes) {
  const std::int64_t for_sums =
      row_bytes <= OnePass::kMostRowBytes ? std::min(keys * row_bytes, 16 * keys + (3 << 20)) : 0;
  return std::max(8 * (keys + jit::cpu::kMembersAhead), for_sums);
}

}  // namespace

// A group of more than one chain has fewer than twice its share of them.
Segments::Places Segments::places_for(const jit::Plan& plan, const ir::KeyedBinding& binding,
                                      int threads) {
  const std::int64_t keys = binding.positions,
                     chains = 2 * (keys / jit::chain_length(binding.cols));
  const std::int64_t row_bytes = size_of(plan.precision) * binding.cols;
  const std::int64_t rows = jit::cpu::scratch_rows(*plan.find<jit::SegmentStage>());
  std::int64_t end = padded(4 * (keys + 2));
  const auto take = [&](std::int64_t bytes) { return std::exchange(end, end + padded(bytes)); };
  return {take(room_for_members(keys, row_bytes)),
          take(4 * chains),
          take(4 * chains),
          take(4 * (chains / 2 + 1)),
          take(8 * (chains / 2)),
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
      workers_(workers_for(binding.positions * binding.cols, dispatcher.threads().count())) {
  const Places places = places_for(executable.plan, binding, dispatcher.threads().count());
  const auto numbers_at = [&](std::int64_t offset) {
    return reinterpret_cast<std::int32_t*>(scratch + offset);
  };
  begins_ = numbers_at(0);
  members_ = reinterpret_cast<std::int64_t*>(scratch + places.members);
  chain_begins_ = numbers_at(places.chain_begins);
  chain_ends_ = numbers_at(places.chain_ends);
  frequent_ = numbers_at(places.frequent);
  chain_owners_ = reinterpret_cast<std::int64_t*>(scratch + places.chain_owners);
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
  if (suits_one_pass(count)) return run_one_pass(numbers);
  list_members(numbers, count);
  if (frequent_count_ > 0) sum_frequent_keys();
  arguments_.begins = begins_ + 1;
  arguments_.ends = begins_ + 2;
  share_out(jit::cpu::kUpdate, arguments_);
}

template void Segments::run(std::span<const std::int32_t>, std::int64_t, const std::byte*);
template void Segments::run(std::span<const std::int64_t>, std::int64_t, const std::byte*);

bool Segments::suits_one_pass(std::int64_t count) const {
  const ir::KeyedBinding::View& rows = binding_.operands[segment_.summed];
  const std::int64_t size = size_of(rows.dtype), row_bytes = size * binding_.cols;
  return rows.dtype == executable_.plan.precision &&
         (binding_.cols == 1 || rows.column_stride == size) &&
         row_bytes <= OnePass::kMostRowBytes &&
         count * row_bytes <= room_for_members(binding_.positions, row_bytes);
}

template <class Number>
void Segments::run_one_pass(std::span<const Number> numbers) {
  const OnePass pass = {.binding = binding_,
                        .rows = binding_.operands[segment_.summed],
                        .groups = arguments_.end,
                        .sums = reinterpret_cast<std::byte*>(members_),
                        .lengths = reinterpret_cast<std::uint8_t*>(begins_),
                        .chain_sums = arguments_.partials.data,
                        .chain_owners = chain_owners_};
  pass.run(numbers);
  arguments_.begins = nullptr;
  arguments_.partials.data = pass.sums;
  runtime::share_out(dispatcher_, workers_for(arguments_.end * binding_.cols, workers_),
                     group_.program.flush_subnormals, arguments_.end, 1,
                     [&](std::int64_t first, std::int64_t end, int worker) {
                       invoke(jit::cpu::kUpdate, arguments_, first, end, worker);
                     });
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

// A counting sort. The positions that are not kept come first, as a group -1.
template <class Number>
void Segments::list_members(std::span<const Number> numbers, std::int64_t count) {
  std::int32_t* const next = begins_ + 2;  // In the end, that of a group is where it ends.
  std::fill_n(next - 1, count + 1, 0);
  for (const Number number : numbers) ++next[number];
  std::int32_t total = 0;
  for (std::int32_t group = -1; group < count; ++group) {
    const std::int32_t members = std::exchange(next[group], total);
    total += members;
    if (members > arguments_.chain && group >= 0) frequent_[frequent_count_++] = group;
  }
  const ir::KeyedBinding::View& rows = binding_.operands[segment_.summed];
  const std::int64_t run = binding_.extents[0], stride = rows.row_strides[0];
  std::int64_t* const members = members_;
  for (std::int64_t first = 0; first < std::ssize(numbers); first += run) {
    std::int64_t offset = binding_.offset(rows, first);
    for (std::int64_t i = first; i < first + run; ++i) {
      if (i + kListAhead < std::ssize(numbers))
        __builtin_prefetch(members + next[numbers[i + kListAhead]]);
      members[next[numbers[i]]++] = std::exchange(offset, offset + stride);
    }
  }
  std::fill_n(members + numbers.size(), jit::cpu::kMembersAhead, 0);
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

void Segments::sum_frequent_keys() {
  SegmentArguments chains = arguments_;
  chains.end = 0;
  chains.begins = chain_begins_;
  chains.ends = chain_ends_;
  const std::span frequent(frequent_, frequent_count_);
  for (const std::int32_t group : frequent) {
    const std::int64_t end = begins_[group + 2];
    for (std::int64_t begin = begins_[group + 1]; begin < end;
         begin += chains.chain, ++chains.end) {
      chain_begins_[chains.end] = static_cast<std::int32_t>(begin);
      chain_ends_[chains.end] = static_cast<std::int32_t>(std::min(begin + chains.chain, end));
    }
  }
  share_out(jit::cpu::kSumChains, chains);
  std::int64_t first = 0;
  for (const std::int32_t group : frequent) {
    const std::int64_t count = (begins_[group + 2] - begins_[group + 1] - 1) / chains.chain + 1;
    executable_.plan.precision == DType::f64 ? add_chains<double, long double>(first, count)
                                             : add_chains<float, double>(first, count);
    members_[begins_[group + 1]] = std::exchange(first, first + count);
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

// Shares are of members, and not of groups: the keys that appear first tend to have the most.
void Segments::share_out(jit::cpu::SegmentFunction function,
                         const SegmentArguments& arguments) const {
  const std::span begins(arguments.begins, arguments.end);
  runtime::share_out(
      dispatcher_, workers_, group_.program.flush_subnormals, begins.back() - begins.front() + 1, 1,
      [&](std::int64_t begin, std::int64_t end, int worker) {
        const auto starting_at = [&](std::int64_t member) {
          return std::ranges::lower_bound(begins, begins.front() + member) - begins.begin();
        };
        invoke(function, arguments, starting_at(begin), starting_at(end), worker);
      });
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
