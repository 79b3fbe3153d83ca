/* The C twin of scan_in_python in scan.py, which describes the format and the result.
 *
 * The input is untrusted. Only read_varint looks at it, only read_varint and skip move through it,
 * and both check the cursor's end first. Nothing is allocated or written.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum { NONE, MALFORMED, WRONG_OFFSET, MISSING_KEY, TOO_FEW, TOO_MANY } Fault;

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} Cursor;

typedef struct {
    int64_t timestamp_delta;
    int64_t offset_delta;
    int64_t key_length;
} Record;

static inline bool read_varint(Cursor *cursor, int bits, int64_t *result) {
    uint64_t value = 0;
    for (int shift = 0; shift < bits && cursor->at < cursor->end; shift += 7) {
        uint8_t byte = *cursor->at++;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            value &= UINT64_MAX >> (64 - bits);
            *result = (int64_t)(value >> 1) ^ -(int64_t)(value & 1);
            return true;
        }
    }
    return false;
}

static inline bool skip(Cursor *cursor, int64_t length) {
    if (length < 0 || length > cursor->end - cursor->at) return false;
    cursor->at += length;
    return true;
}

static inline bool skip_nullable_bytes(Cursor *cursor, int64_t *length) {
    return read_varint(cursor, 32, length) && (*length == -1 || skip(cursor, *length));
}

static inline bool read_record(Cursor *records, Record *record) {
    int64_t length, header_count;
    if (!read_varint(records, 32, &length)) return false;
    const uint8_t *start = records->at;
    if (!skip(records, length)) return false;

    Cursor body = {start, records->at};
    if (!(skip(&body, 1)
          && read_varint(&body, 64, &record->timestamp_delta)
          && read_varint(&body, 32, &record->offset_delta)
          && skip_nullable_bytes(&body, &record->key_length)
          && skip_nullable_bytes(&body, &length)
          && read_varint(&body, 32, &header_count)
          && header_count >= 0)) return false;
    for (; header_count > 0; header_count--) {
        if (!(read_varint(&body, 32, &length)
              && skip(&body, length)
              && skip_nullable_bytes(&body, &length))) return false;
    }
    return body.at == body.end;
}

static Fault scan_records(Cursor records, int count, int64_t base_timestamp, bool require_keys,
                          int *good, int64_t *max_timestamp) {
    for (; *good < count; ++*good) {
        Record record;
        if (records.at == records.end) return TOO_FEW;
        if (!read_record(&records, &record)) return MALFORMED;
        if (record.offset_delta != *good) return WRONG_OFFSET;
        if (require_keys && record.key_length < 0) return MISSING_KEY;
        /* The sum is unsigned, because signed overflow is undefined. */
        int64_t timestamp = (int64_t)((uint64_t)base_timestamp + (uint64_t)record.timestamp_delta);
        if (timestamp > *max_timestamp) *max_timestamp = timestamp;
    }
    return records.at == records.end ? NONE : TOO_MANY;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    int count, require_keys;
    long long base_timestamp;
    if (!PyArg_ParseTuple(args, "y*iLp", &data, &count, &base_timestamp, &require_keys)) return NULL;

    const uint8_t *start = data.buf;
    Cursor records = {start, data.len ? start + data.len : start};
    int good = 0;
    int64_t max_timestamp = -1;
    Fault fault = scan_records(records, count, base_timestamp, require_keys, &good, &max_timestamp);
    PyBuffer_Release(&data);
    return Py_BuildValue("iiL", (int)fault, good, (long long)max_timestamp);
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS, "Check the records of a batch; see scan_in_python."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "floodmark.protocol._scan",
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__scan(void) { return PyModuleDef_Init(&definition); }
