// Runs an op with steps, as a call of its device's Backend for each of them.
#include <algorithm>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/float_mode.hpp"
#include "ir/interpret/rank_interpreter.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cpu/share_out.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/steps/calls.hpp"

namespace rowjit::runtime {
namespace {

// For each thread. The temporaries of a batch should stay in L2.
constexpr std::int64_t kBatchElements = 128 << 10;

const Backend& device_of(const CheckedCall& whole) {
  return backend_of(whole.call.data().device().kind);
}

StepCalls calls_of(const CheckedCall& whole, bool in_batches) {
  const auto& [dispatcher, call, checked, exec, caller] = whole;
  // The interpreter computes in f64, and a value must keep its bits from one step to the next.
  const bool is_interpreted = dispatcher.isa() == Isa::portable && !call.op->flush_subnormals;
  return {call, checked, !call.on_gpu() && (checked.has_f64() || is_interpreted),
          in_batches && !call.on_gpu() ? kBatchElements * dispatcher.threads().count() : 0};
}

/// On the CPU it only moves memory, and so has no kernel.
bool has_kernel(const Call& step) { return step.op != &ir::kSpread || step.on_gpu(); }

void spread_on_cpu(const CheckedCall& step) {
  const ir::Ranking ranking = {.least = false,
                               .dtype = step.call.data().dtype(),
                               .x = 2,
                               .values = 0,
                               .indices = 1,
                               .k = {.opcode = ir::Opcode::kScalar},
                               .spreads = true};
  const ir::RankBinding binding(ranking, bind(step.call, step.checked));
  const FloatMode mode(false);
  share_out(step.dispatcher,
            workers_for(binding.rows * binding.cols, step.dispatcher.threads().count()), false,
            binding.rows, 1,
            [&](std::int64_t begin, std::int64_t end, int) { spread_rows(binding, begin, end); });
}

void run_batch(const CheckedCall& whole, const StepCalls& calls, const Exec& exec,
               const GpuCaller& caller, const Pinned* pinned) {
  const ir::Steps& steps = whole.call.op->user->steps;
  StepCall made;
  bool has_started = false;
  for (std::size_t number = 0; number < steps.list.size(); ++number) {
    if (!calls.make(steps.list[number], made)) continue;
    if (const auto* const select = std::get_if<ir::SelectStep>(&steps.list[number])) {
      // The host cannot see a GPU's data without waiting for it, so there the whole row is sorted.
      const ir::Length& length = steps.temporaries[select->values].length;
      if (length.kind == ir::Length::Kind::kLongest && !whole.call.on_gpu())
        StepCalls::shorten(made, calls.largest_k(length));
    }
    Checked checked = check(made.call);
    checked.is_later_step = std::exchange(has_started, true);
    const CheckedCall step = {whole.dispatcher, made.call, checked, exec, caller};
    const Pinned* own = pinned != nullptr ? &pinned->steps[number] : nullptr;
    if (own != nullptr && (own->dtypes != checked.dtypes || own->cols != checked.cols))
      own = nullptr;
    has_kernel(made.call) ? device_of(whole).run(step, own) : spread_on_cpu(step);
  }
}

/// Calls visit(number, call) for each step that has a kernel, on all the rows. Nothing may run: the
/// temporaries get addresses that no memory has.
template <class Visit>
void for_each_kernel(const CheckedCall& whole, Visit visit) {
  constexpr std::uintptr_t kNowhere = std::uintptr_t{1} << 62;
  StepCalls calls = calls_of(whole, false);
  calls.use_memory(reinterpret_cast<std::byte*>(kNowhere));
  calls.next_batch();
  const std::vector<ir::Step>& steps = whole.call.op->user->steps.list;
  const Exec exec = {.stream = whole.exec.stream};
  StepCall made;
  for (std::size_t number = 0; number < steps.size(); ++number) {
    if (!calls.make(steps[number], made) || !has_kernel(made.call)) continue;
    const Checked checked = check(made.call);
    visit(number, CheckedCall{whole.dispatcher, made.call, checked, exec});
  }
}

class StepRunner final : public Runner {
 public:
  [[nodiscard]] std::int64_t workspace_bytes(const CheckedCall& whole) const override;
  [[nodiscard]] Pinned pin(const CheckedCall& whole) const override;
  void run(const CheckedCall& whole, const Pinned* pinned) const override;
};

void StepRunner::run(const CheckedCall& whole, const Pinned* pinned) const {
  StepCalls calls = calls_of(whole, true);
  Exec exec = {.stream = whole.exec.stream};
  const auto run_batches = [&](std::byte* memory, const GpuCaller& caller) {
    calls.use_memory(memory);
    while (calls.next_batch()) run_batch(whole, calls, exec, caller, pinned);
  };
  const std::span<std::byte> given = whole.exec.workspace;
  if (given.empty()) return device_of(whole).lend(whole, calls.bytes(), std::cref(run_batches));
  // The steps get the rest, which must not be empty, or they would take memory of the library's.
  const Workspace memory(*whole.call.op, given, calls.bytes() + 1);
  exec.workspace = given.subspan(memory.start() + calls.bytes() - given.data());
  run_batches(memory.start(), whole.caller);
}

std::int64_t StepRunner::workspace_bytes(const CheckedCall& whole) const {
  std::size_t most = 1;
  for_each_kernel(whole, [&](std::size_t, const CheckedCall& step) {
    most = std::max(most, Workspace::needed_for(device_of(whole).workspace_bytes(step)));
  });
  return calls_of(whole, true).bytes() + static_cast<std::int64_t>(most);
}

Pinned StepRunner::pin(const CheckedCall& whole) const {
  if (!whole.exec.workspace.empty()) {
    const Workspace is_large_enough(*whole.call.op, whole.exec.workspace, workspace_bytes(whole));
  }
  Pinned pinned = {.steps = std::vector<Pinned>(whole.call.op->user->steps.list.size())};
  for_each_kernel(whole, [&](std::size_t number, const CheckedCall& step) {
    Pinned& own = pinned.steps[number] = device_of(whole).pin(step);
    own.dtypes = step.checked.dtypes;
    own.cols = step.checked.cols;
  });
  return pinned;
}

constexpr StepRunner kStepRunner;

}  // namespace

const Runner& step_runner() { return kStepRunner; }

}  // namespace rowjit::runtime
