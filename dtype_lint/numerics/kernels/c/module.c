/* The module: its list of kernels, the choice of instructions, and the checks of buffers. */
#include "kernels.h"

#if HAS_AVX2
#include <cpuid.h>
#endif

/* One table for each source file that Python calls. */
extern PyMethodDef columns_methods[];
extern PyMethodDef decode_methods[];
extern PyMethodDef multiply_methods[];
extern PyMethodDef pairs_methods[];
extern PyMethodDef quantize_methods[];
extern PyMethodDef searches_methods[];
extern PyMethodDef statistics_methods[];
extern PyMethodDef turning_methods[];

static PyMethodDef *const tables[] = {
    columns_methods,
    decode_methods,
    multiply_methods,
    pairs_methods,
    quantize_methods,
    searches_methods,
    statistics_methods,
    turning_methods,
};

bool use_avx2, use_avx512;

bool holds(const Py_buffer *buffer, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size, const char *name) {
    Py_ssize_t items, bytes;
    if (rows < 0 || cols < 0 || __builtin_mul_overflow(rows, cols, &items) ||
        __builtin_mul_overflow(items, size, &bytes) || bytes != buffer->len) {
        PyErr_Format(PyExc_ValueError, "%s has %zd bytes, not %zd x %zd x %zd", name, buffer->len, rows, cols, size);
        return false;
    }
    if (bytes && (uintptr_t)buffer->buf % size) {
        PyErr_Format(PyExc_ValueError, "%s is not aligned to %zd bytes", name, size);
        return false;
    }
    return true;
}

PyObject *finish(Py_buffer **buffers) {
    for (; *buffers; buffers++) PyBuffer_Release(*buffers);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* 0 for a CPU that runs only the portable loops, 1 with AVX2, and 2 with AVX-512 too. */
static int level_of_cpu(void) {
#if HAS_AVX2
    unsigned a, b, c, d;
    if (__builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_FMA) && (c & bit_F16C))
        return __builtin_cpu_supports("avx512f") ? 2 : 1;
#endif
    return 0;
}

static PyObject *highest_level(PyObject *module, PyObject *unused) { return PyLong_FromLong(level_of_cpu()); }

static PyObject *set_level(PyObject *module, PyObject *args) {
    int level;
    if (!PyArg_ParseTuple(args, "i", &level)) return NULL;
    level = Py_MIN(level, level_of_cpu());
    use_avx2 = level >= 1, use_avx512 = level >= 2;
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"highest_level", highest_level, METH_NOARGS, NULL},
    {"set_level", set_level, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0) Py_CLEAR(module);
    return module;
}
