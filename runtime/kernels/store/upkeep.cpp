#include "runtime/kernels/store/upkeep.hpp"

#include <rowjit/error.hpp>

#include "cache/store.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit::runtime {

using State = StoredFile::State;

std::vector<StoredFile> list_store(const std::string& dir, bool as_a_call_would) {
  const cache::Store store(dir);
  if (as_a_call_would && !store.check()) return {};
  std::vector<StoredFile> files;
  for (const cache::Store::Item& item : store.list()) {
    StoredFile& file = files.emplace_back(StoredFile{item.name, item.bytes, State::unfinished});
    if (item.unfinished) continue;
    try {
      const cache::Entry entry = store.read(item.name);
      file.state = entry.build == build_id() ? State::usable : State::other_build;
      if (as_a_call_would && file.state == State::usable) find_code(store, entry);
      file.target = entry.target;
      file.text = entry.descriptor;
    } catch (const Error& error) {
      file.state = error.code() == ErrorCode::unsupported    ? State::other_build
                   : error.code() == ErrorCode::invalid_data ? State::damaged
                                                             : State::refused;
      file.text = error.what();
    }
  }
  return files;
}

void prune_store(const std::string& dir, std::uint64_t max_bytes, bool other_builds) {
  const cache::Store store(dir);
  for (const StoredFile& file : list_store(dir, false)) {
    if (file.state == State::damaged || (other_builds && file.state == State::other_build))
      store.remove(file.name);
  }
  store.trim(max_bytes);
}

void clear_store(const std::string& dir) {
  const cache::Store store(dir);
  for (const cache::Store::Item& item : store.list()) store.remove(item.name);
}

}  // namespace rowjit::runtime
