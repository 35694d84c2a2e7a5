#include "runtime/cpu/order/launch.hpp"

#include <mutex>

#include "runtime/call/shapes.hpp"
#include "runtime/cpu/order/reducer.hpp"

namespace rowjit::runtime::ordering {
namespace {

// What a row costs beside its elements, in elements.
constexpr std::int64_t kRowOverhead = 2048;

}  // namespace

template <class Use>
void Launch::with_reducer(Arena& arena, Use use) const {
  const std::span values(arena.take<double>(stage_.program.size()), stage_.program.nodes.size());
  const auto in_lanes = [&]<class Lane>(Lane /*of its type*/) {
    const Functions<Lane> run(dispatcher_, executable_);
    Reducer<Lane> reducer(run, stage_, cols_, arena);
    use(reducer, values);
  };
  executable_.plan.precision == DType::f64 ? in_lanes(0.0) : in_lanes(0.0f);
}

Launch::Launch(detail::Dispatcher& dispatcher, const Executable& executable, const Call& call,
               const Checked& checked)
    : dispatcher_(dispatcher),
      executable_(executable),
      stage_(*executable.plan.find<jit::OrderStage>()),
      call_(call),
      binding_(bind(call, checked)),
      cols_(checked.cols),
      workers_(static_cast<int>(std::min<std::int64_t>(
          workers_for(checked.rows * (cols_ + kRowOverhead), dispatcher.threads().count()),
          checked.rows))),
      result_bytes_(checked.rows * ir::OrderedRows(stage_.program, binding_).outputs() *
                    std::int64_t{sizeof(double)}) {
  Arena sizes;
  with_reducer(sizes, [](ir::RowReducer&, std::span<double>) {});
  worker_bytes_ = sizes.used;
}

void Launch::run(std::byte* workspace) const {
  const ir::OrderedRows rows(stage_.program, binding_);
  auto* const results = reinterpret_cast<double*>(workspace + workers_ * worker_bytes_);
  std::mutex mutex;
  std::optional<ir::DataFault> first_fault;
  const auto work = [&](std::int64_t begin, std::int64_t end, int worker) {
    Arena arena = {workspace + worker * worker_bytes_};
    with_reducer(arena, [&](ir::RowReducer& reducer, std::span<double> values) {
      for (std::int64_t row = begin; row < end; ++row) {
        const auto fault = rows.evaluate(row, reducer, values, results + row * rows.outputs());
        if (!fault) continue;
        const std::lock_guard lock(mutex);
        if (!first_fault || row < first_fault->position) first_fault = fault;
        return;
      }
    });
  };
  {
    const bool flush = executable_.plan.flush_subnormals;
    const FloatMode mode(flush);
    share_out(dispatcher_, workers_, flush, rows.rows(), 1, work);
    if (!first_fault) return rows.store(results);
  }
  const FloatMode mode(false);
  refuse_data(call_, *first_fault);
}

}  // namespace rowjit::runtime::ordering
