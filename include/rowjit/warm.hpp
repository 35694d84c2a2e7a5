// Compiling ahead, and asking which kernel would run. See docs/caching.md.
#pragma once

#include <cstddef>
#include <functional>
#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit {

struct WarmArgs {
  std::string manifest = {};  ///< The path of a manifest, or of a store to rebuild.
  std::string text = {};      ///< Or a manifest itself.
  /// Such as "avx2", "avx512" and "sm_90". Empty: those of this machine, or of the store's entries.
  std::vector<std::string> targets = {};
  std::string dir = {};   ///< The store to fill. Empty: the context's.
  bool any_cols = false;  ///< As if each line were there with `cols=any` too.
  bool check = false;     ///< Compile and write nothing, and list what is missing.
  /// Called after each kernel, on any thread, but on one at a time. It may throw to cancel.
  std::function<void(std::size_t done, std::size_t total)> progress = {};
};

struct MissingKernel {
  std::string descriptor;
  std::string target;
  std::string fault;  ///< Why the store's entry cannot be used. Empty if there is none.
};

struct Warmed {
  std::string dir;
  std::size_t compiled = 0;
  std::size_t present = 0;             ///< Those that the store had already.
  std::vector<MissingKernel> missing;  ///< Only with `check`.
};

/// Puts kernels in a disk store, on the context's threads. This machine need not be able to run
/// them. A wrong manifest throws before anything is compiled. Of `exec`, only the context counts.
Warmed warm(const WarmArgs& args, const Exec& exec = {});

/// Which kernel a call of this descriptor would run now, why, and where it would come from. It
/// compiles nothing. The text is for people, and may change in any release.
std::string explain(std::string_view descriptor, Device device = {}, const Exec& exec = {});

}  // namespace rowjit
