/* Decoding a matrix that is stored row by row. */
#include "rows.h"

typedef uint64_t TwoPairs __attribute__((vector_size(16)));

enum { STEP = 16 };

/* Each of these decodes STEP columns from `col` on, which is even. */
typedef void Step(Coding, const Rows *, const uint8_t *raw, Py_ssize_t col, float zero, float scale, float *values);

INLINE void step_portable(Coding coding, const Rows *codes, const uint8_t *restrict raw, Py_ssize_t col, float zero,
                          float scale, float *restrict values) {
    if (coding < NIBBLES_LOW_FIRST) {
#pragma GCC unroll 1
        for (int i = 0; i < STEP; i++) values[i] = (number_at(coding, raw, col + i, codes) - zero) * scale;
        return;
    }
    for (int i = 0; i < STEP; i += 4) {
        uint64_t pairs[2];
        for (int j = 0; j < 2; j++) memcpy(&pairs[j], codes->pairs[raw[(size_t)col / 2 + i / 2 + j]], sizeof *pairs);
        Four four = ((Four)(TwoPairs){pairs[0], pairs[1]} - zero) * scale;
        memcpy(values + i, &four, sizeof four);
    }
}

/* Without a scale the constants fold away, and the bits of each number are kept as they are. */
INLINE void patch_in(Coding coding, bool is_scaled, Step step, const Rows *codes, RowPatch patch) {
    const Py_ssize_t first = patch.first_col, last = first + patch.cols, block = codes->block;
    const Py_ssize_t first_block = first / block;
    /* Nearly always, no step crosses from one block into the next. */
    const bool is_regular = block % STEP == 0 || codes->blocks == 1;
    for (Py_ssize_t row = patch.first_row; row < patch.first_row + patch.rows; row++) {
        const uint8_t *restrict raw = row_of(codes, row);
        const float *scales = per_block(codes, &codes->scales, row), *zeros = per_block(codes, &codes->zeros, row);
        float *restrict values = patch.values + (row - patch.first_row) * patch.stride;
        Py_ssize_t col = first, index = first_block, block_end = (first_block + 1) * block;
        for (; is_regular && col + STEP <= last; col += STEP) {
            step(coding, codes, raw, col, is_scaled && zeros ? zeros[index] : 0, is_scaled ? scales[index] : 1,
                 values + (col - first));
            if (is_scaled && col + STEP == block_end) index++, block_end += block;
        }
        if (is_scaled && block == 1)
            for (; col < last; col++)
                values[col - first] = (number_at(coding, raw, col, codes) - (zeros ? zeros[col] : 0)) * scales[col];
        for (; col < last; index++, block_end += block) {
            const float zero = is_scaled && zeros ? zeros[index] : 0, scale = is_scaled ? scales[index] : 1;
            for (; col < Py_MIN(block_end, last); col++)
                values[col - first] = (number_at(coding, raw, col, codes) - zero) * scale;
        }
    }
}

INLINE void patch_by_scales(Coding coding, Step step, const Rows *codes, RowPatch patch) {
    if (codes->scales.len) patch_in(coding, true, step, codes, patch);
    else patch_in(coding, false, step, codes, patch);
}

/* One copy of the loops for each coding. */
INLINE void patch_by_coding(Step step, const Rows *codes, RowPatch patch) {
    switch (codes->coding) {
    case F32: return patch_by_scales(F32, step, codes, patch);
    case BF16: return patch_by_scales(BF16, step, codes, patch);
    case F16: return patch_by_scales(F16, step, codes, patch);
    case E4M3: return patch_by_scales(E4M3, step, codes, patch);
    case I8: return patch_by_scales(I8, step, codes, patch);
    case BYTES: return patch_by_scales(BYTES, step, codes, patch);
    case NIBBLES_LOW_FIRST: return patch_by_scales(NIBBLES_LOW_FIRST, step, codes, patch);
    default: return patch_by_scales(NIBBLES_HIGH_FIRST, step, codes, patch);
    }
}

static void patch_portable(const Rows *codes, RowPatch patch) { patch_by_coding(step_portable, codes, patch); }

#if HAS_AVX2
/* How far to shift a word to bring each of its eight nibbles to the bottom. */
AVX2 INLINE __m256i nibble_shifts(Coding coding) {
    return coding == NIBBLES_LOW_FIRST ? _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)
                                       : _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
}

/* A permutation looks three bits up in each half of the table, and the fourth bit chooses between the halves. */
AVX2 INLINE __m256 look_up_nibbles(Coding coding, const float *table, const uint8_t *word) {
    __m256i nibbles = _mm256_srlv_epi32(_mm256_set1_epi32(load_u32(word)), nibble_shifts(coding));
    __m256 low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), nibbles);
    __m256 high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), nibbles);
    return _mm256_blendv_ps(low, high, (__m256)_mm256_slli_epi32(nibbles, 28));
}

AVX2 INLINE void step_avx2(Coding coding, const Rows *codes, const uint8_t *raw, Py_ssize_t col, float zero,
                           float scale, float *values) {
    if (coding == BYTES) return step_portable(coding, codes, raw, col, zero, scale, values);
    for (int i = 0; i < STEP; i += 8) {
        __m256 numbers = coding < BYTES ? numbers_at(coding, raw, col + i)
                                        : look_up_nibbles(coding, codes->table.buf, raw + (size_t)col / 2 + i / 2);
        _mm256_storeu_ps(values + i, (numbers - zero) * scale);
    }
}

AVX2 static void patch_avx2(const Rows *codes, RowPatch patch) { patch_by_coding(step_avx2, codes, patch); }

AVX512 INLINE void step_avx512(Coding coding, const Rows *codes, const uint8_t *raw, Py_ssize_t col, float zero,
                               float scale, float *values) {
    __m512 numbers;
    if (coding >= NIBBLES_LOW_FIRST) {
        __m128i bytes = _mm_loadl_epi64((const void *)(raw + (size_t)col / 2));
        __m512i shifts = _mm512_set1_epi64(coding == NIBBLES_LOW_FIRST ? 4ll << 32 : 4);
        __m512i nibbles = _mm512_srlv_epi32(_mm512_cvtepu8_epi32(_mm_unpacklo_epi8(bytes, bytes)), shifts);
        numbers = _mm512_permutexvar_ps(nibbles, _mm512_loadu_ps(codes->table.buf));
    } else if (coding == BF16) {
        __m256i halves = _mm256_loadu_si256((const void *)(raw + 2 * col));
        numbers = (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
    } else if (coding == E4M3) {
        /* As in `numbers_at`. */
        __m256i moved = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(raw + col))), 7);
        __m256i carry = _mm256_add_epi16(moved, _mm256_set1_epi16(0x80)) & _mm256_set1_epi16(0x4000);
        numbers = _mm512_cvtph_ps(moved ^ carry) * 256.0f;
    } else {
        return step_avx2(coding, codes, raw, col, zero, scale, values);
    }
    _mm512_storeu_ps(values, (numbers - zero) * scale);
}

AVX512 static void patch_avx512(const Rows *codes, RowPatch patch) { patch_by_coding(step_avx512, codes, patch); }
#endif

void decode_row_patch(const Rows *codes, RowPatch patch) { WIDEST_FOR_THIS_CPU(patch)(codes, patch); }

static PyObject *decode_rows(PyObject *module, PyObject *args) {
    PyObject *tuple;
    Py_buffer values;
    Rows codes;
    if (!PyArg_ParseTuple(args, "O!w*", &PyTuple_Type, &tuple, &values)) return NULL;
    if (!parse_rows(tuple, &codes)) return FINISH(&values);
    if (holds(&values, codes.rows, codes.cols, sizeof(float), "values") && values.len) {
        PyThreadState *state = release_gil(values.len);
        decode_row_patch(&codes, (RowPatch){0, codes.rows, 0, codes.cols, values.buf, codes.cols});
        take_gil(state);
    }
    return FINISH(&values, ROWS_BUFFERS(codes));
}

PyMethodDef decode_methods[] = {
    {"decode_rows", decode_rows, METH_VARARGS, NULL},
    {0},
};
