// Programs with a group: their text, their faults, and formulas that the compiler has never seen.
#include <algorithm>

#include "ir/text.hpp"
#include "jit/lower.hpp"
#include "runtime/call/by_name.hpp"
#include "runtime/kernels/descriptor.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a descriptor of an op with keys prints as it parses", "[keyed]") {
  for (const std::string text :
       {"unique dtype=i64", "unique dtype=i32 key_bound sorted inverse",
        "unique dtype=i64 values=none count", "segment_sum dtype=f16 cols=32 ids=i32 sums=f32",
        "dedup_sum dtype=bf16 cols=9..16 layout=general key_bound padding_idx sums=none count",
        "sparse_sgd dtype=f32 cols=7 grads=bf16 lr=f64", "sparse_adagrad dtype=f16 cols=64",
        "sparse_adam dtype=f32 cols=128 keys=i32 step=i64 padding_idx"}) {
    CHECK(print(runtime::parse_descriptor(text)) == text);
  }
  for (const auto& [text, fault] : std::initializer_list<std::pair<const char*, const char*>>{
           {"unique cols=8", "unique: cols: expected none"},
           {"unique dtype=f32", "unique: keys: expected an integer dtype"},
           {"unique key_bound=100", "unique: key_bound: expected its name alone"},
           {"sparse_sgd", "sparse_sgd: cols: expected the row length"},
           {"sparse_sgd cols=8 lr=0.1", "sparse_sgd: lr: expected no option"},
           {"sparse_adam cols=8 m=f16", "sparse_adam: m: expected dtype f32"},
           {"softmax cols=8 dtype=i32", "softmax: x: expected dtype"}}) {
    const char* const wrong = text;
    const std::string message = error_of([&] { runtime::parse_descriptor(wrong); });
    CAPTURE(message);
    CHECK(contains(message, fault));
  }
}

/// IR text from lines that end in semicolons, in which GROUP makes the usual group, %g.
std::string program_text(const std::string& outputs, const std::string& body) {
  std::string text =
      "rowjit-ir 1;row_axis row;column_axis col;row_axis key;row_axis entry;input keys i64 [row];"
      "input other i64 [row];input x f32 [row col];input w f32 [col entry];input s f32 [];" +
      outputs + ";%keys = load_int keys;%x = load x;%zero = integer 0;" +
      "%keep = int_less %zero %keys;" + body;
  if (const std::size_t at = text.find("GROUP"); at != std::string::npos) {
    text.replace(at, 5,
                 "%g = group [key] %keys %keep %zero;%key = key %g;%sum = segment_sum %g %x");
  }
  std::ranges::replace(text, ';', '\n');
  return text;
}

struct Faulty {
  const char* outputs;
  const char* body;
  const char* fault;
};

constexpr const char* kSums = "output y f32 [col key]";
constexpr const char* kTable = "output y f32 [col entry]";
constexpr const char* kIndices = "output y i64 [key]";

TEST_CASE("the verifier names what is wrong around a group", "[keyed]") {
  const ir::Program sound = ir::parse(program_text(kSums, "GROUP;%0 = store y %sum"));
  CHECK(print(ir::parse(print(sound))) == print(sound));
  for (const Faulty& test : std::initializer_list<Faulty>{
           {kSums, "%0 = store y %x", "varies over an axis that 'y' lacks"},
           {"", "", "it needs a group in the program"},
           {"", "GROUP;%0 = sorted_group [key] %keys %keep %zero", "at most one group"},
           {"", "%0 = group [entry] %keys %keep %zero", "to name the third"},
           {"", "%0 = group [key] %zero %keep %zero", "a key for each position, and one bound"},
           {"", "%0 = group [key] %keys %keep %keys", "a key for each position, and one bound"},
           {"", "%0 = group [key] %x %keep %zero", "argument 1 must be an integer, got a float"},
           {"", "GROUP;%0 = members %keys", "argument 1 must be groups, got an integer"},
           {"", "GROUP;%0 = sum [key] %sum", "a reduction along the row of each key"},
           {"", "GROUP;%0 = max [col] %x", "a reduction along the row of each key"},
           {"", "GROUP;%0 = index [row]", "it cannot be in a program with a group"},
           {"output y f32 [entry]", "GROUP;%0 = scatter y %key %sum",
            "an axis that the operand lacks"},
           {"", "GROUP;%0 = add %sum %x", "both the positions and the groups"},
           {"", "GROUP;%0 = segment_sum %g %sum", "a value of the positions and columns"},
           {"", "GROUP;%0 = gather s %key", "an operand of the entries"},
           {"", "GROUP;%0 = first %g;%1 = gather w %0", "a group's key as the index"},
           {"", "GROUP;%0 = scatter w %key %sum", "'w' is an input"},
           {"", "GROUP;%0 = load w", "entries are reached only through an index"},
           {"", "GROUP;%0 = load keys", "'keys' has dtype i64"},
           {"", "GROUP;%0 = load_int x", "'x' has dtype f32"},
           {"", "GROUP;%0 = integer 0.5", "expected a whole number"},
           {"", "GROUP;%0 = require keys %keep %zero", "ahead of the group"},
           {kIndices, "GROUP;%0 = store_int y %key %key", "expected one padding"},
           {kTable, "GROUP;%0 = clear y", "expected one store to 'y', got 0"}}) {
    const std::string message = error_of([&] { ir::parse(program_text(test.outputs, test.body)); },
                                         ErrorCode::invalid_program);
    CAPTURE(test.body, message);
    CHECK(contains(message, test.fault));
  }
}

TEST_CASE("the verifier and the compiler name what is wrong around bags", "[keyed][bags]") {
  const auto parse = [](const std::string& body) {
    return ir::parse(
        program_text("row_axis bag;input at i32 [bag];input b f32 [col bag];input f f32 [row];"
                     "output y f32 [col key]",
                     "%b = load b;%f = load f;%bags = bags at;%row = of_bag %bags %b;" + body +
                         ";GROUP;%s = segment_sum %g %term;%done = store y %s"));
  };
  CHECK(jit::lower(parse("%term = mul %f %row")).find<jit::SegmentStage>()->has_factor());
  for (const auto& [body, fault] : std::initializer_list<std::pair<std::string, const char*>>{
           {"%0 = mul %f %b;%term = neg %row", "both the bags and other rows"},
           {"%term = of_bag %bags %x", "a value of the bags and columns"},
           {"%0 = less %b %b;%1 = count_in_bag %bags %0;%term = neg %row",
            "a condition on the positions"},
           {"%0 = bags b;%term = neg %row", "'b' has dtype f32"},
           {"%0 = bags other;%term = neg %row", "at most one set of bags"}}) {
    const std::string& text = body;
    CHECK(contains(error_of([&] { parse(text); }, ErrorCode::invalid_program), fault));
  }
  for (const std::string body :
       {"%term = mul %f %x", "%term = mul %row %row", "%0 = neg %f;%term = mul %0 %row",
        "%0 = not %keep;%1 = count_in_bag %bags %0;%2 = constant 1;%3 = div %2 %1;"
        "%4 = of_bag %bags %3;%term = mul %row %4"}) {
    CHECK(contains(error_of([&] { jit::lower(parse(body)); }, ErrorCode::unsupported),
                   "anything but an input's rows"));
  }
}

TEST_CASE("the compiler refuses by name what it cannot do with a group", "[keyed]") {
  for (const Faulty& test : std::initializer_list<Faulty>{
           {kSums, "GROUP;%0 = mul %x %x;%1 = segment_sum %g %0;%2 = store y %1",
            "anything but an input's rows"},
           {kTable, "GROUP;%0 = gather w %key;%1 = scatter y %key %0", "need no segment_sum"},
           {kSums, "GROUP;%0 = gather w %key;%1 = add %0 %sum;%2 = store y %1",
            "a store for each group beside indexed access"},
           {kTable, "GROUP;%0 = clear y;%1 = gather y %key;%2 = add %1 %sum;%3 = scatter y %key %2",
            "a table that is not read"},
           {"output y i32 [key]", "GROUP;%0 = members %g;%1 = store_int y %0 %zero",
            "not the one store of a part of the group"},
           {kSums,
            "%0 = load_int other;%1 = int_less %0 %keys;%2 = require keys %1 %zero;GROUP;"
            "%3 = store y %sum",
            "the same integer for all keys"},
           {kSums, "%0 = require other %keep %zero;GROUP;%1 = store y %sum", "beside the keys"},
           {kSums,
            "%0 = require keys %keep %zero;%1 = not %keep;%2 = require keys %1 %zero;GROUP;"
            "%3 = store y %sum",
            "more than one requirement"}}) {
    CAPTURE(test.body);
    const ir::Program program = ir::parse(program_text(test.outputs, test.body));
    const std::string message = error_of([&] { jit::lower(program); }, ErrorCode::unsupported);
    CAPTURE(message);
    CHECK(contains(message, test.fault));
  }
}

using ir::Precision;
using ir::Use;
using ir::Value;

constexpr ir::AxisSet kOfTable = ir::kPerEntry | ir::kPerColumn;
constexpr auto kParameters = std::to_array<ir::Parameter>({
    {"table", Use::kUpdate, kOfTable, Precision::kAny},
    {"decay", Use::kInput, kOfTable, Precision::kAny},
    {"keys", Use::kInput, ir::kPerRow, Precision::kKey},
    {"rows", Use::kInput, ir::kPerElement, Precision::kAny},
    {"order", Use::kOutput, ir::kPerKey, Precision::kLikeKeys},
    {"counts", Use::kOutput, ir::kPerKey, Precision::kIndex},
    {"inverse", Use::kOutput, ir::kPerRow, Precision::kIndex},
});
constexpr std::array kOptions = {ir::Option{"k", 0.25, 0},
                                 ir::Option{.name = "least", .kind = ir::OptionKind::kInteger}};

// Unlike any op it sorts keys that have rows, keeps some that the table lacks, only reads one of
// its tables, and has paddings of its own.
void signed_step(ir::Formula& op) {
  const Value keys = op.input("keys");
  const ir::Groups groups = group(keys, (keys >= op.integer("least")) | (keys == -2), 0, true);
  const Value g = segment_sum(groups, op.input("rows")), k = op.option("k");
  const Value decayed = op.gather("table", groups.key) * op.gather("decay", groups.key);
  op.scatter("table", groups.key, decayed - select(g < 0, -k, maximum(abs(g), k * k)));
  op.output("order", groups.key, 77);
  op.output("counts", groups.members, op.integer("least"));
  op.output("inverse", groups.inverse, -1);
}

constexpr ir::Op kSignedStep = {"signed_step",       kParameters, kOptions, 0,
                                ir::Reduces::kByKey, signed_step};

TEST_CASE("a formula with keys that the compiler has never seen runs on every back end",
          "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const std::int64_t width : {1, 19, 300}) {
    const Context context = backend.context();
    // Each row is one number repeated, and all of them are exact.
    const auto rows_of = [&](const Values& numbers) {
      Values all;
      for (const double number : numbers) all.insert(all.end(), width, number);
      return all;
    };
    const Array table(DType::f32, {4, width}), decay(DType::bf16, {4, width});
    const Array keys(DType::i32, {8}), rows(DType::f16, {8, width});
    const Array order(DType::i32, {8}), counts(DType::i64, {8}), inverse(DType::i64, {8});
    write(table.tensor(), rows_of({1, 2, 4, 8}));
    write(decay.tensor(), rows_of({3, 0.5, 0.25, 2}));
    write_integers(keys.tensor(), {3, 4, 0, 1, -2, 3, 2, -1});
    write(rows.tensor(), rows_of({1, 9, 9, -3, 9, 2, 0, 9}));
    runtime::Call call = runtime::usual_call(kSignedStep);
    call.tensors = {&table.tensor(), &decay.tensor(),  &keys.tensor(),   &rows.tensor(),
                    &order.tensor(), &counts.tensor(), &inverse.tensor()};
    set_number(call, "k", 0.5);
    set_integer(call, "least", 1);
    runtime::run(call, {.context = &context});
    CHECK(read(table.tensor()) == rows_of({1, 1.5, 0.75, 13}));
    CHECK(read_integers(order.tensor()) == Integers{-2, 1, 2, 3, 4, 77, 77, 77});
    CHECK(read_integers(counts.tensor()) == Integers{1, 1, 1, 2, 1, 1, 1, 1});
    CHECK(read_integers(inverse.tensor()) == Integers{3, 4, -1, 1, 0, 3, 2, -1});
    CHECK(table.gaps_intact());
    CHECK((context.stats().interpreted_calls == 0) == backend.compiles());
  }
}

}  // namespace
}  // namespace rowjit::test
