#include "ir/text.hpp"

#include <cmath>

#include "ir/ops/list.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/catch.hpp"

namespace rowjit::test {
namespace {

constexpr std::string_view kHead =
    "rowjit-ir 1\nrow_axis row\ncolumn_axis col\ninput x f32 [row col]\noutput y f32 [row col]\n";

std::string fault_of(const std::string& text) {
  try {
    ir::parse(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "no fault";
}

std::string fault_of_body(std::string_view body) {
  return fault_of(std::string(kHead).append(body));
}

}  // namespace

TEST_CASE("The text of every op parses back to the same program") {
  for (const ir::Op* op : ir::all_ops()) {
    ir::Signature signature;
    for (std::size_t i = 0; i < op->parameters.size(); ++i) {
      const ir::Precision precision = op->parameters[i].precision;
      const bool is_integer = precision == ir::Precision::kKey ||
                              precision == ir::Precision::kLikeKeys ||
                              precision == ir::Precision::kIndex;
      signature[i] = is_integer ? DType::i64 : DType::bf16;
      if (precision == ir::Precision::kBoolean) signature[i] = DType::boolean;
    }
    for (int i = 0; i < std::ssize(op->options); ++i)
      signature.options.set(i, op->options[i].in_key ? 1 : 0);
    if (op->option_named("mean") >= 0) signature[op->parameter_named("weights")].reset();
    const ir::Program program = build_program(*op, signature);
    const ir::Program parsed = ir::parse(print(program));
    CAPTURE(op->name);
    CHECK(print(parsed) == print(program));
    CHECK(parsed.flush_subnormals == op->flush_subnormals);
    REQUIRE(parsed.size() == program.size());
    for (ir::NodeId id = 0; id < program.size(); ++id) {
      CHECK((parsed[id].args == program[id].args &&
             same_bits(parsed[id].number, program[id].number)));
      CHECK((parsed[id].opcode == program[id].opcode && parsed[id].varies == program[id].varies));
    }
  }
}

TEST_CASE("IR text may be typed by hand") {
  const ir::Program program = ir::parse(
      "\xef\xbb\xbf# Halves each row's sum\r\nrowjit-ir 1\r\n\r\nrow_axis r\r\ncolumn_axis c\r\n"
      "input x Float16 [ r c ]\r\noutput y f32 [r]\r\n%x = load x\r\n\t%total = sum [c] %x  # "
      "along\r\n"
      "%zero = constant -0\r\n%y = mul %total %zero\r\n%done = store y %y");
  REQUIRE(program.size() == 5);
  CHECK(program.operands[0].dtype == DType::f16);
  CHECK(program[1].varies == 1);
  CHECK(std::signbit(program[2].number));
}

TEST_CASE("A fault in IR text gives its line") {
  CHECK(fault_of("") == "ir: line 1: expected 'rowjit-ir', got no text");
  CHECK(fault_of("rowjit-ir 2") == "ir: line 1: expected version 1, got '2'");
  CHECK(fault_of_body("%0 = lod x") == "ir: line 6: expected an opcode, got 'lod'");
  CHECK(fault_of_body("%0 = load z") == "ir: line 6: expected an operand, got 'z'");
  CHECK(fault_of_body("%0 = load x x") == "ir: line 6: expected the end of the line, got 'x'");
  CHECK(fault_of_body("%0 = neg %0") == "ir: line 6: expected a value defined above, got '%0'");
  CHECK(fault_of_body("%0 = constant 1,5") == "ir: line 6: expected a number, got '1,5'");
  CHECK(fault_of_body("%0 = count [col") == "ir: line 6: expected ']', got the end of the line");
  CHECK(fault_of_body("%0 = load x\n%0 = neg %0") == "ir: line 7: %0 is defined twice");
  CHECK(fault_of_body("%0 = load x\n%1 = not %0") ==
        "ir: line 7: not: argument 1 must be a bool, got a float");
  CHECK(fault_of_body("input x f32 [row]") == "ir: two operands are named 'x'");
  CHECK(fault_of_body("%0 = load x") == "ir: expected one store to 'y', got 0");
}

}  // namespace rowjit::test
