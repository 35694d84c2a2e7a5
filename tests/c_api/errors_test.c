// Null and malformed arguments, and whose error is the last.
#include <pthread.h>
#include <string.h>

#include "checks.h"

static float data[4], out[4];

static int run_on(rowjit_tensor x) {
  const rowjit_tensor y = F32(out, 4);
  return run("softmax", ARGS(NAMED(x), NAMED(y)));
}

static int run_with(rowjit_arg arg) {
  const rowjit_tensor x = F32(data, 4), y = F32(out, 4);
  return run("softmax", ARGS(NAMED(x), NAMED(y), arg));
}

static void null_pointers(const rowjit_op* op) {
  const rowjit_tensor x = F32(data, 4);
  rowjit_tensor y;
  int64_t shape[ROWJIT_MAX_RANK];
  size_t bytes;
  REFUSED(made(rowjit_op_create(NULL)), "rowjit_op_create: descriptor: expected a pointer");
  REFUSED(made(rowjit_op_parse(NULL)), "rowjit_op_parse: text: ");
  REFUSED(made(rowjit_op_prepare(NULL, NULL, 0, NULL)), "rowjit_op_prepare: op: ");
  REFUSED(rowjit_op_run(NULL, NULL, 0, NULL), "rowjit_op_run: op: ");
  REFUSED(rowjit_op_run(op, NULL, 2, NULL), "softmax: args: expected 2 arguments, got null");
  REFUSED(rowjit_op_run(op, NULL, 0, NULL), "softmax: x: ");
  REFUSED(rowjit_op_output(NULL, ARGS(NAMED(x)), "y", &y, shape), "rowjit_op_output: op: ");
  REFUSED(rowjit_op_output(op, ARGS(NAMED(x)), NULL, &y, shape), "rowjit_op_output: name: ");
  REFUSED(rowjit_op_output(op, ARGS(NAMED(x)), "y", NULL, shape), "rowjit_op_output: output: ");
  REFUSED(rowjit_op_output(op, ARGS(NAMED(x)), "y", &y, NULL), "rowjit_op_output: shape: ");
  REFUSED(rowjit_op_output(op, NULL, 0, "y", &y, shape), "softmax: x: ");
  REFUSED(rowjit_op_output(op, ARGS(NAMED(x)), "causal", &y, shape), "the name of an output");
  REFUSED(rowjit_op_workspace_bytes(NULL, NULL, 0, NULL, &bytes), "workspace_bytes: op: ");
  REFUSED(rowjit_op_workspace_bytes(op, NULL, 0, NULL, NULL), "workspace_bytes: bytes: ");
}

static void malformed_tensors(void) {
  const rowjit_tensor good = F32(data, 4);
  rowjit_tensor x = good;
  x.ndim = -1;
  REFUSED(run_on(x), "softmax: x: expected a rank from 0 to 8, got -1");
  x.ndim = 9;
  REFUSED(run_on(x), "got 9");
  x = good;
  x.shape = NULL;
  REFUSED(run_on(x), "x: expected a shape of rank 1, got null");
  REFUSED(run_on(F32(data, -4)), "softmax: x: ");
  x = good;
  x.byte_offset = UINT64_MAX;
  REFUSED(run_on(x), "x: expected a byte_offset within");
  x.data = NULL;
  x.byte_offset = 64;
  REFUSED(run_on(x), "null");
  REFUSED(run_on(TENSOR(data, ROWJIT_INT, 4, 4)), "got the dtype {code 0, bits 4, lanes 1}");
  x = good;
  x.dtype.lanes = 4;
  REFUSED(run_on(x), "lanes 4");
  x = good;
  x.device.device_type = 0;
  REFUSED(run_on(x), "x: expected a device of the CPU or of CUDA, got the device type 0");
}

static void malformed_arguments(void) {
  const rowjit_tensor x = F32(data, 4);
  const rowjit_arg no_kind = {"scale", 0, {NULL}};
  REFUSED(run_with(no_kind), "scale: expected one of the ROWJIT_ARG_ kinds, got 0");
  REFUSED(run_with(rowjit_number_arg(NULL, 1)), "softmax: args[2]: expected a name, got null");
  REFUSED(run_with(NAMED(x)), "x: expected it once, got it twice");
  REFUSED(run_with(rowjit_tensor_arg("maks", NULL)), "did you mean 'mask'?");
  REFUSED(run_with(rowjit_tensor_arg("causal", &x)), "causal: expected a number, got a tensor");
  REFUSED(run_with(rowjit_number_arg("bias", 1)), "bias: expected a tensor, got a number");
  REFUSED(run_with(rowjit_number_arg("", 1)), "there is no such option");
  REFUSED(run_with(rowjit_word_arg("scale", NULL)), "scale: expected a word, got null");
}

static void malformed_execs(const rowjit_op* op) {
  const rowjit_tensor x = F32(data, 4), y = F32(out, 4);
  const rowjit_arg args[] = {NAMED(x), NAMED(y)};
  const rowjit_exec no_memory = {.workspace_bytes = 64}, reserved = {.reserved = data};
  const rowjit_exec endless = {.workspace = data, .workspace_bytes = SIZE_MAX};
  REFUSED(rowjit_op_run(op, args, 2, &no_memory), "workspace: expected a pointer to 64 bytes");
  REFUSED(rowjit_op_run(op, args, 2, &reserved), "exec: expected null in `reserved`");
  REFUSED(rowjit_op_run(op, args, 2, &endless), "workspace: expected at most 2^52 bytes");
}

static void a_long_message_is_cut(void) {
  static char name[10000];
  memset(name, 'a', sizeof name - 1);
  REFUSED(run_with(rowjit_number_arg(name, 1)), "softmax: aaa");
  CHECK(strlen(rowjit_last_error()) < sizeof name / 2);
}

static void* fail_on_another_thread(void* unused) {
  CHECK(rowjit_last_error_code() == ROWJIT_OK && rowjit_last_error()[0] == '\0');
  REFUSED(made(rowjit_op_create(NULL)), "descriptor");
  return unused;
}

static void an_error_lasts_until_its_own_thread_has_another(void) {
  pthread_t thread;
  FAILS(made(rowjit_op_parse("rowjit-ir 1\nnonsense\n")), ROWJIT_INVALID_PROGRAM, "line 2");
  CHECK(pthread_create(&thread, NULL, fail_on_another_thread, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  SUCCEEDS(made(rowjit_op_create("softmax")));
  FAILS(rowjit_last_error_code(), ROWJIT_INVALID_PROGRAM, "line 2");
}

int main(void) {
  rowjit_op* const op = rowjit_op_create("softmax");
  null_pointers(op);
  malformed_tensors();
  malformed_arguments();
  malformed_execs(op);
  a_long_message_is_cut();
  an_error_lasts_until_its_own_thread_has_another();
  CHECK(out[0] == 0);  // No call that was refused has written.
  rowjit_op_free(op);
  return 0;
}
