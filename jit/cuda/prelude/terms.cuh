// Adds up the terms that a slice of the rows gave for a summed output: see runtime/call/summed.hpp.
// A block takes a few elements of the output, and some lanes share the terms of each.

DEVICE i64 offset_in(const TermAxes& axes, const i64* strides, i64 position) {
  return offset_in(axes.rank, axes.extents, [&](int axis) { return strides[axis]; }, position);
}

extern "C" __global__ void __launch_bounds__(kTermThreads)
    rowjit_add_terms(const __grid_constant__ TermArguments call) {
  constexpr int kChain = 8;  // So many terms are added in f32, and those sums in f64.
  __shared__ double shares[kTermThreads];
  const int lanes = kTermThreads >> call.side_bits, lane = threadIdx.x >> call.side_bits;
  const i64 element = ((i64)blockIdx.x << call.side_bits) + threadIdx.x - (lane << call.side_bits);
  const bool exists = element < call.kept.count;
  const char* const terms = call.terms + offset_in(call.kept, call.kept.term_strides, element);
  double total = 0;
#pragma unroll 1
  for (i64 first = lane; exists && first < call.summed.count; first += kChain * lanes) {
    Chunk<f32, kChain> chunk;
    EACH(e, kChain) {
      const i64 position = first + e * lanes;
      chunk.load_element<true>(e, position < call.summed.count,
                               terms + offset_in(call.summed, call.summed.term_strides, position));
    }
    float chain = 0;
    EACH(e, kChain) chain += chunk[e];
    total += chain;
  }
#pragma unroll 1
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) shares[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total += shares[threadIdx.x + (half << call.side_bits)];
  }
  if (!exists || lane != 0) return;

  double* const kept = (double*)(call.totals + offset_in(call.kept, call.total_strides, element));
  if (!call.starts) total += *kept;
  if (!call.ends) {
    *kept = total;
    return;
  }
  const float values[] = {(float)total};
  char* const to = call.output + offset_in(call.kept, call.output_strides, element);
  if (call.rounding == kToF16) Chunk<f16, 1>::rounded(values).store_element(0, true, to);
  if (call.rounding == kToBf16) Chunk<bf16, 1>::rounded(values).store_element(0, true, to);
  if (call.rounding == kToF32) Chunk<f32, 1>::rounded(values).store_element(0, true, to);
}
