#include "code_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/dtypes.hpp"
#include "runtime/call/names.hpp"
#include "runtime/kernels/listing.hpp"

namespace bench {
namespace {

// Little's law: 3.35 TB/s for some 650 ns, over 132 multiprocessors, is 16 KB on each. They do not
// load while they reduce and store, so twice that is asked for. In a row of up to 64 columns a
// thread has too little to load, and next to nothing to wait for between rows.
constexpr int kBytesToFillTheBus = 16 << 10;
constexpr std::int64_t kLongestShortRow = 64;

constexpr double kTrafficTarget = 1.05;
constexpr std::int64_t kLongestRowReadOnce = 32768;

constexpr std::int64_t kStridedRows = 64;

std::optional<workload::Op> plain_op(const std::string& name) {
  for (const workload::Op op : workload::kOps) {
    if (name_of(op) == name) return op;
  }
  return std::nullopt;
}

bool is_softmax(std::string_view op) { return op.find("softmax") != std::string_view::npos; }
bool ranks(std::string_view op) { return op == "top_k" || op == "argmax"; }

void add_layout(const std::string& op, bool strided, std::vector<SizeClass>& classes) {
  std::int64_t min = 1;
  for (const std::int64_t max :
       rowjit::runtime::gpu_size_classes(strided ? "strided" : "contiguous")) {
    classes.push_back({op, strided, min, max});
    min = max + 1;
  }
  classes.push_back({op, strided, min});
}

bool is_in_quick_slice(const SizeClass& size_class, std::size_t op_number) {
  // Between them, each strategy that holds its row.
  constexpr std::array kLengths = {1024, 32768, 16384, 4096, 65536, 128, 16, 2048};
  if (size_class.strided) return size_class.op == "softmax" && size_class.max_cols == 256;
  return size_class.max_cols == kLengths[op_number % kLengths.size()];
}

std::string columns_of(const SizeClass& size_class) {
  return fmt::format("{}..{}", size_class.min_cols,
                     size_class.max_cols ? std::to_string(*size_class.max_cols) : "");
}

}  // namespace

std::string SizeClass::name() const {
  return fmt::format("{}{} {}{}", fused ? "masked " : "", op, columns_of(*this),
                     strided ? " strided" : "");
}

std::string SizeClass::descriptor(rowjit::DType dtype) const {
  std::string text = fmt::format("{} dtype={} cols={}{}", op, name_of(dtype), columns_of(*this),
                                 strided ? " layout=strided" : "");
  if (is_softmax(op) && !fused) return text;
  for (const rowjit::ir::Parameter& operand : rowjit::runtime::find_op(op).parameters) {
    // Weights in f32 take the most registers.
    const bool widest =
        !operand.is_written() && (operand.name == "weight" || operand.name == "bias");
    if (!operand.is_required()) text += fmt::format(" {}{}", operand.name, widest ? "=f32" : "");
  }
  if (op == "cross_entropy") text += " top_k label_smoothing";
  return text;
}

int SizeClass::in_flight_target() const {
  if (ranks(op)) return 0;
  return kBytesToFillTheBus * (min_cols > kLongestShortRow ? 2 : 1);
}

std::optional<double> SizeClass::traffic_target() const {
  if (strided || min_cols > kLongestRowReadOnce) return std::nullopt;
  return kTrafficTarget;
}

std::vector<SizeClass> list_size_classes(bool quick) {
  std::vector<SizeClass> all;
  const auto ops = rowjit::ir::all_ops();
  for (std::size_t number = 0; number < ops.size(); ++number) {
    if (ops[number]->is_keyed()) continue;  // See keyed_code.hpp.
    const std::string op(ops[number]->name);
    std::vector<SizeClass> classes;
    if (ranks(op)) {
      all.push_back({op});  // One Plan takes any length and strides.
      continue;
    }
    add_layout(op, false, classes);
    for (std::size_t i = 0, plain = is_softmax(op) ? classes.size() : 0; i < plain; ++i)
      classes.emplace_back(SizeClass(classes[i])).fused = true;
    if (is_softmax(op) || op.starts_with("group_norm") || op.starts_with("cross_entropy"))
      add_layout(op, true, classes);
    for (const SizeClass& size_class : classes) {
      if (!quick || is_in_quick_slice(size_class, number)) all.push_back(size_class);
    }
  }
  return all;
}

bool CodeRow::spills() const {
  return std::ranges::any_of(code | std::views::join, [](const MachineCode& each) {
    return each.spill_bytes > 0 || each.local_bytes > 0;
  });
}

bool CodeRow::lacks_wide_accesses() const {
  return std::ranges::any_of(code | std::views::join, [&](const MachineCode& each) {
    return 16 * each.accesses.wide_loads < each.batch_bytes - each.mask_bytes ||
           (source.op != "in_top_k" && each.accesses.wide_stores < each.slots);
  });
}

bool CodeRow::too_few_in_flight() const {
  return std::ranges::any_of(code | std::views::join, [&](const MachineCode& each) {
    return each.bytes_in_flight() < source.in_flight_target();
  });
}

bool CodeRow::too_much_traffic() const {
  const std::optional<double> target = source.traffic_target();
  return target &&
         std::ranges::any_of(traffic, [&](const Traffic& each) { return each.total() > *target; });
}

bool CodeRow::fails() const {
  const bool known = source.op.starts_with("cross_entropy") || source.op.starts_with("group_norm");
  return lacks_wide_accesses() || (spills() && !known);
}

std::vector<std::string> CodeRow::misses() const {
  std::vector<std::string> names;
  if (spills()) names.emplace_back("spills");
  if (lacks_wide_accesses()) names.emplace_back("128-bit");
  if (too_few_in_flight()) names.emplace_back("in flight");
  if (too_much_traffic()) names.emplace_back("traffic");
  return names;
}

CodeRow measure_code(const SizeClass& source) {
  CodeRow row = {source};
  for (std::size_t type = 0; type < kTableDTypes.size(); ++type) {
    for (std::size_t arch = 0; arch < kArchitectures.size(); ++arch) {
      row.code[arch][type] = inspect(source.descriptor(kTableDTypes[type]), kArchitectures[arch]);
    }
    const std::optional<workload::Op> op = plain_op(source.op);
    if (!op || source.fused) continue;
    row.traffic.push_back(
        count_traffic({.op = *op,
                       .cols = source.max_cols.value_or(2 * (source.min_cols - 1)),
                       .inner = source.strided ? kStridedRows : 1,
                       .dtype = kTableDTypes[type]}));
  }
  return row;
}

}  // namespace bench
