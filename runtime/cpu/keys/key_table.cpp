#include "runtime/cpu/keys/key_table.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace rowjit::runtime::keyed {
namespace {

using namespace jit::cpu;

// A hash table starts this small, as for few distinct keys a large one costs most to clear.
constexpr std::int64_t kFirstSlots = kSlotsInCache;
constexpr std::int64_t kSlotsInLastCache = 4 << 20;
// Each batch starts with no slot prefetched, so later ones are longer.
constexpr std::int64_t kLeastBatch = 1 << 10, kMostBatch = 16 << 10;
// A branch that is mispredicted once in so many keys costs less than the stores that it saves.
constexpr std::int64_t kKeysPerNewKey = 8;

}  // namespace

KeyTable::KeyTable(const detail::Dispatcher& dispatcher, const Executable& executable, Kind kind,
                   const KeyArguments& empty)
    : dispatcher_(dispatcher),
      executable_(executable),
      kind_(kind),
      arguments_(empty),
      most_slots_(empty.slots) {
  const auto& group = std::get<jit::GroupStage>(executable.plan.stages[0]);
  key_bytes_ = size_of(numbered_dtype(group));
  number_bytes_ = number_bytes(group);
  if (kind == Kind::kHash) arguments_.slots = std::min(most_slots_, kFirstSlots);
  if (kind != Kind::kSparseIndex) std::memset(arguments_.table, 0, 4 * arguments_.slots);
}

KeyResult KeyTable::number(const std::byte* keys, std::int64_t count, std::byte* numbers) {
  if (kind_ == Kind::kSparseIndex) return invoke(kSparseIndex, keys, count, numbers);
  KeyResult result = {arguments_.count, keys, 0};
  bool few_are_new = false;
  for (std::int64_t done = 0; done < count;) {
    if (is_outgrown(done, count - done)) grow();
    const std::int64_t usual = arguments_.slots < most_slots_
                                   ? kLeastBatch
                                   : std::clamp(done / 4, kLeastBatch, kMostBatch);
    const std::int64_t batch = count - done < 2 * usual ? count - done : usual;
    const std::int64_t before = arguments_.count;
    result = invoke(function_for(few_are_new), keys + done * key_bytes_, batch,
                    numbers + done * number_bytes_);
    if (result.stop != arguments_.end) break;
    few_are_new = (result.count - before) * kKeysPerNewKey < batch;
    done += batch;
  }
  return result;
}

KeyResult KeyTable::invoke(KeyFunction function, const std::byte* keys, std::int64_t count,
                           std::byte* numbers) {
  arguments_.keys = keys;
  arguments_.end = keys + count * key_bytes_;
  arguments_.numbers = numbers;
  KeyResult result;
  dispatcher_.invoke(executable_, executable_.plan.stage_code[0].functions[function], &arguments_,
                     &result);
  arguments_.count = result.count;
  return result;
}

KeyFunction KeyTable::function_for(bool few_are_new) const {
  if (kind_ == Kind::kIndex) return few_are_new ? kIndexSeen : kIndex;
  // A key that is not in its own slot is mispredicted too.
  if (few_are_new && arguments_.count * 4 < arguments_.slots) return kHashSeen;
  if (arguments_.slots <= kSlotsInCache) return kHash;
  return arguments_.slots <= kSlotsInLastCache ? kHashAhead : kHashTwiceAhead;
}

// The sooner it grows, the fewer keys are numbered twice: it does not wait if nearly all are new.
bool KeyTable::is_outgrown(std::int64_t done, std::int64_t left) const {
  const std::int64_t count = arguments_.count, slots = arguments_.slots;
  if (slots == most_slots_ || count + left <= slots / 2) return false;
  return count > slots / 16 || count > done * 15 / 16;
}

void KeyTable::grow() {
  arguments_.slots = most_slots_;
  std::memset(arguments_.table, 0, 4 * arguments_.slots);
  std::array<std::byte, 4096> unused;
  const std::int64_t count = std::exchange(arguments_.count, 0), batch = std::ssize(unused) / 8;
  for (std::int64_t done = 0; done < count; done += batch) {
    invoke(function_for(false), arguments_.distinct + done * key_bytes_,
           std::min(batch, count - done), unused.data());
  }
}

}  // namespace rowjit::runtime::keyed
