#include "runtime/cpu/executable.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/format.hpp"

namespace rowjit::runtime {

Executable::Executable(const Descriptor& name, jit::Plan compiled)
    : Compiled{name},
      plan(std::move(compiled)),
      pages(plan.code),
      is_one_function(plan.stages.size() == 1 && !plan.stages[0].across_rows &&
                      plan.stages[0].functions.size() == 1) {
  plan.code = std::vector<std::uint8_t>();
  if (!is_one_function) return;
  std::array<int, ir::kMaxOperands> given = {};
  for (int index = 0, count = 0; index < ir::kMaxOperands; ++index) {
    if (name.signature[index]) given[count++] = index;
  }
  parameters.reserve(plan.stages[0].sources.size());
  for (const jit::Source& source : plan.stages[0].sources)
    parameters.push_back(given[source.index]);
}

void Executable::name_for_perf() const {
  const std::string path = formatted("/tmp/perf-{}.map", getpid());
  const File map(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK);
  if (!map.is_open()) fail_with_errno(path);
  // Anyone could have put a file there.
  if (const struct stat status = map.status(); status.st_uid != geteuid() || status.st_nlink != 1)
    throw Error(ErrorCode::io_error, path + ": it is not this user's own file");
  map.write(formatted("{:x} {:x} rowjit {}\n", reinterpret_cast<std::uintptr_t>(pages.start()),
                      pages.bytes(), print(descriptor)));
}

}  // namespace rowjit::runtime
