#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace rowjit::python {

/// Unlike nanobind's way, it is safe in a daemon thread: when one asks for the GIL during shutdown,
/// Python before 3.14 unwinds it, which would abort the process.
inline void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

/// Lets other threads run Python.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_gil(thread_); }

 private:
  PyThreadState* thread_;
};

/// Undoes a WithoutGil of this thread for a while.
class WithGil {
 public:
  explicit WithGil(PyThreadState* thread) { take_gil(thread); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyEval_SaveThread(); }
};

}  // namespace rowjit::python
