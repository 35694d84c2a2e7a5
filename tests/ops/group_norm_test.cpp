// The shapes, groups and layouts of group norm.
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using enum DType;

struct Image {
  Dims shape;
  std::int64_t groups;
};

TEST_CASE("group norm is right for any rank, groups and strides", "[ops][variants]") {
  // Channels and pixels on either side of a vector, instance norm, and groups of one element.
  const std::vector<Image> images = {
      {{19, 12}, 3},       {{3, 6}, 6},          {{2, 6, 1}, 2},
      {{1, 1, 33}, 1},     {{3, 8, 5}, 4},       {{2, 19, 7, 9}, 19},
      {{2, 32, 4, 4}, 2},  {{3, 70, 3, 11}, 7},  {{1, 34, 17}, 2},
      {{2, 64, 8, 8}, 32}, {{67, 4, 3}, 2},      {{2, 6, 33, 35}, 2},
      {{1, 160, 65}, 2},   {{2, 4, 3, 2, 5}, 1}, {{2, 6, 2, 1, 3, 2, 2, 2}, 3},
      {{2, 4, 0}, 2},      {{0, 4, 3}, 2}};
  FOR_EACH_CPU_BACKEND(backend) {
    std::size_t turn = 0;
    for (const auto& [shape, groups] : images) {
      if (backend.emulated && element_count(shape) > 2000) continue;
      const DType dtype = turn % 4 != 0 ? kNarrowDTypes[turn % 3] : f64;
      for (const char* op : {"group_norm", "group_norm_backward"}) {
        Problem problem(op, shape, dtype, {{"groups", groups}});
        if (turn % 5 == 3) problem.drop("weight");
        if (turn % 5 == 4) problem.drop({"bias", "dbias"});
        const Results results = solve_every_way(problem, backend);
        check_same_bits(problem, results, backend.context(), {.order = Order::transposed});
        check_same_bits(problem, results, backend.context(Specialize::always),
                        {.order = Order::channels_last, .in_place = 1, .edge = Edge::start});
        // The input is channels-last, and the others are not.
        check_same_bits(problem, results, backend.context(),
                        {.strides = {{"x", strides_of(shape, Order::channels_last)}}});
      }
      ++turn;
    }
  }
}

TEST_CASE("group norm is right on a GPU", "[ops][variants]") {
  ON_THE_GPU(backend) {
    for (const char* op : {"group_norm", "group_norm_backward"}) {
      const auto check = [&](const Image& image, DType dtype, Order order) {
        const Problem problem(op, image.shape, dtype, {{"groups", image.groups}});
        const Results results = solve_and_check(problem, backend.context(), {order});
        check_same_bits(problem, results, backend.context(),
                        Placement{order}.misaligned().overwriting());
      };
      check({{33, 6, 3}, 3}, f32, Order::dense);
      check({{33, 6}, 2}, f32, Order::dense);
      check({{2, 4, 0}, 2}, f32, Order::dense);
      for (const Order order : {Order::dense, Order::channels_last}) {
        check({{3, 24, 9, 31}, 4}, bf16, order);
        check({{2, 32, 16, 16}, 4}, bf16, order);
        check({{2, 3, 1500}, 3}, bf16, order);
      }
    }
  }
}

TEST_CASE("threads do not change the bits of group norm", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const char* op : {"group_norm", "group_norm_backward"}) {
      const Image image =
          backend.isa == Isa::avx2 ? Image{{1, 6, 210, 211}, 1} : Image{{5, 96, 24, 23}, 8};
      const Problem problem(op, image.shape, f32, {{"groups", image.groups}});
      for (const Order order : {Order::dense, Order::channels_last}) {
        check_same_bits(problem, solve_and_check(problem, backend.context(), {order}),
                        backend.context(Specialize::never, 3), {.order = order, .in_place = 1});
      }
    }
  }
}

TEST_CASE("group norm refuses bad groups", "[ops][variants]") {
  for (const char* op : {"group_norm", "group_norm_backward"}) {
    Problem problem(op, {2, 6, 5}, f32, {{"groups", 3}});
    for (const std::int64_t groups : {0, -3, 4, 12}) {
      problem.options["groups"] = groups;
      check_refused(problem, {"groups", std::to_string(groups)});
    }
    problem.options.erase("groups");
    check_refused(problem, {"groups"});
    problem.options["groups"] = 2;
    check_refused(problem, {"mean", "[2, 2]", "[2, 3]"});
    problem.options["groups"] = 3;
    for (const char* name : {"x", "y", "dy", "dx"}) {
      if (problem.has(name)) problem.reshape(name, {6});
    }
    check_refused(problem, {"x"});
  }
}

}  // namespace
}  // namespace rowjit::test
