/* A matrix that is stored column by column, as AWQ and GPTQ do. It mirrors ColumnCodes in columns.py. */
#pragma once

#include "kernels.h"

typedef struct {
    Py_buffer raw, scales, zeros, groups;
    int is_awq, bits;
    Py_ssize_t outputs, inputs, group_count;
} Columns;

/* On success, the caller releases COLUMNS_BUFFERS. */
bool parse_columns(PyObject *tuple, Columns *codes);
#define COLUMNS_BUFFERS(codes) &(codes).raw, &(codes).scales, &(codes).zeros, &(codes).groups

/* A patch of this many outputs is decoded fastest. */
enum { USUAL_OUTPUTS = 48 };

/* Some inputs and outputs of a matrix, and their values as [inputs, outputs]. AWQ's outputs come in whole words. */
typedef struct {
    Py_ssize_t first_input, inputs, first_output, outputs;
    float *values;
} ColumnPatch;

void decode_column_patch(const Columns *codes, ColumnPatch patch);

/* Which nibble of an AWQ word holds one of its eight outputs. */
INLINE int awq_nibble(int output) { return output / 2 + output % 2 * 4; }

INLINE Py_ssize_t group_of(const Columns *codes, Py_ssize_t input) {
    return ((const int32_t *)codes->groups.buf)[input];
}

INLINE const float *scales_of(const Columns *codes, Py_ssize_t input) {
    return (const float *)codes->scales.buf + group_of(codes, input) * codes->outputs;
}

INLINE const uint8_t *zeros_of(const Columns *codes, Py_ssize_t input) {
    return (const uint8_t *)codes->zeros.buf + group_of(codes, input) * codes->outputs;
}

#if HAS_AVX2
/* Adds to each output's energy, if the codes are nibbles in a shape that this can take. */
bool add_nibble_columns(const Columns *codes, const float *gain, float *energies);
#endif
