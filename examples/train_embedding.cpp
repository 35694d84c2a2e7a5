// Trains a small recommender with sparse_adam. A user's rating of an item is predicted as the dot
// product of their embeddings. It fails unless the loss on fresh samples falls tenfold.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <random>
#include <rowjit/rowjit.hpp>
#include <vector>

namespace {

// Users and items share one table, with the users first.
constexpr std::int64_t kUsers = 2000, kItems = 500, kEntries = kUsers + kItems;
constexpr std::int64_t kWidth = 8, kBatch = 2048;
constexpr int kSteps = 400;

std::vector<float> random_table(float deviation, std::mt19937& generator) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> table(kEntries * kWidth);
  for (float& value : table) value = normal(generator);
  return table;
}

/// A few ids are very frequent, so a batch has many repeats.
std::int64_t draw_id(std::int64_t count, std::mt19937& generator) {
  const double uniform = std::uniform_real_distribution<double>(0, 0.9999)(generator);
  return static_cast<std::int64_t>(std::pow(count + 1, uniform)) - 1;
}

float rating(const std::vector<float>& table, std::int64_t user, std::int64_t item) {
  const float* const first = &table[user * kWidth];
  return std::inner_product(first, first + kWidth, &table[item * kWidth], 0.0f);
}

bool train() {
  std::mt19937 generator(1);
  const std::vector<float> truth = random_table(0.6f, generator);
  std::vector<float> weights = random_table(0.1f, generator);
  std::vector<float> first_moments(weights.size()), second_moments(weights.size());
  std::vector<std::int64_t> ids(kBatch * 2);
  std::vector<float> gradients(ids.size() * kWidth);

  rowjit::SparseAdamArgs args = {.table = {weights.data(), {kEntries, kWidth}},
                                 .m = {first_moments.data(), {kEntries, kWidth}},
                                 .v = {second_moments.data(), {kEntries, kWidth}},
                                 .keys = {ids.data(), {kBatch, 2}},
                                 .grads = {gradients.data(), {kBatch, 2, kWidth}},
                                 .lr = 0.03};
  double first_loss = 0;
  double loss = 0;
  for (int step = 1; step <= kSteps; ++step) {
    // One gradient for each use of an id. sparse_adam adds up those of equal ids.
    loss = 0;
    for (std::int64_t sample = 0; sample < kBatch; ++sample) {
      const std::int64_t user = ids[2 * sample] = draw_id(kUsers, generator);
      const std::int64_t item = ids[2 * sample + 1] = kUsers + draw_id(kItems, generator);
      const float error = rating(weights, user, item) - rating(truth, user, item);
      loss += error * error / kBatch;
      float* const gradient = &gradients[2 * sample * kWidth];
      for (std::int64_t col = 0; col < kWidth; ++col) {
        gradient[col] = 2 * error / kBatch * weights[item * kWidth + col];
        gradient[kWidth + col] = 2 * error / kBatch * weights[user * kWidth + col];
      }
    }
    args.step = step;
    rowjit::sparse_adam(args);

    if (step == 1) first_loss = loss;
    if (step == 1 || step % 50 == 0) std::printf("step %3d  loss %.4f\n", step, loss);
  }
  return loss < first_loss / 10;
}

}  // namespace

int main() {
  try {
    if (train()) return 0;
    std::fprintf(stderr, "train_embedding: the loss did not fall tenfold\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train_embedding: %s\n", error.what());
  }
  return 1;
}
