#include "tests/support/check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/kernels/backend.hpp"

namespace rowjit::test {
namespace {

using Comparison = std::function<std::string(const Results&)>;

std::string describe(const Problem& problem, const Operands& operands, const Context& context) {
  const std::array kernels = {"automatic", "exact", "class"};
  return fmt::format("{}\n{}{} kernels, {} threads", problem.describe(), operands.describe(),
                     kernels.at(static_cast<std::size_t>(context.config().specialize)),
                     context.config().num_threads);
}

bool interprets(const Context& context) {
  return !is_gpu(current_device()) && context.isa() == Isa::portable;
}

/// Only the stand-in counts them.
std::optional<std::int64_t> gpu_launches() {
  if (!is_gpu(current_device()) || stand_in_control() == nullptr) return {};
  return stand_in_counts().launches;
}

Results solve_and_compare(const Problem& problem, const Context& context,
                          const Placement& placement, const Comparison& compare) {
  const Operands operands(problem, placement);
  INFO(describe(problem, operands, context));
  const std::uint64_t interpreted_before = context.stats().interpreted_calls;
  const std::optional<std::int64_t> launches_before = gpu_launches();
  const Exec exec = {.context = &context};
  REQUIRE_NOTHROW(is_plain(problem) ? run(operands.call(), exec)
                                    : run_and_wait(operands.call(), exec));

  if (problem.rows() > 0 && problem.cols() > 0) {
    const bool interpreted = interprets(context);
    REQUIRE(context.stats().interpreted_calls - interpreted_before == (interpreted ? 1 : 0));
    if (!interpreted) REQUIRE(kernels_made(context) > 0);
    if (launches_before) REQUIRE(*gpu_launches() > *launches_before);
  }
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  Results results = operands.results();
  if (compare) REQUIRE_NO_DIFFERENCE(compare(results));
  return results;
}

void check_words(const Problem& problem, const std::string& message,
                 const std::vector<std::string>& words) {
  INFO(problem.describe() << '\n' << message);
  CHECK(message.starts_with(std::string(problem.op()) + ": "));
  for (const std::string& word : words) {
    INFO(word);
    CHECK(contains(message, word));
  }
}

}  // namespace

void run_and_wait(const Call& call, const Exec& exec) {
  run(call, exec);
  if (is_gpu(call.tensors.begin()->second.device())) rowjit::check(exec.stream);
}

Results solve(const Problem& problem, const Context& context, const Placement& placement) {
  return solve_and_compare(problem, context, placement, nullptr);
}

Results solve_and_check(const Problem& problem, const Context& context,
                        const Placement& placement) {
  return solve_and_compare(problem, context, placement, [&](const Results& results) {
    return compare_with_formula(problem, results);
  });
}

void check_results(const Problem& problem, const Operands& operands) {
  INFO(problem.describe() << '\n' << operands.describe());
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
}

Results check_same_bits(const Problem& problem, const Results& expected, const Context& context,
                        const Placement& placement) {
  Results results = solve_and_compare(problem, context, placement, [&](const Results& actual) {
    return actual.strided_order == expected.strided_order ? compare_bits(actual, expected)
                                                          : compare_with_formula(problem, actual);
  });
  if (results.strided_order != expected.strided_order)
    check_same_bits(problem, results, context, placement.misaligned());
  return results;
}

void check_slice(const Problem& problem, const Results& whole, const Context& context,
                 std::int64_t first, std::int64_t count) {
  for (const auto& [name, part] : solve_and_check(problem.slice(first, count), context)) {
    if (problem.at(name).span > Span::row) continue;
    INFO(problem.describe() << '\n' << count << " rows of " << name << " from " << first);
    const auto start = whole[name].begin() + (first * std::ssize(part) / count);
    REQUIRE_NO_DIFFERENCE(compare_bits(part, Values(start, start + std::ssize(part))));
  }
}

Results solve_every_way(const Problem& problem, const Backend& backend,
                        const std::function<void(const Results&)>& inspect) {
  const Context context = backend.context();
  Results results = solve_and_check(problem, context);
  if (inspect) inspect(results);
  check_same_bits(problem, results, context, Placement().misaligned().overwriting());
  const bool plain = is_plain(problem);
  if (backend.on_gpu() && !plain) return results;

  // On the emulator the ways take turns, by a number that the problem alone decides.
  std::int64_t turn =
      Random(problem.rows() + (problem.cols() << 20) + (problem.op().size() << 48)).below(3);
  const auto is_tried = [&] { return !backend.emulated || plain || in_sample(turn++, 3); };
  // Many hard cases have three columns of f32, and share a GPU's exact and general kernels.
  const bool has_kernels =
      !backend.on_gpu() ||
      (problem.cols() == 3 && problem.dtype(outputs_of(problem.op()).front()) == DType::f32);
  if (has_kernels && is_tried())
    check_same_bits(problem, results, context,
                    {.order = Order::scattered, .in_place = plain ? 0 : 2});
  if (has_kernels && backend.compiles() && is_tried()) {
    const Placement gapped = {.order = Order::gapped, .in_place = 3, .edge = Edge::start};
    check_same_bits(problem, results, backend.context(Specialize::always),
                    plain ? Placement{.edge = Edge::start} : gapped);
  }
  const Order across = problem.shape().size() == 2 ? Order::transposed : Order::channels_last;
  if (is_tried() || problem.table().reduces == ir::Reduces::kByGroup) {
    const Results others =
        check_same_bits(problem, results, context, {.order = across, .in_place = plain ? 1 : 0});
    if (inspect && others.strided_order) inspect(others);
  }
  // A GPU has one path for aligned rows, and another for the rest.
  if (backend.on_gpu()) check_same_bits(problem, results, context, {.in_place = 1});
  return results;
}

void check_values(const Problem& problem, const Backend& backend,
                  const std::vector<Expected>& expected) {
  solve_every_way(problem, backend, [&](const Results& results) {
    for (const auto& [name, values, tolerance] : expected) {
      INFO(problem.describe() << '\n' << name);
      REQUIRE_NO_DIFFERENCE(compare_near(results[name], values, tolerance));
    }
  });
}

void check_with_null_pointers(const Problem& problem, const Context& context) {
  INFO(problem.describe());
  const Operands operands(problem);
  Call call = operands.call();
  for (auto& [name, tensor] : call.tensors) {
    if (element_count(tensor.shape()) == 0)
      tensor = Tensor(nullptr, tensor.dtype(), tensor.shape(), {}, tensor.device());
  }
  REQUIRE_NOTHROW(run_and_wait(call, {.context = &context}));
  check_results(problem, operands);
}

std::string error_of(const std::function<void()>& action, ErrorCode code) {
  try {
    action();
  } catch (const Error& error) {
    INFO(error.what());
    REQUIRE(error.code() == code);
    return error.what();
  }
  FAIL("no error was raised");
  return {};
}

void check_refused(const Problem& problem, const std::vector<std::string>& words) {
  INFO(problem.describe());
  const Context context = Backend().context();
  const Operands operands(problem);
  const std::string message = error_of([&] { run(operands.call(), {.context = &context}); });
  check_words(problem, message, words);
  CHECK(error_of([&] { PreparedOp(operands.call(), {.context = &context}); }) == message);
  CHECK(operands.unwritten());
}

std::string data_error_of(const Problem& problem, const Context& context,
                          const Placement& placement) {
  const bool on_gpu = is_gpu(current_device());
  const Operands operands(problem, placement);
  INFO(describe(problem, operands, context));
  std::vector<Operand> outputs = problem.operands;
  std::erase_if(outputs, [&](const Operand& own) {
    return !own.is_output || operands.replaces_input(own.name);
  });
  for (const Operand& output : outputs)
    write(operands[output.name], Values(element_count(output.shape), 1));

  const auto call = [&] { run(operands.call(), {.context = &context}); };
  if (on_gpu) REQUIRE_NOTHROW(call());
  std::string message =
      error_of([&] { on_gpu ? rowjit::check() : call(); }, ErrorCode::invalid_data);
  if (on_gpu) REQUIRE_NOTHROW(rowjit::check());
  REQUIRE_NO_DIFFERENCE(operands.damage(problem, true));
  for (const Operand& output : outputs) {
    const bool floats = is_float(output.dtype);
    if (problem.is_keyed() ? !floats && (!on_gpu || output.span != Span::call) : !on_gpu) continue;
    INFO(output.name);
    const Values expected(element_count(output.shape), !on_gpu ? 1 : (floats ? kNan : 0));
    REQUIRE_NO_DIFFERENCE(compare_bits(read(operands[output.name]), expected));
  }
  return message;
}

void check_bad_data(const Problem& problem, const Context& context,
                    const std::vector<std::string>& words, Order order) {
  for (const int in_place : {1, 0})
    check_words(problem, data_error_of(problem, context, {order, in_place}), words);
}

}  // namespace rowjit::test
