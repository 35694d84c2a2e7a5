// What a descriptor states holds for each call, and what it leaves out is free.
#include "checks.h"

static float data[8], gamma[4], out[8];

static int normalize(const char* descriptor, int with_weight) {
  const rowjit_tensor x = F32(data, 2, 4), weight = F32(gamma, 4), y = F32(out, 2, 4);
  return run(descriptor,
             ARGS(NAMED(x), NAMED(y), rowjit_tensor_arg("weight", with_weight ? &weight : NULL)));
}

static void dtypes_lengths_and_tensors_are_checked(void) {
  SUCCEEDS(normalize("layer_norm", 1));
  SUCCEEDS(normalize("layer_norm cols=any", 0));
  SUCCEEDS(normalize(" Layer_Norm DTYPE=float32 cols=1..8 layout=strided weight # why", 1));
  REFUSED(normalize("layer_norm dtype=bf16", 0),
          "layer_norm: x: expected dtype bf16, as in the descriptor, got dtype f32");
  REFUSED(normalize("layer_norm cols=3", 0),
          "x: expected rows of 3 elements, as in the descriptor");
  REFUSED(normalize("layer_norm cols=5..8", 0), "rows of 5 to 8 elements");
  REFUSED(normalize("layer_norm cols=5..", 0), "rows of at least 5 elements");
  REFUSED(normalize("layer_norm weight", 0), "weight: expected a tensor, as in the descriptor");
  REFUSED(normalize("layer_norm weight=none", 1), "weight: expected no tensor");
  REFUSED(normalize("layer_norm y=f16", 0), "y: expected dtype f16");
  REFUSED(normalize("layer_norm mean", 0), "mean: expected a tensor");
}

static void flags_and_choices_are_set(void) {
  const rowjit_tensor x = F32(data, 2, 2), y = F32(out, 2, 2);
  SUCCEEDS(run("softmax causal scale", ARGS(NAMED(x), NAMED(y))));
  CHECK(out[0] == 1 && out[1] == 0 && out[2] == 0.5);
  REFUSED(run("softmax causal", ARGS(NAMED(x), NAMED(y), rowjit_integer_arg("causal", 0))),
          "causal: expected it set, as in the descriptor, got it left out");

  float scores[] = {5, 1, 9};
  int64_t index = -1;
  const rowjit_tensor row = F32(scores, 3), indices = I64(&index, 1);
  const rowjit_arg args[] = {rowjit_tensor_arg("x", &row), NAMED(indices),
                             rowjit_integer_arg("k", 1), rowjit_integer_arg("largest", 1)};
  SUCCEEDS(run("top_k largest=false", args, 3));
  CHECK(index == 1);
  REFUSED(run("top_k largest=false", args, 4), "largest: expected false, as in the descriptor");
}

static void ops_on_keys_have_a_width_or_none(void) {
  int64_t ids[] = {1, 1}, distinct[2];
  float entries[8] = {0}, ones[] = {1, 1, 1, 1, 1, 1, 1, 1};
  const rowjit_tensor keys = I64(ids, 2), values = I64(distinct, 2);
  const rowjit_tensor table = F32(entries, 2, 4), grads = F32(ones, 2, 4);
  const rowjit_arg args[] = {NAMED(table), NAMED(keys), NAMED(grads), rowjit_number_arg("lr", 0.5)};
  REFUSED(run("sparse_sgd cols=8", args, 4), "rows of 8 elements");
  SUCCEEDS(run("sparse_sgd dtype=f32 cols=4 keys=i64", args, 4));
  CHECK(entries[0] == 0 && entries[4] == -1);
  SUCCEEDS(run("unique dtype=i64", ARGS(NAMED(keys), NAMED(values))));
  REFUSED(run("unique key_bound", ARGS(NAMED(keys), NAMED(values))), "key_bound: expected it set");
}

static void an_output_is_described_as_stated(void) {
  const rowjit_tensor x = F32(data, 2, 4);
  rowjit_tensor y;
  int64_t shape[ROWJIT_MAX_RANK];
  rowjit_op* const op = rowjit_op_create("layer_norm cols=4 y=bf16 mean");
  SUCCEEDS(rowjit_op_output(op, ARGS(NAMED(x)), "y", &y, shape));
  CHECK(y.dtype.code == ROWJIT_BFLOAT && y.dtype.bits == 16);
  rowjit_op_free(op);
}

static void wrong_descriptors_make_no_op(void) {
  REFUSED(made(rowjit_op_create("")), "op: expected one of layer_norm");
  REFUSED(made(rowjit_op_create("sofmax")), "did you mean 'softmax'?");
  REFUSED(made(rowjit_op_create("layer_norm wieght")), "did you mean 'weight'?");
  REFUSED(made(rowjit_op_create("layer_norm eps=1e-6")), "eps: expected no option");
  REFUSED(made(rowjit_op_create("layer_norm cols")), "cols: expected a length");
  REFUSED(made(rowjit_op_create("layer_norm dtype=f32,f16")), "dtype: expected f32");
  REFUSED(made(rowjit_op_create("unique cols=4")), "cols: expected none");
  REFUSED(made(rowjit_op_create("@no_such.rjir")), "expected a regular file");
}

int main(void) {
  dtypes_lengths_and_tensors_are_checked();
  flags_and_choices_are_set();
  ops_on_keys_have_a_width_or_none();
  an_output_is_described_as_stated();
  wrong_descriptors_make_no_op();
  return 0;
}
