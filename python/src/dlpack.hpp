// The parts of DLPack's ABI, version 1, that nanobind does not declare.
#pragma once

#include <nanobind/ndarray.h>

#include "array.hpp"

namespace rowjit::python::dlpack {

using Description = nb::dlpack::dltensor;

struct Version {
  std::uint32_t major, minor;
};

/// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a Description.
struct Versioned {
  static constexpr std::uint64_t kReadOnly = 1, kCopied = 2;

  Version version;
  void *context, *deleter;
  std::uint64_t flags;
  Description description;
};

/// The functions behind a type's `__dlpack_c_exchange_api__`. They give 0, or else raise in Python.
struct Exchange {
  Version version;
  void *older, *allocate, *export_owned, *import_owned;
  int (*describe)(void* object, Description* description);  ///< It may be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

inline constexpr std::int32_t kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13;

Tensor tensor_of(const Description& description, bool writable, const Argument& argument);
/// The capsule is not consumed, so it frees what it holds.
Tensor tensor_in(nb::handle capsule, const Argument& argument);

}  // namespace rowjit::python::dlpack
