// Each kind of op, argument and tensor, and each function when all is well.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

static const char scale_text[] =
    "rowjit-ir 1\nop scale\nrow_axis row\ncolumn_axis col\n"
    "input x float [row col]\noutput y float [row col]\nscalar by 2\n"
    "%x = load x\n%by = scalar by\n%y = mul %x %by\n%done = store y %y\n";

static void strides_and_offsets_are_followed(void) {
  float data[] = {99, 0, 5, 0, 5, 0, 5, 0, 5}, out[8] = {0};
  rowjit_tensor x = F32(data, 2, 4), y = F32(out + 7, 2, 4);
  x.byte_offset = sizeof(float);
  x.strides = DIMS(1, 2);
  x.device.device_type = ROWJIT_CUDA_HOST;
  y.strides = DIMS(-4, -1);
  SUCCEEDS(run("rms_norm", ARGS(NAMED(x), NAMED(y))));
  for (int i = 0; i < 8; ++i) CHECK(is_near(out[i], i < 4 ? 1 : 0));
}

static void each_float_dtype_is_told_apart(void) {
  uint16_t ones[] = {0x3c00, 0x3c00}, halves[2] = {0};
  double wide[2] = {0};
  const rowjit_tensor x = TENSOR(ones, ROWJIT_FLOAT, 16, 2);
  rowjit_tensor y = TENSOR(halves, ROWJIT_BFLOAT, 16, 2);
  SUCCEEDS(run("softmax", ARGS(NAMED(x), NAMED(y))));
  CHECK(halves[0] == 0x3f00);
  y = TENSOR(wide, ROWJIT_FLOAT, 64, 2);
  SUCCEEDS(run("add_rms_norm",
               ARGS(NAMED(x), rowjit_tensor_arg("residual", &x), rowjit_tensor_arg("sum", &y))));
  CHECK(wide[1] == 2);
}

static void masks_lengths_and_null_tensors(void) {
  float data[4] = {0}, out[4];
  uint8_t keep[] = {1, 0, 1, 1};
  int32_t length = 3;
  const rowjit_tensor x = F32(data, 1, 4), y = F32(out, 1, 4);
  const rowjit_tensor mask = TENSOR(keep, ROWJIT_BOOL, 8, 4);
  const rowjit_tensor lengths = TENSOR(&length, ROWJIT_INT, 32, 1);
  SUCCEEDS(run("softmax", ARGS(NAMED(x), NAMED(mask), NAMED(lengths),
                               rowjit_tensor_arg("bias", NULL), NAMED(y))));
  CHECK(out[0] == 0.5 && out[1] == 0 && out[2] == 0.5 && out[3] == 0);

  const rowjit_tensor empty = F32(NULL, 0, 4);
  SUCCEEDS(run("softmax", ARGS(rowjit_tensor_arg("x", &empty), rowjit_tensor_arg("y", &empty))));
}

static void words_and_tensors_of_rank_0(void) {
  float data[4] = {0}, total = 0;
  int64_t classes[] = {0, 1};
  const rowjit_tensor logits = F32(data, 2, 2), target = I64(classes, 2);
  const rowjit_tensor loss = {&total, {ROWJIT_CPU, 0}, 0, {ROWJIT_FLOAT, 32, 1}, NULL, NULL, 0};
  SUCCEEDS(run("cross_entropy", ARGS(NAMED(logits), NAMED(target), NAMED(loss),
                                     rowjit_word_arg("reduction", "sum"))));
  CHECK(is_near(total, 2 * 0.693147));
}

static void a_setting_is_a_number_or_one_for_each_row(void) {
  float data[] = {0, 2, 1, 0, 2, 1}, numbers[] = {0.99f, 0.99f};
  int64_t counts[] = {1, 0}, drawn[2];
  const rowjit_tensor logits = F32(data, 2, 3), uniform = F32(numbers, 2);
  const rowjit_tensor top_k = I64(counts, 2), token = I64(drawn, 2);
  SUCCEEDS(run("sample", ARGS(NAMED(logits), NAMED(uniform), NAMED(top_k), NAMED(token),
                              rowjit_number_arg("top_p", 0.8))));
  CHECK(drawn[0] == 1 && drawn[1] == 2);
  SUCCEEDS(run("sample",
               ARGS(NAMED(logits), NAMED(uniform), NAMED(token), rowjit_integer_arg("top_k", 1))));
  CHECK(drawn[0] == 1 && drawn[1] == 1);
}

static void integers_keep_all_their_bits(void) {
  const int64_t odd = ((int64_t)1 << 60) + 1;
  int64_t data[] = {odd, odd - 1, odd}, distinct[3];
  const rowjit_tensor keys = I64(data, 3), values = I64(distinct, 3);
  SUCCEEDS(run("unique", ARGS(NAMED(keys), NAMED(values), rowjit_integer_arg("sorted", 1),
                              rowjit_integer_arg("key_bound", odd + 1))));
  CHECK(distinct[0] == odd - 1 && distinct[1] == odd && distinct[2] == -1);
  FAILS(run("unique", ARGS(NAMED(keys), NAMED(values), rowjit_integer_arg("key_bound", odd))),
        ROWJIT_INVALID_DATA, "unique: keys: ");

  int64_t negative[] = {-odd, -1, 1 - odd};
  float ones[] = {1, 1, 1};
  const rowjit_tensor hashes = I64(negative, 3), rows = F32(ones, 3, 1), unique_keys = values;
  SUCCEEDS(run("dedup_sum", ARGS(rowjit_tensor_arg("keys", &hashes), NAMED(rows),
                                 NAMED(unique_keys), rowjit_integer_arg("padding_idx", -odd))));
  CHECK(distinct[0] == 1 - odd && distinct[1] == -1);
  REFUSED(run("dedup_sum", ARGS(NAMED(keys), NAMED(rows), NAMED(unique_keys),
                                rowjit_number_arg("padding_idx", (double)odd))),
          "padding_idx: expected an int64, or a float below 2^53");
}

static void bags_share_a_gradient_and_a_state_may_be_rowwise(void) {
  int64_t ids[] = {1, -1, 0, 1}, starts[] = {0, 3, 4};
  float cells[] = {0, 0, 0, 0}, squares[] = {12, 0}, gradients[] = {4, 4, 6, 6};
  const rowjit_tensor keys = I64(ids, 4), offsets = I64(starts, 3), grads = F32(gradients, 2, 2);
  const rowjit_tensor table = F32(cells, 2, 2), state = F32(squares, 2);
  SUCCEEDS(run("sparse_adagrad offsets mean rowwise",
               ARGS(NAMED(table), NAMED(state), NAMED(keys), NAMED(grads), NAMED(offsets),
                    rowjit_number_arg("lr", 1))));
  CHECK(squares[0] == 16 && squares[1] == 64 && cells[0] == -0.5 && cells[3] == -1);
  REFUSED(
      run("sparse_adagrad rowwise=none", ARGS(NAMED(table), NAMED(state), NAMED(keys), NAMED(grads),
                                              NAMED(offsets), rowjit_number_arg("lr", 1))),
      "rowwise: expected it left out, as in the descriptor");
  REFUSED(run("sparse_adagrad", ARGS(rowjit_integer_arg("rowwise", 1))),
          "it follows from the shape of state");
}

static void an_own_op_comes_from_text_or_a_file(void) {
  float data[] = {1, 2}, out[2];
  const rowjit_tensor x = F32(data, 2), y = F32(out, 2);
  rowjit_op* const op = rowjit_op_parse(scale_text);
  SUCCEEDS(rowjit_op_run(op, ARGS(NAMED(x), NAMED(y), rowjit_number_arg("by", 1.5)), NULL));
  CHECK(out[1] == 3);
  rowjit_op_free(op);

  FILE* const file = fopen("Scale.rjir", "w");
  CHECK(file != NULL && fputs(scale_text, file) >= 0 && fclose(file) == 0);
  SUCCEEDS(run("@Scale.rjir cols=2", ARGS(NAMED(x), NAMED(y))));
  CHECK(out[1] == 4);
  remove("Scale.rjir");
}

static void an_input_broadcasts_and_its_gradient_is_summed(void) {
  float data[] = {1, 2, 3, 4}, factors[] = {10, 100}, sums[2];
  const rowjit_tensor x = F32(data, 2, 2), w = F32(factors, 2), dw = F32(sums, 2);
  rowjit_op* const op = rowjit_op_parse(
      "rowjit-ir 1\nrow_axis row\ncolumn_axis col\n"
      "input x float [row col]\ninput w float [row col]\noutput dw float [row col]\n"
      "%x = load x\n%w = load w\n%y = mul %x %w\n%done = store dw %y\n");
  SUCCEEDS(rowjit_op_run(op, ARGS(NAMED(x), NAMED(w), NAMED(dw)), NULL));
  CHECK(sums[0] == 40 && sums[1] == 600);
  rowjit_op_free(op);
}

static void a_formula_ranks_with_an_input_that_broadcasts(void) {
  // Each of two batches has two rows, and a bias of its own.
  float data[] = {1, 2, 3, 30, 20, 10, 1, 2, 3, 30, 20, 10}, biases[] = {4, 0, 0, 0, 0, 15};
  float picked[8] = {0};
  int64_t found[8] = {0};
  const rowjit_tensor x = F32(data, 2, 2, 3), bias = F32(biases, 2, 1, 3);
  const rowjit_tensor scores = F32(picked, 2, 2, 2), experts = I64(found, 2, 2, 2);
  rowjit_op* const op = rowjit_op_parse(
      "rowjit-ir 1\nop route\nrow_axis row\ncolumn_axis col\nrank_axis rank k\n"
      "input x float [row col]\ninput bias float [row col]\n"
      "output scores float [row rank]\noutput experts i64 [row rank]\nscalar k 1\n"
      "%x = load x\n%bias = load bias\n%k = scalar k\n%biased = add %x %bias\n"
      "%best = top_k [rank] %biased %k\n%experts = ranked_index %best\n"
      "%scores = pick [col] %x %experts\n"
      "%first = store scores %scores\n%second = store experts %experts\n");
  rowjit_arg args[] = {NAMED(x), NAMED(bias), NAMED(scores), NAMED(experts),
                       rowjit_integer_arg("k", 2)};
  SUCCEEDS(rowjit_op_run(op, args, 5, NULL));
  const int64_t columns[] = {0, 2, 0, 1, 2, 1, 0, 2};
  const float unbiased[] = {1, 3, 30, 20, 3, 2, 30, 10};
  for (int i = 0; i < 8; ++i) CHECK(found[i] == columns[i] && picked[i] == unbiased[i]);
  args[4] = rowjit_integer_arg("k", 4);
  REFUSED(rowjit_op_run(op, args, 5, NULL), "route: k: expected at most the row length, 3");
  rowjit_op_free(op);
}

static void outputs_are_described(void) {
  float data[] = {1, 9, 5, 8, 2, 3};
  int64_t shape[ROWJIT_MAX_RANK], found[4];
  const rowjit_tensor x = F32(data, 2, 3);
  const rowjit_arg k = rowjit_integer_arg("k", 2);
  rowjit_tensor indices;
  memset(&indices, 0xff, sizeof indices);
  rowjit_op* const op = rowjit_op_create("top_k");
  SUCCEEDS(rowjit_op_output(op, ARGS(NAMED(x), k), "indices", &indices, shape));
  CHECK(indices.ndim == 2 && indices.shape == shape && shape[0] == 2 && shape[1] == 2);
  CHECK(indices.data == NULL && indices.dtype.code == ROWJIT_INT && indices.dtype.bits == 64);
  indices.data = found;
  SUCCEEDS(rowjit_op_run(op, ARGS(NAMED(x), k, NAMED(indices)), NULL));
  CHECK(found[0] == 1 && found[1] == 2 && found[2] == 0 && found[3] == 2);
  rowjit_op_free(op);
}

static void a_workspace_is_sized_and_used(void) {
  int64_t data[] = {7, 3, 7}, distinct[3];
  const rowjit_tensor keys = I64(data, 3), values = I64(distinct, 3);
  const rowjit_arg args[] = {NAMED(keys), NAMED(values)};
  rowjit_op* const op = rowjit_op_create("unique");
  rowjit_exec exec = {0};
  SUCCEEDS(rowjit_op_workspace_bytes(op, args, 2, NULL, &exec.workspace_bytes));
  // The interpreter needs none.
  if (exec.workspace_bytes > 0) {
    exec.workspace = malloc(exec.workspace_bytes);
    SUCCEEDS(rowjit_op_run(op, args, 2, &exec));
    CHECK(distinct[0] == 7 && distinct[1] == 3);
    exec.workspace_bytes = 1;
    REFUSED(rowjit_op_run(op, args, 2, &exec), "unique: workspace: expected at least");
    REFUSED(made(rowjit_op_prepare(op, args, 2, &exec)), "unique: workspace: expected at least");
    free(exec.workspace);
  }
  rowjit_op_free(op);
}

static void a_prepared_op_takes_other_rows_and_outlasts_its_source(void) {
  float data[] = {1, 2, 3, 4}, out[4] = {0};
  rowjit_tensor x = F32(data, 1, 2), y = F32(out, 1, 2);
  rowjit_op* const source = rowjit_op_parse(scale_text);
  rowjit_op* const op = rowjit_op_prepare(source, ARGS(NAMED(x), NAMED(y)), NULL);
  rowjit_op_free(source);
  CHECK(op != NULL && out[0] == 0);
  x.shape = y.shape = DIMS(2, 2);
  SUCCEEDS(rowjit_op_run(op, ARGS(NAMED(x), NAMED(y), rowjit_number_arg("by", 3)), NULL));
  CHECK(out[0] == 3 && out[3] == 12);
  x.shape = y.shape = DIMS(1, 4);
  REFUSED(rowjit_op_run(op, ARGS(NAMED(x), NAMED(y)), NULL), "rows of 2 elements, as prepared");
  rowjit_op_free(op);
}

int main(void) {
  CHECK(strspn(rowjit_version(), "0123456789.") >= 5);
  SUCCEEDS(rowjit_check(NULL));
  strides_and_offsets_are_followed();
  each_float_dtype_is_told_apart();
  masks_lengths_and_null_tensors();
  words_and_tensors_of_rank_0();
  a_setting_is_a_number_or_one_for_each_row();
  integers_keep_all_their_bits();
  bags_share_a_gradient_and_a_state_may_be_rowwise();
  an_own_op_comes_from_text_or_a_file();
  an_input_broadcasts_and_its_gradient_is_summed();
  a_formula_ranks_with_an_input_that_broadcasts();
  outputs_are_described();
  a_workspace_is_sized_and_used();
  a_prepared_op_takes_other_rows_and_outlasts_its_source();
  return 0;
}
