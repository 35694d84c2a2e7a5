#pragma once

#include <set>
#include <string>

#include "runtime/kernels/descriptor.hpp"

namespace rowjit::runtime {

/// Adds descriptors to a manifest, unless it has them. Any number of threads and processes may.
class Recorder {
 public:
  explicit Recorder(std::string path) : path_(std::move(path)) {}

  void add(const Descriptor& descriptor);

 private:
  std::string path_;
  // Under cache::process_mutex.
  std::set<std::string, std::less<>> lines_;
  bool has_read_ = false;
};

}  // namespace rowjit::runtime
