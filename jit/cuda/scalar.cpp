#include "jit/cuda/scalar.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/elements.hpp"
#include "ir/depth_first.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/source_text.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cuda {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Printer {
 public:
  Printer(const ScalarStage& stage, const StageCode& code, std::span<const Total> totals)
      : program_(stage.program),
        sources_(stage.sources),
        code_(code),
        totals_(totals),
        in_scope_(program_.nodes.size()) {}

  std::string print_kernel() {
    const Kernel& kernel = code_.kernels[0];
    out_.open_kernel(kernel.name, formatted("{}, {}", kScalarThreads, kernel.resident_blocks),
                     formatted("ScalarArguments<{}> arguments", operands()));
    print_space();
    out_.line("const ScalarCall& call = arguments.call;");
    if (code_.clears_counters) out_.line("clear_counters(call);");
    if (code_.may_be_stopped) print_stop();
    out_.line("const int block = {};", code_.has_phases() ? "wait_for_turn(call)" : "blockIdx.x");
    for (std::size_t number = 0; number < code_.jobs.size(); ++number) {
      out_.open(formatted("{}if (block < call.jobs[{}].end)", number > 0 ? "else " : "", number));
      out_.line("const JobThread thread(call, {}, block);", number);
      print_job(code_.jobs[number]);
      close_scope();
    }
    if (code_.has_phases()) out_.line("end_turn(call);");
    return finish();
  }

  std::string print_own_values() {
    const Job& job = code_.jobs[0];
    out_.line("template <class Thread, class Own = OwnValues<Thread, {}>>", job.nodes.size());
    out_.open(formatted(
        "DEVICE Own compute_own_values(const Thread& thread, const ScalarArguments<{}>& arguments)",
        operands()));
    print_space();
    out_.open("if (Own::warp_has_rows())");
    print_totals(job);
    out_.open("Own::for_each_row(thread, [&](i64 row, unsigned* results)");
    out_.line("const auto place = space.place({:#b}, row);", job.kept);
    for (std::size_t k = 0; k < job.nodes.size(); ++k) {
      const Node& store = program_[job.nodes[k]];
      out_.line("results[{}] = Own::as_{}({});", k,
                dtype(store) == DType::i32 ? "position" : "value", value(store.args[0]));
    }
    close_scope(");");
    out_.close();
    out_.line("return Own(thread);");
    return finish();
  }

 private:
  /// A total of constants has none, and an array cannot be empty.
  [[nodiscard]] std::size_t operands() const { return std::max<std::size_t>(sources_.size(), 1); }
  [[nodiscard]] DType dtype(const Node& node) const { return program_.operands[node.index].dtype; }
  [[nodiscard]] std::string_view type(const Node& node) const { return type_name(dtype(node)); }

  std::string finish() {
    out_.close();
    out_.blank();
    return out_.release();
  }

  void print_space() {
    out_.line("static_assert(sizeof arguments == {}, \"as on the host\");",
              sizeof(ScalarCall) + operands() * sizeof(ScalarOperand));
    out_.line("const ScalarSpace<{}, {:#b}> space(arguments);", operands(), program_.column_axes());
  }

  // After bad data the call's outputs are NaN, or 0 if they are not floats.
  void print_stop() {
    out_.open("if (is_stopped(call))");
    for (const Job& job : code_.jobs) {
      for (const NodeId id : job.nodes) {
        const Node& node = program_[id];
        if (node.opcode != Opcode::kStore || sources_[node.index].kind != Source::Kind::kOperand)
          continue;
        out_.line("space.fill<{}>({}, {:#b}, {});", type(node), node.index, job.kept,
                  is_float(dtype(node)) ? "not_a_number()" : "0");
      }
    }
    out_.line("return;");
    out_.close();
  }

  /// The nodes of a job, and those behind them, that match.
  template <class Matches>
  [[nodiscard]] std::vector<NodeId> find_in(const Job& job, Matches matches) const {
    std::vector<bool> seen(program_.nodes.size());
    std::vector<NodeId> found;
    for (const NodeId root : job.nodes) {
      depth_first(
          program_, root, [&](NodeId id) { return !seen[id]; },
          [&](NodeId id) {
            seen[id] = true;
            if (matches(program_[id])) found.push_back(id);
          });
    }
    return found;
  }

  /// Whole warps add them up, ahead of any loop.
  void print_totals(const Job& job) {
    for (const NodeId id :
         find_in(job, [](const Node& node) { return node.opcode == Opcode::kUniform; })) {
      const int number = program_[id].index;
      out_.line("const double v{} = space.total({}, {:#b}, {});", id, number, totals_[number].axes,
                totals_[number].is_max);
    }
  }

  void print_job(const Job& job) {
    print_totals(job);
    if (job.kind == Job::Kind::kCheck) return print_check(job);
    if (job.kind == Job::Kind::kStores) return print_stores(job);
    print_reductions(job.nodes,
                     formatted("for (i64 term = thread.first(); term < space.count({:#b}); "
                               "term += thread.step())",
                               job.reduced),
                     formatted("0, 0, {:#b}, term", job.reduced));
    out_.line("thread.store_parts(totals, {});", job.first_total);
  }

  void open_loop(const std::string& head) {
    out_.line("#pragma unroll 1");
    out_.open(head);
  }

  void print_stores(const Job& job) {
    const std::vector<NodeId> reductions =
        find_in(job, [](const Node& node) { return node.form() == ir::Form::kReduction; });
    out_.line("const i64 results = space.count({:#b});", job.kept);
    if (reductions.empty()) {
      open_loop("for (i64 result = thread.first(); result < results; result += thread.step())");
    } else {
      // The lanes of a warp leave this loop together.
      open_loop(
          "for (i64 own = thread.first(); (own & -32) >> thread.lane_bits < results; "
          "own += thread.step())");
      out_.line("const i64 result = own >> thread.lane_bits;");
      out_.line("const i64 terms = result < results ? space.count({:#b}) : 0;", job.reduced);
      print_reductions(reductions,
                       "for (i64 term = thread.lane(); term < terms; term += thread.lanes())",
                       formatted("{:#b}, result, {:#b}, term", job.kept, job.reduced));
      for (std::size_t i = 0; i < reductions.size(); ++i) {
        out_.line("totals[{}].across_lanes(thread.lanes());", i);
        out_.line("const double v{} = totals[{}].value;", reductions[i], i);
        in_scope_[reductions[i]] = true;
      }
      out_.line("if (result >= results || thread.lane() != 0) continue;");
    }
    out_.line("const auto place = space.place({:#b}, result);", job.kept);
    // All loads come first, so that they are in flight together.
    for (const NodeId id : job.nodes) value(program_[id].args[0]);
    for (const NodeId id : job.nodes) {
      const Node& node = program_[id];
      out_.line("store_scalar<{}>(place.at[{}], {});", type(node), node.index, name(node.args[0]));
    }
    close_scope();
  }

  void print_reductions(const std::vector<NodeId>& ids, const std::string& loop,
                        const std::string& place) {
    std::string starts;
    for (const NodeId id : ids)
      starts += program_[id].opcode == Opcode::kSum ? "{false}, " : "{true}, ";
    out_.line("Total totals[] = {{{}}};", starts);
    open_loop(loop);
    out_.line("const auto place = space.place({});", place);
    for (std::size_t i = 0; i < ids.size(); ++i)
      out_.line("totals[{}].add({});", i, value(program_[ids[i]].args[0]));
    close_scope();
  }

  void print_check(const Job& job) {
    out_.line("bool failed = false;");
    std::string reports;
    for (const NodeId id : job.nodes) {
      const Node& node = program_[id];
      out_.open(formatted("const auto holds{} = [&](i64 position, double& limit)", id));
      out_.line("const auto place = space.place({:#b}, position);", node.varies);
      out_.line("limit = {};", value(node.args[1]));
      out_.line("return {};", value(node.args[0]));
      close_scope(";");
      out_.line("failed |= thread.fails(space.count({:#b}), holds{});", node.varies, id);
      reports += formatted("{}thread.report<{}>(space, {}, {:#b}, holds{})",
                           reports.empty() ? "" : " || ", type(node), node.index, node.varies, id);
    }
    out_.line("if (thread.store_failure(failed)) {};", reports);
  }

  void close_scope(std::string_view tail = "") {
    out_.close(tail);
    in_scope_.assign(in_scope_.size(), false);
  }

  /// Defines it first, and those behind it, unless they are in scope.
  std::string value(NodeId root) {
    depth_first(
        program_, root,
        [&](NodeId id) {
          const Opcode opcode = program_[id].opcode;
          return !in_scope_[id] && opcode != Opcode::kConstant && opcode != Opcode::kUniform;
        },
        [&](NodeId id) {
          in_scope_[id] = true;
          out_.line("const {} v{} = {};",
                    program_[id].type() == ir::Type::kBool ? "bool" : "double", id,
                    formula(program_[id]));
        });
    return name(root);
  }

  [[nodiscard]] std::string name(NodeId id) const {
    const Node& node = program_[id];
    return node.opcode == Opcode::kConstant ? wide_literal(node.number) : formatted("v{}", id);
  }

  [[nodiscard]] std::string formula(const Node& node) const {
    const auto arguments = arguments_of(node, [&](NodeId id) { return name(id); });
    switch (node.opcode) {
      case Opcode::kScalar:
        return formatted("space.call.scalars[{}]", node.index);
      case Opcode::kCount:
        return formatted("space.count({:#b})", node.axes);
      case Opcode::kIndex:
        if (!std::has_single_bit(node.axes)) unsupported("an index along several axes on a GPU");
        return formatted("space.index({:#b}, place)", node.axes);
      case Opcode::kLoad:
        return formatted("load_scalar<{}>(place.at[{}])", type(node), node.index);
      case Opcode::kPick:
        return formatted("space.pick<{}>({}, place, {})", type(node), node.index, arguments[0]);
      default:
        return expression(node.opcode, arguments);
    }
  }

  const ir::Program& program_;
  const std::vector<Source>& sources_;
  const StageCode& code_;
  std::span<const Total> totals_;
  SourceText out_;
  std::vector<bool> in_scope_;
};

}  // namespace

std::string print_scalar_stage(const ScalarStage& stage, const StageCode& code,
                               std::span<const Total> totals) {
  Printer printer(stage, code, totals);
  return code.is_in_next ? printer.print_own_values() : printer.print_kernel();
}

}  // namespace rowjit::jit::cuda
