// The time to move a case's bytes: a loop that reads its inputs and writes its outputs side by
// side, as a kernel does, and computes nothing.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#ifdef __x86_64__
#include <emmintrin.h>
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

namespace {

using Word = std::uint64_t;
constexpr std::size_t kLine = 64, kWords = kLine / sizeof(Word);
/// Of the largest tensor, between turns. The smaller ones go on by fewer lines.
constexpr std::size_t kLinesInATurn = 16;
constexpr int kTurnBits = 20;

struct Range {
  std::byte* start;
  std::size_t bytes;

  /// Its whole cache lines between two shares of it, which count in units of 2^-kTurnBits.
  [[nodiscard]] std::span<Word> part(std::size_t from, std::size_t to) const {
    const std::size_t skipped = (0 - reinterpret_cast<std::uintptr_t>(start)) % kLine;
    const std::size_t lines = (bytes - std::min(bytes, skipped)) / kLine;
    auto* const words = reinterpret_cast<Word*>(start + skipped);
    return {words + (lines * from >> kTurnBits) * kWords,
            words + (lines * to >> kTurnBits) * kWords};
  }
};

[[gnu::always_inline]] inline void stream(std::span<Word> words) {
#ifdef __x86_64__
  for (std::size_t i = 0; i < words.size(); i += 2)
    _mm_stream_si128(reinterpret_cast<__m128i*>(&words[i]), _mm_set1_epi8(1));
#else
  std::ranges::fill(words, 1);
#endif
}

VECTORIZED void move_part(std::span<const Range> reads, std::span<const Range> writes, int part,
                          int parts, bool streams) {
  using Line [[gnu::vector_size(kLine)]] = Word;
  std::size_t largest = kLine;
  for (const Range& range : reads) largest = std::max(largest, range.bytes);
  const std::size_t step = (kLinesInATurn * kLine << kTurnBits) / largest + 1;
  const std::size_t end = (std::size_t{1} << kTurnBits) * (part + 1) / parts;
  Line seen = {};
  for (std::size_t from = (std::size_t{1} << kTurnBits) * part / parts; from < end; from += step) {
    const std::size_t to = std::min(from + step, end);
    for (const Range& range : reads) {
      const std::span<Word> words = range.part(from, to);
      for (std::size_t i = 0; i < words.size(); i += kWords)
        seen |= *reinterpret_cast<const Line*>(&words[i]);
    }
    for (const Range& range : writes) {
      const std::span<Word> words = range.part(from, to);
      if (streams) {
        stream(words);
        continue;
      }
      for (std::size_t i = 0; i < words.size(); i += kWords)
        *reinterpret_cast<Line*>(&words[i]) = seen;
    }
  }
  [[maybe_unused]] const volatile Line kept = seen;
}

}  // namespace

/// `ranges` has those to read, and then those to write. With `streams`, stores bypass the cache.
extern "C" void move_bytes(const void* ranges, int reads, int writes, int threads, int streams) {
  const std::span all(static_cast<const Range*>(ranges), reads + writes);
  if (threads == 1) return move_part(all.first(reads), all.last(writes), 0, 1, streams != 0);
#pragma omp parallel for num_threads(threads)
  for (int part = 0; part < threads; ++part)
    move_part(all.first(reads), all.last(writes), part, threads, streams != 0);
}
