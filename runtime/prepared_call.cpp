#include "runtime/prepared_call.hpp"

#include <bit>

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/launch.hpp"
#include "runtime/overlap.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::detail {
namespace {

using runtime::Call;
using runtime::Checked;
using runtime::Geometry;

bool has_same_form(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.device().kind == b.device().kind && a.shape() == b.shape() &&
         (a.contiguous() ? b.contiguous() : a.strides() == b.strides());
}

std::string kind_of(const Tensor& tensor) {
  return tensor.defined() ? formatted("dtype {}", ir::name_of(tensor.dtype())) : "no tensor";
}

}  // namespace

PreparedCall::PreparedCall(const Call& call, const Exec& exec)
    : engine_(ContextAccess::engine(exec)),
      call_(call),
      checked_(check(call)),
      workspace_(exec.workspace) {
  const runtime::FloatMode mode(false);
  for (int index = 0; index < call.size(); ++index)
    call_.tensors[index] = &(tensors_[index] = *call.tensors[index]);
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
  if (checked_.rows > 0) find_shortcut();
}

const runtime::Executable* PreparedCall::kernel_for(const Geometry& geometry) const {
  const auto layout = static_cast<std::size_t>(choose_layout(geometry, engine_->threads().count()));
  // With packing, the contiguous kernel runs anything.
  const runtime::SharedExecutable& kernel = kernels_[layout] ? kernels_[layout] : kernels_[0];
  return kernel->runnable() ? kernel.get() : nullptr;
}

void PreparedCall::find_shortcut() {
  Geometry geometry;
  find_geometry(call_, checked_, geometry);
  const runtime::Executable* const executable = kernel_for(geometry);
  if (executable == nullptr) return;
  const runtime::Launch launch(*engine_, *executable, geometry);
  if (!workspace_.empty()) {
    const runtime::Workspace is_large_enough(*call_.op, workspace_, launch.workspace_bytes());
  }
  if (!launch.is_one_call() || engine_->config().verbose >= 2) return;
  const jit::Stage& stage = executable->plan.stages[0];
  Shortcut shortcut = {executable, launch.workspace_bytes(), {}, {}};
  launch.fill_arguments(stage, call_.scalars, nullptr, shortcut.arguments);
  if (shortcut.arguments.stream != 0) return;  // That depends on the pointers.
  std::vector<int> given;
  for (int index = 0; index < call_.size(); ++index) {
    if (tensors_[index].defined()) given.push_back(index);
  }
  for (std::size_t i = 0; i < stage.sources.size(); ++i)
    shortcut.parameters[i] = given[stage.sources[i].index];
  shortcut_ = shortcut;
}

void PreparedCall::take_shortcut(const jit::Arguments& arguments, const Exec& exec) const {
  const runtime::Executable& executable = *shortcut_->executable;
  const runtime::Workspace memory(*call_.op, exec.workspace.empty() ? workspace_ : exec.workspace,
                                  shortcut_->scratch_bytes);
  const runtime::FloatMode mode(call_.op->flush_subnormals);
  engine_->invoke(executable, executable.plan.stages[0].functions[0], arguments, memory.start());
}

void PreparedCall::run(const Exec& exec) const {
  shortcut_ ? take_shortcut(shortcut_->arguments, exec) : run_checked(call_, checked_, exec);
}

PreparedCall::Change PreparedCall::compare(const Call& call) const {
  if (call.axis != call_.axis) return Change::kOther;
  bool moved = false;
  for (int index = 0; index < call.size(); ++index) {
    const Tensor &now = *call.tensors[index], &before = tensors_[index];
    if (now.defined() != before.defined()) return Change::kOther;
    if (!now.defined()) continue;
    if (!has_same_form(now, before) || now.data() == nullptr ||
        (!now.writable() && call.op->parameters[index].use == ir::Use::kOutput)) {
      return Change::kOther;
    }
    moved |= now.data() != before.data();
  }
  for (std::size_t i = 0; i < call.op->options.size(); ++i) {
    moved |= std::bit_cast<std::uint64_t>(call.scalars[i]) !=
             std::bit_cast<std::uint64_t>(call_.scalars[i]);
  }
  return moved ? Change::kPointersOrScalars : Change::kNone;
}

// A quick proof for tensors of the prepared form. Without it, the full check decides.
bool PreparedCall::is_apart(const Call& call) const {
  const std::span<const ir::Parameter> parameters = call.op->parameters;
  for (int output = call.size() - 1; parameters[output].use == ir::Use::kOutput; --output) {
    const Tensor& tensor = *call.tensors[output];
    for (int other = 0; other < output && tensor.defined(); ++other) {
      const Tensor& before = *call.tensors[other];
      if (before.defined() &&
          runtime::spans_meet(tensor, checked_.spans[output], before, checked_.spans[other]) &&
          !(runtime::may_replace(parameters[output], parameters[other]) &&
            runtime::is_same_view(tensor, before))) {
        return false;
      }
    }
  }
  return true;
}

void PreparedCall::run(const Call& call, const Exec& exec) const {
  const Change change = compare(call);
  if (change == Change::kNone) return run(exec);
  if (change == Change::kPointersOrScalars && shortcut_ && is_apart(call)) {
    jit::Arguments arguments = shortcut_->arguments;
    const jit::Plan& plan = shortcut_->executable->plan;
    for (std::size_t i = 0; i < plan.stages[0].sources.size(); ++i) {
      arguments.operands[i].data =
          static_cast<std::byte*>(call.tensors[shortcut_->parameters[i]]->data());
    }
    const std::size_t options = call.op->options.size();
    if (!std::equal(call.scalars.begin(), call.scalars.begin() + options, call_.scalars.begin())) {
      check_options(call);
      const runtime::FloatMode mode(false);
      plan.uniforms.evaluate(call.scalars, checked_.rows, checked_.cols, arguments.uniforms);
    }
    return take_shortcut(arguments, exec);
  }

  const Checked checked = check(call);
  for (int index = 0; index < call.size() && checked.dtypes != checked_.dtypes; ++index) {
    const std::string now = kind_of(*call.tensors[index]), before = kind_of(tensors_[index]);
    if (now == before) continue;
    runtime::refuse(*call.op, call.op->parameters[index].name,
                    formatted("expected {}, as prepared, got {}", before, now));
  }
  if (checked.cols != checked_.cols) {
    runtime::refuse(*call.op, call.op->parameters[call.op->data].name,
                    formatted("expected rows of {} elements, as prepared, got {}", checked_.cols,
                              checked.cols));
  }
  run_checked(call, checked, exec);
}

void PreparedCall::run_checked(const Call& call, const Checked& checked, const Exec& exec) const {
  if (kernels_[0] && checked.rows > 0) {
    Geometry geometry;
    find_geometry(call, checked, geometry);
    if (const runtime::Executable* const executable = kernel_for(geometry)) {
      return run_kernels(*engine_, *executable, call, geometry,
                         exec.workspace.empty() ? workspace_ : exec.workspace);
    }
  }
  run_interpreter(*engine_, program_, call, checked);
}

}  // namespace rowjit::detail
