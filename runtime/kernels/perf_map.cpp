#include "runtime/kernels/perf_map.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/format.hpp"

namespace rowjit::runtime {

void name_for_perf(const CompiledKernel& kernel) {
  const std::string path = formatted("/tmp/perf-{}.map", getpid());
  const File map(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK);
  if (!map.is_open()) fail_with_errno(path);
  // Anyone could have put a file there.
  if (const struct stat status = map.status(); status.st_uid != geteuid() || status.st_nlink != 1)
    throw Error(ErrorCode::io_error, path + ": it is not this user's own file");
  map.write(formatted("{:x} {:x} rowjit {}\n", reinterpret_cast<std::uintptr_t>(kernel.host_code),
                      kernel.bytes, print(kernel.descriptor)));
}

}  // namespace rowjit::runtime
