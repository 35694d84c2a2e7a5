// The row ops of a language model's decode step, on the engine's own threads and memory. Once they
// are prepared, rowjit allocates nothing, though the batch and the count of keys change each step.
//
// Usage: rowjit_example_decode_step [STEPS]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <rowjit/rowjit.hpp>
#include <vector>

#include "thread_pool.hpp"

namespace {

constexpr int kMaxBatch = 32, kHidden = 8192, kHeads = 8, kMaxKeys = 1024, kVocabulary = 262144;

/// The engine's buffers, and the arguments of each op on the first `batch` sequences in them.
struct Activations {
  std::vector<float> x = std::vector<float>(kMaxBatch * kHidden), residual = x, normed = x;
  std::vector<float> gamma = std::vector<float>(kHidden, 2);
  std::vector<float> scores = std::vector<float>(kMaxBatch * kHeads * kMaxKeys);
  std::vector<std::int32_t> lengths = std::vector<std::int32_t>(kMaxBatch);
  std::vector<float> logits = std::vector<float>(kMaxBatch * kVocabulary);
  std::vector<float> temperatures = std::vector<float>(kMaxBatch, 0.8F);
  std::vector<double> uniform = std::vector<double>(kMaxBatch);
  std::vector<std::int64_t> tokens = std::vector<std::int64_t>(kMaxBatch);

  rowjit::AddRmsNormArgs norm(int batch) {
    const rowjit::Tensor sum(residual.data(), {batch, kHidden});
    return {.x = {x.data(), {batch, kHidden}},
            .residual = sum,
            .weight = {gamma.data(), {kHidden}},
            .y = {normed.data(), {batch, kHidden}},
            .sum = sum};
  }

  /// Rows are as long as the cache of keys, and `lengths` says how much of it is in use.
  rowjit::SoftmaxArgs attention(int batch) {
    const rowjit::Tensor in_place(scores.data(), {batch, kHeads, kMaxKeys});
    return {.x = in_place, .y = in_place, .scale = 0.125, .lengths = {lengths.data(), {batch, 1}}};
  }

  /// Each sequence has its own temperature, and all have the same filters.
  rowjit::SampleArgs sampling(int batch) {
    return {.logits = {logits.data(), {batch, kVocabulary}},
            .uniform = {uniform.data(), {batch}},
            .token = {tokens.data(), {batch}},
            .temperature = rowjit::Tensor(temperatures.data(), {batch}),
            .top_k = 50,
            .top_p = 0.9};
  }

  /// In place of the matrix products.
  void make_up(int step) {
    std::ranges::fill(x, 1.0F);
    std::ranges::fill(scores, 1.0F);
    std::ranges::fill(lengths, step + 1);
    // So far ahead of the rest that top-p keeps no other token.
    const float best = 20 * (step + 1.0F);
    for (int row = 0; row < kMaxBatch; ++row) logits[row * kVocabulary + 100 * step] = best;
  }
};

}  // namespace

int main(int argc, char** argv) {
  const int steps =
      argc > 1 ? std::clamp<long>(std::strtol(argv[1], nullptr, 10), 0, kMaxKeys) : 64;
  Activations buffers;
  ThreadPool pool(4);

  const rowjit::Context context({
      .num_threads = pool.size(),
      .executor = [&](int count, rowjit::Task task) { pool.run(count, task); },
  });

  // The ops run in turn, so they share one workspace. That of the largest batch serves any other.
  rowjit::Exec exec = {.context = &context};
  std::vector<std::byte> workspace(
      std::max({rowjit::workspace_bytes(buffers.norm(kMaxBatch), exec),
                rowjit::workspace_bytes(buffers.attention(kMaxBatch), exec),
                rowjit::workspace_bytes(buffers.sampling(kMaxBatch), exec)}));
  exec.workspace = workspace;
  const auto norm = rowjit::prepare(buffers.norm(kMaxBatch), exec);
  const auto attention = rowjit::prepare(buffers.attention(kMaxBatch), exec);
  const auto sampling = rowjit::prepare(buffers.sampling(kMaxBatch), exec);

  std::mt19937_64 generator(std::random_device{}());
  std::uniform_real_distribution<double> below_one;

  for (int step = 0; step < steps; ++step) {
    const int batch = kMaxBatch - step % kMaxBatch;  // Sequences end, and others arrive.
    buffers.make_up(step);
    std::ranges::generate(buffers.uniform, [&] { return below_one(generator); });

    norm(buffers.norm(batch));
    attention(buffers.attention(batch));
    sampling(buffers.sampling(batch));
  }

  std::printf("normed %.3f, attention %.4f, token %d\n", buffers.normed[0], buffers.scores[0],
              static_cast<int>(buffers.tokens[0]));
  std::printf("tasks on the pool's workers: %d\n", pool.tasks_on_workers());
}
