// Finds what decides the speed of a GPU's kernels, with no GPU. bench/runner says of which.
#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <vector>

#include "bench/contender.hpp"
#include "bench/gpu/machine_code.hpp"
#include "bench/gpu/parallel.hpp"
#include "bench/gpu/traffic.hpp"
#include "ir/ops/list.hpp"
#include "runtime/kernels/listing.hpp"

namespace bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Accesses, wide_loads, wide_stores, narrow)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MachineCode, most_registers, spill_bytes, local_bytes,
                                   first_registers, registers, shared_bytes, resident_threads,
                                   batch_bytes, accesses, unaligned_accesses)

namespace {

namespace ir = rowjit::ir;

constexpr std::array kArchitectures = {80, 90, 120};

constexpr char kLegend[] =
    R"(What decides a GPU's speed, from the compiler and a simulated sm_90. Nothing here is timed.
A figure is for sm_80/sm_90/sm_120, and the worse of f32 and bf16, with every optional tensor. A
softmax has its bias, mask and lengths only if it is called masked.
  registers  of a thread, in the aligned kernel; and 'for keys', in the kernel that groups them
  spills     bytes of spills or local memory, in any kernel of the Plan
  128-bit %  of the aligned kernel's global accesses. Masks, a row's statistics and words between
             blocks are narrower, and top_k and argmax load an element at a time
  lacking    128-bit accesses that are missing, of those that would move all its elements
  threads    on a multiprocessor; 'KB in flight' is what they load before they use any of it
  traffic    over one read or write of each tensor, workspace included, for 2^27 elements on 132
             multiprocessors)";

/// For an op on keys, the request says how many tensors with columns are "read" and "written". The
/// accesses to partial sums, which the unaligned kernel has too, do not count.
int lacking_accesses(const MachineCode& code, const Json& request) {
  int loads = (code.batch_bytes - code.mask_bytes + 15) / 16;
  int stores = request.value("stores", true) ? code.slots : 0;
  if (request.contains("read")) {
    loads = request.at("read").get<int>() + code.unaligned_accesses.wide_loads;
    stores = request.at("written").get<int>() + code.unaligned_accesses.wide_stores;
  }
  return std::max(loads - code.accesses.wide_loads, 0) +
         std::max(stores - code.accesses.wide_stores, 0);
}

int wide_share(const MachineCode& code) {
  const int wide = code.accesses.wide_loads + code.accesses.wide_stores;
  return 100 * wide / std::max(wide + code.accesses.narrow, 1);
}

/// The worst over its "descriptors", and over the cases whose "traffic" it asks for.
Json measure_code(const Json& request) {
  Json result;
  for (const int arch : kArchitectures) {
    std::vector<MachineCode> codes;
    for (const Json& descriptor : request.at("descriptors")) {
      codes.push_back(inspect(descriptor, arch));
      result["kernels"].push_back(
          {{"descriptor", descriptor}, {"arch", arch}, {"code", nlohmann::json(codes.back())}});
    }
    const auto most = [&](const char* name, const auto& figure) {
      result["figures"][name].push_back(std::invoke(figure, std::ranges::max(codes, {}, figure)));
    };
    const auto least = [&](const char* name, const auto& figure) {
      result["figures"][name].push_back(std::invoke(figure, std::ranges::min(codes, {}, figure)));
    };
    using Code = const MachineCode&;
    most("registers", &MachineCode::registers);
    if (request.contains("read")) most("for keys", &MachineCode::first_registers);
    most("spills", [](Code code) { return std::max(code.spill_bytes, code.local_bytes); });
    least("128-bit %", &wide_share);
    most("lacking", [&](Code code) { return lacking_accesses(code, request); });
    least("threads", &MachineCode::resident_threads);
    if (!request.contains("read"))
      least("KB in flight", [](Code code) { return code.bytes_in_flight() >> 10; });
  }
  double most_traffic = 0;
  for (const Json& text : request.value("traffic", Json::array())) {
    const Traffic traffic = count_traffic(case_of(text));
    result["traffic"].push_back({{"tensors", traffic.tensors},
                                 {"workspace", traffic.workspace},
                                 {"sectors", traffic.sectors}});
    result["figures"]["traffic"] = most_traffic = std::max(most_traffic, traffic.total());
  }
  return result;
}

/// What the list of size classes is made from.
Json describe(const ir::Op& op) {
  Json description = {{"name", op.name}, {"optional", Json::array()}, {"layouts", Json::object()}};
  description["stores"] = std::ranges::any_of(op.parameters, [](const ir::Parameter& parameter) {
    return parameter.is_written() && parameter.axes == ir::kPerElement;
  });
  for (const ir::Parameter& parameter : op.parameters) {
    if (!parameter.is_required()) description["optional"].push_back(parameter.name);
  }
  if (op.ranks()) return description;  // One Plan takes any length and strides.
  description["layouts"]["contiguous"] = rowjit::runtime::gpu_size_classes("contiguous");
  if (op.reduces != ir::Reduces::kTrailingAxes)
    description["layouts"]["strided"] = rowjit::runtime::gpu_size_classes("strided");
  return description;
}

void serve() {
  Json about = {{"summary", kLegend}};
  for (const ir::Op* op : ir::all_ops()) {
    if (!op->is_keyed()) about["ops"].push_back(describe(*op));
  }
  const Json requests = read_requests(about);
  if (!requests.empty()) load_stand_in();
  // Each answer is sent as soon as those before it are there.
  std::vector<std::optional<Json>> answers(requests.size());
  std::size_t sent = 0;
  std::mutex mutex;
  for_each_in_parallel(requests.size(), [&](std::size_t index) {
    Json result = answer(requests[index], measure_code);
    const std::lock_guard lock(mutex);
    answers[index] = std::move(result);
    for (; sent < answers.size() && answers[sent]; ++sent) send(*answers[sent]);
  });
}

}  // namespace
}  // namespace bench

int main() { return bench::run_program(bench::serve); }
