#include "runtime/kernels/store/recorder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <tuple>

#include "base/file.hpp"
#include "base/format.hpp"
#include "base/lines.hpp"
#include "cache/locks.hpp"
#include "ir/user/op.hpp"
#include "runtime/kernels/store/manifest.hpp"

namespace rowjit::runtime {
namespace {

/// In one piece, so that no other process's lines come between, and a full disk leaves no part.
void append_whole(const File& file, std::string_view text) {
  const off_t before = file.status().st_size;
  try {
    file.write(text);
  } catch (const Error&) {
    if (file.status().st_size < before + std::ssize(text))
      std::ignore = ftruncate(file.descriptor(), before);
    throw;
  }
}

}  // namespace

// The text of a user's op goes in too, so that a recording is one file. Its name there has a hash
// of the text, as two ops may have one name.
void Recorder::add(const Descriptor& descriptor) {
  std::string line = print(descriptor), definition;
  const ir::UserOp* const user = descriptor.op->user;
  if (user != nullptr) {
    const std::string name =
        formatted("@{}-{}", descriptor.op->name, cache::digest(user->text).substr(0, 12));
    line.replace(0, line.find(' '), name);
    definition = "define " + name;
  }

  const std::lock_guard lock(cache::process_mutex);
  if (lines_.contains(line)) return;
  const File file(path_, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK);
  if (!file.is_open()) fail_with_errno(path_);
  about(path_, [&] {
    std::string text;
    if (!has_read_) {
      const std::string old = S_ISREG(file.status().st_mode) ? file.read(kMaxManifestBytes) : "";
      if (!starts_as_manifest(old))
        throw Error(ErrorCode::io_error, "it is not a manifest, and is left as it is");
      for (std::string_view rest = old; !rest.empty();) lines_.insert(take_line(rest));
      if (lines_.contains(line)) return;
      if (old.empty()) text = kManifestHeader;
      if (!old.ends_with('\n')) text += '\n';
    }
    if (user != nullptr && !lines_.contains(definition))
      text += definition + "\n" + user->text + "end\n";
    append_whole(file, text + line + "\n");
    has_read_ = true;
    lines_.insert({line, definition});
  });
}

}  // namespace rowjit::runtime
