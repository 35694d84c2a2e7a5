// Sums across rows.

// Adds the chunks of a block's units. The threads of the first unit get the sums.
template <class Thread>
DEVICE void across_units(float (&sums)[Thread::kWidth]) {
  constexpr int kLanes = Thread::kLanes, kStep = kLanes < 32 ? 32 : kLanes;
  __shared__ float of_threads[Thread::kWidth][Thread::kThreads];
  EACH(e, Thread::kWidth) of_threads[e][threadIdx.x] = across_warp<kLanes, 32>(false, sums[e]);
  __syncthreads();
  if (threadIdx.x < kLanes) {
    EACH(e, Thread::kWidth) {
      float terms[Thread::kThreads / kStep];
      EACH(i, Thread::kThreads / kStep) terms[i] = of_threads[e][threadIdx.x + i * kStep];
      sums[e] = pairwise(false, terms);
    }
  }
  __syncthreads();
}

// For each column, the sum over one part of the rows: every call.parts-th group. It ends up in the
// part's row of operand `i`. Until then it stays in registers if the row does, or else in shared
// memory if the launch has room for it there. This is the stage's sum number kNumber.
template <class Thread, int kNumber>
struct PartialSums {
  using Slot = typename Thread::Slot;
  using Batch = typename Thread::Batch;
  using Sums = Chunk<f32, Thread::kWidth>;

  const Thread& thread;
  int i;
  float sums[Thread::kSlots][Thread::kWidth] = {};

  DEVICE char* row() const {
    return thread.operands[i].data + thread.part * thread.row_stride(i, 0);
  }
  DEVICE bool is_shelved() const { return thread.call.sum_chunks > 0; }
  DEVICE Shelf<Thread, f32> shelf() const {
    return {kNumber * (int)sizeof(Sums) * thread.call.sum_chunks, thread.call.sum_chunks};
  }
  DEVICE int place(Slot slot) const {
    return shelf().place(thread.column(slot) - thread.span(0, true).begin, 0);
  }

  DEVICE void begin_slot(int k, Slot slot, typename Thread::Unit group) {
    if constexpr (Thread::kStreamed) {
      Sums chunk;
      if (group != thread.part) {
        chunk = is_shelved() ? shelf().get(place(slot))
                             : thread.template read<f32, false>(i, row(), slot, 1);
      }
      EACH(e, Thread::kWidth) sums[k][e] = chunk[e];
    }
  }

  DEVICE void add_product(int k, int e, float a, float b) { sums[k][e] = fmaf(a, b, sums[k][e]); }

  DEVICE void end_slot(int k, Slot slot) {
    if constexpr (Thread::kStreamed) {
      if (is_shelved()) return shelf().put(place(slot), Sums::rounded(sums[k]));
      thread.write(i, row(), slot, 1, Sums::rounded(sums[k]));
    }
  }

  // `pass` is the one that adds to it.
  DEVICE void finish(int pass) {
    if constexpr (Thread::kStreamed) {
      if (!is_shelved()) return;
      const auto span = thread.span(pass, true);
#pragma unroll 1
      for (auto batch = span.begin; batch < span.end; batch += Thread::kBatchColumns) {
        EACH(k, Thread::kSlots) {
          const Slot slot = thread.slot(Batch{batch}, k);
          if (slot.has(0)) thread.write(i, row(), slot, 1, shelf().get(place(slot)));
        }
      }
    } else {
      EACH(k, Thread::kSlots) {
        if constexpr (Thread::kUnits > 1) across_units<Thread>(sums[k]);
        thread.write(i, row(), thread.slot(Batch{0}, k), threadIdx.x < Thread::kLanes,
                     Sums::rounded(sums[k]));
      }
    }
  }
};
