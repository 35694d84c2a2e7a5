// A call of an op that groups keys. In its Checked, `rows` counts the keys, and `cols` is the width
// of their rows, or 1 if they have none.
#pragma once

#include "ir/keyed_binding.hpp"
#include "runtime/call.hpp"

namespace rowjit::runtime::keyed {

Checked check(const Call& call, Outputs outputs);
Dims expected_shape(const Call& call, const Checked& checked, ir::AxisSet axes);
/// The parameter with the keys.
int keys_of(const ir::Op& op);

ir::KeyedBinding bind(const Call& call, const Checked& checked);

}  // namespace rowjit::runtime::keyed
