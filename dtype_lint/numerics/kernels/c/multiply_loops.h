/* The loops of multiply.c, which includes them once for each width of vector. It defines these first:
   TARGET and NAMED(name); the type VECTOR, with its FUSED_MULTIPLY_ADD; and how many ROWS x VECTORS
   sums fit in the registers. Each sum is added up in the same order at every width, so the results are the same. */

#define LANES ((Py_ssize_t)(sizeof(VECTOR) / sizeof(float)))
_Static_assert(ROWS * ROW_STRIDE <= SCRATCH, "a strip of rows must fit the scratch memory");

TARGET INLINE void NAMED(add_block)(const Job *job, Strip strip, Py_ssize_t token, int rows, int vectors) {
    const float *panels[VECTORS];
    VECTOR sums[ROWS][VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
        const Py_ssize_t first = token + v * LANES;
        panels[v] = job->panels + (first / PANEL * job->inputs + strip.first_input) * PANEL + first % PANEL;
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++) sums[r][v] = (VECTOR){0};
    }
    for (Py_ssize_t k = 0; k < strip.depth; k++) {
        VECTOR tokens[VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) memcpy(&tokens[v], panels[v] + k * PANEL, sizeof(VECTOR));
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++) {
            /* Subtracting a vector of zeros only copies the number into every lane. */
            const VECTOR weight = strip.values[r * strip.row_stride + k * strip.col_stride] - (VECTOR){0};
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++) sums[r][v] = FUSED_MULTIPLY_ADD(weight, tokens[v], sums[r][v]);
        }
    }
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++)
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++) {
            const Py_ssize_t first = token + v * LANES;
            const int count = Py_MIN(LANES, job->tokens - first);
            NAMED(add_to_first)(strip.outputs + r * job->tokens + first, sums[r][v], count);
        }
}

TARGET INLINE void NAMED(add_rows)(const Job *job, Strip strip, int rows) {
    for (Py_ssize_t token = 0; token < job->tokens;) {
        const Py_ssize_t left = (job->tokens - token + LANES - 1) / LANES;
        /* A block of one vector waits on its loads, so four vectors are cut into two and two. */
        const int vectors = left == 4 ? 2 : Py_MIN(left, VECTORS);
        if (vectors == VECTORS) NAMED(add_block)(job, strip, token, rows, VECTORS);
        else if (vectors == 2) NAMED(add_block)(job, strip, token, rows, 2);
        else NAMED(add_block)(job, strip, token, rows, 1);
        token += vectors * LANES;
    }
}

TARGET INLINE void NAMED(add_all_rows)(const Job *job, Strip strip) {
    while (strip.rows) {
        const int rows = strip.rows >= ROWS ? ROWS : Py_MIN(strip.rows, 2);
        if (rows == ROWS) NAMED(add_rows)(job, strip, ROWS);
        else if (rows == 2) NAMED(add_rows)(job, strip, 2);
        else NAMED(add_rows)(job, strip, 1);
        strip.rows -= rows, strip.values += rows * strip.row_stride, strip.outputs += rows * job->tokens;
    }
}

TARGET static void NAMED(multiply_rows)(const Job *job, const Rows *codes, float *scratch) {
    for (Py_ssize_t col = 0; col < codes->cols; col += DEPTH)
        for (Py_ssize_t row = 0; row < job->rows; row += ROWS) {
            const Py_ssize_t rows = Py_MIN(ROWS, job->rows - row), depth = Py_MIN(DEPTH, codes->cols - col);
            decode_row_patch(codes, (RowPatch){job->first_row + row, rows, col, depth, scratch, ROW_STRIDE});
            float *outputs = job->outputs + row * job->tokens;
            NAMED(add_all_rows)(job, (Strip){scratch, rows, depth, ROW_STRIDE, 1, job->first_input + col, outputs});
        }
}

TARGET static void NAMED(multiply_columns)(const Job *job, const Columns *codes, float *scratch) {
    const Py_ssize_t end = job->first_row + job->rows;
    for (Py_ssize_t left = 0; left < codes->inputs; left += DEPTH)
        for (Py_ssize_t first = job->first_row / 8 * 8; first < end; first += USUAL_OUTPUTS) {
            /* Whole words are decoded, and the outputs that are wanted may start or end inside one. */
            const Py_ssize_t width = Py_MIN(USUAL_OUTPUTS, codes->outputs - first);
            const Py_ssize_t top = Py_MAX(first, job->first_row), rows = Py_MIN(first + width, end) - top;
            float *outputs = job->outputs + (top - job->first_row) * job->tokens;
            for (Py_ssize_t col = left; col < Py_MIN(left + DEPTH, codes->inputs); col += COLUMN_DEPTH) {
                const Py_ssize_t depth = Py_MIN(COLUMN_DEPTH, codes->inputs - col);
                decode_column_patch(codes, (ColumnPatch){col, depth, first, width, scratch});
                const Strip strip = {scratch + (top - first), rows, depth, 1, width, job->first_input + col, outputs};
                NAMED(add_all_rows)(job, strip);
            }
        }
}

#undef LANES
#undef TARGET
#undef NAMED
#undef VECTOR
#undef FUSED_MULTIPLY_ADD
#undef ROWS
#undef VECTORS
