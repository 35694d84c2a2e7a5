// The driver's state, and the functions of control.hpp.
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

Config config_from_environment() {
  constexpr std::pair<const char*, int Config::*> kVariables[] = {
      {"STAND_IN_DEVICES", &Config::devices},
      {"STAND_IN_ARCH", &Config::arch},
      {"STAND_IN_DRIVER_VERSION", &Config::driver_version},
      {"STAND_IN_MULTIPROCESSORS", &Config::multiprocessors},
      {"STAND_IN_MEMORY_MIB", &Config::memory_mib},
      {"STAND_IN_MEMORY_POOLS", &Config::memory_pools},
      {"STAND_IN_REFUSE_NEWER_CUBINS", &Config::refuse_newer_cubins},
      {"STAND_IN_REVERSE", &Config::reverse},
      {"STAND_IN_RESIDENT_BLOCKS", &Config::resident_blocks},
      {"STAND_IN_VERBOSE", &Config::verbose},
  };
  Config config;
  for (const auto& [name, field] : kVariables) {
    const char* text = std::getenv(name);
    if (text == nullptr || *text == '\0') continue;
    if (!(std::istringstream(text) >> config.*field)) {
      std::fprintf(stderr, "stand-in: %s is not a number\n", name);
      std::abort();
    }
  }
  return config;
}

std::vector<Failure> failures_from_environment() {
  const char* text = std::getenv("STAND_IN_FAIL");
  if (text == nullptr || *text == '\0') return {};
  std::istringstream fields(text);
  std::string name;
  int nth = 0;
  int code = 0;
  char colon = 0;
  if (!(std::getline(fields, name, ':') >> nth >> colon >> code)) {
    std::fputs("stand-in: STAND_IN_FAIL is not name:nth:code\n", stderr);
    std::abort();
  }
  return {{name == "*" ? "" : name, nth, static_cast<CUresult>(code)}};
}

Driver* make_driver() {
  auto* made = new Driver;
  made->config = config_from_environment();
  made->failures = failures_from_environment();
  pthread_atfork([] { driver().mutex.lock(); }, [] { driver().mutex.unlock(); },
                 [] {
                   driver().forked = driver().initialized;
                   driver().mutex.unlock();
                 });
  return made;
}

const char* diagnostic() {
  thread_local std::array<char, 2048> copy;
  const std::lock_guard lock(driver().mutex);
  copy[driver().diagnostic.copy(copy.data(), copy.size() - 1)] = '\0';
  return copy.data();
}

void clear_fault() {
  const std::lock_guard lock(driver().mutex);
  for (Context* context : driver().all_contexts) {
    if (context->fault == CUDA_SUCCESS) continue;
    // A fault ends the work that was queued behind it.
    for (const auto& stream : context->streams) run_until(end_of(stream));
    context->fault = CUDA_SUCCESS;
  }
  driver().diagnostic.clear();
  driver().diagnostic_is_of_fault = false;
}

void get_config(Config* config) {
  const std::lock_guard lock(driver().mutex);
  *config = driver().config;
}

void set_config(const Config* config) {
  const std::lock_guard lock(driver().mutex);
  driver().config = *config;
}

void fail_call(const char* name, int nth, int code) {
  const std::lock_guard lock(driver().mutex);
  driver().failures.push_back({name == nullptr ? "" : name, nth, static_cast<CUresult>(code)});
}

int clear_failures() {
  const std::lock_guard lock(driver().mutex);
  const auto waiting = std::ranges::count(driver().failures, false, &Failure::happened);
  driver().failures.clear();
  return static_cast<int>(waiting);
}

void get_counts(Counts* counts) {
  Driver& state = driver();
  const std::lock_guard lock(state.mutex);
  *counts = state.counts;
  counts->warp_instructions = state.machine.warp_instructions;
  counts->live_modules = state.modules.size();
  counts->live_events = state.events.size();
  counts->live_streams = state.streams.size();
  counts->live_user_objects = state.live_user_objects;
  counts->live_allocations = state.machine.memory.live_allocations();
  counts->live_bytes = static_cast<int64_t>(state.machine.memory.live_bytes(-1));
}

int64_t count_calls(const char* name) {
  const std::lock_guard lock(driver().mutex);
  int64_t calls = 0;
  for (const Entry& entry : entries())
    calls += std::string_view(name) == entry.name ? entry.calls : 0;
  return calls;
}

void watch_traffic(uint64_t address, uint64_t bytes) {
  const std::lock_guard lock(driver().mutex);
  Machine& machine = driver().machine;
  machine.traffic = {};
  machine.watched_address = bytes == 0 ? 0 : address;
  machine.watched_bytes = bytes == 0 ? ~uint64_t{0} : bytes;
}

void get_traffic(Traffic* traffic) {
  const std::lock_guard lock(driver().mutex);
  *traffic = driver().machine.traffic;
}

void record_launches(std::vector<LaunchProfile>* launches) {
  const std::lock_guard lock(driver().mutex);
  driver().recorded_launches = launches;
}

template <bool held>
void set_held(void* handle) {
  const std::lock_guard lock(driver().mutex);
  this_thread().per_thread_default = false;
  try {
    find_stream(static_cast<CUstream>(handle))->held = held;
  } catch (const Refusal& refusal) {
    note_diagnostic(join(held ? "hold_stream: " : "release_stream: ", refusal.what()), false);
  }
  driver().stream_released.notify_all();
}

constexpr Control kControl = {
    .diagnostic = diagnostic,
    .clear_fault = clear_fault,
    .get_config = get_config,
    .set_config = set_config,
    .fail_call = fail_call,
    .clear_failures = clear_failures,
    .get_counts = get_counts,
    .count_calls = count_calls,
    .watch_traffic = watch_traffic,
    .get_traffic = get_traffic,
    .record_launches = record_launches,
    .hold_stream = set_held<true>,
    .release_stream = set_held<false>,
};

}  // namespace

Driver& driver() {
  static Driver* const state = make_driver();
  return *state;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

uint64_t next_serial() { return ++driver().serial; }

uint64_t thread_serial() {
  uint64_t& serial = this_thread().serial;
  if (serial == 0) serial = next_serial();
  return serial;
}

void refuse(CUresult code, const std::string& text) { throw Refusal(code, text); }

void note_diagnostic(const std::string& text, bool is_fault) {
  if (is_fault && driver().config.verbose != 0)
    std::fprintf(stderr, "stand-in: %s\n", text.c_str());
  if (driver().diagnostic_is_of_fault) return;
  driver().diagnostic = text;
  driver().diagnostic_is_of_fault = is_fault;
}

extern "C" [[gnu::visibility("default")]] const Control* stand_in_control() { return &kControl; }

}  // namespace rowjit::stand_in
