// Running out of memory, and not running out of it.
#include <malloc.h>

#include <fstream>
#include <iterator>

#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

std::int64_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

std::int64_t resident_pages() {
  malloc_trim(0);  // Or a leak could hide in what earlier tests have freed.
  std::int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident;
}

TEST_CASE("memory and mappings level off over 70000 compiles", "[large]") {
  const Context context({.cache_capacity = 64, .num_threads = 1});
  if (context.isa() == Isa::portable) {
    WARN("Skipping a test that needs generated code");
    return;
  }
  Builder twice("twice");
  twice.output("y", 2 * twice.input("x"));
  ProgramArgs args = {twice.build()};
  std::vector<float> row(70'000, 1);
  std::int64_t mappings = 0, pages = 0;
  for (std::int64_t cols = 1; cols <= 70'000; ++cols) {
    args.tensors["x"] = args.tensors["y"] = Tensor(row.data(), {cols});
    const auto prepared = prepare(args, {&context});
    if (cols % 10'000 == 0) prepared();
    if (cols == 10'000) mappings = count_mappings(), pages = resident_pages();
  }
  CHECK(row.front() == 128);
  CHECK(context.stats().compiles == 70'000);
  CHECK(context.stats().entries == 64);
  CHECK(count_mappings() < mappings + 100);
  CHECK(resident_pages() < pages + 1000);
}

TEST_CASE("an allocation that fails while a kernel is made is an error that passes", "[runtime]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const Problem problem("layer_norm_backward", {9, 100});
    const Results expected = solve(problem, backend.context());
    const Operands operands(problem), other(Problem("softmax", {1, 3}));
    const Context warming = backend.context();
    warm({.text = "layer_norm_backward cols=100 weight dweight dbias",
          .targets = {backend.name()},
          .dir = folder / "store"},
         {&warming});
    for (const char* const store : {"store", "none"}) {
      std::uint64_t failures = 0;
      for (std::uint64_t nth = 1;; nth += 1 + nth / 100) {
        const Context context = backend.context({.cache_capacity = 1, .cache_dir = folder / store});
        run(other.call(), {&context});
        std::optional<ErrorCode> code;
        fail_allocation(nth);
        try {
          run(operands.call(), {&context});
        } catch (const Error& error) {
          code = error.code();
        }
        if (fail_allocation(0)) break;
        CAPTURE(store, nth);
        failures += code.has_value();
        REQUIRE(code.value_or(ErrorCode::out_of_memory) == ErrorCode::out_of_memory);
        run(operands.call(), {&context});
        REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
        REQUIRE(context.stats().entries == 1);
      }
      CHECK(failures > 20);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
