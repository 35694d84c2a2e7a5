#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace rowjit::python {

/// Lets other threads run Python. Unlike nanobind's, it is safe in a daemon thread: when one asks
/// for the GIL during shutdown, Python before 3.14 unwinds it, which would abort the process.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace rowjit::python
