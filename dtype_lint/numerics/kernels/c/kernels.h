/* What every kernel shares. A kernel parses its arguments, checks the size of each buffer, releases the GIL, and runs
   its AVX2 loop or its portable one. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || defined(__FAST_MATH__)
#error "The kernels need GCC or Clang, a little-endian CPU, and no fast-math."
#endif

#define INLINE static inline __attribute__((always_inline))

/* AVX2 marks a function that may use AVX2, FMA and F16C. One that uses intrinsics goes inside `#if HAS_AVX2`.
   FOR_THIS_CPU(name) is `name_avx2` or `name_portable`. Only decoding and multiplying gain from AVX-512, so only they
   have a `name_avx512`, which WIDEST_FOR_THIS_CPU also chooses from. */
#ifdef __x86_64__
#include <immintrin.h>
#define HAS_AVX2 1
#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX512 __attribute__((target("avx512f,avx2,fma,f16c")))
#define FOR_THIS_CPU(name) (use_avx2 ? name##_avx2 : name##_portable)
#define WIDEST_FOR_THIS_CPU(name) (use_avx512 ? name##_avx512 : FOR_THIS_CPU(name))
#else
#define HAS_AVX2 0
#define FOR_THIS_CPU(name) name##_portable
#define WIDEST_FOR_THIS_CPU(name) name##_portable
#endif

extern bool use_avx2, use_avx512;

/* Vectors that every 64-bit CPU has, for portable loops that the compiler would not vectorize by itself. */
typedef float Four __attribute__((vector_size(16)));
typedef int32_t FourInts __attribute__((vector_size(16)));

/* Whether a buffer is exactly rows x cols items of `size` bytes, aligned to that size. If not, sets a ValueError. */
bool holds(const Py_buffer *buffer, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size, const char *name);

/* Releases the buffers, and returns None, or NULL if an exception is set. */
#define FINISH(...) finish((Py_buffer *[]){__VA_ARGS__, NULL})
PyObject *finish(Py_buffer **buffers);

/* Stored bytes have no alignment, so they are read through memcpy. */
INLINE uint16_t load_u16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

INLINE uint32_t load_u32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

INLINE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Getting the GIL back from another thread takes longer than a loop over a few bytes, so such a loop keeps it. */
INLINE PyThreadState *release_gil(Py_ssize_t bytes) { return bytes >= 1 << 16 ? PyEval_SaveThread() : NULL; }

INLINE void take_gil(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

/* The smallest and the largest magnitude of some floats, both NaN if one is, and how many have their sign set. */
typedef struct {
    double low, high;
    Py_ssize_t signs;
} Range;

Range range_of(const float *values, Py_ssize_t count);
