#pragma once

#include <rowjit/error.hpp>

namespace rowjit::runtime::cuda {

/// An Error from where no op is known. The call that it passes through adds the op's name.
struct Failure : Error {
  using Error::Error;
};

}  // namespace rowjit::runtime::cuda
