#include "jit/cpu/scalar.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>
#include <utility>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "ir/builder.hpp"
#include "jit/cpu/target.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::AxisSet;
using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;
using ir::Value;

/// What the tasks of one loop share while they are made.
struct LoopDraft {
  const ScalarStage& stage;
  std::span<const NodeId> reductions;
  ScalarLoop loop;
  int short_vectors;

  /// Its number. It is added if it is new.
  int feed(const Feed& wanted) {
    const int found = ir::index_of(loop.feeds, true, [&](const Feed& other) {
      return other.kind == wanted.kind && other.index == wanted.index && other.axes == wanted.axes;
    });
    if (found >= 0) return found;
    if (loop.feeds.size() == kMaxStageOperands)
      unsupported(formatted("a stage of more than {} operands", kMaxStageOperands));
    loop.feeds.push_back(wanted);
    return static_cast<int>(loop.feeds.size()) - 1;
  }
  int value_feed(NodeId id) {
    const Node& node = stage.program[id];
    const DType dtype =
        node.opcode == Opcode::kPick ? stage.program.operands[node.index].dtype : DType::f64;
    return feed({Feed::Kind::kValue, id, node.varies, dtype_in_code(dtype, false, DType::f64)});
  }
  int position_feed(const Node& pick) {
    return feed({Feed::Kind::kPosition, pick.args[0], pick.varies});
  }
  [[nodiscard]] bool is_of_rows(const Node& node) const {
    return node.varies != 0 && (node.varies & loop.inner) == 0;
  }
};

/// The program of one function.
class TaskWriter : public Rewriter<TaskWriter> {
 public:
  TaskWriter(LoopDraft& draft, Task::Kind kind)
      : Rewriter(draft.stage.program, {{{"row", false}, {"col", true}}, {}, {}}),
        draft_(draft),
        kind_(kind) {}

  [[nodiscard]] Needs needs(NodeId id) const { return is_computed(id) ? old_[id].args : kNoNeeds; }

  Value rewrite(NodeId id) {
    const Node& node = old_[id];
    if (node.opcode == Opcode::kConstant) return node.number;
    if (is_computed(id)) return copy(node);
    if (node.varies == 0)
      return node.type() == ir::Type::kBool ? load(kNumbers, id) > 0 : load(kNumbers, id);
    if (node.form() == Form::kReduction) return load(total(id, Feed::Kind::kTotal));
    if (node.opcode == Opcode::kIndex) return load(draft_.feed({Feed::Kind::kIndex, 0, node.axes}));
    const Value value = load(node.opcode == Opcode::kLoad ? operand(node) : draft_.value_feed(id));
    if (node.form() == Form::kElementwise || !old_.flush_subnormals) return value;
    // The caller widens this dtype with no regard for the mode.
    return old_.operands[node.index].dtype == DType::bf16 ? rounded(value, DType::f32) : value;
  }

  void store_value(int feed, NodeId id) { store(feed, 0, get(id)); }

  /// Within what an i64 holds.
  void store_position(int feed, NodeId id) {
    const Value position = get(id), far = 0x1p62;
    store(feed, 0, select(abs(position) < far, position, select(position == position, -1, 0)));
  }

  void add_root(NodeId id, bool compensated) {
    const Node& node = old_[id];
    if (node.opcode == Opcode::kStore) return store_value(operand(node), node.args[0]);
    if (node.opcode == Opcode::kExpect) {
      const Value fails = apply(Opcode::kFastMax, {select(get(node.args[0]), 0, 1)});
      return store(kNumbers, id, apply(Opcode::kLarger, {fails, load(kNumbers, id)}));
    }

    Value term = get(node.args[0]);
    if ((node.axes & draft_.loop.inner) != 0) term = apply(node.opcode, {term});
    const int feed = total(id, Feed::Kind::kTotal), place = feed == kNumbers ? id : 0;
    const Value before = load(feed, place);
    if (node.opcode != Opcode::kSum)
      return store(feed, place, apply(Opcode::kLarger, {term, before}));
    const Value after = before + term;
    store(feed, place, after);
    if (!compensated) return;

    // Knuth's two-sum.
    const int lost = total(id, Feed::Kind::kLost),
              lost_place = feed == kNumbers ? old_.size() + id : 0;
    const Value part = after - before;
    store(lost, lost_place, load(lost, lost_place) + ((before - (after - part)) + (term - part)));
  }

  /// Adds the task, unless it has nothing to do.
  void finish(std::vector<ScalarFunction>& functions) {
    if (builder_.program().size() == 0) return;
    const ir::Program program = builder_.release();
    // Rows that store to one number must take turns.
    const bool in_tiles = kind_ == Task::Kind::kElements && draft_.loop.inner != draft_.loop.axes &&
                          std::ranges::none_of(program.nodes, [](const Node& node) {
                            return node.opcode == Opcode::kStore && node.index == kNumbers;
                          });
    const int shorts = in_tiles ? draft_.short_vectors : 0;
    draft_.loop.tasks.push_back(
        {.kind = kind_, .function = static_cast<int>(functions.size()), .short_functions = shorts});
    for (int vectors = 0; vectors <= shorts; ++vectors) functions.push_back({program, vectors});
  }

 private:
  static constexpr int kNumbers = 0;

  /// Among the elements, a value of the rows would be computed for one row at a time.
  [[nodiscard]] bool is_computed(NodeId id) const {
    const Node& node = old_[id];
    return node.form() == Form::kElementwise && node.varies != 0 &&
           (kind_ == Task::Kind::kRows || !draft_.is_of_rows(node) ||
            node.type() == ir::Type::kBool);
  }

  int operand(const Node& access) {
    const ir::Operand& own = old_.operands[access.index];
    return draft_.feed({Feed::Kind::kOperand, access.index, own.axes,
                        dtype_in_code(own.dtype, own.output, DType::f64), own.output});
  }

  int total(NodeId id, Feed::Kind kind) {
    if (old_[id].varies == 0) return kNumbers;
    return draft_.feed({kind, ir::index_of(draft_.reductions, id), old_[id].varies});
  }

  /// Each function has the loop's feeds as its operands, as far as it needs them.
  Node access(Opcode opcode, int feed, int place) {
    while (std::ssize(builder_.program().operands) <= feed) {
      const Feed& next = draft_.loop.feeds[builder_.program().operands.size()];
      const bool along = kind_ == Task::Kind::kRows || (next.axes & draft_.loop.inner) != 0;
      const AxisSet axes = next.axes == 0 ? 0 : along ? ir::kPerElement : ir::kPerRow;
      builder_.declare({{}, next.dtype, axes, next.output});
    }
    return {.opcode = opcode, .index = feed, .number = static_cast<double>(place)};
  }
  Value load(int feed, int place = 0) { return builder_.make(access(Opcode::kLoad, feed, place)); }
  void store(int feed, int place, Value value) {
    builder_.make(access(Opcode::kStore, feed, place), {value});
  }

  LoopDraft& draft_;
  Task::Kind kind_;
};

class LoopWriter {
 public:
  LoopWriter(const ScalarStage& stage, std::span<const NodeId> reductions, bool reduces,
             int short_vectors)
      : program_(stage.program),
        draft_{stage,
               reductions,
               {static_cast<AxisSet>(stage.kept | (reduces ? stage.reduced : 0)), 0, reduces},
               short_vectors},
        live_(program_.nodes.size()) {}

  std::optional<ScalarLoop> write(DType precision, std::vector<ScalarFunction>& functions) {
    find_live();
    if (roots_.empty()) return std::nullopt;
    find_inner();
    draft_.feed({Feed::Kind::kNumbers, 0, 0});
    add_values(functions);
    TaskWriter last(draft_, Task::Kind::kElements);
    for (const NodeId id : roots_) last.add_root(id, precision == DType::f64);
    last.finish(functions);
    return std::move(draft_.loop);
  }

 private:
  void find_live() {
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      const Node& node = program_[id];
      const bool is_root = draft_.loop.reduces ? node.form() == Form::kReduction
                                               : node.form() == Form::kEffect && node.varies != 0;
      if (is_root) roots_.insert(roots_.begin(), id);
      live_[id] = live_[id] || is_root;
      if (!is_root && (!live_[id] || node.varies == 0 || node.form() == Form::kReduction)) continue;
      for (const NodeId argument : node.arguments()) live_[argument] = true;
    }
  }

  /// As many of the last axes as no value tells apart.
  void find_inner() {
    ScalarLoop& loop = draft_.loop;
    loop.inner = std::bit_floor(loop.axes);
    while (loop.inner != loop.axes) {
      const AxisSet more = loop.inner | std::bit_floor<AxisSet>(loop.axes & ~loop.inner);
      const auto splits = [&](AxisSet axes) { return (axes & more) != 0 && (axes & more) != more; };
      if (loop.reduces && splits(draft_.stage.reduced)) return;
      for (NodeId id = 0; id < program_.size(); ++id) {
        if (live_[id] && splits(program_[id].varies)) return;
      }
      loop.inner = more;
    }
  }

  /// The tasks ahead of the last. Each round ends with the picks whose positions it has computed.
  void add_values(std::vector<ScalarFunction>& functions) {
    std::vector<int> rounds(program_.nodes.size());
    std::vector<bool> handed_over(program_.nodes.size());  // From the rows to the elements.
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      if (!live_[id]) continue;
      const bool on_elements = !draft_.is_of_rows(node) || node.type() == ir::Type::kBool ||
                               node.form() == Form::kReduction;
      for (const NodeId argument : node.arguments()) {
        rounds[id] = std::max(rounds[id], rounds[argument]);
        handed_over[argument] = handed_over[argument] || on_elements;
      }
      if (node.opcode == Opcode::kPick && node.varies != 0) ++rounds[id];
    }

    for (int round = 0; round <= std::ranges::max(rounds); ++round) {
      TaskWriter rows(draft_, Task::Kind::kRows), elements(draft_, Task::Kind::kElements);
      std::vector<Task> picks;
      for (NodeId id = 0; id < program_.size(); ++id) {
        const Node& node = program_[id];
        if (!live_[id] || node.varies == 0) continue;
        if (node.opcode == Opcode::kPick && rounds[id] == round + 1) {
          const int position = draft_.position_feed(node);
          (draft_.is_of_rows(node) ? rows : elements).store_position(position, node.args[0]);
          picks.push_back({Task::Kind::kPick, node.index, position, draft_.value_feed(id)});
        } else if (rounds[id] == round && handed_over[id] && draft_.is_of_rows(node) &&
                   node.form() == Form::kElementwise && node.type() == ir::Type::kFloat) {
          rows.store_value(draft_.value_feed(id), id);
        }
      }
      rows.finish(functions);
      elements.finish(functions);
      draft_.loop.tasks.insert(draft_.loop.tasks.end(), picks.begin(), picks.end());
    }
  }

  const ir::Program& program_;
  LoopDraft draft_;
  std::vector<bool> live_;
  std::vector<NodeId> roots_;
};

}  // namespace

ScalarCode lower_scalar(const ScalarStage& stage, DType precision, int short_vectors,
                        std::vector<ScalarFunction>& functions) {
  ScalarCode code;
  for (NodeId id = 0; id < stage.program.size(); ++id) {
    if (stage.program[id].form() == Form::kReduction) code.reductions.push_back(id);
  }
  for (const bool reduces : {true, false}) {
    if (std::optional loop =
            LoopWriter(stage, code.reductions, reduces, short_vectors).write(precision, functions))
      code.loops.push_back(std::move(*loop));
  }
  return code;
}

}  // namespace rowjit::jit::cpu
