// Finds ops, parameters and words by the names that users type, and helps with those that are
// wrong.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ops/list.hpp"

namespace rowjit::runtime {

/// "a, b, c"
std::string listed(std::span<const std::string_view> names);
/// "; did you mean 'softmax'?", or nothing if no name is near.
std::string suggestion(std::string_view word, std::span<const std::string_view> names);

/// These throw an Error that lists the names there are. `@PATH` is a user's op in a file.
const ir::Op& find_op(std::string_view name);
int find_parameter(const ir::Op& op, std::string_view name);
/// The number of a word of a choice. It ignores case, and takes 1 and 0 for true and false.
int find_word(const ir::Op& op, const ir::Option& choice, std::string_view word);

/// For a name that no parameter has. `others` are further words that may have been meant.
[[noreturn]] void refuse_name(const ir::Op& op, std::string_view name,
                              std::vector<std::string_view> others);

}  // namespace rowjit::runtime
