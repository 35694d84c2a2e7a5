// What the tests of the C API share. A check that fails ends the program.
#pragma once

#include <rowjit/rowjit.h>

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)
#define SUCCEEDS(call) CHECK((call) == ROWJIT_OK)
/// The call gives that code, and leaves it and a message with those words.
#define FAILS(call, code, words) CHECK(failed_with((call), (code), (words)))
#define REFUSED(call, words) FAILS(call, ROWJIT_INVALID_ARGUMENT, words)

/// A list of arguments, and their count.
#define ARGS(...) \
  (rowjit_arg[]){__VA_ARGS__}, sizeof((rowjit_arg[]){__VA_ARGS__}) / sizeof(rowjit_arg)
/// The tensor in the variable of the argument's name.
#define NAMED(name) rowjit_tensor_arg(#name, &(name))
#define DIMS(...) ((const int64_t[]){__VA_ARGS__})
/// A row-major tensor on the CPU.
#define TENSOR(data, code, bits, ...)                           \
  ((rowjit_tensor){(data),                                      \
                   {ROWJIT_CPU, 0},                             \
                   sizeof(DIMS(__VA_ARGS__)) / sizeof(int64_t), \
                   {(code), (bits), 1},                         \
                   DIMS(__VA_ARGS__),                           \
                   NULL,                                        \
                   0})
#define F32(data, ...) TENSOR(data, ROWJIT_FLOAT, 32, __VA_ARGS__)
#define I64(data, ...) TENSOR(data, ROWJIT_INT, 64, __VA_ARGS__)

void check_that(int holds, const char* condition, const char* file, int line);
int failed_with(int result, int code, const char* words);
int is_near(double value, double expected);

/// The code of a function that makes an op. It frees the op.
int made(rowjit_op* op);
/// Makes an op, runs it once, and frees it.
int run(const char* descriptor, const rowjit_arg* args, size_t count);
