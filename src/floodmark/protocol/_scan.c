/* The C twins of the functions in scan.py and batch.py whose names end in _in_python. Those files
 * describe the formats and the results.
 *
 * The input is untrusted, and is never written to. Only read_varint looks at records, only
 * read_varint and skip move through them, and both check the cursor's end first. Only parse_header
 * looks at a header, and it checks the length first.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#define HEADER_BYTES 61
#define LENGTH_END 12
#define CRC_END 21
#define MAGIC 2
#define COMPRESSION_BITS 0x07
#define LOG_APPEND_TIME_BIT 0x08
#define TRANSACTIONAL_BIT 0x10
#define CONTROL_BIT 0x20
#define NO_TIMESTAMP (-1)
/* Taking the GIL back can take longer than scanning less than this. */
#define RELEASES_GIL_ABOVE_BYTES (2 << 20)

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

typedef struct {
    int64_t count, base_timestamp, earliest;
    bool require_keys;
} Expected;

typedef struct {
    Fault fault;
    int good;
    int64_t max_timestamp, early_timestamp;
} Scan;

typedef struct {
    int64_t base_offset, size, leader_epoch, magic, crc, attributes, last_offset_delta;
    int64_t base_timestamp, max_timestamp, producer_id, producer_epoch, base_sequence, record_count;
} Header;

/* batch.py passes these to bind: the class BatchHeader, and the function for CRC-32C. */
static PyObject *header_class, *checksum;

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

static Fault walk_records(Cursor records, Expected expected, Scan *found) {
    for (; found->good < expected.count; found->good++) {
        Record record;
        if (records.at == records.end) return TOO_FEW;
        if (!read_record(&records, &record)) return MALFORMED;
        if (record.offset_delta != found->good) return WRONG_OFFSET;
        if (expected.require_keys && record.key_length < 0) return MISSING_KEY;
        /* The sum is unsigned, because signed overflow is undefined. */
        int64_t time = (int64_t)((uint64_t)expected.base_timestamp + (uint64_t)record.timestamp_delta);
        if (time > found->max_timestamp) found->max_timestamp = time;
        if (time < expected.earliest && found->early_timestamp == NO_TIMESTAMP) {
            found->early_timestamp = time;
        }
    }
    return records.at == records.end ? NONE : TOO_MANY;
}

static Scan scan_records(const uint8_t *start, Py_ssize_t length, Expected expected) {
    Scan found = {NONE, 0, NO_TIMESTAMP, NO_TIMESTAMP};
    PyThreadState *thread = length > RELEASES_GIL_ABOVE_BYTES ? PyEval_SaveThread() : NULL;
    found.fault = walk_records((Cursor){start, length ? start + length : start}, expected, &found);
    if (thread) PyEval_RestoreThread(thread);
    return found;
}

static inline int64_t take_int(const uint8_t **at, int bytes) {
    uint64_t value = **at & 0x80 ? UINT64_MAX : 0;
    while (bytes--) value = value << 8 | *(*at)++;
    return (int64_t)value;
}

static bool parse_header(const Py_buffer *data, Py_ssize_t position, Header *header) {
    if (position < 0 || position > data->len - HEADER_BYTES) return false;
    const uint8_t *at = (const uint8_t *)data->buf + position;
    header->base_offset = take_int(&at, 8);
    header->size = take_int(&at, 4) + LENGTH_END;
    header->leader_epoch = take_int(&at, 4);
    header->magic = take_int(&at, 1);
    header->crc = (uint32_t)take_int(&at, 4);
    header->attributes = take_int(&at, 2);
    header->last_offset_delta = take_int(&at, 4);
    header->base_timestamp = take_int(&at, 8);
    header->max_timestamp = take_int(&at, 8);
    header->producer_id = take_int(&at, 8);
    header->producer_epoch = take_int(&at, 2);
    header->base_sequence = take_int(&at, 4);
    header->record_count = take_int(&at, 4);
    return true;
}

static bool is_bound(void) {
    if (!checksum) PyErr_SetString(PyExc_RuntimeError, "Import floodmark.protocol.batch first.");
    return checksum != NULL;
}

static PyObject *header_object(const Header *header) {
    const int64_t fields[] = {
        header->base_offset, header->size, header->leader_epoch, header->magic, header->crc,
        header->attributes, header->last_offset_delta, header->base_timestamp,
        header->max_timestamp, header->producer_id, header->producer_epoch, header->base_sequence,
        header->record_count,
    };
    const Py_ssize_t count = sizeof fields / sizeof *fields;
    PyObject *values = is_bound() ? PyTuple_New(count) : NULL;
    for (Py_ssize_t index = 0; values && index < count; index++) {
        PyObject *value = PyLong_FromLongLong(fields[index]);
        if (!value || PyTuple_SetItem(values, index, value) < 0) Py_CLEAR(values);
    }
    PyObject *object = values ? PyObject_CallObject(header_class, values) : NULL;
    Py_XDECREF(values);
    return object;
}

/* True if a whole v2 batch that matches its checksum starts here. False may come with an error. */
static bool parse_intact(const Py_buffer *data, Py_ssize_t position, Header *header) {
    if (!(parse_header(data, position, header) && header->magic == MAGIC
          && header->size >= HEADER_BYTES && header->size <= data->len - position
          && is_bound())) return false;
    char *covered = (char *)data->buf + position + CRC_END;
    PyObject *view = PyMemoryView_FromMemory(covered, header->size - CRC_END, PyBUF_READ);
    PyObject *crc = view ? PyObject_CallFunctionObjArgs(checksum, view, NULL) : NULL;
    bool matches = crc && PyLong_AsLongLong(crc) == header->crc;
    Py_XDECREF(crc);
    Py_XDECREF(view);
    return matches;
}

static bool parse_produced(const Py_buffer *batch, int64_t max_bytes, Header *header) {
    return batch->len <= max_bytes && parse_intact(batch, 0, header) && header->size == batch->len
           && header->base_offset == 0 && header->record_count > 0
           && header->last_offset_delta == header->record_count - 1
           && !(header->attributes & CONTROL_BIT)
           && (header->producer_id < 0 ? !(header->attributes & TRANSACTIONAL_BIT)
                                       : header->base_sequence >= 0);
}

static PyObject *header_or_none(bool is_good, const Header *header) {
    if (is_good) return header_object(header);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A bound on timestamps may lie beyond 64 bits. The nearest value that fits works alike. */
static int to_bound(PyObject *number, void *result) {
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
    *(int64_t *)result = overflow > 0 ? INT64_MAX : overflow < 0 ? INT64_MIN : value;
    return value != -1 || !PyErr_Occurred();
}

static PyObject *bind_python(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *class, *function;
    if (!PyArg_ParseTuple(args, "OO", &class, &function)) return NULL;
    header_class = Py_NewRef(class);
    checksum = Py_NewRef(function);
    Py_RETURN_NONE;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    int count, require_keys;
    long long base_timestamp;
    int64_t earliest = INT64_MIN;
    if (!PyArg_ParseTuple(args, "y*iLp|O&", &data, &count, &base_timestamp, &require_keys,
                          to_bound, &earliest)) return NULL;
    Expected expected = {count, base_timestamp, earliest, require_keys};
    Scan found = scan_records(data.buf, data.len, expected);
    PyBuffer_Release(&data);
    return Py_BuildValue("iiLL", (int)found.fault, found.good, (long long)found.max_timestamp,
                         (long long)found.early_timestamp);
}

static PyObject *read_header(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    Py_ssize_t position = 0;
    if (!PyArg_ParseTuple(args, "y*|n", &data, &position)) return NULL;
    Header header;
    bool is_there = parse_header(&data, position, &header);
    PyBuffer_Release(&data);
    if (is_there) return header_object(&header);
    return PyErr_Format(PyExc_ValueError, "There is no whole batch header at byte %zd.", position);
}

static PyObject *intact_headers(PyObject *Py_UNUSED(module), PyObject *batches) {
    Py_buffer data;
    if (PyObject_GetBuffer(batches, &data, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *headers = PyList_New(0);
    Header header;
    for (Py_ssize_t at = 0; headers && parse_intact(&data, at, &header); at += header.size) {
        PyObject *object = header_object(&header);
        if (!object || PyList_Append(headers, object) < 0) Py_CLEAR(headers);
        Py_XDECREF(object);
    }
    PyBuffer_Release(&data);
    if (PyErr_Occurred()) Py_CLEAR(headers);
    return headers;
}

static PyObject *accept_header(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer batch;
    long long max_bytes;
    if (!PyArg_ParseTuple(args, "y*L", &batch, &max_bytes)) return NULL;
    Header header;
    bool is_good = parse_produced(&batch, max_bytes, &header);
    PyBuffer_Release(&batch);
    return header_or_none(is_good, &header);
}

static PyObject *accept_batch(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer batch;
    long long max_bytes;
    int require_keys;
    int64_t earliest, latest;
    if (!PyArg_ParseTuple(args, "y*LpO&O&", &batch, &max_bytes, &require_keys, to_bound, &earliest,
                          to_bound, &latest)) return NULL;
    Header header;
    /* The attributes come first, so that a compressed batch costs no checksum here. */
    bool is_good = parse_header(&batch, 0, &header)
                   && !(header.attributes & (COMPRESSION_BITS | LOG_APPEND_TIME_BIT))
                   && header.max_timestamp <= latest && parse_produced(&batch, max_bytes, &header);
    if (is_good) {
        Expected expected = {header.record_count, header.base_timestamp, earliest, require_keys};
        const uint8_t *records = (const uint8_t *)batch.buf + HEADER_BYTES;
        Scan found = scan_records(records, batch.len - HEADER_BYTES, expected);
        is_good = found.fault == NONE && found.max_timestamp == header.max_timestamp
                  && found.early_timestamp == NO_TIMESTAMP;
    }
    PyBuffer_Release(&batch);
    return header_or_none(is_good, &header);
}

static PyMethodDef methods[] = {
    {"bind", bind_python, METH_VARARGS, "Name the class of headers, and the function for CRC-32C."},
    {"scan", scan, METH_VARARGS, "See scan_in_python."},
    {"read_header", read_header, METH_VARARGS, "See read_header_in_python."},
    {"intact_headers", intact_headers, METH_O, "See intact_headers_in_python."},
    {"accept_header", accept_header, METH_VARARGS, "See accept_header_in_python."},
    {"accept_batch", accept_batch, METH_VARARGS, "See accept_batch_in_python."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "floodmark.protocol._scan",
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__scan(void) { return PyModuleDef_Init(&definition); }
