// What native.py loads: oneDNN's primitives, and the cases on keys with their judge and peers.
#include <bit>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "base/dtypes.hpp"
#include "bench/contender.hpp"
#include "bench/cpu/keyed_peers.hpp"
#include "bench/cpu/onednn.hpp"
#include "tests/support/cases/op_cases.hpp"

namespace {

namespace cases = rowjit::cases;

struct Opened {
  explicit Opened(const char* text) : work(bench::case_of(text)), peers(bench::keyed_peers(work)) {}

  cases::Workload work;
  std::vector<bench::KeyedPeer> peers;
  std::string reply;  ///< Keeps the JSON that was last handed to Python.
};

/// From [address, dtype, shape, strides].
rowjit::Tensor tensor_of(const bench::Json& fields) {
  using rowjit::DType;
  DType dtype = DType::f32;
  for (const DType other : {DType::f16, DType::bf16, DType::f64}) {
    if (fields.at(1).get<std::string>() == info(other).long_name) dtype = other;
  }
  const auto dims = [&](int index) {
    rowjit::Dims numbers;
    for (const bench::Json& number : fields.at(index))
      numbers.push_back(number.get<std::int64_t>());
    return numbers;
  };
  return {std::bit_cast<void*>(fields.at(0).get<std::uintptr_t>()), dtype, dims(2), dims(3)};
}

}  // namespace

extern "C" {

const char* onednn_version() {
  static const std::string kVersion = bench::onednn::version();
  return kVersion.c_str();
}

/// For the "op", "tensors" and "options" of a JSON object, on as many threads as OpenMP has now.
/// Null where oneDNN has none.
bench::onednn::Primitive* open_primitive(const char* text) {
  const bench::Json given = bench::Json::parse(text);
  const std::string op = given.at("op");
  cases::Call call = {op};
  for (const auto& [name, fields] : given.at("tensors").items())
    call.tensors[name] = tensor_of(fields);
  for (const auto& [name, value] : given.at("options").items())
    call.options[name] = value.get<double>();
  const auto made = bench::onednn::make(call);
  return made ? new bench::onednn::Primitive(*made) : nullptr;
}

void place_operand(bench::onednn::Primitive* primitive, const char* name, void* address) {
  primitive->place(name, address);
}

void run_primitive(bench::onednn::Primitive* primitive) { primitive->call(); }

void close_primitive(bench::onednn::Primitive* primitive) { delete primitive; }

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
  bench::Json about = {
      {"op", problem.op()}, {"peers", bench::Json::array()}, {"options", bench::Json::object()}};
  for (const bench::KeyedPeer& peer : opened->peers) about["peers"].push_back(peer.name);
  for (const auto& [name, value] : problem.options) about["options"][name] = value.number;
  for (const char* name : {"lr", "eps", "beta1", "beta2", "step"}) {
    if (cases::has_option(cases::table_of(problem.op()), name))
      about["options"][name] = problem.number(name);
  }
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

void run_peer(Opened* opened, int index) { opened->peers[index].call(); }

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
