/* Sums over the same rows of two matrices. Each row is decoded into memory that stays in the CPU's cache. */
#include "rows.h"

typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

/* A row is padded with zeros to a multiple of this. Its sums are kept in as many lanes, which also limits rounding. */
enum { LANES = 32, VECTORS = LANES / 8 };

typedef struct {
    Rows ours, theirs;
    Py_ssize_t padded;
    /* Three padded rows: ours, theirs, and the factors of the columns. */
    float *scratch;
} Pair;

INLINE float total(const Eight *sums) {
    Eight lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

INLINE void decode_both(const Pair *pair, Py_ssize_t row) {
    decode_row(&pair->ours, row, pair->scratch);
    decode_row(&pair->theirs, row, pair->scratch + pair->padded);
}

INLINE void energies_loop(const Pair *pair, float *energies) {
    const Py_ssize_t rows = pair->ours.rows, count = pair->padded / 8;
    const Eight *ours = (const Eight *)pair->scratch, *theirs = ours + count;
    for (Py_ssize_t row = 0; row < rows; row++) {
        decode_both(pair, row);
        Eight our_sums[VECTORS] = {0}, their_sums[VECTORS] = {0}, differences[VECTORS] = {0};
        for (Py_ssize_t at = 0; at < count; at += VECTORS)
            for (int i = 0; i < VECTORS; i++) {
                const Eight first = ours[at + i], second = theirs[at + i];
                our_sums[i] += first * first;
                their_sums[i] += second * second;
                differences[i] += (first - second) * (first - second);
            }
        energies[row] = total(our_sums);
        energies[rows + row] = total(their_sums);
        energies[2 * rows + row] = total(differences);
    }
}

INLINE void fit_loop(const Pair *pair, float *restrict factors, float *restrict products, float *restrict squares) {
    const Py_ssize_t cols = pair->ours.cols, count = pair->padded / 8;
    const Eight *ours = (const Eight *)pair->scratch, *theirs = ours + count, *col_factors = theirs + count;
    for (Py_ssize_t row = 0; row < pair->ours.rows; row++) {
        decode_both(pair, row);
        Eight shared[VECTORS] = {0}, lengths[VECTORS] = {0};
        for (Py_ssize_t at = 0; at < count; at += VECTORS)
            for (int i = 0; i < VECTORS; i++) {
                const Eight scaled = theirs[at + i] * col_factors[at + i];
                shared[i] += ours[at + i] * scaled;
                lengths[i] += scaled * scaled;
            }
        const float length = total(lengths), factor = length != 0 ? total(shared) / length : 1;
        factors[row] = factor;
        for (Py_ssize_t col = 0; col < cols; col++) {
            const float fitted = factor * pair->scratch[pair->padded + col];
            products[col] += pair->scratch[col] * fitted;
            squares[col] += fitted * fitted;
        }
    }
}

static void energies_portable(const Pair *pair, float *energies) { energies_loop(pair, energies); }

static void fit_portable(const Pair *pair, float *factors, float *sums) {
    fit_loop(pair, factors, sums, sums + pair->ours.cols);
}

#if HAS_AVX2
AVX2 static void energies_avx2(const Pair *pair, float *energies) { energies_loop(pair, energies); }

AVX2 static void fit_avx2(const Pair *pair, float *factors, float *sums) {
    fit_loop(pair, factors, sums, sums + pair->ours.cols);
}
#endif

/* The scratch starts on a cache line within this allocation. */
static void *allocate_scratch(Pair *pair) {
    pair->padded = (pair->ours.cols + LANES - 1) / LANES * LANES;
    char *room = PyMem_Calloc(3 * pair->padded + 16, sizeof(float));
    if (!room) return PyErr_NoMemory();
    pair->scratch = (float *)(room + -(uintptr_t)room % 64);
    return room;
}

#define PAIR_BUFFERS(pair) ROWS_BUFFERS((pair).ours), ROWS_BUFFERS((pair).theirs)

/* On success, the caller releases PAIR_BUFFERS. */
static bool parse_pair(PyObject *ours, PyObject *theirs, Pair *pair) {
    if (!parse_rows(ours, &pair->ours)) return false;
    if (!parse_rows(theirs, &pair->theirs)) return FINISH(ROWS_BUFFERS(pair->ours));
    if (pair->ours.rows == pair->theirs.rows && pair->ours.cols == pair->theirs.cols && pair->ours.cols) return true;
    PyErr_SetString(PyExc_ValueError, "the two matrices differ in shape, or have no columns");
    return FINISH(PAIR_BUFFERS(*pair));
}

static PyObject *pair_energies(PyObject *module, PyObject *args) {
    PyObject *ours, *theirs;
    Py_buffer energies;
    Pair pair;
    void *room;
    if (!PyArg_ParseTuple(args, "O!O!w*", &PyTuple_Type, &ours, &PyTuple_Type, &theirs, &energies)) return NULL;
    if (!parse_pair(ours, theirs, &pair)) return FINISH(&energies);
    if (holds(&energies, 3, pair.ours.rows, sizeof(float), "energies") && (room = allocate_scratch(&pair))) {
        PyThreadState *state = release_gil(pair.ours.raw.len + pair.theirs.raw.len);
        FOR_THIS_CPU(energies)(&pair, energies.buf);
        take_gil(state);
        PyMem_Free(room);
    }
    return FINISH(&energies, PAIR_BUFFERS(pair));
}

static PyObject *fit_rows(PyObject *module, PyObject *args) {
    PyObject *ours, *theirs;
    Py_buffer cols, rows, sums;
    Pair pair;
    void *room;
    if (!PyArg_ParseTuple(args, "O!O!y*w*w*", &PyTuple_Type, &ours, &PyTuple_Type, &theirs, &cols, &rows, &sums))
        return NULL;
    if (!parse_pair(ours, theirs, &pair)) return FINISH(&cols, &rows, &sums);
    if (holds(&cols, 1, pair.ours.cols, sizeof(float), "cols") &&
        holds(&rows, 1, pair.ours.rows, sizeof(float), "rows") &&
        holds(&sums, 2, pair.ours.cols, sizeof(float), "sums") && (room = allocate_scratch(&pair))) {
        PyThreadState *state = release_gil(pair.ours.raw.len + pair.theirs.raw.len);
        memcpy(pair.scratch + 2 * pair.padded, cols.buf, cols.len);
        memset(sums.buf, 0, sums.len);
        FOR_THIS_CPU(fit)(&pair, rows.buf, sums.buf);
        take_gil(state);
        PyMem_Free(room);
    }
    return FINISH(&cols, &rows, &sums, PAIR_BUFFERS(pair));
}

PyMethodDef pairs_methods[] = {
    {"pair_energies", pair_energies, METH_VARARGS, NULL},
    {"fit_rows", fit_rows, METH_VARARGS, NULL},
    {0},
};
