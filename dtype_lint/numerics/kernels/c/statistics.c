/* The statistics of a matrix that is stored row by row. */
#include "nibbles.h"

enum { GROUP = 128, LANES = 32, PEAK_COLUMNS = 2048 };

/* Separate sums let the compiler vectorize the loop without reordering any addition. */
INLINE float squares_loop(Coding coding, const uint8_t *raw, const float *gain, Py_ssize_t cols) {
    float sums[LANES] = {0}, total = 0;
    Py_ssize_t col = 0;
    for (; col + LANES <= cols; col += LANES)
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            float value = number_at(coding, raw, col + lane, NULL) * (gain ? gain[col + lane] : 1);
            sums[lane] += value * value;
        }
    for (; col < cols; col++) {
        float value = number_at(coding, raw, col, NULL) * (gain ? gain[col] : 1);
        sums[col % LANES] += value * value;
    }
    for (int lane = 0; lane < LANES; lane++) total += sums[lane];
    return total;
}

/* This takes every coding and shape. */
INLINE float energy_loop(const Rows *codes, Py_ssize_t row, const float *gain, float *scratch) {
    const Py_ssize_t cols = codes->cols;
    const uint8_t *raw = row_of(codes, row);
    if (codes->coding == BF16 && !codes->scales.len)
        return gain ? squares_loop(BF16, raw, gain, cols) : squares_loop(BF16, raw, NULL, cols);
    decode_row(codes, row, scratch);
    raw = (const uint8_t *)scratch;
    return gain ? squares_loop(F32, raw, gain, cols) : squares_loop(F32, raw, NULL, cols);
}

static float energy_portable(const Rows *codes, Py_ssize_t row, const float *gain, float *scratch) {
    return energy_loop(codes, row, gain, scratch);
}

#if HAS_AVX2
AVX2 INLINE float direct(Coding coding, bool is_scaled, const Rows *codes, Py_ssize_t row, const float *gain) {
    const uint8_t *raw = row_of(codes, row);
    const float *scales = per_block(codes, &codes->scales, row);
    const Py_ssize_t cols = codes->cols, block = codes->block;
    __m256 sums[4] = {{0}, {0}, {0}, {0}};
    for (Py_ssize_t index = 0, col = 0; col < cols; index++) {
        const float scale = is_scaled ? scales[index] : 1;
        for (const Py_ssize_t end = Py_MIN(col + block, cols); col < end; col += LANES)
            for (int i = 0; i < 4; i++) {
                __m256 values = numbers_at(coding, raw, col + 8 * i) * scale;
                if (gain) values *= _mm256_loadu_ps(gain + col + 8 * i);
                sums[i] = _mm256_fmadd_ps(values, values, sums[i]);
            }
    }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

AVX2 INLINE float by_gain(Coding coding, bool is_scaled, const Rows *codes, Py_ssize_t row, const float *gain) {
    return gain ? direct(coding, is_scaled, codes, row, gain) : direct(coding, is_scaled, codes, row, NULL);
}

/* Interleaving with zeros is the cheapest way to widen bf16. It swaps columns 4 to 7 of each 16 with 8 to 11, and the
   gain must be swapped to match. */
AVX2 INLINE float bf16_loop(const uint8_t *raw, const float *swapped_gain, Py_ssize_t cols) {
    const __m256i zeros = {0};
    __m256 sums[4] = {{0}, {0}, {0}, {0}};
    for (Py_ssize_t col = 0; col < cols; col += LANES)
        for (int i = 0; i < 4; i++) {
            __m256i codes = _mm256_loadu_si256((const void *)(raw + 2 * col + i / 2 * 32));
            __m256 values = (__m256)(i % 2 ? _mm256_unpackhi_epi16(zeros, codes) : _mm256_unpacklo_epi16(zeros, codes));
            if (swapped_gain) values *= _mm256_loadu_ps(swapped_gain + col + 8 * i);
            sums[i] = _mm256_fmadd_ps(values, values, sums[i]);
        }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

AVX2 static float bf16_energy(const Rows *codes, Py_ssize_t row, const float *gain, float *swapped) {
    if (!gain) return bf16_loop(row_of(codes, row), NULL, codes->cols);
    static const int starts[4] = {0, 8, 4, 12};
    for (Py_ssize_t col = 0; row == 0 && col < codes->cols; col += 16)
        for (int i = 0; i < 4; i++) memcpy(swapped + col + 4 * i, gain + col + starts[i], 4 * sizeof(float));
    return bf16_loop(row_of(codes, row), swapped, codes->cols);
}

/* The common codings and shapes never store their values. Rows must come in order, with the same `scratch`. */
AVX2 static float energy_avx2(const Rows *codes, Py_ssize_t row, const float *gain, float *scratch) {
    const bool is_scaled = codes->scales.len;
    if (codes->cols % LANES == 0 && codes->block % LANES == 0 && !codes->zeros.len) {
        if (codes->coding == BF16 && !is_scaled) return bf16_energy(codes, row, gain, scratch);
        if (codes->coding == F16 && !is_scaled) return by_gain(F16, false, codes, row, gain);
        if (codes->coding == F32 && !is_scaled) return by_gain(F32, false, codes, row, gain);
        if (codes->coding == E4M3 && is_scaled) return by_gain(E4M3, true, codes, row, gain);
        if (codes->coding == I8 && is_scaled) return by_gain(I8, true, codes, row, gain);
    }
    return energy_loop(codes, row, gain, scratch);
}
#endif

INLINE uint32_t magnitude_at(int bits, const uint8_t *raw, Py_ssize_t col) {
    return bits == 32 ? load_u32(raw + 4 * col) & 0x7FFFFFFF : load_u16(raw + 2 * col) & 0x7FFF;
}

/* Magnitudes are in the order of their bits, with NaN above Inf. */
INLINE uint32_t lower_group_floor(int bits, const uint8_t *raw, Py_ssize_t cols, uint32_t floor) {
    for (Py_ssize_t col = 0; col < cols; col += GROUP) {
        uint32_t first = magnitude_at(bits, raw, col);
        if (__builtin_expect(first >= floor, 1)) continue;
        for (int next = 1; !first && next < GROUP; next++) first = magnitude_at(bits, raw, col + next);
        if (first) floor = Py_MIN(floor, first);
    }
    return floor;
}

/* Returns the group floor. It is gathered here because each row is in the cache now. */
static float all_rows(const Rows *codes, const float *gain, float *scratch, float *energies) {
#if HAS_AVX2
    if (use_avx2 && nibble_energies(codes, gain, scratch, energies)) return 0;
#endif
    const bool has_groups = codes->coding <= F16 && !codes->scales.len && codes->cols % GROUP == 0;
    uint32_t floor = codes->coding == F32 ? 0x7F800000 : codes->coding == BF16 ? 0x7F80 : 0x7C00;
    for (Py_ssize_t row = 0; row < codes->rows; row++) {
        energies[row] = FOR_THIS_CPU(energy)(codes, row, gain, scratch);
        if (has_groups && codes->coding == F32) floor = lower_group_floor(32, row_of(codes, row), codes->cols, floor);
        else if (has_groups) floor = lower_group_floor(16, row_of(codes, row), codes->cols, floor);
    }
    return has_groups ? number_at(codes->coding, (const uint8_t *)&floor, 0, codes) : 0;
}

static PyObject *row_statistics(PyObject *module, PyObject *args) {
    PyObject *tuple, *result = NULL;
    Py_buffer gain, energies;
    Rows codes;
    if (!PyArg_ParseTuple(args, "O!y*w*", &PyTuple_Type, &tuple, &gain, &energies)) return NULL;
    if (!parse_rows(tuple, &codes)) return FINISH(&gain, &energies);
    if (holds(&energies, 1, codes.rows, sizeof(float), "energies") &&
        (!gain.len || holds(&gain, 1, codes.cols, sizeof(float), "gain"))) {
        char *memory = PyMem_Malloc(codes.cols * sizeof(float) + 64);
        if (memory) {
            float *scratch = (float *)(memory + -(uintptr_t)memory % 64);
            PyThreadState *state = release_gil(codes.raw.len);
            double group_floor = all_rows(&codes, gain.len ? gain.buf : NULL, scratch, energies.buf);
            Range range = range_of(energies.buf, codes.rows);
            take_gil(state);
            result = Py_BuildValue("ddd", range.low, range.high, group_floor);
        } else {
            PyErr_NoMemory();
        }
        PyMem_Free(memory);
    }
    Py_XDECREF(FINISH(&gain, &energies, ROWS_BUFFERS(codes)));
    return result;
}

/* Magnitudes are compared by their bits, under which NaN is largest. Columns are taken a few at a time, so that their
   peaks stay in the nearest cache. */
INLINE void peaks_loop(const Rows *codes, int32_t *restrict peaks, int32_t *restrict owners) {
    _Alignas(64) float values[PEAK_COLUMNS];
    for (Py_ssize_t first = 0; first < codes->cols; first += PEAK_COLUMNS) {
        const Py_ssize_t count = Py_MIN(PEAK_COLUMNS, codes->cols - first);
        for (Py_ssize_t row = 0; row < codes->rows; row++) {
            decode_row_patch(codes, (RowPatch){row, 1, first, count, values, 0});
            for (Py_ssize_t i = 0; i < count; i++) {
                const int32_t magnitude = bits_of_float(values[i]) & 0x7FFFFFFF;
                const int32_t is_higher = -(magnitude > peaks[first + i]);
                owners[first + i] = ((int32_t)row & is_higher) | (owners[first + i] & ~is_higher);
                peaks[first + i] = Py_MAX(peaks[first + i], magnitude);
            }
        }
    }
}

static void peaks_portable(const Rows *codes, int32_t *peaks, int32_t *owners) { peaks_loop(codes, peaks, owners); }

#if HAS_AVX2
AVX2 static void peaks_avx2(const Rows *codes, int32_t *peaks, int32_t *owners) { peaks_loop(codes, peaks, owners); }
#endif

static PyObject *column_peaks(PyObject *module, PyObject *args) {
    PyObject *tuple;
    Py_buffer peaks, owners;
    Rows codes;
    if (!PyArg_ParseTuple(args, "O!w*w*", &PyTuple_Type, &tuple, &peaks, &owners)) return NULL;
    if (!parse_rows(tuple, &codes)) return FINISH(&peaks, &owners);
    if (holds(&peaks, 1, codes.cols, sizeof(float), "peaks") &&
        holds(&owners, 1, codes.cols, sizeof(int32_t), "rows")) {
        PyThreadState *state = release_gil(codes.raw.len);
        FOR_THIS_CPU(peaks)(&codes, peaks.buf, owners.buf);
        take_gil(state);
    }
    return FINISH(&peaks, &owners, ROWS_BUFFERS(codes));
}

PyMethodDef statistics_methods[] = {
    {"column_peaks", column_peaks, METH_VARARGS, NULL},
    {"row_statistics", row_statistics, METH_VARARGS, NULL},
    {0},
};
