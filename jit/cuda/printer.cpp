// The loops of a sweep stage. In a sweep, k counts the slots of a batch and e the elements of a
// chunk.
#include "jit/cuda/printer.hpp"

#include <algorithm>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/source_text.hpp"
#include "jit/cuda/sweep_code.hpp"
#include "jit/cuda/values.hpp"

namespace rowjit::jit::cuda {
namespace {

using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Printer : StageValues {
 public:
  Printer(const SweepStage& stage, const Schedule& schedule, const StageCode& code, SourceText& out)
      : StageValues(stage, schedule, code, out),
        stashed_(choose_stashed(program_, schedule, tiling_)) {}

  void print_body() {
    if (code_.clears_counters) out_.line("clear_counters(call);");
    if (code_.may_be_stopped) print_stop();
    if (code_.sums == 0) return print_group("thread.part");
    const std::vector<NodeId> sums = all(Opcode::kAccumulate);
    for (const NodeId id : sums) {
      out_.line("PartialSums<Thread, {}> {} = {{thread, {}}};", ir::index_of(sums, id), operand(id),
                program_[id].index);
    }
    out_.open("const auto take = [&](Tiling::Unit group) INLINED");
    print_group("group");
    out_.close(";");
    out_.line("const Tiling::Unit groups = call.groups, parts = call.parts;");
    out_.line(
        "for (Tiling::Unit group = thread.part; group < groups; group += parts) take(group);");
    for (const NodeId id : sums) out_.line("{}.finish({});", operand(id), code_.sweeps.back().pass);
  }

 private:
  [[nodiscard]] std::vector<NodeId> all(Opcode opcode) const {
    std::vector<NodeId> ids;
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].opcode == opcode) ids.push_back(id);
    }
    return ids;
  }

  void print_stop() {
    out_.open("if (is_stopped(call))");
    for (const NodeId id : all(Opcode::kStore)) {
      const int index = program_[id].index;
      if (sources_[index].kind != Source::Kind::kOperand) continue;
      out_.line("thread.template fill_with_nan<{}, {}>({});", dtype(id),
                program_.operands[index].axes == ir::kPerElement, index);
    }
    out_.line("return;");
    out_.close();
  }

  /// Its total then adds to it.
  [[nodiscard]] bool is_top_of_total(NodeId reduction, int sweep) const {
    const std::vector<NodeId> ids = number_reductions(program_, schedule_.sweeps[sweep]);
    const std::size_t next = ir::index_of(ids, reduction) + 1;
    return next < ids.size() && ids[next] != ir::kNoNode &&
           program_[ids[next]].opcode == Opcode::kExpTotal;
  }

  void print_group(std::string_view group) {
    out_.line("thread.move_to({});", group);
    print_loads();
    for (const Lifetime& kept : schedule_.kept) out_.line("float kept{}[kSlots][kWidth];", kept.id);
    print_row_stores(schedule_.prologue);
    for (int number = 0; number < std::ssize(schedule_.sweeps); ++number) {
      const Sweep& sweep = schedule_.sweeps[number];
      if (sweep.nodes.empty() && sweep.stores.empty()) continue;
      out_.blank();
      declare_reductions(number);
      if (sweep.after.revisions.empty()) {
        print_sweep(number, "");
      } else {
        print_revised_sweep(number);
      }
      print_row_stores(sweep.after);
    }
  }

  void print_loads() {
    if (schedule_.limit != ir::kNoNode) {
      print_row_load(schedule_.limit);
      out_.line("thread.limit = 0;");
      for_each_row(formatted("thread.limit = max(thread.limit, {});", value(schedule_.limit)));
    }
    std::vector<NodeId> elements = all(Opcode::kLoad);
    std::erase_if(elements, [&](NodeId id) { return program_[id].varies != ir::kPerElement; });
    if (tiling_.streamed) elements.clear();
    for (const NodeId id : elements) {
      declare_input(id, "");
      out_.line("{}.fetch(Batch{{0}}, {});", operand(id), !schedule_.sweeps[0].stores.empty());
    }
    for (const NodeId id : all(Opcode::kLoad)) {
      if ((program_[id].varies & ir::kPerColumn) == 0 && !in_scope_[id]) print_row_load(id);
    }
    for (const NodeId id : elements) {
      if (code_.sums > 0) out_.line("{}.prefetch_next_row(0);", operand(id));
    }
    for (const NodeId id : all(Opcode::kLoad)) {
      if (!is_held(id)) continue;
      out_.line("Chunk<{}, kWidth> held{}[kSlots];", dtype(id), id);
      out_.line("EACH(k, kSlots) held{}[k] = {}, thread.slot(Batch{{0}}, k));", id,
                access("load_columns", id));
    }
    for (const NodeId id : elements) out_.line("{}.land(Batch{{0}});", operand(id));
  }

  /// Whether a load of a value for each column is made once for several sweeps.
  [[nodiscard]] bool is_held(NodeId id) const {
    const auto loads_it = [&](const Sweep& sweep) { return contains(sweep.nodes, id); };
    return program_[id].varies == ir::kPerColumn && !tiling_.streamed && !tiling_.strided &&
           tiling_.slots * tiling_.width <= 16 &&
           std::ranges::count_if(schedule_.sweeps, loads_it) > 1;
  }

  void declare_input(NodeId id, std::string_view stash) {
    out_.line("Input<Thread, {}{}> {} = {{thread, {}}};", dtype(id), stash, operand(id),
              program_[id].index);
  }

  /// The further arguments of an Input in a sweep.
  [[nodiscard]] std::string stash_of(NodeId id, int number) const {
    const int index = ir::index_of(stashed_, id, &Stashed::load);
    if (index < 0) return "";
    return formatted(", {}, {}",
                     stashed_[index].first_sweep == number ? "kFillsStash" : "kReadsStash",
                     stashed_[index].offset);
  }

  void declare_reductions(int number) {
    const std::vector<NodeId> ids = number_reductions(program_, schedule_.sweeps[number]);
    if (ids.empty()) return;
    std::uint64_t maxima = 0, totals = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Opcode opcode = ids[i] == ir::kNoNode ? Opcode::kFastMax : program_[ids[i]].opcode;
      if (opcode == Opcode::kFastMax) maxima |= std::uint64_t{1} << i;
      if (opcode == Opcode::kExpTotal) totals |= std::uint64_t{1} << i;
    }
    out_.line("Reductions<Thread, {}, {:#b}, {:#b}> sweep{}(thread);", ids.size(), maxima, totals,
              number);
  }

  // Rows that need no revision keep their guesses, and get the same bits again.
  void print_revised_sweep(int number) {
    const std::vector<NodeId>& revisions = schedule_.sweeps[number].after.revisions;
    for (const NodeId id : revisions) need(program_[id].args[0]);
    const std::vector<bool> outside = in_scope_;
    out_.line("#pragma unroll 1");
    out_.open("for (int revisions = 0;; ++revisions)");
    print_sweep(number, " + revisions");
    out_.line("bool again = false;");
    std::vector<NodeId> flags;
    for (const NodeId id : revisions) {
      const NodeId flag = program_[id].args[2];
      if (contains(flags, flag)) continue;
      flags.push_back(flag);
      need(flag);
      for_each_row(formatted("again |= thread.has_row({}) && {};", row_, value(flag)));
    }
    out_.line("if (!thread.any(again) || revisions == {}) break;", kMaxRevisions);
    for (const NodeId id : revisions) need(program_[id].args[1]);
    for (const NodeId id : revisions) {
      const auto [guess, next, flag] = program_[id].args;
      for_each_row(formatted("if ({}) {} = {};", value(flag), value(guess), value(next)));
    }
    out_.close();
    in_scope_ = outside;
  }

  /// `redone` counts the times that it has been made before.
  void print_sweep(int number, std::string_view redone) {
    const Sweep& sweep = schedule_.sweeps[number];
    const bool reduces = !sweep.reductions.empty();
    const std::string pass = formatted("{}{}", code_.sweeps[number].pass, redone);
    if (tiling_.streamed) out_.line("if ({} > call.last_pass) return;", pass);
    for (const NodeId id : sweep.row_inputs) need(id);
    if (reduces) out_.line("sweep{}.start();", number);
    out_.open("");
    if (sweep.head) {
      print_head(number, pass);
    } else if (tiling_.streamed) {
      print_batches(number, pass);
    } else {
      print_batch(number, "Batch{0}");
    }
    out_.close();
    if (!reduces) return;
    if (tiling_.streamed) {
      out_.line("if (!sweep{}.gather({}, {})) return;", number, pass,
                sweep.head       ? "false"
                : redone.empty() ? "true"
                                 : "revisions < 2");
    }
    out_.line("sweep{}.finish();", number);
  }

  void print_head(int number, std::string_view pass) {
    const Sweep& sweep = schedule_.sweeps[number];
    if (tiling_.streamed) {
      for (const NodeId id : element_loads(program_, sweep)) {
        declare_input(id, "");
        out_.line("{}.load_head({});", operand(id), pass);
      }
    }
    for (const NodeId id : sweep.reductions)
      out_.line("float head{}[Tiling::kHeadSlots][kWidth];", id);
    out_.open("EACH(k, Tiling::kHeadSlots)");
    out_.line("const auto slot = thread.slot(Batch{{0}}, k);");
    print_slot(number);
    out_.close();
    for (const NodeId id : sweep.reductions)
      out_.line("sweep{}.head_mean({}, head{});", number, number_of(id, number), id);
    if (tiling_.streamed) out_.line("sweep{}.end_piece();", number);
  }

  void print_batches(int number, std::string_view pass) {
    const Sweep& sweep = schedule_.sweeps[number];
    const std::vector<NodeId> loads = element_loads(program_, sweep);
    const bool is_last = number + 1 == std::ssize(schedule_.sweeps);
    out_.line("const auto span = thread.span({}, {});", pass,
              !sweep.stores.empty() || (is_last && code_.sums > 0));
    if (is_last) {
      for (const NodeId id : loads) {
        declare_input(id, "");
        out_.line("if (span.begin < span.end) {}.prefetch_next_row(span.begin);", operand(id));
      }
    }
    out_.line("#pragma unroll 1");
    out_.open("for (auto start = span.begin; start < span.end; start += Thread::kBatchColumns)");
    out_.line("const bool is_plain = thread.is_inside(start){};",
              tests_of_positions(sweep, "start + thread.run_start", "Thread::kRunColumns"));
    out_.open(formatted("either_way<Thread::kSplits && {}>(is_plain, [&](bool plain) INLINED",
                        has_positions(sweep) ? "true" : "Thread::kRealigns"));
    out_.line("const Batch batch = {{start, plain}};");
    for (const NodeId id : loads) {
      declare_input(id, stash_of(id, number));
      out_.line("{}.prefetch_after(start, span);", operand(id));
    }
    for (const NodeId id : loads)
      out_.line("{}.fetch(batch, {});", operand(id), !sweep.stores.empty());
    for (const NodeId id : loads) out_.line("{}.land(batch);", operand(id));
    print_batch(number, "batch");
    if (!sweep.reductions.empty()) out_.line("sweep{}.add_exponents(batch);", number);
    out_.close(");");
    if (!sweep.reductions.empty()) out_.line("sweep{}.end_batch(start, span);", number);
    out_.close();
  }

  [[nodiscard]] bool has_positions(const Sweep& sweep) const {
    return std::ranges::any_of(sweep.nodes,
                               [&](NodeId id) { return program_[id].form() == Form::kPositional; });
  }

  /// More conditions: that `count` columns lie before a sweep's limits, and hold none of its
  /// targets.
  [[nodiscard]] std::string tests_of_positions(const Sweep& sweep, std::string_view first,
                                               std::string_view count) const {
    std::string tests;
    for (const NodeId id : sweep.nodes) {
      const Node& node = program_[id];
      if (node.form() != Form::kPositional || tiling_.strided) continue;
      const std::string beyond = formatted("{} >= {} + {}", value(node.args[0]), first, count);
      tests += node.opcode == Opcode::kAt
                   ? formatted(" && ({} < {} || {})", value(node.args[0]), first, beyond)
                   : " && " + beyond;
    }
    return tests;
  }

  void print_batch(int number, std::string_view batch) {
    const Sweep& sweep = schedule_.sweeps[number];
    for (const NodeId id : sweep.stores) {
      out_.line("Output<Thread, {}> {} = {{thread, {}}};", dtype(id), operand(id),
                program_[id].index);
    }
    const bool accumulates = code_.sums > 0 && number + 1 == std::ssize(schedule_.sweeps);
    out_.open(accumulates ? "if (thread.has_row(0)) EACH(k, kSlots)" : "EACH(k, kSlots)");
    if (tiling_.streamed || tiling_.strided ||
        (!has_positions(sweep) && sweep.reductions.empty())) {
      out_.line("const auto slot = thread.slot({}, k);", batch);
      print_slot(number);
    } else {
      out_.line("const auto any = thread.slot({}, k);", batch);
      out_.line("constexpr bool kSplits = Thread::kSplits && {};",
                has_positions(sweep) ? "true" : "Thread::kRealigns");
      out_.line("if (kSplits && !any.has(0)) continue;");
      out_.line("const bool is_plain = any.has(kWidth - 1){};",
                tests_of_positions(sweep, "thread.column(any)", "kWidth"));
      out_.open("either_way<kSplits>(is_plain, [&](bool plain) INLINED");
      out_.line("const auto slot = thread.as_plain(any, plain);");
      print_slot(number);
      out_.close(");");
    }
    out_.close();
    for (const NodeId id : sweep.stores) out_.line("{}.end_batch({});", operand(id), batch);
  }

  void print_slot(int number) {
    const Sweep& sweep = schedule_.sweeps[number];
    for (const NodeId id : sweep.nodes) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kLoad && node.varies == ir::kPerColumn) {
        out_.line(
            "const auto {} = {};", operand(id),
            is_held(id) ? formatted("held{}[k]", id) : access("load_columns", id) + ", slot)");
      } else if (node.opcode == Opcode::kAccumulate) {
        out_.line("{}.begin_slot(k, slot, group);", operand(id));
      }
    }
    for (const NodeId id : sweep.stores) out_.line("float stored{}[kWidth];", id);
    out_.open("EACH(e, kWidth)");
    for (const NodeId id : sweep.nodes) print_node(number, id);
    for (const NodeId id : sweep.stores) {
      out_.line("stored{}[e] = {};", id, value(program_[id].args[0]));
    }
    out_.close();
    if (!sweep.reductions.empty() && !sweep.head) out_.line("sweep{}.end_slot(slot);", number);
    for (const NodeId id : sweep.nodes) {
      if (program_[id].opcode == Opcode::kAccumulate)
        out_.line("{}.end_slot(k, slot);", operand(id));
    }
    for (const NodeId id : sweep.stores) {
      out_.line("{}.put(k, slot, stored{});", operand(id), id);
    }
  }

  void print_node(int number, NodeId id) {
    const Sweep& sweep = schedule_.sweeps[number];
    const Node& node = program_[id];
    const auto argument = [&](int i) { return value(node.args[i]); };
    if (contains(sweep.recalls, id)) {
      out_.line("const float v{0} = kept{0}[k][e];", id);
    } else if (node.opcode == Opcode::kHeadMean) {
      out_.line("head{}[k][e] = {};", id, argument(0));
    } else if (node.opcode == Opcode::kExpTotal) {
      out_.line("sweep{}.add_exponent({}, k, slot, e, {});", number, number_of(id, number),
                argument(0));
    } else if (node.opcode == Opcode::kDot) {
      out_.line("sweep{}.add_product({}, slot, e, {}, {});", number, number_of(id, number),
                argument(0), argument(1));
    } else if (node.form() == Form::kReduction) {
      if (is_top_of_total(id, number)) return;
      out_.line("sweep{}.add({}, slot, e, {});", number, number_of(id, number), argument(0));
    } else if (node.opcode == Opcode::kAccumulate) {
      out_.line("{}.add_product(k, e, {}, {});", operand(id), argument(0), argument(1));
    } else if (node.opcode == Opcode::kLoad) {
      out_.line("const float v{} = {}{};", id, operand(id),
                node.varies == ir::kPerElement ? "[k][e]"
                : tiling_.strided              ? "[0]"
                                               : "[e]");
    } else {
      out_.line("const {} v{} = {};", type(id), id, formula(id));
    }
    if (contains(sweep.keeps, id)) out_.line("kept{0}[k][e] = v{0};", id);
  }

  std::vector<Stashed> stashed_;
};

void print_tiling(const ir::Program& program, const Tiling& tiling, bool limited, SourceText& out) {
  unsigned by_row = 0;
  for (std::size_t i = 0; i < program.operands.size(); ++i) {
    if ((program.operands[i].axes & ir::kPerRow) != 0) by_row |= 1U << i;
  }
  const int head_slots =
      tiling.strided ? std::clamp(tiling.head / tiling.lanes, 1, tiling.slots) : 1;
  out.open("struct Tiling");
  out.line("using Column = {};", tiling.cols.max < 1 << 30 ? "int" : "i64");
  out.line("using Unit = {};", tiling.has_few_rows() ? "unsigned" : "i64");
  out.line("static constexpr Column kMinCols = {}, kMaxCols = {};", tiling.cols.min,
           tiling.cols.max);
  out.line("static constexpr bool kStrided = {}, kStreamed = {}, kLimited = {};", tiling.strided,
           tiling.streamed, limited);
  out.line("static constexpr int kWidth = {}, kSlots = {}, kLanes = {}, kSide = {}, kThreads = {};",
           tiling.width, tiling.slots, tiling.lanes, tiling.side, tiling.threads);
  out.line("static constexpr int kHead = {}, kHeadSlots = {}, kAtOnce = {};", tiling.head,
           head_slots, tiling.at_once());
  out.line("static constexpr int kOperands = {}, kByRow = {:#b};", program.operands.size(), by_row);
  out.close(";");
}

}  // namespace

std::string print_stage(const SweepStage& stage, const Schedule& schedule, const StageCode& code,
                        std::size_t number) {
  constexpr std::array<std::string_view, 3> kAccess = {"kAligned", "kUnaligned", "kGeneral"};
  const ir::Program& program = stage.program;
  const std::size_t operands = program.operands.size();
  SourceText out;
  out.line("namespace stage{} {{\n", number);
  print_tiling(program, code.tiling, schedule.limit != ir::kNoNode, out);
  out.blank();
  out.line("template <class Thread, class... Scalars>");
  out.open("DEVICE void run(Thread thread, const Scalars&... scalars)");
  out.line("constexpr int kSlots = Tiling::kSlots, kWidth = Tiling::kWidth;");
  out.line("using Batch = typename Thread::Batch;");
  out.line("const SweepCall& call = thread.call;");
  Printer(stage, schedule, code, out).print_body();
  out.close();
  const std::string scalars =
      code.own_values.empty() ? "" : formatted("ScalarArguments<{}> scalars", code.own_operands);
  for (const Kernel& kernel : code.kernels) {
    out.blank();
    const std::string blocks =
        kernel.resident_blocks == 0 ? "" : formatted(", {}", kernel.resident_blocks);
    out.open_kernel(kernel.name, std::to_string(code.tiling.threads) + blocks,
                    formatted("SweepArguments<{}> arguments", operands), scalars);
    out.line("static_assert(sizeof arguments == {}, \"as on the host\");",
             sizeof(SweepCall) + operands * sizeof(SweepOperand));
    out.line("run(Thread<Tiling, {}>(arguments){});",
             kAccess[static_cast<std::size_t>(kernel.access)], scalars.empty() ? "" : ", scalars");
    out.close();
  }
  out.line("\n}}  // namespace stage{}\n", number);
  return out.release();
}

}  // namespace rowjit::jit::cuda
