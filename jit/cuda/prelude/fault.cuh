// The first report stands until the host has read it.
DEVICE void report_fault(volatile Fault* fault, u64 name, i64 position, i64 limit, i64 value) {
  if (fault->operand != 0) return;
  fault->position = position;
  fault->limit = limit;
  fault->value = value;
  __threadfence_system();
  fault->operand = name;
}
