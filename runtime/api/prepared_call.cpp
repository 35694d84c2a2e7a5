#include "runtime/api/prepared_call.hpp"

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/call/overlap.hpp"
#include "runtime/cpu/sweeps/direct_call.hpp"

namespace rowjit::detail {

using runtime::Call;
using runtime::Checked;

PreparedCall::PreparedCall(const Call& call, const Exec& exec)
    : dispatcher_(ContextAccess::dispatcher(exec)),
      op_(hold(*call.op)),
      call_(call),
      checked_(check(call)),
      workspace_(exec.workspace),
      stream_(exec.stream) {
  const FloatMode mode(call.op->flush_subnormals && !checked_.has_f64());
  for (int index = 0; index < call.size(); ++index)
    call_.tensors[index] = &(tensors_[index] = *call.tensors[index]);
  if (!workspace_.empty()) check_workspace(call_, checked_.spans, workspace_);
  pinned_ = backend_of(call_).pin({*dispatcher_, call_, checked_, exec});
  if (!is_small_and_dense(*dispatcher_, call_, checked_)) return;
  const auto& kernel = static_cast<const runtime::Executable&>(*pinned_[jit::Layout::contiguous]);
  if (!can_call_directly(*dispatcher_, kernel)) return;
  direct_kernel_ = &kernel;
  fill_direct_arguments(kernel, call_, checked_, direct_.emplace());
}

void PreparedCall::run(const Exec& exec) const {
  if (!direct_) return run_checked(call_, checked_, exec);
  if (!exec.workspace.empty()) check_workspace(call_, checked_.spans, exec.workspace);
  const FloatMode mode(direct_kernel_->plan.flush_subnormals);
  call_directly(*dispatcher_, *direct_kernel_, *direct_, workspace(exec));
}

void PreparedCall::run(const Call& call, const Exec& exec) const {
  if (call.op != call_.op)
    runtime::refuse(*call_.op, "program", "expected the one that was prepared, got another");
  const Change change = direct_ ? compare(call) : Change::kForm;
  if (change == Change::kNone) return run(exec);
  if (change == Change::kForm || !try_direct_call(call, exec)) check_and_run(call, exec);
}

// The prepared tensors are contiguous, so equal shapes make equal strides.
PreparedCall::Change PreparedCall::compare(const Call& call) const {
  bool moved = false;
  const Tensor* before = tensors_.data();
  for (const Tensor* const now : std::span(call.tensors).first(call.size())) {
    if (before->defined()) {
      if (!now->contiguous() || now->dtype() != before->dtype() ||
          now->device().kind != Device::Kind::cpu || now->shape() != before->shape()) {
        return Change::kForm;
      }
      if (now->data() != before->data() || now->writable() != before->writable()) moved = true;
    } else if (now->defined()) {
      return Change::kForm;
    }
    ++before;
  }
  if (call.axis != call_.axis) return Change::kForm;
  for (std::size_t i = 0; i < call.op->options.size(); ++i)
    moved |= call.scalars[i] != call_.scalars[i];
  return moved ? Change::kPointersOrScalars : Change::kNone;
}

bool PreparedCall::try_direct_call(const Call& call, const Exec& exec) const {
  const std::span<const ir::Parameter> parameters = call.op->parameters;
  runtime::Spans spans;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& tensor = *call.tensors[i];
    spans[i] = runtime::Span{0, checked_.spans[i].high - checked_.spans[i].low}.at(tensor.data());
    if (!tensor.defined()) continue;
    const bool output = parameters[i].use == ir::Use::kOutput;
    if (tensor.data() == nullptr || (output && !tensor.writable())) return false;
    for (std::size_t other = 0; output && other < i; ++other) {
      const bool replaces = spans[i].low == spans[other].low &&
                            spans[i].high == spans[other].high &&
                            runtime::may_replace(parameters[i], parameters[other]);
      if (spans[i].meets(spans[other]) && !replaces) return false;
    }
  }
  if (check_options(call) != checked_.options) return false;
  if (!workspace(exec).empty()) check_workspace(call, spans, workspace(exec));
  const FloatMode mode(direct_kernel_->plan.flush_subnormals);
  jit::cpu::Arguments arguments;
  fill_direct_arguments(*direct_kernel_, call, checked_, arguments);
  call_directly(*dispatcher_, *direct_kernel_, arguments, workspace(exec));
  return true;
}

void PreparedCall::check_and_run(const Call& call, const Exec& exec) const {
  const Checked checked = check(call);
  const auto refuse_change = [&](std::string_view name, const std::string& before,
                                 const std::string& now) {
    runtime::refuse(*call.op, name, formatted("expected {}, as prepared, got {}", before, now));
  };
  for (int index = 0; index < call.size() && checked.dtypes != checked_.dtypes; ++index) {
    const ir::Parameter& parameter = call.op->parameters[index];
    if (call.dtype(index) == call_.dtype(index)) continue;
    refuse_change(parameter.name, runtime::text_of(call_.dtype(index)),
                  runtime::text_of(call.dtype(index)));
  }
  for (int i = 0; i < std::ssize(call.op->options) && checked.options != checked_.options; ++i) {
    const ir::Option& option = call.op->options[i];
    if (!option.fixed || checked.options[i] == checked_.options[i]) continue;
    refuse_change(option.name, runtime::text_of(option, checked_.options[i]),
                  runtime::text_of(option, checked.options[i]));
  }
  if ((call_.on_gpu() || call.on_gpu()) && call.data().device() != call_.data().device()) {
    runtime::refuse(
        *call.op, call.op->parameters[call.op->data].name,
        formatted("expected a tensor on {}, as prepared, got one on {}",
                  runtime::name_of(call_.data().device()), runtime::name_of(call.data().device())));
  }
  if (checked.cols != checked_.cols) {
    runtime::refuse(*call.op, call.op->parameters[call.op->data].name,
                    formatted("expected rows of {} elements, as prepared, got {}", checked_.cols,
                              checked.cols));
  }
  if (checked.options != checked_.options || checked.dtypes != checked_.dtypes) {
    // An option has moved to or from its usual value, or a narrow gradient to or from being a sum.
    // Those have kernels of their own.
    return runtime::run(*dispatcher_, call, {nullptr, stream(exec), workspace(exec)});
  }
  run_checked(call, checked, exec);
}

void PreparedCall::run_checked(const Call& call, const Checked& checked, const Exec& exec) const {
  if (!workspace(exec).empty()) check_workspace(call, checked.spans, workspace(exec));
  const Exec where = {nullptr, stream(exec), workspace(exec)};
  const bool is_first = !has_run_.load();
  backend_of(call).run({*dispatcher_, call, checked, where, {.checks_addresses = is_first}},
                       &pinned_);
  if (is_first && checked.rows > 0) has_run_ = true;
}

}  // namespace rowjit::detail
