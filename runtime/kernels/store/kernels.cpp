#include "runtime/kernels/store/kernels.hpp"

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "ir/user/op.hpp"
#include "runtime/kernels/backend.hpp"

namespace rowjit::runtime {

cache::Entry entry_for(const Descriptor& descriptor, Target target) {
  const ir::UserOp* const user = descriptor.op->user;
  return {build_id(), target.name(), print(descriptor), user != nullptr ? user->text : "", {}};
}

std::string compile_for_store(const Descriptor& descriptor, Target target) {
  const FloatMode mode(false);
  return backend_of(target).compile_for_store(descriptor, target);
}

std::optional<std::string> find_code(const cache::Store& store, const cache::Entry& entry) {
  std::optional<std::string> code = store.find(entry);
  if (!code) return code;
  const std::string fault = backend_of(parse_target(entry.target)).code_fault(*code);
  if (fault.empty()) return code;
  throw Error(ErrorCode::io_error, formatted("{}/{}: {}", store.path(), entry.file_name(), fault));
}

std::string why_absent(const cache::Store& store) {
  return store.path() + (store.check() ? " has none that this build warmed" : " does not exist");
}

}  // namespace rowjit::runtime
