// Numbers in memory. Accesses are predicated and not branched round, which leaves the compiler
// free to start all of a thread's loads before it waits for one.

#define DEVICE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

using i64 = long long;
using u64 = unsigned long long;
template <class T>
using Pointer = T*;
template <class T, int kCount>
using Array = T[kCount];

DEVICE float infinity() { return __uint_as_float(0x7f800000); }
DEVICE float not_a_number() { return __uint_as_float(0x7fffffff); }

// A dtype widens one element of a word, and rounds two values into one.
struct f32 {
  static constexpr int kBytes = 4;
  static DEVICE float widen(unsigned word, int) { return __uint_as_float(word); }
  static DEVICE unsigned round(float only, float) { return __float_as_uint(only); }
};

struct f16 {
  static constexpr int kBytes = 2;
  static DEVICE float widen(unsigned word, int half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(word >> 16 * half)));
    return value;
  }
  static DEVICE unsigned round(float low, float high) {
    unsigned word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
    return word;
  }
};

struct bf16 {
  static constexpr int kBytes = 2;
  static DEVICE float widen(unsigned word, int half) {
    return __uint_as_float(half == 0 ? word << 16 : word & 0xffff0000);
  }
  static DEVICE unsigned round(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
#else
    const auto one = [](float value) {
      const unsigned bits = __float_as_uint(value);
      return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return one(low) | one(high) << 16;
#endif
  }
};

struct boolean {
  static constexpr int kBytes = 1;
  static DEVICE float widen(unsigned word, int quarter) { return word >> 8 * quarter & 0xff; }
  static DEVICE unsigned round(float only, float) { return only != 0; }
};

// An integer dtype. Only the signed ones are stored: cut toward zero and clamped, and NaN is 0.
template <class Held>
struct Integer {
  static constexpr int kBytes = sizeof(Held);
  static DEVICE float widen(u64 bits) { return (Held)bits; }

  template <class Float>
  static DEVICE Held cut(Float value) {
    static_assert((Held)-1 < 0, "signed");
    constexpr bool kIsDouble = sizeof value == 8;
    if constexpr (kBytes == 8) {
      return value != value ? 0 : kIsDouble ? __double2ll_rz(value) : __float2ll_rz(value);
    } else {
      constexpr int kMost = ~0U >> (33 - 8 * kBytes);
      const int whole = kIsDouble ? __double2int_rz(value) : __float2int_rz(value);
      return value != value ? 0 : max(min(whole, kMost), -kMost - 1);
    }
  }
};

template <class T>
constexpr bool kIsInteger = false;
template <class Held>
constexpr bool kIsInteger<Integer<Held>> = true;

template <class T>
DEVICE float rounded_to(float value) {
  return T::widen(T::round(value, 0), 0);
}

#define ONLY_IF(flag, instruction) "{.reg .pred p; setp.ne.b32 p, " flag ", 0; @p " instruction ";}"

#define LOAD(space)                                                          \
  if constexpr (kBytes == 16) {                                              \
    asm volatile(ONLY_IF("%5", "ld." space ".v4.b32 {%0, %1, %2, %3}, [%4]") \
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])        \
                 : "l"(from), "r"(+enabled));                                \
  } else if constexpr (kBytes == 8) {                                        \
    asm volatile(ONLY_IF("%3", "ld." space ".v2.b32 {%0, %1}, [%2]")         \
                 : "+r"(to[0]), "+r"(to[1])                                  \
                 : "l"(from), "r"(+enabled));                                \
  } else if constexpr (kBytes == 4) {                                        \
    asm volatile(ONLY_IF("%2", "ld." space ".b32 %0, [%1]")                  \
                 : "+r"(to[0])                                               \
                 : "l"(from), "r"(+enabled));                                \
  } else if constexpr (kBytes == 1) {                                        \
    asm volatile(ONLY_IF("%2", "ld." space ".u8 %0, [%1]")                   \
                 : "+r"(to[0])                                               \
                 : "l"(from), "r"(+enabled));                                \
  } else {                                                                   \
    asm volatile(ONLY_IF("%2", "ld." space ".u16 %0, [%1]")                  \
                 : "+r"(to[0])                                               \
                 : "l"(from), "r"(+enabled));                                \
  }

// kConstant: nothing in this launch writes there, so the load may move ahead of stores.
template <int kBytes, bool kConstant>
DEVICE void load_if(bool enabled, const char* from, unsigned* to) {
  if constexpr (kConstant) {
    LOAD("global.nc")
  } else {
    LOAD("global")
  }
}

template <int kBytes>
DEVICE void store_if(bool enabled, char* to, const unsigned* from) {
  if constexpr (kBytes == 16) {
    asm volatile(ONLY_IF("%1", "st.global.v4.b32 [%0], {%2, %3, %4, %5}")::"l"(to), "r"(+enabled),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]));
  } else if constexpr (kBytes == 8) {
    asm volatile(ONLY_IF("%1", "st.global.v2.b32 [%0], {%2, %3}")::"l"(to), "r"(+enabled),
                 "r"(from[0]), "r"(from[1]));
  } else if constexpr (kBytes == 4) {
    asm volatile(ONLY_IF("%1", "st.global.b32 [%0], %2")::"l"(to), "r"(+enabled), "r"(from[0]));
  } else if constexpr (kBytes == 1) {
    asm volatile(ONLY_IF("%1", "st.global.u8 [%0], %2")::"l"(to), "r"(+enabled), "r"(from[0]));
  } else {
    asm volatile(ONLY_IF("%1", "st.global.b16 [%0], %2")::"l"(to), "r"(+enabled),
                 "h"((unsigned short)from[0]));
  }
}

// Of a position along some axes, which run from the inside out.
template <class Stride>
DEVICE i64 offset_in(int rank, const i64* extents, Stride stride, i64 position) {
  i64 offset = 0;
  int axis = 0;
#pragma unroll 1
  for (; axis + 1 < rank; ++axis) {
    const i64 outer = position / extents[axis];
    offset += (position - outer * extents[axis]) * stride(axis);
    position = outer;
  }
  return offset + position * stride(axis);
}

// Elements that are neighbours in memory, as they are stored. Those that were not loaded are 0.
template <class T, int kCount>
struct alignas(16) Chunk {
  static constexpr int kBits = 8 * T::kBytes, kWords = (kCount * kBits + 31) / 32;
  static constexpr int kPartBytes = kCount * T::kBytes < 16 ? kCount * T::kBytes : 16;
  unsigned words[kWords] = {};

  // Where an element starts.
  static DEVICE int word_of(int e) { return e * kBits / 32; }
  static DEVICE int bit_of(int e) { return e * kBits % 32; }

  DEVICE float operator[](int e) const {
    if constexpr (kBits == 64) {
      return T::widen(words[2 * e] | (u64)words[2 * e + 1] << 32);
    } else if constexpr (kIsInteger<T>) {
      return T::widen(words[word_of(e)] >> bit_of(e));
    } else {
      return T::widen(words[word_of(e)], bit_of(e) / kBits);
    }
  }

  static DEVICE Chunk rounded(const float (&values)[kCount]) {
    Chunk chunk;
    if constexpr (kIsInteger<T>) {
      EACH(e, kCount) {
        const u64 bits = T::cut(values[e]) & ~0ULL >> (64 - kBits);
        chunk.words[word_of(e)] |= (unsigned)bits << bit_of(e);
        if constexpr (kBits == 64) chunk.words[2 * e + 1] = bits >> 32;
      }
    } else {
      EACH(w, kWords) {
        const int e = w * 32 / kBits;
        chunk.words[w] = T::round(values[e], e + 1 < kCount ? values[e + 1] : 0);
      }
    }
    return chunk;
  }

  template <bool kConstant>
  DEVICE void load_whole(bool enabled, const char* from) {
    EACH(i, kCount * T::kBytes / kPartBytes) {
      load_if<kPartBytes, kConstant>(enabled, from + 16 * i, words + 4 * i);
    }
  }

  DEVICE void store_whole(bool enabled, char* to) const {
    EACH(i, kCount * T::kBytes / kPartBytes)
    store_if<kPartBytes>(enabled, to + 16 * i, words + 4 * i);
  }

  template <bool kConstant>
  DEVICE void load_element(int e, bool enabled, const char* from) {
    if constexpr (kBits == 64) {
      load_if<8, kConstant>(enabled, from, words + 2 * e);
    } else {
      unsigned bits = 0;
      load_if<T::kBytes, kConstant>(enabled, from, &bits);
      words[word_of(e)] |= bits << bit_of(e);
    }
  }

  DEVICE void store_element(int e, bool enabled, char* to) const {
    const unsigned bits = words[word_of(e)] >> bit_of(e);
    store_if<T::kBytes>(enabled, to, kBits == 64 ? words + 2 * e : &bits);
  }

  // Those elements must be 0 before.
  template <bool kConstant>
  DEVICE void load_between(int first, int end, const char* from) {
    EACH(e, kCount) load_element<kConstant>(e, e >= first && e < end, from + e * T::kBytes);
  }

  DEVICE void store_between(int first, int end, char* to) const {
    EACH(e, kCount) store_element(e, e >= first && e < end, to + e * T::kBytes);
  }

  // Drops the first element and appends one: a loop that is not unrolled cannot index registers.
  DEVICE void shift_in(const Chunk<T, 1>& last) {
    constexpr int kStep = kBits == 64 ? 2 : 1;
    EACH(w, kWords) {
      const unsigned next = w + kStep < kWords ? words[w + kStep] : last.words[w % kStep];
      words[w] = kBits >= 32 ? next : words[w] >> kBits % 32 | next << (32 - kBits) % 32u;
    }
  }
};
