// The whole C++ API.
#pragma once

#include <rowjit/context.hpp>
#include <rowjit/error.hpp>
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>
#include <rowjit/tensor.hpp>
#include <rowjit/warm.hpp>
