// A call of an op that groups keys. In its Checked, `rows` counts the keys, and `cols` is the width
// of their rows, or 1 if they have none.
#pragma once

#include "ir/keyed_binding.hpp"
#include "runtime/call.hpp"

namespace rowjit::runtime::keyed {

/// What stands for a parameter that is given by value, or left out.
const Tensor* by_value(bool given);

Checked check(const Call& call, Outputs outputs);
Dims expected_shape(const Call& call, const Checked& checked, ir::AxisSet axes);
/// The parameter with the keys.
int keys_of(const ir::Op& op);

ir::KeyedBinding bind(const Call& call, const Checked& checked);

/// The parameter behind an operand of the call's Program.
int parameter_of(const Call& call, int operand);
/// Throws ErrorCode::invalid_data. Here `fault.operand` is a parameter of the op.
[[noreturn]] void refuse_data(const ir::Op& op, const ir::DataFault& fault);

}  // namespace rowjit::runtime::keyed
