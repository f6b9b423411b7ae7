/* Decoding a matrix that is stored column by column, and the statistics of its outputs. */
#include "columns.h"

/* Each of these decodes some outputs of one input of AWQ. */
typedef void AwqColumn(const uint8_t *words, const float *scales, const uint8_t *zeros, size_t count, float *values);

INLINE void gptq_column(const Columns *codes, size_t input, Py_ssize_t first, const float *restrict scales,
                        const uint8_t *restrict zeros, Py_ssize_t count, float *restrict values) {
    const Py_ssize_t outputs = codes->outputs;
    const int bits = codes->bits, shift = input * bits % 32, mask = (1 << bits) - 1;
    const uint8_t *restrict words = (const uint8_t *)codes->raw.buf + (input * bits / 32 * outputs + first) * 4;
    const bool is_split = shift + bits > 32;
    for (Py_ssize_t output = 0; output < count; output++) {
        uint32_t field = load_u32(words + 4 * output) >> shift;
        if (is_split) field |= load_u32(words + 4 * (outputs + output)) << (32 - shift);
        values[output] = (float)((int)(field & mask) - zeros[output]) * scales[output];
    }
}

INLINE void patch_of_width(AwqColumn awq_column, const Columns *codes, ColumnPatch patch, Py_ssize_t count) {
    const Py_ssize_t first = patch.first_output;
    for (Py_ssize_t input = patch.first_input; input < patch.first_input + patch.inputs; input++) {
        const float *scales = scales_of(codes, input) + first;
        const uint8_t *zeros = zeros_of(codes, input) + first;
        const uint8_t *words = (const uint8_t *)codes->raw.buf + (size_t)(input * codes->outputs + first) / 2;
        if (codes->is_awq) awq_column(words, scales, zeros, count, patch.values);
        else gptq_column(codes, input, first, scales, zeros, count, patch.values);
        patch.values += count;
    }
}

INLINE void patch_loop(AwqColumn awq_column, const Columns *shared, ColumnPatch patch) {
    /* The compiler knows that no store changes a copy, and so keeps its fields in registers. */
    const Columns codes = *shared;
    if (patch.outputs == USUAL_OUTPUTS) patch_of_width(awq_column, &codes, patch, USUAL_OUTPUTS);
    else patch_of_width(awq_column, &codes, patch, patch.outputs);
}

/* Not every CPU can shift each lane by its own amount. So a field is masked in place, and scaled down as a float. */
INLINE Four fields_of(uint32_t word, FourInts masks, Four units) {
    return __builtin_convertvector((int32_t)word & masks, Four) * units;
}

INLINE void awq_portable(const uint8_t *words, const float *scales, const uint8_t *zeros, size_t count,
                         float *values) {
    const FourInts nibbles = {0xF, 0xF0000, 0xF0, 0xF00000}, bytes = {0xF, 0xF00, 0xF0000, 0xF000000};
    const Four nibble_units = {1, 0x1p-16f, 0x1p-4f, 0x1p-20f}, byte_units = {1, 0x1p-8f, 0x1p-16f, 0x1p-24f};
    for (size_t output = 0; output < count; output += 8)
        for (int half = 0; half < 2; half++) {
            const size_t first = output + 4 * half;
            Four four, centred = fields_of(load_u32(words + output / 2) >> 8 * half, nibbles, nibble_units) -
                                 fields_of(load_u32(zeros + first), bytes, byte_units);
            memcpy(&four, scales + first, sizeof four);
            four *= centred;
            memcpy(values + first, &four, sizeof four);
        }
}

static void patch_portable(const Columns *codes, ColumnPatch patch) { patch_loop(awq_portable, codes, patch); }

INLINE void add_squares_loop(const float *restrict values, float gain, float *restrict energies, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) energies[i] += (values[i] * gain) * (values[i] * gain);
}

static void add_squares_portable(const float *values, float gain, float *energies, Py_ssize_t count) {
    add_squares_loop(values, gain, energies, count);
}

#if HAS_AVX2
AVX2 INLINE void awq_avx2(const uint8_t *words, const float *scales, const uint8_t *zeros, size_t count,
                          float *values) {
    const __m256i shifts = _mm256_setr_epi32(0, 16, 4, 20, 8, 24, 12, 28);
    for (size_t output = 0; output < count; output += 8) {
        __m256i fields = _mm256_srlv_epi32(_mm256_set1_epi32(load_u32(words + output / 2)), shifts);
        __m256i zero = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(zeros + output)));
        __m256i centred = _mm256_sub_epi32(_mm256_and_si256(fields, _mm256_set1_epi32(15)), zero);
        _mm256_storeu_ps(values + output, _mm256_cvtepi32_ps(centred) * _mm256_loadu_ps(scales + output));
    }
}

AVX2 static void patch_avx2(const Columns *codes, ColumnPatch patch) { patch_loop(awq_avx2, codes, patch); }

AVX512 INLINE void awq_avx512(const uint8_t *words, const float *scales, const uint8_t *zeros, size_t count,
                              float *values) {
    const __m512i shifts = _mm512_setr_epi32(0, 16, 4, 20, 8, 24, 12, 28, 0, 16, 4, 20, 8, 24, 12, 28);
    size_t output = 0;
    for (; output + 16 <= count; output += 16) {
        __m512i both = _mm512_mask_set1_epi32(_mm512_set1_epi32(load_u32(words + output / 2)), 0xFF00,
                                              load_u32(words + output / 2 + 4));
        __m512i fields = _mm512_and_si512(_mm512_srlv_epi32(both, shifts), _mm512_set1_epi32(15));
        __m512i zero = _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(zeros + output)));
        __m512i centred = _mm512_sub_epi32(fields, zero);
        _mm512_storeu_ps(values + output, _mm512_cvtepi32_ps(centred) * _mm512_loadu_ps(scales + output));
    }
    awq_avx2(words + output / 2, scales + output, zeros + output, count - output, values + output);
}

AVX512 static void patch_avx512(const Columns *codes, ColumnPatch patch) { patch_loop(awq_avx512, codes, patch); }

AVX2 static void add_squares_avx2(const float *values, float gain, float *energies, Py_ssize_t count) {
    add_squares_loop(values, gain, energies, count);
}
#endif

void decode_column_patch(const Columns *codes, ColumnPatch patch) { WIDEST_FOR_THIS_CPU(patch)(codes, patch); }

static void all_energies(const Columns *codes, const float *gain, float *scratch, float *energies) {
    memset(energies, 0, codes->outputs * sizeof(float));
#if HAS_AVX2
    if (use_avx2 && add_nibble_columns(codes, gain, energies)) return;
#endif
    for (Py_ssize_t input = 0; input < codes->inputs; input++) {
        decode_column_patch(codes, (ColumnPatch){input, 1, 0, codes->outputs, scratch});
        FOR_THIS_CPU(add_squares)(scratch, gain ? gain[input] : 1, energies, codes->outputs);
    }
}

static bool fits_together(const Columns *codes) {
    const Py_ssize_t inputs = codes->inputs, outputs = codes->outputs;
    if (!holds(&codes->groups, 1, inputs, sizeof(int32_t), "groups") ||
        !holds(&codes->scales, codes->group_count, outputs, sizeof(float), "scales") ||
        !holds(&codes->zeros, codes->group_count, outputs, 1, "zeros"))
        return false;
    bool fits = inputs > 0 && outputs > 0 && codes->bits > 0 && codes->bits <= 8 &&
                (codes->is_awq ? codes->bits == 4 && outputs % 8 == 0 : inputs * codes->bits % 32 == 0);
    for (Py_ssize_t input = 0; input < inputs; input++)
        fits &= group_of(codes, input) >= 0 && group_of(codes, input) < codes->group_count;
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the codes do not fill whole words, or an input is in no group");
        return false;
    }
    return codes->is_awq ? holds(&codes->raw, inputs, outputs / 2, 1, "raw")
                         : holds(&codes->raw, inputs * codes->bits / 8, outputs, 1, "raw");
}

bool parse_columns(PyObject *tuple, Columns *codes) {
    if (!PyArg_ParseTuple(tuple, "y*pinnny*y*y*", &codes->raw, &codes->is_awq, &codes->bits, &codes->outputs,
                          &codes->inputs, &codes->group_count, &codes->scales, &codes->zeros, &codes->groups))
        return false;
    return fits_together(codes) || FINISH(COLUMNS_BUFFERS(*codes));
}

static PyObject *decode_columns(PyObject *module, PyObject *args) {
    PyObject *tuple;
    Py_buffer values;
    Columns codes;
    if (!PyArg_ParseTuple(args, "O!w*", &PyTuple_Type, &tuple, &values)) return NULL;
    if (!parse_columns(tuple, &codes)) return FINISH(&values);
    if (holds(&values, codes.inputs, codes.outputs, sizeof(float), "values")) {
        PyThreadState *state = release_gil(values.len);
        decode_column_patch(&codes, (ColumnPatch){0, codes.inputs, 0, codes.outputs, values.buf});
        take_gil(state);
    }
    return FINISH(&values, COLUMNS_BUFFERS(codes));
}

static PyObject *column_statistics(PyObject *module, PyObject *args) {
    PyObject *tuple, *result = NULL;
    Py_buffer gain, energies;
    Columns codes;
    if (!PyArg_ParseTuple(args, "O!y*w*", &PyTuple_Type, &tuple, &gain, &energies)) return NULL;
    if (!parse_columns(tuple, &codes)) return FINISH(&gain, &energies);
    if (holds(&energies, 1, codes.outputs, sizeof(float), "energies") &&
        (!gain.len || holds(&gain, 1, codes.inputs, sizeof(float), "gain"))) {
        float *scratch = PyMem_Malloc(energies.len);
        if (scratch) {
            PyThreadState *state = release_gil(codes.raw.len);
            all_energies(&codes, gain.len ? gain.buf : NULL, scratch, energies.buf);
            Range range = range_of(energies.buf, codes.outputs);
            take_gil(state);
            result = Py_BuildValue("dd", range.low, range.high);
        } else {
            PyErr_NoMemory();
        }
        PyMem_Free(scratch);
    }
    Py_XDECREF(FINISH(&gain, &energies, COLUMNS_BUFFERS(codes)));
    return result;
}

PyMethodDef columns_methods[] = {
    {"decode_columns", decode_columns, METH_VARARGS, NULL},
    {"column_statistics", column_statistics, METH_VARARGS, NULL},
    {0},
};
