/* A matrix that is stored row by row. It mirrors RowCodes in rows.py. */
#pragma once

#include "kernels.h"

typedef enum { F32, BF16, F16, E4M3, I8, BYTES, NIBBLES_LOW_FIRST, NIBBLES_HIGH_FIRST } Coding;

typedef struct {
    Py_buffer raw, table, scales, zeros;
    Py_ssize_t rows, row_bytes, cols, block, blocks;
    int coding;
    /* For nibbles, the two numbers in each byte. */
    float pairs[256][2];
} Rows;

/* On success, the caller releases ROWS_BUFFERS. */
bool parse_rows(PyObject *tuple, Rows *codes);
#define ROWS_BUFFERS(codes) &(codes).raw, &(codes).table, &(codes).scales, &(codes).zeros

/* Some rows and columns of a matrix, and where their values go. `first_col` is a multiple of 16. */
typedef struct {
    Py_ssize_t first_row, rows, first_col, cols;
    float *values;
    /* The distance between the starts of two rows in `values`. */
    Py_ssize_t stride;
} RowPatch;

void decode_row_patch(const Rows *codes, RowPatch patch);

INLINE void decode_row(const Rows *codes, Py_ssize_t row, float *values) {
    decode_row_patch(codes, (RowPatch){row, 1, 0, codes->cols, values, 0});
}

INLINE int bits_of(Coding coding) { return coding == F32 ? 32 : coding <= F16 ? 16 : coding <= BYTES ? 8 : 4; }

INLINE const uint8_t *row_of(const Rows *codes, Py_ssize_t row) {
    return (const uint8_t *)codes->raw.buf + row * codes->row_bytes;
}

/* A row's scales or zeros, or NULL if there are none. */
INLINE const float *per_block(const Rows *codes, const Py_buffer *buffer, Py_ssize_t row) {
    return buffer->len ? (const float *)buffer->buf + row * codes->blocks : NULL;
}

/* It selects with masks, since a branch would keep the caller's loop from being vectorized. */
INLINE float from_f16(uint32_t code) {
    uint32_t magnitude = code & 0x7FFF;
    uint32_t is_small = -(magnitude < 0x400), is_special = -(magnitude >= 0x7C00);
    uint32_t small = bits_of_float((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t normal = ((magnitude << 13) + ((127 - 15) << 23)) | (is_special & 0x7F800000);
    return float_from_bits((small & is_small) | (normal & ~is_small) | (code & 0x8000) << 16);
}

/* The number in one column, before its zero and scale. */
INLINE float number_at(Coding coding, const uint8_t *raw, Py_ssize_t col, const Rows *codes) {
    switch (coding) {
    case F32: return float_from_bits(load_u32(raw + 4 * col));
    case BF16: return float_from_bits((uint32_t)load_u16(raw + 2 * col) << 16);
    case F16: return from_f16(load_u16(raw + 2 * col));
    case I8: return (int8_t)raw[col];
    case E4M3:
    case BYTES: return ((const float *)codes->table.buf)[raw[col]];
    default: return codes->pairs[raw[col / 2]][col % 2];
    }
}

#if HAS_AVX2
/* Eight numbers, in a coding that needs no table. */
AVX2 INLINE __m256 numbers_at(Coding coding, const uint8_t *raw, Py_ssize_t col) {
    const void *at = raw + col * (bits_of(coding) / 8);
    switch (coding) {
    case F32: return _mm256_loadu_ps(at);
    case BF16: {
        const __m256i to_top_halves = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, /**/
                                                        -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
        return (__m256)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(at)), to_top_halves);
    }
    case F16: return _mm256_cvtph_ps(_mm_loadu_si128(at));
    case I8: return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(at)));
    default: {
        /* Moved into an fp16, an E4M3 code is 256 times too small. Adding 1 to the NaN code carries into the top bit
           of the exponent, which makes the fp16 a NaN too. */
        __m128i moved = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64(at)), 7);
        __m128i carry = _mm_and_si128(_mm_add_epi16(moved, _mm_set1_epi16(0x80)), _mm_set1_epi16(0x4000));
        return _mm256_cvtph_ps(_mm_xor_si128(moved, carry)) * 256.0f;
    }
    }
}
#endif
