// An op that runs in steps, with all that the runtime offers any other.
#include <rowjit/ir.hpp>
#include <rowjit/warm.hpp>

#include "tests/support/allocations.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/workspace.hpp"

namespace rowjit::test {
namespace {

/// y is each of the k largest of 2 * x, less the one at the target among them.
Program margins() {
  Builder op("margins");
  const auto [values, indices] = top_k(op.input("x") * 2, op.option("k", 2));
  op.output("y", values - pick(values, op.index("target")));
  op.output("where", indices);
  return op.build();
}

/// Its rows ascend, so the k largest are the last.
struct Margins {
  Margins(std::int64_t row_count, std::int64_t length, std::int64_t ranks)
      : rows(row_count), cols(length), k(ranks) {
    Values values(rows * cols);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i % cols);
    write(x.tensor(), values);
    write(target.tensor(), Values(rows, 1));
  }

  void check_results() const {
    Values margins, columns;
    for (std::int64_t i = 0; i < rows * k; ++i) {
      margins.push_back(static_cast<double>(2 - 2 * (i % k)));
      columns.push_back(static_cast<double>(cols - 1 - i % k));
    }
    REQUIRE(read(y.tensor()) == margins);
    if (args.tensors.contains("where")) REQUIRE(read(where.tensor()) == columns);
    write(y.tensor(), Values(rows * k, 9));
  }

  std::int64_t rows, cols, k;
  Array x{DType::f32, {rows, cols}}, target{DType::i32, {rows}};
  Array y{DType::f32, {rows, k}}, where{DType::i64, {rows, k}, {1, rows}};
  ProgramArgs args = {margins(),
                      {{"x", x.tensor()},
                       {"target", target.tensor()},
                       {"y", y.tensor()},
                       {"where", where.tensor()}},
                      {{"k", static_cast<double>(k)}}};
};

TEST_CASE("an op with steps can be prepared, and stays within its workspace", "[ranks]") {
  FOR_EACH_JIT_BACKEND(backend) {
    const Context context = backend.context();
    Margins call(21, 40, 3);
    const Workspace workspace(workspace_bytes(call.args, {.context = &context}));
    const auto prepared = prepare(call.args, {.context = &context, .workspace = workspace.bytes()});
    const Stats before = context.stats();
    prepared();
    call.check_results();
    CHECK(allocations_outside_driver([&] { prepared(); }) == 0);
    const Margins fewer_rows(2, 40, 3);
    prepared(fewer_rows.args);
    fewer_rows.check_results();
    CHECK(context.stats().hits + context.stats().misses == before.hits + before.misses);
    const Margins fewer_ranks(21, 40, 2);
    prepared(fewer_ranks.args);
    fewer_ranks.check_results();
    REQUIRE(workspace.surroundings_intact());
    const Exec too_small = {.context = &context, .workspace = workspace.bytes().first(100)};
    CHECK(refusal_of([&] { run(call.args, too_small); }).starts_with("margins: workspace: "));

    call.args.tensors.erase("where");
    run(call.args, {.context = &context});
    call.check_results();
  }
}

TEST_CASE("a step's bad data is the error of the whole call", "[ranks]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Margins call(4, 40, 3);
    write(call.target.tensor(), Values{0, 1, 3, 2});
    const auto launch = [&] { run(call.args, {.context = &context}); };
    if (backend.on_gpu()) launch();
    const std::string message = refusal_of([&] { backend.on_gpu() ? check(nullptr) : launch(); });
    CHECK(message.starts_with("margins: target: expected a position in a row of length 3, got 3"));
  }
}

TEST_CASE("a column's number is stored, and compared with a number", "[ranks]") {
  Builder op("columns");
  const Value x = op.input("x"), column = column_index(x);
  op.output("column", column);
  op.output("y", select(column < 2.5, x, column));
  const Program program = op.build();
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Array data(DType::f32, {2, 5}), y(DType::f32, {2, 5}), columns(DType::i64, {5}, {2});
    write(data.tensor(), Values(10, 9));
    rowjit::run({program, {{"x", data.tensor()}, {"y", y.tensor()}, {"column", columns.tensor()}}},
                {.context = &context});
    CHECK(read(columns.tensor()) == Values{0, 1, 2, 3, 4});
    CHECK(read(y.tensor()) == Values{9, 9, 9, 3, 4, 9, 9, 9, 3, 4});
  }
}

TEST_CASE("a batch of rows bounds the workspace on the CPU", "[ranks]") {
  Builder op("largest");
  op.output("y", top_k(op.input("x") * 2, 2).values);
  const Program program = op.build();
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const auto bytes = [&](std::int64_t rows) {
      const Array x(DType::f32, {rows, 64}), y(DType::f32, {rows, 2});
      return workspace_bytes(ProgramArgs{program, {{"x", x.tensor()}, {"y", y.tensor()}}},
                             {.context = &context});
    };
    CHECK(bytes(100000) == bytes(10000));
    CHECK(bytes(10000) < 1 << 20);
  }
}

TEST_CASE("a manifest that names an op with steps warms them for every k", "[ranks]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const Context warming = backend.context();
    warm({.text = "define @margins\n" + margins().text() + "end\n@margins cols=40 target=i32\n",
          .targets = {backend.name()},
          .dir = folder / "store"},
         {.context = &warming});
    const Context context =
        backend.context({.jit = Jit::cache_only, .cache_dir = folder / "store"});
    for (const std::int64_t k : {2, 7, 40}) {
      const Margins call(5, 40, k);
      run(call.args, {.context = &context});
      call.check_results();
    }
  }
}

}  // namespace
}  // namespace rowjit::test
