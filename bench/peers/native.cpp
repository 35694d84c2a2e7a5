// What native.py loads: the buffers of a case, and the contenders that only C++ can reach.
#include <cstdio>
#include <map>
#include <memory>
#include <string>

#include "../keyed_peers.hpp"
#include "../onednn.hpp"

namespace {

struct Opened {
  std::unique_ptr<workload::Workload> rows;
  std::unique_ptr<workload::KeyedWorkload> keys;
  std::map<std::string, const workload::Array*> arrays;
  workload::Work peer;
};

template <class Fill>
Opened* open_with(const Fill& fill) {
  try {
    auto opened = std::make_unique<Opened>();
    fill(*opened);
    return opened.release();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

}  // namespace

extern "C" {

const char* onednn_version() {
  static const std::string kVersion = bench::onednn::version();
  return kVersion.c_str();
}

/// The peer is oneDNN, on as many threads as OpenMP has now.
Opened* open_rows(const char* text) {
  return open_with([&](Opened& opened) {
    opened.rows = std::make_unique<workload::Workload>(workload::parse_case(text));
    const workload::Workload& work = *opened.rows;
    opened.arrays = {{"x", &work.x},           {"result", &work.result},   {"dy", &work.dy},
                     {"weight", &work.weight}, {"bias", &work.bias},       {"mean", &work.mean},
                     {"rstd", &work.rstd},     {"dweight", &work.dweight}, {"dbias", &work.dbias}};
    if (const auto made = bench::onednn::make(work.problem, work)) opened.peer = made->call;
  });
}

/// The peer is Abseil's map. A width of 0 is for `unique`, and a bound of 0 for any key.
Opened* open_keys(std::int64_t keys, std::int64_t width, std::int64_t bound, bool zipf) {
  return open_with([&](Opened& opened) {
    opened.keys = std::make_unique<workload::KeyedWorkload>(
        workload::KeyedCase{width == 0 ? workload::KeyedOp::unique : workload::KeyedOp::dedup_sum,
                            keys, std::max<std::int64_t>(width, 1), bound,
                            zipf ? workload::Ids::zipf : workload::Ids::uniform});
    workload::KeyedWorkload& work = *opened.keys;
    opened.arrays = {{"keys", &work.keys},       {"rows", &work.rows},   {"values", &work.values},
                     {"inverse", &work.inverse}, {"count", &work.count}, {"sums", &work.sums}};
    opened.peer = bench::map_peer(work);
  });
}

void* array_of(const Opened* opened, const char* name, std::size_t* bytes) {
  const workload::Array& array = *opened->arrays.at(name);
  *bytes = array.bytes();
  return array.data();
}

bool has_peer(const Opened* opened) { return static_cast<bool>(opened->peer); }

void run_peer(Opened* opened, std::int64_t batch) {
  if (opened->keys) opened->keys->next_batch = batch;
  opened->peer();
}

void close_case(Opened* opened) { delete opened; }

}  // extern "C"
