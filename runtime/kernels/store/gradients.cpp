#include "runtime/kernels/store/gradients.hpp"

#include <algorithm>
#include <map>
#include <rowjit/ir.hpp>
#include <set>

#include "ir/user/grad.hpp"
#include "runtime/api/program.hpp"

namespace rowjit::runtime {
namespace {

using SharedOp = std::shared_ptr<const ir::Op>;

/// What `grad` makes of `forward` if it is to have the tensors of `backward`. Null if it cannot.
SharedOp derive_like(const ir::Op& forward, const ir::Op& backward) {
  ir::Names of, wrt, saved;
  for (const ir::Parameter& parameter : forward.parameters) {
    const std::string name(parameter.name);
    if (backward.parameter_named("d" + name) >= 0)
      (parameter.is_written() ? of : wrt).push_back(name);
    if (parameter.is_written() && backward.parameter_named(name) >= 0) saved.push_back(name);
  }
  try {
    SharedOp derived =
        hold(op_of(make_program(ir::grad(forward.user->definition, of, wrt, saved))));
    const auto form = [](const ir::Parameter& parameter) {
      return std::tuple(parameter.name, parameter.axes, parameter.precision);
    };
    return std::ranges::equal(derived->parameters, backward.parameters, {}, form, form) ? derived
                                                                                        : nullptr;
  } catch (const Error&) {
    return nullptr;  // Another op of the same name.
  }
}

/// The ops that may take the place of `backward`. None if it is derived just so today.
std::set<SharedOp> derive_again(const ir::Op& backward, const std::set<SharedOp>& forwards) {
  std::set<SharedOp> found;
  for (const SharedOp& forward : forwards) {
    SharedOp derived = derive_like(*forward, backward);
    if (derived.get() == &backward) return {};
    if (derived) found.insert(std::move(derived));
  }
  return found;
}

}  // namespace

void add_current_gradients(std::vector<ManifestEntry>& entries) {
  // By name, so that a gradient comes after its op, and ahead of its own gradient.
  std::map<std::string, std::set<SharedOp>> ops;
  std::multimap<const ir::Op*, std::size_t> entries_of;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const ir::Op& op = *entries[i].descriptor.op;
    if (op.user == nullptr) continue;
    ops[std::string(op.name)].insert(hold(op));
    entries_of.emplace(&op, i);
  }
  for (const auto& [name, forwards] : ops) {
    const auto backwards = ops.find(ir::backward_name(name));
    if (backwards == ops.end()) continue;
    for (const SharedOp& old : std::set(backwards->second)) {
      for (const SharedOp& current : derive_again(*old, forwards)) {
        backwards->second.insert(current);
        for (auto [at, end] = entries_of.equal_range(old.get()); at != end; ++at) {
          ManifestEntry entry = entries[at->second];
          entry.descriptor.op = current.get();
          entry.op = current;
          entry.of_this_build = false;
          entries.push_back(std::move(entry));
        }
      }
    }
  }
}

}  // namespace rowjit::runtime
