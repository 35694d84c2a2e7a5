// What a host application does with the driver, apart from the library.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <functional>

#include "tests/support/check.hpp"

/// Calls a function of the driver in the version of its typedef, and throws if it fails.
#define CALL_DRIVER(name, version, ...)                 \
  ::rowjit::test::throw_if_failed(                      \
      #name, reinterpret_cast<PFN_##name##_v##version>( \
                 ::rowjit::test::find_in_driver(#name, version))(__VA_ARGS__))

namespace rowjit::test {

void* find_in_driver(const char* name, int version);
void throw_if_failed(const char* name, CUresult result);

int gpu_count();
CUcontext current_context();

/// Makes a context current on this thread for a scope.
class ScopedContext {
 public:
  enum class Kind : std::uint8_t { kPrimary, kOwn };

  explicit ScopedContext(int device = 0, Kind kind = Kind::kPrimary);
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext();

  [[nodiscard]] CUcontext get() const { return context_; }

 private:
  Kind kind_;
  CUcontext context_ = nullptr;
};

/// A stream that does not wait for the default one, and leaves no context current.
class Stream {
 public:
  /// Of the primary context.
  explicit Stream(int device = 0);
  explicit Stream(const ScopedContext& context);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] CUstream get() const { return stream_; }
  /// Throws if a kernel has faulted.
  void wait() const;

 private:
  CUstream stream_ = nullptr;
};

/// On the stand-in, the work of a stream stays in flight for this scope.
class ScopedHold {
 public:
  explicit ScopedHold(const Stream& stream);
  ScopedHold(const ScopedHold&) = delete;
  ScopedHold& operator=(const ScopedHold&) = delete;
  ~ScopedHold();

 private:
  CUstream stream_;
};

/// Changes the stand-in's configuration for a scope. A real GPU stays as it is.
class ScopedConfig {
 public:
  explicit ScopedConfig(const std::function<void(stand_in::Config&)>& change);
  ScopedConfig(const ScopedConfig&) = delete;
  ScopedConfig& operator=(const ScopedConfig&) = delete;
  ~ScopedConfig();

 private:
  stand_in::Config saved_;
};

/// What `enqueue` puts on a stream of device 0, captured in the strictest mode.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& enqueue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void launch(const Stream& stream) const;

 private:
  CUgraphExec executable_ = nullptr;
};

/// A contiguous Problem in memory of the current context, which the library has had no part in.
class OwnOperands {
 public:
  explicit OwnOperands(const Problem& problem, int device = 0);
  OwnOperands(const OwnOperands&) = delete;
  OwnOperands& operator=(const OwnOperands&) = delete;
  ~OwnOperands();

  [[nodiscard]] const Call& call() const { return call_; }
  /// Waits for the whole context.
  [[nodiscard]] Results results() const;

 private:
  Operands host_;
  Call call_;
};

}  // namespace rowjit::test
