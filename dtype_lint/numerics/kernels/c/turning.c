/* Turning the 4-bit codes of AWQ and GPTQ into rows. A word here is one output's codes for eight inputs. */
#include "columns.h"

/* A patch of so many words for so many outputs stays in the cache, and fills a cache line of each row. */
enum { WORDS = 16, OUTPUTS = 256, SQUARES = OUTPUTS / 8 };

typedef struct {
    Py_buffer raw, rows;
    int is_awq;
    Py_ssize_t inputs, outputs, row_count, row_bytes, first_output, first_input;
} Turning;

/* Eight inputs' words of AWQ are a square of nibbles. Swapping its corners, and then those of its quarters and of
   theirs, transposes it. This is one such step for a row of squares. */
INLINE void swap_corners(uint32_t squares[8][SQUARES], int step, uint32_t mask) {
    for (int upper = 0; upper < 8; upper++)
        for (int i = 0; !(upper & step) && i < SQUARES; i++) {
            uint32_t swapped = (squares[upper][i] >> 4 * step ^ squares[upper + step][i]) & mask;
            squares[upper + step][i] ^= swapped;
            squares[upper][i] ^= swapped << 4 * step;
        }
}

static void turn_patch(const Turning *job, Py_ssize_t first_word, Py_ssize_t first_output) {
    const Py_ssize_t words = Py_MIN(WORDS, job->inputs / 8 - first_word);
    const Py_ssize_t outputs = Py_MIN(OUTPUTS, job->outputs - first_output);
    uint32_t patch[WORDS][8][SQUARES];
    for (Py_ssize_t word = 0; word < words; word++) {
        const uint8_t *stored = (const uint8_t *)job->raw.buf + 4 * (first_word + word) * job->outputs;
        if (!job->is_awq) {
            memcpy(patch[word], stored + 4 * first_output, 4 * outputs);
            continue;
        }
        if (outputs < OUTPUTS) memset(patch[word], 0, sizeof patch[word]);
        for (int input = 0; input < 8; input++)
            memcpy(patch[word][input], stored + (input * job->outputs + first_output) / 2, outputs / 2);
        swap_corners(patch[word], 4, 0x0000FFFF);
        swap_corners(patch[word], 2, 0x00FF00FF);
        swap_corners(patch[word], 1, 0x0F0F0F0F);
    }
    for (Py_ssize_t output = 0; output < outputs; output++) {
        const Py_ssize_t row = first_output + output - job->first_output;
        if (row < 0 || row >= job->row_count) continue;
        const int line = job->is_awq ? awq_nibble(output % 8) : output / SQUARES;
        const int place = job->is_awq ? output / 8 : output % SQUARES;
        uint8_t *into = (uint8_t *)job->rows.buf + row * job->row_bytes + job->first_input / 2 + 4 * first_word;
        for (Py_ssize_t word = 0; word < words; word++) memcpy(into + 4 * word, &patch[word][line][place], 4);
    }
}

static bool fits_together(const Turning *job) {
    if (!holds(&job->raw, job->inputs / 2, job->outputs, 1, "raw") ||
        !holds(&job->rows, job->row_count, job->row_bytes, 1, "rows"))
        return false;
    bool are_whole = job->inputs % 8 == 0 && job->first_input % 2 == 0 && !(job->is_awq && job->outputs % 8);
    if (are_whole && job->first_output >= 0 && job->first_output <= job->outputs - job->row_count &&
        job->first_input >= 0 && job->first_input / 2 <= job->row_bytes - job->inputs / 2)
        return true;
    PyErr_SetString(PyExc_ValueError, "the codes do not fill whole words, or do not fit the rows");
    return false;
}

static PyObject *turn_nibbles(PyObject *module, PyObject *args) {
    Turning job;
    if (!PyArg_ParseTuple(args, "y*pnnw*nnnn", &job.raw, &job.is_awq, &job.inputs, &job.outputs, &job.rows,
                          &job.row_count, &job.row_bytes, &job.first_output, &job.first_input))
        return NULL;
    if (fits_together(&job)) {
        PyThreadState *state = release_gil(job.raw.len);
        const Py_ssize_t start = job.first_output / 8 * 8, stop = job.first_output + job.row_count;
        for (Py_ssize_t output = start; output < stop; output += OUTPUTS)
            for (Py_ssize_t word = 0; word < job.inputs / 8; word += WORDS) turn_patch(&job, word, output);
        take_gil(state);
    }
    return FINISH(&job.raw, &job.rows);
}

PyMethodDef turning_methods[] = {
    {"turn_nibbles", turn_nibbles, METH_VARARGS, NULL},
    {0},
};
