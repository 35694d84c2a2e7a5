// The NAME=VALUE words of `rowjit run`.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/ops/op.hpp"
#include "npy_header.hpp"

namespace rowjit::tools {

struct FileArgument {
  std::string name;
  std::string path;
  Contents contents = Contents::floats;  ///< What an input may hold.
  bool updated = false;                  ///< It is among the inputs and the outputs.
  bool per_key = false;                  ///< Only its first `count` rows are valid.

  [[nodiscard]] std::string label() const { return name + "=" + path; }
};

struct Request {
  std::vector<FileArgument> inputs;
  std::vector<FileArgument> outputs;
  std::map<std::string, std::variant<double, std::int64_t, std::string>> options;
  bool padded = false;  ///< Outputs for each distinct key keep the rows after `count`.
};

Request parse_request(const ir::Op& op, const std::vector<std::string>& arguments);

/// Every op with its inputs, outputs and options, for --help.
std::string describe_ops();

}  // namespace rowjit::tools
