// The C API, for C99 and later. Its ABI is stable: what is declared here never changes. Any
// function may be called from any thread. See docs/embedding.md.
#ifndef ROWJIT_ROWJIT_H
#define ROWJIT_ROWJIT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// What a function that gives an `int` returns. From 1 to 10 they are those of rowjit::ErrorCode.
/// Later releases may add more.
enum {
  ROWJIT_OK = 0,
  ROWJIT_INVALID_ARGUMENT = 1,
  ROWJIT_INVALID_SETTING = 2,
  ROWJIT_INVALID_PROGRAM = 3,
  ROWJIT_UNSUPPORTED = 4,
  ROWJIT_OUT_OF_MEMORY = 5,
  ROWJIT_DEVICE_ERROR = 6,
  ROWJIT_INVALID_DATA = 7,
  ROWJIT_IO_ERROR = 8,
  ROWJIT_MISSING_KERNEL = 9,
  ROWJIT_WRONG_KERNEL = 10,
  ROWJIT_INTERNAL_ERROR = -1  ///< A fault of rowjit's own, or of the system below it.
};

/// DLPack's device types. An op runs on the CPU for pinned memory, and on the GPU for managed.
enum { ROWJIT_CPU = 1, ROWJIT_CUDA = 2, ROWJIT_CUDA_HOST = 3, ROWJIT_CUDA_MANAGED = 13 };

/// DLPack's type codes.
enum { ROWJIT_INT = 0, ROWJIT_UINT = 1, ROWJIT_FLOAT = 2, ROWJIT_BFLOAT = 4, ROWJIT_BOOL = 6 };

enum { ROWJIT_MAX_RANK = 8 };

typedef struct rowjit_device {
  int32_t device_type;
  int32_t device_id;
} rowjit_device;

/// Such as {ROWJIT_FLOAT, 32, 1}. A boolean has 8 bits, and `lanes` is always 1.
typedef struct rowjit_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} rowjit_dtype;

/// A view of the caller's memory. A pointer to DLPack's DLTensor may be cast to a pointer to this.
typedef struct rowjit_tensor {
  void* data;
  rowjit_device device;
  int32_t ndim;
  rowjit_dtype dtype;
  const int64_t* shape;
  const int64_t* strides;  ///< In elements. Null: row-major.
  uint64_t byte_offset;    ///< From `data` to the first element.
} rowjit_tensor;

enum { ROWJIT_ARG_TENSOR = 1, ROWJIT_ARG_NUMBER = 2, ROWJIT_ARG_INTEGER = 3, ROWJIT_ARG_WORD = 4 };

/// An input, an output or an option. The four functions below make one.
typedef struct rowjit_arg {
  const char* name;
  int32_t kind;
  union {
    const rowjit_tensor* tensor;
    double number;
    int64_t integer;
    const char* word;
  } value;
} rowjit_arg;

/// A null tensor is one that is left out.
static inline rowjit_arg rowjit_tensor_arg(const char* name, const rowjit_tensor* tensor) {
  const rowjit_arg arg = {name, ROWJIT_ARG_TENSOR, {tensor}};
  return arg;
}

static inline rowjit_arg rowjit_number_arg(const char* name, double number) {
  rowjit_arg arg;
  arg.name = name;
  arg.kind = ROWJIT_ARG_NUMBER;
  arg.value.number = number;
  return arg;
}

/// Also for a flag, as 0 or 1.
static inline rowjit_arg rowjit_integer_arg(const char* name, int64_t integer) {
  rowjit_arg arg;
  arg.name = name;
  arg.kind = ROWJIT_ARG_INTEGER;
  arg.value.integer = integer;
  return arg;
}

/// For a choice, such as "reduction" and "sum".
static inline rowjit_arg rowjit_word_arg(const char* name, const char* word) {
  rowjit_arg arg;
  arg.name = name;
  arg.kind = ROWJIT_ARG_WORD;
  arg.value.word = word;
  return arg;
}

/// Where and with what a call runs. A null pointer to it stands for all zeros.
typedef struct rowjit_exec {
  void* stream;     ///< A CUstream or cudaStream_t. Calls on the CPU ignore it.
  void* workspace;  ///< On the tensors' device. With a size of 0, the library keeps its own.
  size_t workspace_bytes;
  const void* reserved;  ///< It must be null.
} rowjit_exec;

/// It never changes, so any number of threads may run it at once.
typedef struct rowjit_op rowjit_op;

// The next three give null if they fail.

/// From a descriptor, such as "softmax", "layer_norm dtype=bf16 cols=768 weight" or "@my_op.rjir".
/// Each call is checked against what that states, and is free in all that it leaves out.
rowjit_op* rowjit_op_create(const char* descriptor);

/// From the IR text of an op of your own.
rowjit_op* rowjit_op_parse(const char* text);

/// A new op that holds the kernels for these arguments, whose tensors it does not touch. In its
/// runs, pointers, strides, numbers and the count of rows may differ from these. A run without a
/// stream or a workspace gets the one given here. `op` may be freed before the result.
rowjit_op* rowjit_op_prepare(const rowjit_op* op, const rowjit_arg* args, size_t count,
                             const rowjit_exec* exec);

/// Does nothing for null.
void rowjit_op_free(rowjit_op* op);

/// An output that is left out is not computed. Nothing of `args` is kept after the call.
int rowjit_op_run(const rowjit_op* op, const rowjit_arg* args, size_t count,
                  const rowjit_exec* exec);

/// Describes the output so named, for the inputs and options in `args`: a row-major tensor of the
/// usual dtype, with null for its data. Its shape is put in `shape`.
int rowjit_op_output(const rowjit_op* op, const rowjit_arg* args, size_t count, const char* name,
                     rowjit_tensor* output, int64_t shape[ROWJIT_MAX_RANK]);

/// The size of the workspace for this run, or for fewer rows of the same strides. Here and in
/// rowjit_op_prepare the tensors are checked as for a run, so they need their addresses.
int rowjit_op_workspace_bytes(const rowjit_op* op, const rowjit_arg* args, size_t count,
                              const rowjit_exec* exec, size_t* bytes);

/// Waits for a CUDA stream, and fails with the first ROWJIT_INVALID_DATA that its runs have met,
/// unless a later run has failed with it already.
int rowjit_check(void* stream);

/// The message of this thread's latest failure, or "". It lasts until the next one.
const char* rowjit_last_error(void);

/// The code of that failure, or ROWJIT_OK.
int rowjit_last_error_code(void);

/// That of the library as it was loaded, such as "0.1.0".
const char* rowjit_version(void);

#ifdef __cplusplus
}
#endif

#endif  // ROWJIT_ROWJIT_H
