// A call of any op, through its public function and argument struct.
#pragma once

#include <functional>
#include <rowjit/context.hpp>

#include "tests/support/cases/case.hpp"

namespace rowjit::cases {

struct Call {
  std::string_view op;
  Options options = {};
  ByName<Tensor> tensors = {};
};

/// A call with its argument struct filled in, so that running it looks up no name.
using BoundCall = std::function<void(const Exec&)>;

BoundCall bind(const Call& call);
void run(const Call& call, const Exec& exec);
std::size_t workspace_bytes_of(const Call& call, const Exec& exec);

/// rowjit::Prepared, for any op.
class PreparedOp {
 public:
  /// Given null, it runs on the arguments that it was prepared with.
  using Run = std::function<void(const Call*, const Exec&)>;

  PreparedOp(const Call& call, const Exec& exec);
  void operator()(const Exec& exec = {}) const { run_(nullptr, exec); }
  void operator()(const Call& call, const Exec& exec = {}) const { run_(&call, exec); }

 private:
  Run run_;
};

/// What arguments.hpp makes of an op's public function.
struct PublicFunction {
  void (*run)(const Call&, const Exec&);
  BoundCall (*bind)(const Call&);
  std::size_t (*workspace_bytes)(const Call&, const Exec&);
  PreparedOp::Run (*prepare)(const Call&, const Exec&);
};

}  // namespace rowjit::cases
