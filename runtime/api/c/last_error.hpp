// Where exceptions end, and become a thread's last error.
#pragma once

#include <rowjit/rowjit.h>

namespace rowjit::runtime::c_api {

/// Keeps the exception that is being handled, and gives its code.
int record_exception() noexcept;

template <class Body>
int guarded(const Body& body) noexcept {
  try {
    body();
    return ROWJIT_OK;
  } catch (...) {
    return record_exception();
  }
}

}  // namespace rowjit::runtime::c_api
