// The path of a call: check it, and give it to its device's back end.
#pragma once

#include "runtime/call/framework.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// `exec.context` is ignored.
void run(detail::Dispatcher& dispatcher, const Call& call, const Exec& exec,
         Framework* framework = nullptr);
inline void run(const Call& call, const Exec& exec, Framework* framework = nullptr) {
  run(*detail::ContextAccess::dispatcher(exec), call, exec, framework);
}
std::size_t workspace_bytes(const Call& call, const Exec& exec);

}  // namespace rowjit::runtime
