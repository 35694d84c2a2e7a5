// The parameter of each kernel, and the numbers that a launch must agree on. The host reads this
// file too, through jit/cuda/arguments.hpp, where a Pointer is an integer and an Array a
// std::array. Strides are in bytes.

inline constexpr int kTensorAxes = 8, kDimensions = 9, kAxisSets = 16;
inline constexpr int kProgramOperands = 16, kScalars = 8, kIntegers = 8, kUniforms = 16;

// Bad data is reported in host memory.
struct Fault {
  u64 operand;  // The `name` of the operand that has it. 0 if there is no report.
  i64 position, limit, value;
};

// A check or a total is shared among at most this many blocks.
inline constexpr int kMostParts = 256;

// In the workspace. The first kernel of a call writes all that later ones read.
struct ScalarState {
  Array<unsigned char, kMostParts> failed;  // For each block that has checked data.
  unsigned started, finished;               // Blocks of the kernels that have phases.
};

// For a SweepStage. thread.cuh explains the words. Axes run from the inside out.
struct SweepCall {
  i64 first_unit, units;  // The launch runs from the first up to the second.
  i64 groups, parts, cols;
  i64 ahead;           // Units from a block's own to those that its multiprocessor will take next.
  i64 followed_units;  // Up to here that unit exists, and lies along the first row axis.
  i64 inner_rows;      // Along the first row axis, whose extent below counts units.
  Array<i64, kTensorAxes> row_extents, column_extents;
  int row_rank, column_rank;
  // For streamed rows. A sweep is a pass, and so is each time that it is redone.
  int blocks, piece_batches, first_pass, last_pass;
  int recorded;  // The blocks of a group that made the earlier passes.
  // Shared memory has the partial sums, and then the stash. Either may have room for no chunk.
  int sum_chunks, stash_offset, stash_chunks, stash_columns;
  Pointer<u64> records;  // Null if one launch makes all passes.
  i64 group_records;
  Pointer<ScalarState> state;
  int checks;    // The flags in `state->failed`.
  u64 in_place;  // A bit for each operand that is an output in an input's memory.
  Array<float, kUniforms> uniforms;
};

struct SweepOperand {
  Pointer<char> data;
  Array<i64, kDimensions> strides;  // Of the row axes from the front, and the others from the back.
};

// The host has room for any stage's operands, and a kernel takes only as many as it has.
template <int kOperands>
struct SweepArguments {
  SweepCall call;
  Array<SweepOperand, kOperands> operands;
};

// For terms.cuh. Axes run from the inside out.
inline constexpr int kTermThreads = 256;
inline constexpr int kToF32 = 0, kToF16 = 1, kToBf16 = 2;

struct TermAxes {
  Array<i64, kTensorAxes> extents, term_strides;
  i64 count;
  int rank;
};

struct TermArguments {
  TermAxes kept, summed;
  Array<i64, kTensorAxes> total_strides, output_strides;  // Along the axes that are kept.
  Pointer<const char> terms;
  Pointer<char> totals, output;
  int side_bits;  // A block has so many elements of the output.
  int rounding;
  bool starts, ends;  // No earlier slice has terms of these elements, or no later one.
};

// For a ScalarStage. Dimensions run from the inside out.
inline constexpr int kScalarThreads = 256, kScalarOperands = 38, kMostJobs = 12;

struct Dimension {
  i64 extent, index_stride;
  u64 reciprocal;  // The high word of a product with it, shifted right, is a quotient by the
                   // extent.
  int shift, axis;
};

struct JobBlocks {
  int end;        // Its blocks follow those of the job before it.
  int waits_for;  // The blocks of earlier phases.
  int lane_bits;  // So many lanes share a result.
};

struct ScalarCall {
  Array<Dimension, kDimensions> dimensions;
  Array<i64, kAxisSets> counts;  // The positions along each set of axes,
  Array<int, kAxisSets> parts;   // and the blocks that share a check or a total along it.
  Array<double, kScalars> scalars;
  Pointer<ScalarState> state;
  Pointer<double> totals;  // Each has room for kMostParts parts.
  Pointer<volatile Fault> fault;
  int checks;
  unsigned counted;  // Where earlier kernels have left the counters of `state`.
  Array<JobBlocks, kMostJobs> jobs;
};

struct ScalarOperand {
  Pointer<char> data;
  Array<i64, kDimensions> strides;
  u64 name;  // For a Fault.
};

template <int kOperands>
struct ScalarArguments {
  ScalarCall call;
  Array<ScalarOperand, kOperands> operands;
};

// For a GroupStage, and the SegmentStage after it.
inline constexpr int kGridThreads = 1024, kMostGridBlocks = 256, kDigits = 256;
inline constexpr int kSegmentThreads = 256;

// In the workspace, and zero at the launch.
struct KeyedState {
  u64 progress;                  // Of the Grid.
  unsigned bad_key, bad_offset;  // The complement of the first position that fails, or 0.
  int bad_scalar, count;
  u64 differing;               // The bits in which any keys differ.
  Pointer<const u64> members;  // Pairs of a group and a row: a position's, or its bag's.
  Pointer<const u64>
      scaled;  // If the rows have factors, a pair of that and the row for each member.
  Array<float, kUniforms> uniforms;
  Array<int, kMostGridBlocks> firsts_in_part;
};

struct KeyedOperand {
  Pointer<char> data;
  Array<i64, kTensorAxes> row_strides;
  i64 column_stride;
  u64 name;  // For a Fault.
};

struct KeyedArguments {
  i64 cols, entries;
  Array<i64, kTensorAxes> extents;
  Array<i64, kIntegers> integers;
  Array<double, kScalars> scalars;
  Array<float, kUniforms> uniforms;
  int positions, bags, rank, chain_bits;
  // Each key below `indexed` is the number of its slot in the table, and the hashed slots follow. A
  // slot holds the complement of a position, so that 0 is empty and no key is reserved.
  unsigned indexed, hashed;
  u64 seed;
  Pointer<unsigned> table;
  Pointer<KeyedState> state;
  Pointer<int> histograms;
  Pointer<unsigned> leaders;  // For each position, its slot, and then the first with its key.
  Pointer<int> numbers;       // Of the group, at each first position.
  Pointer<int> firsts;
  Pointer<int> begins;  // Of each group's members, and the end of the last.
  Pointer<i64> keys;    // Of each group.
  Pointer<u64> pairs, spare_pairs;
  Pointer<float> partials;
  Pointer<unsigned> chain_arrivals;
  Pointer<volatile Fault> fault;
  Array<KeyedOperand, kProgramOperands> operands;
};

// For a RankStage. A thread loads kRankVectors vectors of 16 bytes at once. A turn finds one item,
// kFewRanks or kManyRanks, and counts the columns of its run in 15 bits.
inline constexpr int kRankThreads = 256, kRankVectors = 4;
inline constexpr int kFewRanks = 8, kManyRanks = 16, kLongestTurn = 1 << 15;

// Axes run from the inside out.
struct RankArguments {
  struct Operand {
    Pointer<char> data;
    i64 step;
    Array<i64, kDimensions> strides;
  } x, values, indices;
  Array<i64, kDimensions> extents;
  Pointer<const u64> from;  // For merge. Each row has `pitch` items.
  Pointer<u64> to;          // Null if this launch gives the results.
  i64 rows, cols, k, span, runs, pitch;
  int rank;
  int lane_bits;  // So many lanes share a run, or in merge an item.
  int capacity;   // For sift: the items that its dynamic shared memory holds.
};

// For an OrderStage. Axes run from the inside out.
inline constexpr int kOrderThreads = 512;

struct OrderArguments {
  Array<ScalarOperand, kProgramOperands> operands;
  Array<i64, kDimensions> extents;
  Array<double, kScalars> scalars;
  i64 rows, step;
  // In the workspace. Each block has a stretch for each warp, and one Fault.
  Pointer<char> packed;
  Pointer<unsigned> columns;
  Pointer<Fault> faults;
  Pointer<volatile Fault> fault;
  int rank, key, cols, stretch, blocks;
};
