#include "jit/cpu/size_class.hpp"

#include "tests/support/catch.hpp"

namespace rowjit::test {

TEST_CASE("A few size classes cover every length, each with one order") {
  using jit::Layout;
  for (const Isa isa : {Isa::avx2, Isa::avx512}) {
    for (const Layout layout : {Layout::contiguous, Layout::strided, Layout::split}) {
      int classes = 0;
      for (jit::SizeClass size_class = {0, 0}; size_class.max != jit::kAnyLength && classes < 100;
           ++classes) {
        const std::int64_t first = size_class.max + 1;
        size_class = jit::cpu::size_class(isa, layout, first);
        CAPTURE(first);
        CHECK(size_class.min == first);
        CHECK(jit::cpu::size_class(isa, layout, size_class.max) == size_class);
        const jit::cpu::Order whole = jit::cpu::order_of(isa, size_class),
                              exact = jit::cpu::order_of(isa, {first, first});
        CHECK((whole.head == exact.head && whole.blocked == exact.blocked &&
               whole.compensated == exact.compensated));
        CHECK(whole.head <= first);
      }
      CHECK(classes <= 24);
    }
  }
}

}  // namespace rowjit::test
