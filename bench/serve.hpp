// How a program that measures talks to bench/runner, which has the list of cases and the report.
//
// An answer is an object with any of these:
//   "contenders"  by name, each with "seconds" for a call, "error" and "right"
//   "elements"    of a call, by which the report divides its seconds
//   "figures"     by name, each a number or an array of them, which targets may bound
//   "notes"       strings for the report
//   "failure"     why there is no result
// Anything else in it goes only to the file of results.
#pragma once

#include <cstdio>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>

namespace bench {

using Json = nlohmann::ordered_json;

inline void send(const Json& line) { std::cout << line << '\n' << std::flush; }

/// Says what the program is, in an object with a "summary", and reads what it is to do.
inline Json read_requests(const Json& about) {
  send(about);
  return Json::parse(std::cin);
}

/// One request that fails does not cost the others their answers.
template <class Measure>
Json answer(const Json& request, const Measure& measure) {
  try {
    return measure(request);
  } catch (const std::exception& error) {
    return {{"failure", error.what()}};
  }
}

/// The body of main().
inline int run_program(void (*serve)()) {
  try {
    serve();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return 1;
  }
}

}  // namespace bench
