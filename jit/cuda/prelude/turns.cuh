// For short runs. Part of a warp has a run. In a turn each lane passes its vectors through a
// sorting network and keeps the best kRanks, and then the lanes join theirs. What a turn costs does
// not depend on the data. A k above kManyRanks takes more turns, each of which reads the run again.

// Ranking::unify for two elements.
#if __CUDA_ARCH__ >= 800
#define UNIFY_PAIR(type, ones, lowest)                                          \
  DEVICE unsigned unify_pair(type, unsigned word) {                             \
    asm("fma.rn." #type "x2 %0, %0, %1, %2;" : "+r"(word) : "r"(ones), "r"(0)); \
    asm("max.NaN." #type "x2 %0, %0, %1;" : "+r"(word) : "r"(lowest));          \
    return word;                                                                \
  }
UNIFY_PAIR(f16, 0x3c003c00, 0xfc00fc00)
UNIFY_PAIR(bf16, 0x3f803f80, 0xff80ff80)
#endif

template <class Program>
DEVICE unsigned unify_pair(unsigned word) {
#if __CUDA_ARCH__ >= 800
  if constexpr (!Program::kFlushes) return unify_pair(typename Program::T(), word);
#endif
  return Program::unify(word) | Program::unify(word >> 16) << 16;
}

// Each digit of the selector chooses a byte of a and b, or with its top bit that byte's sign.
DEVICE unsigned permute(unsigned a, unsigned b, unsigned selector) {
  unsigned bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(a), "r"(b), "r"(selector));
  return bytes;
}

// Here an item is twice as wide as its key, and has the place in the run for the column.
template <int kBytes>
struct TurnItem {
  using Type = u64;
};
template <>
struct TurnItem<2> {
  using Type = unsigned;
};

template <class Program, int kRanks>
struct Turns {
  using T = typename Program::T;
  using Vector = typename Program::Vector;
  using Item = typename TurnItem<T::kBytes>::Type;
  static constexpr int kWidth = Program::kWidth, kPlaceBits = Program::kBits;

  Program ranking;
  // The last item of the turn before is taken from all items. Those below it wrap round to the top,
  // and keep their order.
  Item taken = 0;
  Item best[kRanks];

  // Of element e, if the vector starts at `place`.
  DEVICE Item item_of(const Vector& vector, int e, unsigned place) const {
    if constexpr (T::kBytes == 4) {
      return Program::item_of(Program::key_of(vector.words[e]), place + e) - taken;
    } else {
      const unsigned pair = unify_pair<Program>(vector.words[e / 2]);
      const unsigned signs = permute(pair, 0, 0xbb99);  // Each fills its half.
      const unsigned keys = (Program::kLeast ? ~pair : pair) ^ (signs | 0x80008000);
      const unsigned places = ~(place * 0x10001) - (e / 2 * 0x20002 + 0x10000);
      return permute(keys, places, e % 2 == 0 ? 0x1054 : 0x3276) - taken;
    }
  }

  static DEVICE void order(Item& first, Item& second) {
    const Item a = first, b = second;
    first = larger(a, b);
    // Wide items would be compared twice.
    second = sizeof(Item) == 4 ? smaller(a, b) : a ^ b ^ first;
  }

  // Batcher's network.
  static DEVICE void sort(Item (&items)[kWidth]) {
    EACH(four, kWidth / 4) {
      Item* const own = items + 4 * four;
      EACH(i, 2) order(own[2 * i], own[2 * i + 1]);
      EACH(i, 2) order(own[i], own[i + 2]);
      order(own[1], own[2]);
    }
    if constexpr (kWidth == 8) {
      EACH(i, 4) order(items[i], items[i + 4]);
      EACH(i, 2) order(items[i + 2], items[i + 4]);
      EACH(i, 3) order(items[2 * i + 1], items[2 * i + 2]);
    }
  }

  // The better of each pair, with one list reversed, are the best of both, and are bitonic.
  template <int kCount>
  DEVICE void join(const Item (&sorted)[kCount]) {
    EACH(i, kCount) best[kRanks - 1 - i] = larger(best[kRanks - 1 - i], sorted[i]);
#pragma unroll
    for (int distance = kRanks / 2; distance > 0; distance /= 2) {
      EACH(i, kRanks) {
        if ((i & distance) == 0) order(best[i], best[i + distance]);
      }
    }
  }

  DEVICE void read_vectors(int lanes) {
#pragma unroll 1
    for (int first = ranking.lane(); first < ranking.vectors; first += kRankVectors * lanes) {
      Vector loaded[kRankVectors];
      ranking.load_vectors(first, lanes, loaded);
      EACH(v, kRankVectors) {
        const int vector = first + v * lanes;
        if (vector >= ranking.vectors) break;
        Item items[kWidth];
        EACH(e, kWidth) items[e] = item_of(loaded[v], e, ranking.place_of_vector(vector));
        if constexpr (kRanks == 1) {
          EACH(e, kWidth) best[0] = larger(best[0], items[e]);
        } else {
          sort(items);
          join(items);
        }
      }
    }
  }

  DEVICE void read_loose(int lanes) {
#pragma unroll 1
    for (int i = ranking.lane(); i < ranking.loose(); i += lanes) {
      const int place = ranking.place_of_loose(i);
      const Vector loaded = {{ranking.load(ranking.start + place, true)}};
      Item item = item_of(loaded, 0, place);
      EACH(rank, kRanks) order(best[rank], item);
    }
  }

  DEVICE void run() {
    const RankArguments& call = ranking.call;
    ranking.open_run(ranking.thread() >> call.lane_bits);
    const int lanes = 1 << call.lane_bits, room = ranking.room();
    const int length = min(room, ranking.size);
#pragma unroll 1
    for (int rank = 0; rank < room; rank += kRanks) {
      EACH(i, kRanks) best[i] = 0;
      read_vectors(lanes);
      read_loose(lanes);
#pragma unroll 1
      for (int distance = 1; distance < lanes; distance *= 2) {
        Item others[kRanks];
        EACH(i, kRanks) others[i] = __shfl_xor_sync(~0U, best[i], distance);
        join(others);
      }
#pragma unroll 1
      for (int own = ranking.lane(); own < min(kRanks, length - rank); own += lanes) {
        const Item item = pick(best, own) + taken;
        ranking.put(ranking.run * room, rank + own,
                    Program::item_of(item >> kPlaceBits, ranking.start + (~item & Program::kAll)));
      }
      if (kRanks < kManyRanks) break;
      taken += best[kRanks - 1];
    }
  }
};
