// Narrow rows run a tile at a time, one sweep after the other, so that the chains of many rows
// overlap. A step works on a vector of rows at once, one to a lane.
//
// Rows that fill no whole bundle go one by one. So does a tile in which some row wants to revise a
// guess: nothing but row values has been stored by then, and both ways give the same bits.
#include <algorithm>
#include <bit>

#include "jit/cpu/sweep/columns.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/sweep/strategies.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

// A tile has about this many bytes of each operand, so that it stays in L1 beside the next one.
constexpr int kTileBytes = 4096;
constexpr int kMaxTileRows = 64;

class Narrow {
 public:
  explicit Narrow(StageContext& stage)
      : lowering_(stage), b_(lowering_.b), sweeps_(stage.schedule.sweeps) {
    row_bytes_ = stage.row_of_lanes().fixed;
    tile_rows_ = std::clamp(static_cast<int>(kTileBytes / row_bytes_) & -b_.width(), b_.width(),
                            kMaxTileRows);
    std::size_t reductions = 0;
    for (const Sweep& sweep : sweeps_) reductions = std::max(reductions, sweep.reductions.size());
    carried_ = stage.reserve({std::ssize(stage.schedule.carried) * b_.lane_bytes() * tile_rows_});
    partials_ =
        stage.reserve({std::int64_t{tile_rows_} * b_.vector_bytes()}, static_cast<int>(reductions));
    for (std::size_t k = 0; k < stage.schedule.kept.size(); ++k) {
      kept_.push_back(stage.reserve({tile_rows_ * row_bytes_}));
    }
  }

  Function lower() {
    first_ = b_.variable(0);
    b_.loop([&] {
      const Int left = b_.sub(lowering_.rows(), first_);
      count_ = b_.min(b_.bit_and(left, -kMaxBundle), tile_rows_);
      one_by_one_ = b_.variable(left);
      b_.when({count_, Condition::kNotEqual, 0}, [&] {
        b_.set(one_by_one_, count_);
        whole_tile();
      });
      b_.when({one_by_one_, Condition::kNotEqual, 0}, [&] { single_rows(); }, Op::kIfRarely);
      return Test{first_, Condition::kLess, lowering_.rows()};
    });
    return b_.release();
  }

 private:
  /// Only if no line is left to be finished by an ordinary store.
  [[nodiscard]] bool streams() const {
    return lowering_.size_class.exact() && lowering_.size_class.max % b_.width() == 0;
  }

  /// Whether this sweep should fetch the tile's outputs, or the next tile's inputs. The dearest
  /// leaves the memory system idle, and a store that spans two lines is very slow if it must wait.
  [[nodiscard]] bool fetches(const Sweep& sweep, bool outputs) const {
    if (outputs) return &sweep + 1 == &sweeps_.back();
    return &sweep == &*std::ranges::max_element(sweeps_, {}, &Sweep::cost);
  }

  /// How many rows make a bundle.
  [[nodiscard]] int rows_together(const Sweep& sweep) const {
    const std::int64_t cols = sweep.head ? lowering_.order.head : lowering_.size_class.max;
    return std::max(1, kMaxBundle / static_cast<int>((cols + b_.width() - 1) / b_.width()));
  }

  RowMemory memory(int sweep, Int row) {
    return {lowering_.at(carried_, row, b_.lane_bytes()), b_.lane_bytes() * tile_rows_, sweep,
            true};
  }

  /// If a row's guess must be revised, the rest is skipped, and the rows go one by one.
  void whole_tile() {
    const Schedule& schedule = lowering_.schedule;
    int branches = 0;
    for (int number = kPrologue; number < std::ssize(sweeps_); ++number) {
      if (number != kPrologue) tile_sweep(number);
      const Step& step = schedule.step(number);
      if (!step.revisions.empty()) {
        const Reg to_revise = b_.variable_vector(b_.first_lanes(0).mask);
        tile_step(number, to_revise);
        b_.begin_when({b_.any(to_revise), Condition::kEqual, 0});
        ++branches;
      } else if (!step.stores.empty() ||
                 std::ranges::count(schedule.carried, number, &Lifetime::from) > 0) {
        tile_step(number, kNoReg);
      }
    }
    b_.advance(first_, count_);
    b_.set(one_by_one_, 0);
    for (; branches > 0; --branches) b_.end_when();
  }

  /// A pointer that a sweep moves from row to row.
  struct Cursor {
    enum class Role : std::uint8_t { kOperand, kKept, kPrefetch } role;
    int index;
    Int at, stride;
  };

  std::vector<Cursor> cursors_for(const Sweep& sweep) {
    std::vector<Cursor> cursors;
    std::array<std::optional<Int>, kMaxStageOperands> strides;
    const auto add = [&](Cursor::Role role, int operand, Int row) {
      std::optional<Int>& stride = strides[operand];
      if (!stride) stride = lowering_.is_per_element(operand) ? lowering_.stride(operand) : 0;
      cursors.push_back(
          {role, operand, b_.add(lowering_.data(operand), b_.mul(*stride, row)), *stride});
    };
    lowering_.for_each_operand(sweep,
                               [&](int operand) { add(Cursor::Role::kOperand, operand, first_); });
    lowering_.for_each_kept(sweep, [&](int k) {
      cursors.push_back(
          {Cursor::Role::kKept, k, b_.variable(lowering_.start(kept_[k])), row_bytes_});
    });
    for (int operand = 0; operand < std::ssize(lowering_.program.operands); ++operand) {
      const bool output = lowering_.program.operands[operand].output;
      // With no sweep before the one that stores, the outputs are fetched as the inputs are.
      const bool own_tile = output && sweeps_.size() > 1;
      if (!lowering_.is_per_element(operand) || !fetches(sweep, own_tile)) continue;
      add(Cursor::Role::kPrefetch, operand, b_.add(first_, own_tile ? 0 : tile_rows_));
      if (!output || !streams()) continue;
      // A line that is to be stored past the cache must not be fetched into it: aim at the scratch.
      Cursor& cursor = cursors.back();
      cursor.stride = b_.variable(cursor.stride);
      b_.when({lowering_.streaming_from_start(), Condition::kNotEqual, 0}, [&] {
        b_.set(cursor.at, lowering_.start(carried_));
        b_.set(cursor.stride, 0);
      });
    }
    return cursors;
  }

  /// `rows` rows on from the cursor; at most four.
  Address ahead(const Cursor& cursor, int rows) {
    if (rows == 0 || cursor.stride.known()) return b_.at(cursor.at, rows * cursor.stride.value);
    if (rows == 3) return b_.at(b_.add(cursor.at, cursor.stride), cursor.stride, 2);
    return b_.at(cursor.at, cursor.stride, rows);
  }

  /// Points the jobs at neighbouring rows.
  void aim(const Cursor& cursor, std::span<Job> jobs) {
    for (int r = 0; r < std::ssize(jobs); ++r) {
      if (cursor.role == Cursor::Role::kOperand) {
        jobs[r].pointers.operands[cursor.index] = ahead(cursor, r);
      } else if (cursor.role == Cursor::Role::kKept) {
        jobs[r].pointers.kept[cursor.index] = ahead(cursor, r);
      } else if (const std::int64_t size = size_of(lowering_.dtype(cursor.index));
                 r * (row_bytes_ / b_.lane_bytes() * size) % kLineBytes == 0) {
        jobs[r].prefetches.push_back({ahead(cursor, r), size, 0});
      }
    }
  }

  void tile_sweep(int number) {
    const Sweep& sweep = sweeps_[number];
    const int together = rows_together(sweep);
    Extent extent = whole_extent(lowering_, sweep);
    if (streams() && !sweep.stores.empty()) extent.stream = lowering_.streaming_from_start();
    // A loop of so few turns slows a cheap sweep. Only an exact kernel repays the longer compile.
    extent.unrolled = lowering_.size_class.exact() && !sweep.deep;
    const std::vector<Cursor> cursors = cursors_for(sweep);
    b_.hoisting_constants([&] {
      b_.count(0, count_, together, [&](Int row) {
        const Int absolute = b_.add(first_, row);
        std::vector<Job> jobs;
        jobs.reserve(together);
        for (int r = 0; r < together; ++r) {
          jobs.push_back({&sweep, {lowering_, absolute, r, {}, memory(number, row)}});
        }
        for (const Cursor& cursor : cursors) aim(cursor, jobs);
        sweep_columns(lowering_, jobs, extent);
        save_partials(sweep, jobs, row);
        for (const Cursor& cursor : cursors) {
          if (!cursor.stride.is(0)) b_.pointer(ahead(cursor, together), cursor.at.reg);
        }
      });
    });
  }

  /// Of the vector that holds reduction `i` of the bundle that starts at `row`.
  Address partial(const Sweep& sweep, std::size_t i, Int row) {
    const int per_row = b_.vector_bytes() / rows_together(sweep);
    return lowering_.at(partials_, b_.mul(row, per_row / 8), 8) +
           static_cast<std::int64_t>(i) * partials_.size.fixed;
  }

  /// Folds `count` vectors, from `level` on, into one. `leaf` gives them in order.
  template <class Leaf>
  Reg fold(const Reduction& reduction, int level, int first, int count, Leaf leaf) {
    if (count <= 1) return leaf(first);
    const Reg low = fold(reduction, level, first, count / 2, leaf);
    const Reg high = fold(reduction, level, first + count / 2, count / 2, leaf);
    return reduction.fold(level + std::countr_zero(static_cast<unsigned>(count)) - 1, low, high);
  }

  void save_partials(const Sweep& sweep, const std::vector<Job>& jobs, Int row) {
    if (sweep.reductions.empty()) return;
    const Address first = partial(sweep, 0, row);
    for (int i = 0; i < std::ssize(sweep.reductions); ++i) {
      const Reg folded = fold({lowering_, sweep.reductions[i]}, 0, 0, static_cast<int>(jobs.size()),
                              [&](int r) { return jobs[r].totals[i]; });
      b_.store(first + i * partials_.size.fixed, folded);
    }
  }

  void tile_step(int number, Reg to_revise) {
    b_.count(
        0, count_, b_.width(),
        [&](Int row) {
          const Lanes lanes = b_.first_lanes(b_.min(b_.sub(count_, row), b_.width()));
          RowValues values(lowering_, b_.add(first_, row), 0, lanes, memory(number, row));
          if (number != kPrologue) {
            const Sweep& sweep = sweeps_[number];
            const int together = rows_together(sweep);
            const Address first = partial(sweep, 0, row);
            for (int i = 0; i < std::ssize(sweep.reductions); ++i) {
              const auto leaf = [&](int v) {
                return b_.load(first +
                               (i * partials_.size.fixed + std::int64_t{v} * b_.vector_bytes()));
              };
              const int level = std::countr_zero(static_cast<unsigned>(together));
              values.set(sweep.reductions[i], fold({lowering_, sweep.reductions[i]}, level, 0,
                                                   b_.width() / together, leaf));
            }
            if (to_revise != kNoReg) {
              const Reg wants = wants_revision(lowering_, sweep, values);
              b_.apply(Op::kMaskOr, to_revise, b_.apply(Op::kMaskAnd, wants, lanes.mask), {},
                       to_revise);
            }
          }
          values.finish_step(number);
        },
        2);
  }

  void single_rows() {
    const Int end = b_.add(first_, one_by_one_);
    b_.loop([&] {
      RowValues values(lowering_, first_);
      values.finish_step(kPrologue);
      for (int number = 0; number < std::ssize(sweeps_); ++number) {
        const Sweep& sweep = sweeps_[number];
        settle(lowering_, number, {&values, 1}, [&] {
          Job job = {&sweep, values};
          aim_at_row(lowering_, job, first_);
          lowering_.for_each_kept(sweep,
                                  [&](int k) { job.pointers.kept[k] = lowering_.first(kept_[k]); });
          sweep_columns(lowering_, {&job, 1}, whole_extent(lowering_, sweep));
          set_reductions(lowering_, sweep, job.totals, values);
        });
      }
      b_.advance(first_, 1);
      return Test{first_, Condition::kLess, end};
    });
  }

  Lowering lowering_;
  Builder& b_;
  const std::vector<Sweep>& sweeps_;
  std::int64_t row_bytes_;  // Of a kept row.
  int tile_rows_;
  Region carried_, partials_;
  std::vector<Region> kept_;
  Int first_, count_;  // The rows of the tile.
  Int one_by_one_;     // How many rows from the first are to go that way.
};

}  // namespace

Function lower_narrow(StageContext& stage) { return Narrow(stage).lower(); }

}  // namespace rowjit::jit::cpu
