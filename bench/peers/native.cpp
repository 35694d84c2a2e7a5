// What native.py loads: the tensors of a case, its judge, and the peers that only C++ can reach.
#include <cstdio>
#include <memory>
#include <string>

#include "base/dtypes.hpp"
#include "bench/contender.hpp"
#include "bench/cpu/keyed_peers.hpp"
#include "bench/cpu/onednn.hpp"

namespace {

namespace cases = rowjit::cases;

struct Opened {
  explicit Opened(const char* text) : work(bench::case_of(text)) {
    if (work.problem().is_keyed()) {
      peer = bench::map_peer(work);
    } else if (const auto made = bench::onednn::make(work.calls()[0])) {
      peer = made->call;
    }
  }

  cases::Workload work;
  bench::Work peer;
  std::string reply;  ///< Keeps the JSON that was last handed to Python.
};

}  // namespace

extern "C" {

const char* onednn_version() {
  static const std::string kVersion = bench::onednn::version();
  return kVersion.c_str();
}

/// The peer is Abseil's map, or oneDNN on as many threads as OpenMP has now.
Opened* open_case(const char* text) {
  try {
    return new Opened(text);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

/// A tensor has an address for each batch of keys.
const char* describe_case(Opened* opened) {
  const cases::Problem& problem = opened->work.problem();
  bench::Json about = {{"op", problem.op()},
                       {"has_peer", static_cast<bool>(opened->peer)},
                       {"options", bench::Json::object()}};
  for (const auto& [name, value] : problem.options) about["options"][name] = value.number;
  for (const cases::Operand& operand : problem.operands) {
    bench::Json& tensor = about["tensors"][std::string(operand.name)];
    tensor = {{"dtype", info(operand.dtype).long_name}, {"is_output", operand.is_output}};
    tensor["shape"] = std::vector(operand.shape.begin(), operand.shape.end());
    for (const cases::Call& call : opened->work.calls()) {
      tensor["addresses"].push_back(
          reinterpret_cast<std::uintptr_t>(call.tensors[operand.name].data()));
    }
  }
  return (opened->reply = about.dump()).c_str();
}

void run_peer(Opened* opened) { opened->peer(); }

/// `call` runs a contender on the first batch, and leaves its results in the case's outputs.
const char* judge_call(Opened* opened, void (*call)(), bool is_rowjit) {
  cases::Workload& work = opened->work;
  const cases::Verdict verdict =
      is_rowjit ? work.verdict_of(call) : bench::verdict_on_peer(work, call);
  const bench::Held held = is_rowjit ? bench::Held::to_bounds : bench::Held::near;
  return (opened->reply = judged(verdict, work.problem(), held).dump()).c_str();
}

void close_case(Opened* opened) { delete opened; }

}  // extern "C"
