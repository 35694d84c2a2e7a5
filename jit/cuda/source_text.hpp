#pragma once

#include <string>
#include <utility>

#include "base/format.hpp"

namespace rowjit::jit::cuda {

/// Lines of code, indented by their braces.
class SourceText {
 public:
  template <class... Values>
  void line(fmt::format_string<Values...> pattern, Values&&... values) {
    text_ +=
        std::string(2 * depth_, ' ') + formatted(pattern, std::forward<Values>(values)...) + '\n';
  }

  void open(const std::string& head) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
  }

  /// `parameter` is a type and a name, and so is `second` if the kernel has two.
  void open_kernel(std::string_view name, std::string_view bounds, std::string_view parameter,
                   std::string_view second = "") {
    line("extern \"C\" __global__ void __launch_bounds__({})", bounds);
    open(formatted("{}(const __grid_constant__ {}{}{})", name, parameter,
                   second.empty() ? "" : ", const __grid_constant__ ", second));
  }

  void close(std::string_view tail = "") {
    --depth_;
    line("}}{}", tail);
  }

  void blank() { text_ += '\n'; }
  std::string release() { return std::move(text_); }

 private:
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace rowjit::jit::cuda
