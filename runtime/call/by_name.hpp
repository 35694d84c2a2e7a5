// Fills a call whose op is known only at run time, for users' ops, the C API, Python and the
// command. Nothing here allocates, unless it throws.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/call/call.hpp"
#include "runtime/call/names.hpp"

namespace rowjit::runtime {

/// With no tensors, and the defaults of its options and of `axis`. `op` must outlast it.
Call usual_call(const ir::Op& op);

/// As an option's number: `axis`.
inline constexpr int kAxisOption = -1;
/// Throws if there is none.
int find_option(const ir::Op& op, std::string_view name);

/// These two take any option, if the value suits it. A flag, or a choice of true and false, is 0
/// or 1.
void set_number(Call& call, int option, double value);
void set_integer(Call& call, int option, std::int64_t value);

/// `tensor` must outlast the call.
void set_tensor(Call& call, std::string_view name, const Tensor& tensor);
inline void set_number(Call& call, std::string_view name, double value) {
  set_number(call, find_option(*call.op, name), value);
}
inline void set_integer(Call& call, std::string_view name, std::int64_t value) {
  set_integer(call, find_option(*call.op, name), value);
}
void set_word(Call& call, std::string_view name, std::string_view word);

struct OutputType {
  DType dtype;
  Dims shape;
};

/// Checks the arguments so far, and gives the usual type of a tensor.
OutputType infer_output(const Call& call, std::string_view name);
/// Checks only what sets the shapes of a call, and fills in only that.
Checked guess_space(const Call& call);
/// As `infer_output`, by the parameter's number.
OutputType guess_output(const Call& call, const Checked& space, int index);

}  // namespace rowjit::runtime
