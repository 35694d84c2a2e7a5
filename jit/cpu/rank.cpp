#include "jit/cpu/rank.hpp"

#include "jit/cpu/vector/builder.hpp"

namespace rowjit::jit::cpu {
namespace {

// The scan prefetches this far ahead, over the end of a row too.
constexpr int kAheadBytes = 4096;
// A long one reads at several distant places in turn, which keeps more lines in flight.
constexpr int kStreams = 4, kLeastStreamBytes = 16 << 10, kStreamAheadBytes = 512;
// Rows that lie side by side are read from several columns in turn, so this far ahead in each.
constexpr int kAcrossAheadBytes = 1024;

class RankLowering {
 public:
  RankLowering(const RankStage& stage, const Variant& variant, DType lane)
      : b_(vector_target(variant.isa, lane)),
        ranking_(stage),
        cols_(variant.cols),
        arguments_(b_.parameter(0)),
        out_(b_.parameter(1)),
        from_(field(offsetof(RankArguments, from))) {}

  Function lower(RankFunction function) {
    using Self = RankLowering;
    constexpr std::array kBodies = {&Self::run_keys,   &Self::cell_keys,  &Self::chunk_keys,
                                    &Self::tile_keys,  &Self::best_words, &Self::best_across,
                                    &Self::first_best, &Self::fold_keys,  &Self::rank_keys,
                                    &Self::bisect,     &Self::mark};
    b_.hoisting_constants([&] { (this->*kBodies[function])(); });
    return b_.release();
  }

 private:
  Int field(std::size_t offset) { return b_.load_int(b_.at(arguments_) + offset); }
  Int count() { return field(offsetof(RankArguments, count)); }
  Int size() { return field(offsetof(RankArguments, size)); }
  Int stride() { return field(offsetof(RankArguments, stride)); }
  Int offsets() { return field(offsetof(RankArguments, offsets)); }
  Reg number() { return b_.broadcast(b_.at(arguments_) + offsetof(RankArguments, number)); }
  Reg integer(std::int32_t value) { return b_.constant_bits(value); }
  [[nodiscard]] std::uint64_t sign_bit() const { return b_.bits_of(-0.0); }
  Reg greater(Vector a, Vector b) { return b_.compare(Predicate::kGreaterLanes, a, b); }
  Reg pack_doubles(Reg first, Reg second) {
    const Reg low = b_.apply(Op::kNarrowDoubles, first);
    return b_.apply(Op::kJoinHalves, low, b_.apply(Op::kNarrowDoubles, second));
  }

  Reg load_x(Address from) {
    if (!narrows_) return b_.load(from, ranking_.dtype, b_.all_lanes());
    return pack_doubles(b_.load(from), b_.load(from + b_.vector_bytes()));
  }

  /// The first few elements of a vector: the lanes of each load that it takes.
  std::array<Lanes, 2> first_elements(Int count) {
    if (!narrows_) return {b_.first_lanes(count)};
    const Int halves = b_.mul(count, 2);
    return {b_.first_lanes(b_.min(halves, width_)),
            b_.first_lanes(b_.max(b_.sub(halves, width_), 0))};
  }

  Reg load_x(Address from, const std::array<Lanes, 2>& lanes) {
    if (!narrows_) return b_.load(from, ranking_.dtype, lanes[0]);
    const Reg low = b_.load(from, DType::f32, lanes[0]);
    if (lanes[1].count.is(0)) return pack_doubles(low, low);
    return pack_doubles(low, b_.load(from + b_.vector_bytes(), DType::f32, lanes[1]));
  }

  /// Sign and magnitude become two's complement, which makes the two zeros equal.
  Reg key_of(Reg x, Reg is_number = kNoReg) {
    if (is_number == kNoReg) is_number = b_.compare(Predicate::kOrdered, x, x);
    const bool wide = b_.target().is_wide();
    const Reg sign =
        wide ? b_.apply(Op::kSubLanes, integer(0), b_.apply_immediate(Op::kShiftRight, 63, x))
             : b_.apply_immediate(Op::kShiftRight, 31, x);
    const Reg flipped =
        b_.apply(Op::kXor, b_.apply(Op::kAnd, x, b_.constant_bits(sign_bit() - 1)), sign);
    const Reg key = ranking_.least ? b_.apply(Op::kSubLanes, sign, flipped)
                                   : b_.apply(Op::kSubLanes, flipped, sign);
    const std::uint64_t nan = b_.bits_of(kInfinity) + 1;
    return b_.apply(Op::kSelect, is_number, key, b_.constant_bits(ranking_.least ? -nan : nan));
  }

  void append(Reg keys) {
    b_.store(b_.at(out_), keys);
    b_.advance(out_, b_.vector_bytes());
  }

  void count_if(Reg mask, Reg counts) {
    if (!b_.target().has_masks()) return void(b_.apply(Op::kSubLanes, counts, mask, {}, counts));
    b_.apply(Op::kSelect, mask, b_.apply(Op::kAddLanes, counts, integer(1)), counts, counts);
  }

  Reg over_lanes(Op op, Reg value) {
    for (int distance = 1; distance < width_; distance *= 2)
      value = b_.apply(op, value, b_.apply_immediate(Op::kSwap, distance, value));
    return value;
  }

  void run_keys() {
    const Int length = size(), step = stride(), whole = b_.bit_and(length, -width_);
    b_.count(0, count(), 1, [&](Int) {
      b_.when({whole, Condition::kNotEqual, 0}, [&] {
        b_.count(0, whole, width_, [&](Int i) { append(key_of(load_x(b_.at(from_, i, bytes_)))); });
      });
      b_.when({whole, Condition::kLess, length}, [&] {
        const auto rest = first_elements(b_.sub(length, whole));
        append(key_of(load_x(b_.at(from_, whole, bytes_), rest)));
      });
      b_.advance(from_, step);
    });
  }

  // In floats, which takes no conversion. Their maximum loses a NaN, so a mask keeps track of
  // those: of whether none is NaN, or for the least of whether any is not.
  Reg keys_of_cells(Address chunk, int ahead) {
    const int step = width_ * bytes_;
    Reg best = b_.constant(ranking_.least ? kInfinity : -kInfinity), is_number = kNoReg;
    const auto note = [&](Op op, Reg x, Reg y) {
      const Reg mask = b_.compare(Predicate::kOrdered, x, y);
      is_number = is_number == kNoReg ? mask : b_.apply(op, is_number, mask);
    };
    for (int at = 0; at < kChunkVectors * step; at += 2 * step) {
      for (int line = padded(at); line < at + 2 * step; line += kLineBytes)
        b_.prefetch(chunk + line + ahead);
      const Reg x = load_x(chunk + at), y = load_x(chunk + at + step);
      if (ranking_.least) {
        best = b_.apply(Op::kSmaller, x, b_.apply(Op::kSmaller, y, best));
        note(Op::kMaskOr, x, x);
        note(Op::kMaskOr, y, y);
      } else {
        best = b_.apply(Op::kLarger, best, b_.apply(Op::kLarger, x, y));
        note(Op::kMaskAnd, x, y);
      }
    }
    return key_of(best, is_number);
  }

  void cell_keys() {
    const int chunk_bytes = kChunkVectors * width_ * bytes_;
    const Int chunks = count(), done = b_.variable(0), each = b_.divide(chunks, kStreams);
    const auto scan = [&](Int chunk, int ahead) {
      b_.store(b_.at(out_, b_.mul(chunk, b_.vector_bytes())),
               keys_of_cells(b_.at(b_.add(from_, b_.mul(chunk, chunk_bytes))), ahead));
    };
    b_.when({each, Condition::kGreaterEqual, kLeastStreamBytes / chunk_bytes}, [&] {
      b_.set(done, b_.mul(each, kStreams));
      b_.count(0, each, 1, [&](Int first) {
        const Int chunk = b_.variable(first);
        b_.loop([&] {
          scan(chunk, kStreamAheadBytes);
          b_.advance(chunk, each);
          return Test{chunk, Condition::kLess, done};
        });
      });
    });
    b_.when({done, Condition::kLess, chunks},
            [&] { b_.count(done, chunks, 1, [&](Int chunk) { scan(chunk, kAheadBytes); }); });
  }

  void chunk_keys() {
    const Int list = offsets();
    b_.count(0, count(), 1, [&](Int i) {
      const Int chunk = b_.add(from_, b_.load_int(b_.at(list, i, 8)));
      for (int v = 0; v < kChunkVectors; ++v) {
        b_.store(b_.at(out_) + v * b_.vector_bytes(),
                 key_of(load_x(b_.at(chunk) + v * width_ * bytes_)));
      }
      b_.advance(out_, kChunkVectors * b_.vector_bytes());
    });
  }

  /// Of the sources' groups of four lanes, those with even numbers and those with odd ones.
  std::array<Reg, 2> deal_quads(Reg a, Reg b) {
    const Reg high = b_.apply_immediate(Op::kFoldHigh, 4, a, b);
    if (b_.target().packs_folds) return {b_.apply_immediate(Op::kFoldLow, 4, a, b), high};
    return {b_.apply_immediate(Op::kFoldLow, 4, a, high),
            b_.apply_immediate(Op::kFoldLow, 4, high, b)};
  }

  /// A square block, by its groups of four lanes and then within them. Calls take(column) for the
  /// first `needed`, rounded up to four.
  template <class LoadRow, class Take>
  void transpose(std::int64_t needed, LoadRow load_row, Take take) {
    std::array<std::array<Reg, 4>, 4> quads = {};  // [i][q]: columns 4q.. of rows i, i + 4...
    for (int i = 0; i < 4; ++i) {
      const auto deal_rows = [&](int row) { return deal_quads(load_row(row), load_row(row + 4)); };
      const auto [even, odd] = deal_rows(i);
      quads[i] = {even, odd};
      if (width_ == 8) continue;
      const auto [later_even, later_odd] = deal_rows(i + 8);
      const auto [q0, q2] = deal_quads(even, later_even);
      const auto [q1, q3] = deal_quads(odd, later_odd);
      quads[i] = {q0, q1, q2, q3};
    }
    for (int q = 0; 4 * q < std::min<std::int64_t>(needed, width_); ++q) {
      for (const Op half : {Op::kFoldLow, Op::kFoldHigh}) {
        const Reg a = b_.apply_immediate(half, 2, quads[0][q], quads[1][q]);
        const Reg b = b_.apply_immediate(half, 2, quads[2][q], quads[3][q]);
        for (const Op one : {Op::kFoldLow, Op::kFoldHigh}) take(b_.apply_immediate(one, 1, a, b));
      }
    }
  }

  void tile_keys() {
    const Int list = offsets(), pitch = stride(), cols = cols_.exact() ? Int(cols_.max) : size();
    const bool whole = cols_.exact() && cols_.max % width_ == 0;
    b_.count(0, count(), width_, [&](Int row) {
      const Int to = b_.pointer(b_.at(out_, row, 4));
      b_.count(0, cols, width_, [&](Int col) {
        const auto lanes = first_elements(whole ? width_ : b_.min(b_.sub(cols, col), width_));
        const Int first = b_.pointer(b_.at(from_, col, bytes_));
        const auto load_row = [&](int i) {
          const Int offset = b_.load_int(b_.at(list, row, 8) + 8 * i);
          return load_x(b_.at(first, offset), lanes);
        };
        transpose(cols_.max, load_row, [&](Reg column) {
          b_.store(b_.at(to), key_of(column));
          b_.advance(to, pitch);
        });
      });
    });
  }

  /// A bit for each of kWordKeys elements, from the masks of their vectors.
  template <class MaskAt>
  Int word_of(MaskAt mask_at) {
    Int word = 0;
    for (int e = kWordKeys - width_; e >= 0; e -= width_)
      word = b_.add(b_.mul(word, 1 << width_), b_.any(mask_at(e)));
    return word;
  }

  /// The best of each lane of a word. That may lose a NaN, so the mask `nans` collects those.
  Reg best_of_word(Address word, Op better, Reg nans) {
    const int step = width_ * bytes_;
    Reg best = kNoReg, found = kNoReg;
    for (int at = 0; at < kWordKeys * bytes_; at += 2 * step) {
      for (int line = padded(at); line < at + 2 * step; line += kLineBytes)
        b_.prefetch(word + line + kAheadBytes);
      const Reg x = load_x(word + at), y = load_x(word + at + step);
      const Reg pair = b_.apply(better, x, y), mask = b_.compare(Predicate::kUnordered, x, y);
      best = at == 0 ? pair : b_.apply(better, best, pair);
      found = at == 0 ? mask : b_.apply(Op::kMaskOr, found, mask);
    }
    b_.apply(Op::kMaskOr, nans, found, {}, nans);
    return best;
  }

  // In floats. Each lane notes the first word in which it has its best. The last word of a row
  // overlaps the one before it. No branch depends on the data, so the next row starts while this
  // one ends.
  void best_words() {
    const Int cols = size(), last = b_.sub(cols, kWordKeys), step = stride();
    const Int room = field(offsetof(RankArguments, best));
    const Op better = ranking_.least ? Op::kSmaller : Op::kLarger;
    const auto beats = [&](Reg a, Reg b) {
      return b_.compare(Predicate::kLess, ranking_.least ? a : b, ranking_.least ? b : a);
    };
    b_.count(0, count(), 1, [&](Int) {
      const Reg best = b_.variable_vector(b_.constant(ranking_.least ? kInfinity : -kInfinity));
      const Reg where = b_.variable_vector(integer(0)), nans = beats(best, best);
      b_.count(0, cols, kWordKeys, [&](Int next) {
        const Int column = b_.min(next, last);
        const Reg own = best_of_word(b_.at(b_.pointer(b_.at(from_, column, bytes_))), better, nans);
        b_.apply(Op::kSelect, beats(own, best), b_.splat(column), where, where);
        b_.apply(better, best, own, {}, best);
      });
      const Reg top = over_lanes(better, best);
      const Reg found = b_.apply(Op::kSelect, beats(top, best), b_.splat(last), where);
      b_.store(b_.at(room), over_lanes(Op::kSmallerLanes, found));
      const Int column = b_.load_int(b_.at(room), DType::i32);
      const Int first = b_.pointer(b_.at(from_, column, bytes_));
      b_.store_int(b_.at(out_) + offsetof(BestWord, column), column);
      b_.store_int(b_.at(out_) + offsetof(BestWord, equal), word_of([&](int e) {
                     return b_.compare(Predicate::kEqual, top, load_x(b_.at(first) + e * bytes_));
                   }));
      b_.store_int(b_.at(out_) + offsetof(BestWord, nans), b_.any(nans));
      b_.advance(out_, sizeof(BestWord));
      b_.advance(from_, step);
    });
  }

  /// For the vector of rows that starts at `row`, whose elements take `bytes` each.
  template <class KeysAt>
  void find_first_best(Int row, int bytes, KeysAt keys_at) {
    const Address first = b_.at(arguments_) + offsetof(RankArguments, column);
    const Address kept = b_.at(field(offsetof(RankArguments, best)), row, b_.lane_bytes());
    const Address out = b_.at(out_, row, b_.lane_bytes());
    const Reg column = b_.variable_vector(b_.broadcast(first));
    const Reg best = b_.variable_vector(b_.constant_bits(sign_bit()));
    const Reg where = b_.variable_vector(column);
    b_.when({b_.load_int(first), Condition::kNotEqual, 0}, [&] {
      b_.assign(best, b_.load(kept));
      b_.assign(where, b_.load(out));
    });
    const Int next = b_.pointer(b_.at(from_, row, bytes)), pitch = stride();
    b_.count(0, size(), 1, [&](Int) {
      const Reg key = keys_at(b_.at(next));
      b_.apply(Op::kSelect, greater(key, best), column, where, where);
      b_.apply(Op::kLargerLanes, best, key, {}, best);
      b_.apply(Op::kAddLanes, column, integer(1), {}, column);
      b_.advance(next, pitch);
    });
    b_.store(kept, best);
    b_.store(out, where);
  }

  void best_across() {
    const Int rows = count(), whole = b_.bit_and(rows, -width_);
    b_.when({whole, Condition::kNotEqual, 0}, [&] {
      b_.count(0, whole, width_, [&](Int row) {
        find_first_best(row, bytes_, [&](Address x) {
          b_.prefetch(x + kAcrossAheadBytes);
          return key_of(load_x(x));
        });
      });
    });
    b_.when({whole, Condition::kLess, rows}, [&] {
      const auto rest = first_elements(b_.sub(rows, whole));
      find_first_best(whole, bytes_, [&](Address x) { return key_of(load_x(x, rest)); });
    });
  }

  void first_best() {
    b_.count(0, count(), width_, [&](Int row) {
      find_first_best(row, 4, [&](Address keys) { return b_.load(keys); });
    });
  }

  void fold_keys() {
    const Int groups = count(), keys = size();
    b_.count(0, groups, width_, [&](Int group) {
      const Reg best = b_.variable_vector(integer(kNoKey));
      const Int i = b_.variable(group);
      b_.loop([&] {
        b_.apply(Op::kLargerLanes, best, b_.at(from_, i, 4), {}, best);
        b_.advance(i, groups);
        return Test{i, Condition::kLess, keys};
      });
      append(best);
    });
  }

  // Quadratic, but with no branch to mispredict.
  void rank_keys() {
    const Int keys = size();
    const Reg k = number(), kth = b_.variable_vector(integer(0x7fffffff));
    b_.count(0, keys, width_, [&](Int i) {
      const Reg own = b_.load(b_.at(from_, i, 4)), larger = b_.variable_vector(integer(0));
      b_.count(0, keys, 4, [&](Int j) {
        for (int e = 0; e < 4; ++e)
          count_if(greater(b_.broadcast(b_.at(from_, j, 4) + 4 * e), own), larger);
      });
      append(larger);
      b_.apply(Op::kSelect, greater(k, larger), b_.apply(Op::kSmallerLanes, kth, own), kth, kth);
    });
    append(over_lanes(Op::kSmallerLanes, kth));
  }

  void bisect() {
    const Int keys = size();
    const Reg total = b_.broadcast(b_.at(arguments_) + offsetof(RankArguments, size));
    const Reg spare = b_.apply(Op::kSubLanes, total, number());
    const Reg kth = b_.variable_vector(integer(kNoKey)), minus_bit = b_.variable_vector(kth);
    b_.count(0, 32, 1, [&](Int) {
      const Reg trial = b_.apply(Op::kSubLanes, kth, minus_bit);
      const Reg below = b_.variable_vector(integer(0));
      b_.count(0, keys, kWordKeys, [&](Int i) {
        for (int e = 0; e < kWordKeys; e += width_)
          count_if(greater(trial, b_.at(from_, i, 4) + 4 * e), below);
      });
      b_.apply(Op::kSelect, greater(over_lanes(Op::kAddLanes, below), spare), kth, trial, kth);
      b_.assign(minus_bit, b_.apply_immediate(Op::kShiftRight, 1, minus_bit));
    });
    append(kth);
  }

  void mark() {
    const Reg floor = number();
    b_.count(0, size(), kWordKeys, [&](Int i) {
      b_.store_int(b_.at(out_),
                   word_of([&](int e) { return greater(floor, b_.at(from_, i, 4) + 4 * e); }));
      b_.advance(out_, 8);
    });
  }

  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  Builder b_;
  const ir::Ranking& ranking_;
  SizeClass cols_;
  int width_ = b_.width(), bytes_ = static_cast<int>(size_of(ranking_.dtype));
  bool narrows_ = bytes_ > b_.lane_bytes();
  Int arguments_, out_, from_;
};

}  // namespace

Function lower_rank(const RankStage& stage, const Variant& variant, RankFunction function) {
  const bool finds_best = function == kBestWords || function == kBestAcross;
  const DType lane = finds_best && stage.dtype == DType::f64 ? DType::f64 : DType::f32;
  return RankLowering(stage, variant, lane).lower(function);
}

}  // namespace rowjit::jit::cpu
