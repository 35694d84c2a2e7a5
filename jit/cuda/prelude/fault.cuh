// Bad data is reported in host memory. The first report stands until the host has read it.
struct Fault {
  u64 operand;
  i64 position, limit, value;

  DEVICE void report(u64 name, i64 where, i64 bound, i64 found) volatile {
    if (operand != 0) return;
    position = where;
    limit = bound;
    value = found;
    __threadfence_system();
    operand = name;
  }
};

// Whether a stage of this call has met bad data.
DEVICE bool is_stopped(const unsigned* word) {
  unsigned value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(word));
  return value != 0;
}
