/* Multiplying stored codes with a few tokens. A strip of the matrix is decoded into the nearest cache and used at once.
   There is no portable form, because BLAS is tuned for each other CPU. */
#include "columns.h"
#include "rows.h"

#if HAS_AVX2
/* DEPTH columns of every panel of tokens stay in the second cache. A strip's rows are a cache line further apart than
   they are long, so that they do not compete for the same places in the cache. */
enum { PANEL = 16, DEPTH = 512, ROW_STRIDE = DEPTH + 16 };
/* A strip that is decoded by column has more rows, so it is less deep. It is the larger of the two kinds. */
enum { COLUMN_DEPTH = 128, SCRATCH = COLUMN_DEPTH * USUAL_OUTPUTS };

/* So many rows from `first_row` on are multiplied with the tokens' inputs from `first_input` on. */
typedef struct {
    const float *panels;
    float *outputs;
    Py_ssize_t first_row, rows, first_input, tokens, inputs;
} Job;

/* Decoded values, with the first input that they take and the first output that they add to. */
typedef struct {
    const float *values;
    Py_ssize_t rows, depth, row_stride, col_stride, first_input;
    float *outputs;
} Strip;

/* These two add the first `count` sums to the outputs, and touch no other output. */
AVX2 INLINE void add_to_first_avx2(float *outputs, __m256 sums, int count) {
    if (count == 8) return _mm256_storeu_ps(outputs, _mm256_loadu_ps(outputs) + sums);
    for (int i = 0; i < count; i++) outputs[i] += sums[i];
}

AVX512 INLINE void add_to_first_avx512(float *outputs, __m512 sums, int count) {
    const __mmask16 mask = (1 << count) - 1;
    _mm512_mask_storeu_ps(outputs, mask, _mm512_maskz_loadu_ps(mask, outputs) + sums);
}

#define TARGET AVX2
#define NAMED(name) name##_avx2
#define VECTOR __m256
#define FUSED_MULTIPLY_ADD _mm256_fmadd_ps
#define ROWS 6
#define VECTORS 2
#include "multiply_loops.h"

#define TARGET AVX512
#define NAMED(name) name##_avx512
#define VECTOR __m512
#define FUSED_MULTIPLY_ADD _mm512_fmadd_ps
#define ROWS 8
#define VECTORS 3
#include "multiply_loops.h"

static bool is_within(Py_ssize_t first, Py_ssize_t count, Py_ssize_t size) {
    return first >= 0 && count >= 0 && first <= size && count <= size - first;
}

/* One of `by_row` and `by_column` is NULL. */
static void multiply(Job job, const Py_buffer *outputs, const Py_buffer *panels, const Rows *by_row,
                     const Columns *by_column) {
    const Py_ssize_t rows = by_row ? by_row->rows : by_column->outputs;
    const Py_ssize_t cols = by_row ? by_row->cols : by_column->inputs;
    if (!use_avx2 || !is_within(job.first_row, job.rows, rows) || !is_within(job.first_input, cols, job.inputs) ||
        job.tokens > PY_SSIZE_T_MAX - PANEL)
        return PyErr_SetString(PyExc_ValueError, "AVX2 is not in use, or the rows or the inputs do not exist");
    if (!holds(outputs, job.rows, job.tokens, sizeof(float), "outputs") ||
        !holds(panels, (job.tokens + PANEL - 1) / PANEL * PANEL, job.inputs, sizeof(float), "panels"))
        return;
    char *memory = PyMem_Malloc(SCRATCH * sizeof(float) + 64);
    if (!memory) return (void)PyErr_NoMemory();
    float *scratch = (float *)(memory + -(uintptr_t)memory % 64);
    job.outputs = outputs->buf, job.panels = panels->buf;
    PyThreadState *state = release_gil(job.rows * cols * sizeof(float));
    if (by_row) (use_avx512 ? multiply_rows_avx512 : multiply_rows_avx2)(&job, by_row, scratch);
    else (use_avx512 ? multiply_columns_avx512 : multiply_columns_avx2)(&job, by_column, scratch);
    take_gil(state);
    PyMem_Free(memory);
}

static PyObject *add_product(PyObject *module, PyObject *args) {
    Py_buffer outputs, panels;
    PyObject *tuple;
    int is_by_column;
    Job job;
    if (!PyArg_ParseTuple(args, "w*O!py*nnnnn", &outputs, &PyTuple_Type, &tuple, &is_by_column, &panels,
                          &job.first_row, &job.rows, &job.first_input, &job.tokens, &job.inputs))
        return NULL;
    Rows rows;
    Columns columns;
    if (is_by_column && parse_columns(tuple, &columns)) {
        multiply(job, &outputs, &panels, NULL, &columns);
        return FINISH(&outputs, &panels, COLUMNS_BUFFERS(columns));
    }
    if (!is_by_column && parse_rows(tuple, &rows)) {
        multiply(job, &outputs, &panels, &rows, NULL);
        return FINISH(&outputs, &panels, ROWS_BUFFERS(rows));
    }
    return FINISH(&outputs, &panels);
}
#endif

PyMethodDef multiply_methods[] = {
#if HAS_AVX2
    {"add_product", add_product, METH_VARARGS, NULL},
#endif
    {0},
};
