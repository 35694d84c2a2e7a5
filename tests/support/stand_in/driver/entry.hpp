// Makes a function that throws Refusal into an entry point of the driver.
#pragma once

#include <cudaTypedefs.h>

#include <type_traits>

#include "tests/support/stand_in/driver/state.hpp"

namespace rowjit::stand_in {

struct Entry {
  const char* name;
  int version;
  void* function;
  void* per_thread_function;  ///< It takes the null stream for the per-thread default stream.
  int64_t calls = 0;
};

std::deque<Entry>& entries();

/// What every call does around its body: locking, counting, planted failures, diagnostics.
CUresult enter(Entry& entry, bool per_thread_default, const std::function<CUresult()>& body);

template <auto implementation, class Signature>
struct Thunk;

template <auto implementation, class... Arguments>
struct Thunk<implementation, CUresult (*)(Arguments...)> {
  template <bool per_thread_default>
  static CUresult call(Arguments... arguments) {
    const auto body = [&] {
      if constexpr (std::is_void_v<decltype(implementation(arguments...))>) {
        implementation(arguments...);
        return CUDA_SUCCESS;
      } else {
        return implementation(arguments...);
      }
    };
    return enter(*entry, per_thread_default, std::cref(body));
  }

  static bool enroll(const char* name, int version) {
    entry = &entries().emplace_back(Entry{name, version, reinterpret_cast<void*>(call<false>),
                                          reinterpret_cast<void*>(call<true>)});
    return true;
  }

  static inline Entry* entry = nullptr;
};

}  // namespace rowjit::stand_in

/// Offers `implementation` through cuGetProcAddress, with the ABI of that version in
/// cudaTypedefs.h, and exports it as name##suffix. An indirect function can do so without repeating
/// the parameters, and the label keeps the symbol clear of the declarations and macros in cuda.h.
#define STAND_IN_ENTRY(name, suffix, version, implementation)                               \
  extern "C" {                                                                              \
  [[maybe_unused]] static const bool enrolled_##implementation =                            \
      Thunk<implementation, PFN_##name##_v##version>::enroll(#name, version);               \
  PFN_##name##_v##version resolve_##implementation() {                                      \
    return Thunk<implementation, PFN_##name##_v##version>::call<false>;                     \
  }                                                                                         \
  [[gnu::visibility("default"),                                                             \
    gnu::ifunc("resolve_" #implementation)]] std::remove_pointer_t<PFN_##name##_v##version> \
      export_##implementation __asm__(#name #suffix);                                       \
  }
