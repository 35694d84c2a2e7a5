// What the programs on the CPU and on a GPU share: rowjit's call for a request, and the verdict on
// each contender.
#pragma once

#include <string>

#include "bench/memory.hpp"
#include "bench/serve.hpp"

namespace bench {

/// Refuses what a benchmark cannot time: no elements or too many, and memory with gaps.
cases::Case case_of(const std::string& text);

/// A call with its arguments filled in.
struct Bound {
  cases::BoundCall run;
  std::function<std::size_t(const rowjit::Exec&)> workspace_bytes;
};

/// The public function of the op. If the request has "derived", it is what rowjit::grad makes of a
/// user's layer norm instead, which reads the "saved" statistics or takes them "from x" again.
Bound bind_rowjit(const cases::Call& call, const Json& request);

/// A built-in op must keep its documented bounds. Other code need only be near.
enum class Held : bool { near, to_bounds };
Held held_for(const Json& request);

/// A contender's "error" and "right", and if it is wrong the first "difference".
Json judged(const cases::Verdict& verdict, const cases::Problem& problem, Held held);

}  // namespace bench
