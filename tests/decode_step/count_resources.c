// For LD_PRELOAD: counts the allocations, mappings and threads of a process, and prints them as it
// ends. Unlike an operator new, it sees those of C too.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static long allocations, threads;

#define COUNTED(counter, result, name, parameters, arguments)   \
  result name parameters {                                      \
    static __typeof__(name)* next;                              \
    if (next == NULL) *(void**)&next = dlsym(RTLD_NEXT, #name); \
    __atomic_add_fetch(&(counter), 1, __ATOMIC_RELAXED);        \
    return next arguments;                                      \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
COUNTED(allocations, void*, malloc, (size_t size), (size))
COUNTED(allocations, void*, calloc, (size_t count, size_t size), (count, size))
COUNTED(allocations, void*, realloc, (void* old, size_t size), (old, size))
COUNTED(allocations, void*, aligned_alloc, (size_t unit, size_t size), (unit, size))
COUNTED(allocations, int, posix_memalign, (void** to, size_t unit, size_t size), (to, unit, size))
COUNTED(allocations, void*, mmap,
        (void* at, size_t size, int mode, int flags, int file, off_t from),
        (at, size, mode, flags, file, from))
COUNTED(threads, int, pthread_create,
        (pthread_t * thread, const pthread_attr_t* traits, void* (*body)(void*), void* state),
        (thread, traits, body, state))
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

__attribute__((destructor)) static void report(void) {
  printf("allocations: %ld\nthreads: %ld\n", allocations, threads);
}
