#include "checks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_that(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\nThe last error, of code %d: %s\n", file, line, condition,
          rowjit_last_error_code(), rowjit_last_error());
  exit(1);
}

int failed_with(int result, int code, const char* words) {
  return result == code && rowjit_last_error_code() == code &&
         strstr(rowjit_last_error(), words) != NULL;
}

int is_near(double value, double expected) {
  return value - expected < 1e-4 && expected - value < 1e-4;
}

int made(rowjit_op* op) {
  const int code = op == NULL ? rowjit_last_error_code() : ROWJIT_OK;
  rowjit_op_free(op);
  return code;
}

int run(const char* descriptor, const rowjit_arg* args, size_t count) {
  rowjit_op* const op = rowjit_op_create(descriptor);
  CHECK(op != NULL);
  const int code = rowjit_op_run(op, args, count, NULL);
  rowjit_op_free(op);
  return code;
}
