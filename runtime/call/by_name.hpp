// Calls whose op and arguments are known only at run time, for the C API, Python and the command.
// Like all of rowjit::detail this is not part of the API, and may change in any release.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>
#include <string_view>
#include <vector>

namespace rowjit {
class Program;
namespace ir {
struct Op;
}
namespace runtime {
struct Call;
}
}  // namespace rowjit

namespace rowjit::detail {

/// Its names last as long as the op.
struct OpSummary {
  struct Operand {
    std::string_view name;
    bool output = false;
    bool required = false;
    bool updated = false;     ///< It is read, and written in place. It is not `output`.
    bool per_key = false;     ///< Only its first `count` rows are valid.
    bool boolean = false;     ///< It holds booleans.
    bool integer = false;     ///< It holds integers.
    bool per_row = false;     ///< It varies over the rows.
    bool per_column = false;  ///< It varies along them.
  };
  struct Choice {
    std::string_view name;
    std::vector<std::string_view> words;  ///< The first is the default.
  };
  std::string_view name;
  std::vector<Operand> operands;
  /// Numbers, `axis` among them. One that shares its name with an operand may be given as either.
  std::vector<std::string_view> options;
  std::vector<std::string_view> integers;         ///< Options that are whole numbers.
  std::vector<std::string_view> flags;            ///< Given among the integers, as 0 or 1.
  std::vector<std::string_view> without_default;  ///< Those of the options and integers.
  bool keyed = false;                             ///< It groups keys, and has no `axis`.
  bool one_axis = false;                          ///< Its rows run along `axis` alone.
  int data = 0;                                   ///< The operand that sets the shape of a call.
  std::vector<Choice> choices;
};

/// The name of an argument. A caller that uses it often has the op look it up once.
struct ArgumentName {
  static constexpr int kNone = -1, kUnknown = -2;

  template <std::convertible_to<std::string_view> Text>
  ArgumentName(const Text& name) : text(name) {}

  std::string_view text;
  int parameter = kUnknown, option = kUnknown;
};

/// A built-in op, or a user's, which it keeps alive.
class AnyOp {
 public:
  /// `name` may be `@PATH`, a user's op in a file.
  explicit AnyOp(std::string_view name);
  explicit AnyOp(const Program& program);

  [[nodiscard]] const ir::Op& op() const { return *op_; }
  [[nodiscard]] OpSummary summary() const;
  [[nodiscard]] ArgumentName look_up(std::string_view name) const;

 private:
  const ir::Op* op_;
  std::shared_ptr<const void> owner_;
};

struct OutputType {
  DType dtype;
  Dims shape;
};

/// Takes its arguments by name, and allocates nothing. The op and the tensors must outlast it.
class DynamicCall {
 public:
  explicit DynamicCall(const AnyOp& op);
  DynamicCall(const DynamicCall&) = delete;
  DynamicCall& operator=(const DynamicCall&) = delete;
  ~DynamicCall() = default;

  void set_tensor(const ArgumentName& name, const Tensor& tensor);
  /// These two take any option that is a number, if the value suits it. A flag, or a choice of
  /// true and false, is 0 or 1.
  void set_number(const ArgumentName& name, double value);
  void set_integer(const ArgumentName& name, std::int64_t value);
  void set_word(const ArgumentName& name, std::string_view word);

  /// Checks the arguments so far, and gives the usual type of an output.
  OutputType infer_output(const ArgumentName& name);
  /// The same, but it may leave all tensors but the data to `run` to check.
  OutputType guess_output(const ArgumentName& name);
  [[nodiscard]] std::size_t workspace_bytes(const Exec& exec = {});
  void run(const Exec& exec = {});
  /// For the runtime itself.
  const runtime::Call& resolved();

 private:
  struct State;
  State& state();

  alignas(std::int64_t) std::byte state_[768];
};

}  // namespace rowjit::detail
