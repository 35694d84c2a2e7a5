#include "runtime/prepared_call.hpp"

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "runtime/direct_call.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/keyed/dispatch.hpp"
#include "runtime/launch.hpp"
#include "runtime/overlap.hpp"
#include "runtime/select/dispatch.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::detail {
namespace {

using runtime::Call;
using runtime::Checked;
using runtime::Geometry;

std::string kind_of(const ir::Parameter& parameter, const Tensor& tensor) {
  if (parameter.use == ir::Use::kChoice) {
    return std::string(
        word_of(parameter, tensor.defined() ? std::optional(tensor.dtype()) : std::nullopt));
  }
  if (parameter.is_by_value()) return tensor.defined() ? "it set" : "it left out";
  return tensor.defined() ? formatted("dtype {}", ir::name_of(tensor.dtype())) : "no tensor";
}

}  // namespace

PreparedCall::PreparedCall(const Call& call, const Exec& exec)
    : engine_(ContextAccess::engine(exec)),
      op_(hold(*call.op)),
      call_(call),
      checked_(check(call)),
      workspace_(exec.workspace),
      stream_(exec.stream) {
  const runtime::FloatMode mode(call.op->flush_subnormals);
  for (int index = 0; index < call.size(); ++index)
    call_.tensors[index] = &(tensors_[index] = *call.tensors[index]);
  if (!workspace_.empty()) check_workspace(call_, checked_.spans, workspace_);
  if (call.on_gpu()) {
    gpu_ = runtime::cuda::pin(*engine_, call_, checked_, exec);
    return;
  }
  if (call.op->is_keyed()) {
    kernels_ = runtime::keyed::pin(*engine_, call_, checked_, workspace_);
    return;
  }
  if (runtime::select::ranks(*call.op)) {
    kernels_[0] = runtime::select::pin(*engine_, call_, checked_, workspace_);
    return;
  }
  program_ = build_program(*call.op, signature_of(call));
  if (!runtime::is_for_kernels(*engine_, checked_)) return;
  Geometry geometry;
  geometry.layout = jit::Layout::contiguous;
  geometry.cols = checked_.cols;
  if (checked_.rows > 0) find_geometry(call_, checked_, geometry);
  runtime::for_each_layout(
      geometry, may_split(geometry, engine_->threads().count()), [&](jit::Layout layout) {
        kernels_[static_cast<std::size_t>(layout)] = engine_->select_best(call_, checked_, layout);
      });
  if (checked_.rows == 0 || kernel_for(geometry) == nullptr) return;
  if (!workspace_.empty()) {
    const runtime::Launch launch(*engine_, *kernel_for(geometry), call_, checked_, geometry);
    const runtime::Workspace is_large_enough(*call_.op, workspace_, launch.workspace_bytes());
  }
  if (is_small_and_dense(call_, checked_) && can_call_directly(*engine_, *kernels_[0])) {
    fill_direct_arguments(*kernels_[0], call_, checked_, direct_.emplace());
  }
}

const runtime::Executable* PreparedCall::kernel_for(const Geometry& geometry) const {
  const auto layout = static_cast<std::size_t>(choose_layout(geometry, engine_->threads().count()));
  // With packing, the contiguous kernel runs anything.
  const runtime::SharedExecutable& kernel = kernels_[layout] ? kernels_[layout] : kernels_[0];
  return kernel->runnable() ? kernel.get() : nullptr;
}

void PreparedCall::run(const Exec& exec) const {
  if (!direct_) return run_checked(call_, checked_, exec);
  if (!exec.workspace.empty()) check_workspace(call_, checked_.spans, exec.workspace);
  const runtime::FloatMode mode(call_.op->flush_subnormals);
  call_directly(*engine_, *kernels_[0], *direct_, workspace(exec));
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
    if (!tensor.defined() || parameters[i].is_by_value()) continue;
    const bool output = parameters[i].use == ir::Use::kOutput;
    if (tensor.data() == nullptr || (output && !tensor.writable())) return false;
    for (std::size_t other = 0; output && other < i; ++other) {
      const bool replaces = spans[i].low == spans[other].low &&
                            spans[i].high == spans[other].high &&
                            runtime::may_replace(parameters[i], parameters[other]);
      if (spans[i].meets(spans[other]) && !replaces) return false;
    }
  }
  check_options(call);
  if (!workspace(exec).empty()) check_workspace(call, spans, workspace(exec));
  const runtime::FloatMode mode(call.op->flush_subnormals);
  jit::Arguments arguments;
  fill_direct_arguments(*kernels_[0], call, checked_, arguments);
  call_directly(*engine_, *kernels_[0], arguments, workspace(exec));
  return true;
}

void PreparedCall::check_and_run(const Call& call, const Exec& exec) const {
  const Checked checked = check(call);
  for (int index = 0; index < call.size() && checked.dtypes != checked_.dtypes; ++index) {
    const ir::Parameter& parameter = call.op->parameters[index];
    const std::string now = kind_of(parameter, *call.tensors[index]);
    const std::string before = kind_of(parameter, tensors_[index]);
    if (now == before || parameter.use == ir::Use::kOption) continue;
    runtime::refuse(*call.op, parameter.name,
                    formatted("expected {}, as prepared, got {}", before, now));
  }
  if ((gpu_ || call.on_gpu()) && call.data().device() != call_.data().device()) {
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
  if (checked.dtypes != checked_.dtypes) {
    // An option has moved to or from its usual value, which has kernels of its own.
    return runtime::run(*engine_, call, {nullptr, stream(exec), workspace(exec)});
  }
  run_checked(call, checked, exec);
}

void PreparedCall::run_checked(const Call& call, const Checked& checked, const Exec& exec) const {
  if (!workspace(exec).empty()) check_workspace(call, checked.spans, workspace(exec));
  if (gpu_) {
    return runtime::cuda::run(*engine_, call, checked, {nullptr, stream(exec), workspace(exec)},
                              gpu_.get());
  }
  if (call.op->is_keyed())
    return runtime::keyed::run(*engine_, call, checked, workspace(exec), &kernels_);
  if (runtime::select::ranks(*call.op))
    return runtime::select::run(*engine_, call, checked, workspace(exec), kernels_[0].get());
  if (kernels_[0] && checked.rows > 0) {
    Geometry geometry;
    find_geometry(call, checked, geometry);
    if (const runtime::Executable* const executable = kernel_for(geometry)) {
      return run_kernels(*engine_, *executable, call, checked, geometry, workspace(exec));
    }
  }
  run_interpreter(*engine_, program_, call, checked);
}

}  // namespace rowjit::detail
