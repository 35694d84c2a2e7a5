// In this header, Args is any argument struct of <rowjit/ops.hpp>.
#pragma once

#include <cstddef>
#include <memory>
#include <rowjit/context.hpp>
#include <utility>

namespace rowjit {

namespace detail {
class PreparedCall;
}

template <class Args>
class Prepared;

/// Checks `args` and compiles its kernels, without touching its tensors.
template <class Args>
Prepared<Args> prepare(const Args& args, const Exec& exec = {});

/// The size of `Exec::workspace` that this call needs. It also suffices for fewer rows of
/// the same strides. On the CPU this compiles the kernels of the size class, unless they are
/// cached.
template <class Args>
std::size_t workspace_bytes(const Args& args, const Exec& exec = {});

/// A checked call that holds on to its kernels and its context, so it never compiles or visits the
/// cache. Any number of threads may call it at once, each with outputs and a workspace of its own.
template <class Args>
class Prepared {
 public:
  // Declared so that there is no move, and hence no empty Prepared.
  Prepared(const Prepared&) = default;
  Prepared& operator=(const Prepared&) = default;
  ~Prepared() = default;

  /// Runs on the arguments given to `prepare`. Here and below, `exec.context` is ignored, and an
  /// empty workspace or a null stream stands for the one given to `prepare`.
  void operator()(const Exec& exec = {}) const;

  /// Runs on other arguments. Pointers, strides, scalars and the number of rows may change; the
  /// tensors given, their device, their dtypes and the row length may not.
  void operator()(const Args& args, const Exec& exec = {}) const;

 private:
  friend Prepared prepare<Args>(const Args& args, const Exec& exec);
  explicit Prepared(std::shared_ptr<const detail::PreparedCall> call) : call_(std::move(call)) {}

  std::shared_ptr<const detail::PreparedCall> call_;
};

}  // namespace rowjit
