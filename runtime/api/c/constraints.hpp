// What a descriptor says about the calls of an op. Unlike the name of a kernel, it has no defaults:
// what it leaves out is up to each call.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "jit/layout.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime::c_api {

class Constraints {
 public:
  Constraints() = default;
  /// From the words after the op's name.
  Constraints(const ir::Op& op, std::span<const std::string_view> words);

  /// Gives the call the flags and choices.
  void preset(Call& call) const;
  /// If it states one.
  [[nodiscard]] std::optional<DType> dtype_of(int parameter) const;
  /// Throws if the call breaks it.
  void check(const Call& call, Outputs outputs) const;

 private:
  struct OfTensor {
    int parameter;
    std::optional<DType> held;  ///< As in a Signature.
    bool any_dtype;
  };
  struct OfOption {
    int option, state;
  };

  std::vector<OfTensor> tensors_;
  std::vector<OfOption> options_;
  std::optional<jit::SizeClass> cols_;
};

}  // namespace rowjit::runtime::c_api
