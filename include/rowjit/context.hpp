#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace rowjit {

namespace detail {
struct ContextAccess;
class Dispatcher;
}  // namespace detail

/// The CPU back ends, slowest first. `portable` is the interpreter.
enum class Isa : std::uint8_t { portable, avx2, avx512 };

/// `off` runs the interpreter. `cache_only` runs only kernels from the disk store.
enum class Jit : std::uint8_t { on, off, cache_only };

/// When a row length gets a kernel of its own, in place of the one for its size class.
enum class Specialize : std::uint8_t { automatic, always, never };

/// A piece of a call's work. It may be copied, and run on any thread.
struct Task {
  void (*function)(void* state, int index) noexcept;
  void* state;

  void operator()(int index) const noexcept { function(state, index); }
};

/// The host's thread pool. It calls task(i) once for each i below `count`, and returns when all are
/// done. They do not wait for each other, so any number may run at once, on the calling thread too.
using Executor = std::function<void(int count, Task task)>;

/// The settings of a Context. All but the last have an environment variable: see docs/settings.md.
struct Config {
  Jit jit = Jit::on;
  Isa max_isa = Isa::avx512;
  Specialize specialize = Specialize::automatic;
  std::size_t cache_capacity = 1024;  ///< Kernels in memory; 0 turns the cache off.
  std::size_t cache_bytes = std::size_t{64} << 20;
  int num_threads = 0;  ///< 0: as many as the CPUs this process may use.
  int verbose = 0;      ///< 1: compiles, evictions and fallbacks. 2: every call.
  std::optional<std::string> cache_dir = {};  ///< The disk store, if there is to be one.
  std::size_t disk_bytes = std::size_t{1} << 30;
  std::optional<std::string> record = {};  ///< A manifest that each kernel used is added to.
  bool verify = false;    ///< Check each kernel against the interpreter at its first call.
  bool perf_map = false;  ///< Name kernels for `perf`.
  /// If there is one, rowjit starts no thread, and gives it at most `num_threads` tasks at a time.
  Executor executor = {};

  /// The defaults and the user's own store, changed by the ROWJIT_ variables.
  static Config from_environment();
};

struct Stats {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t compiles = 0;
  std::uint64_t disk_hits = 0;  ///< Kernels loaded from the store.
  std::uint64_t evictions = 0;
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  double compile_seconds = 0;
  std::uint64_t interpreted_calls = 0;
};

/// Settings, a kernel cache and threads. Any number of threads may share one, and a copy refers to
/// the same context.
class Context {
 public:
  explicit Context(const Config& config = {});
  // Declared so that there is no move, and hence no empty Context.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  [[nodiscard]] const Config& config() const;
  /// The back end that the settings and this machine leave.
  [[nodiscard]] Isa isa() const;
  [[nodiscard]] Stats stats() const;

 private:
  friend struct detail::ContextAccess;
  std::shared_ptr<detail::Dispatcher> dispatcher_;
};

/// The context of calls that name none. It reads the environment at its first use.
const Context& default_context();

/// The figures of the default context.
Stats stats();

/// Where and with what a call runs. It is the last, optional argument of every op.
struct Exec {
  const Context* context = nullptr;  ///< Null: the default context.
  void* stream = nullptr;            ///< A CUstream or cudaStream_t. Calls on the CPU ignore it.
  /// At least `workspace_bytes(args)`, with any alignment, on the tensors' device but apart from
  /// them. Empty: the library keeps its own.
  std::span<std::byte> workspace = {};
};

/// A call on a GPU returns before it has seen its data. This waits for the stream, and throws the
/// first ErrorCode::invalid_data that calls on it, or graphs in its CUDA context, have met, unless
/// a later call has thrown it already. It does nothing if no call has used a GPU.
void check(void* stream = nullptr);

}  // namespace rowjit
