/* The C twin of skip_in_python in skip.py, which describes the arguments and the result.
 *
 * The input is untrusted. A header is read only if all of it lies within the data. Nothing is
 * allocated or written.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>

enum {
    LENGTH_AT = 8,
    LENGTH_END = 12,
    LAST_OFFSET_DELTA_AT = 23,
    MAX_TIMESTAMP_AT = 35,
    RECORD_COUNT_AT = 57,
    HEADER_BYTES = 61,
};

static uint32_t read_uint32(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static int64_t read_int32(const uint8_t *at) { return (int32_t)read_uint32(at); }

static int64_t read_int64(const uint8_t *at) {
    return (int64_t)((uint64_t)read_uint32(at) << 32 | read_uint32(at + 4));
}

static PyObject *skip_batches(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    long long offset, room, below_offset, below_time;
    int counts_empty;
    if (!PyArg_ParseTuple(args, "y*LLLLp", &data, &offset, &room, &below_offset, &below_time,
                          &counts_empty))
        return NULL;

    long long at = 0, max_time = -1, max_time_offset = -1;
    while (at <= data.len - HEADER_BYTES && 0 <= offset && offset < below_offset) {
        const uint8_t *header = (const uint8_t *)data.buf + at;
        int64_t size = LENGTH_END + read_int32(header + LENGTH_AT);
        int64_t delta = read_int32(header + LAST_OFFSET_DELTA_AT);
        int64_t time = read_int64(header + MAX_TIMESTAMP_AT);
        if (read_int64(header) != offset || size < HEADER_BYTES || at + size > room) break;
        if (delta < 0 || delta >= below_offset - offset || time >= below_time) break;
        if (time > max_time && (counts_empty || read_int32(header + RECORD_COUNT_AT))) {
            max_time = time;
            max_time_offset = offset + delta;
        }
        at += size;
        offset += delta + 1;
    }
    PyBuffer_Release(&data);
    return Py_BuildValue("LLLL", at, offset, max_time, max_time_offset);
}

static PyMethodDef methods[] = {
    {"skip_batches", skip_batches, METH_VARARGS, "Pass over batches; see skip_in_python."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "floodmark.log._skip",
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__skip(void) { return PyModuleDef_Init(&definition); }
