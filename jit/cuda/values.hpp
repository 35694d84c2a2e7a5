// The values of a sweep stage, as CUDA C++. Value %7 of the plan is v7 here. A row value is defined
// where it is first needed. In the strided layout it is an array over e, the rows of a chunk.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jit/cuda/plan.hpp"
#include "jit/cuda/source_text.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit::cuda {

class StageValues {
 public:
  StageValues(const SweepStage& stage, const Schedule& schedule, const StageCode& code,
              SourceText& out)
      : program_(stage.program),
        sources_(stage.sources),
        schedule_(schedule),
        code_(code),
        tiling_(code.tiling),
        out_(out),
        row_(tiling_.strided ? "e" : "0"),
        in_scope_(program_.nodes.size()) {}

 protected:
  /// The variable for the operand of a node. Its number keeps it apart from every other name.
  [[nodiscard]] std::string operand(ir::NodeId id) const;
  /// The start of a call of a Thread's function on the operand of a node.
  [[nodiscard]] std::string access(std::string_view function, ir::NodeId id) const;
  [[nodiscard]] std::string dtype(ir::NodeId id) const;
  [[nodiscard]] std::string_view type(ir::NodeId id) const;
  [[nodiscard]] std::string value(ir::NodeId id) const;
  [[nodiscard]] std::string formula(ir::NodeId id) const;
  void for_each_row(const std::string& statement);
  /// Defines a row value, and those behind it, unless they are in scope.
  void need(ir::NodeId root);
  [[nodiscard]] int number_of(ir::NodeId reduction, int sweep) const;
  void print_row_load(ir::NodeId id);
  void print_row_stores(const Step& step);

  const ir::Program& program_;
  const std::vector<Source>& sources_;
  const Schedule& schedule_;
  const StageCode& code_;
  const Tiling& tiling_;
  SourceText& out_;
  std::string_view row_;        // Which of a unit's rows a statement on row values is for.
  std::vector<bool> in_scope_;  // Of the row values.

 private:
  void define_row_value(ir::NodeId id, const std::string& text);
  void define_result(ir::NodeId reduction);
  /// A value that the block computes for itself: see jobs.hpp. All threads must come here.
  bool print_own_value(ir::NodeId id);

  bool has_own_values_ = false;
};

}  // namespace rowjit::jit::cuda
