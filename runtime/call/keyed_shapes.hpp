// A call of an op that groups keys. In its Checked, `rows` counts the keys, and `cols` is the width
// of their rows, or 1 if they have none.
#pragma once

#include "ir/interpret/keyed_binding.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime::keyed {

// As in runtime/call/shapes.hpp. If the call gives neither a table nor its size, `entries` is -1.
void find_space(const Call& call, Checked& checked);
Dims expected_shape(const Call& call, const Checked& checked, int index);
void check_shape(const Call& call, const Checked& checked, int index);

ir::KeyedBinding bind(const Call& call, const Checked& checked);

}  // namespace rowjit::runtime::keyed
