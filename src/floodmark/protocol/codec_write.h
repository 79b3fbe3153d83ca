/* Writes a message by its table. This is the C twin of writer.py.
 *
 * Only extend gives access to new bytes, and it makes room first. Converting a value can run Python
 * code that changes the message, so a reference is held to each value while it is written.
 */
#include "codec_table.h"

#define FIRST_CAPACITY 256
#define MAX_VARINT_BYTES 10

static PyObject *StructError;

typedef struct {
    PyObject *chunks;
    Py_ssize_t bytes_in_chunks;
    PyObject *buffer; /* This bytearray becomes the next chunk. Nobody else can reach it. */
    uint8_t *bytes;
    Py_ssize_t used, capacity;
    const Table *table;
    int tag_depth;
} Output;

static bool open_output(Output *out, const Table *table) {
    *out = (Output){.chunks = PyList_New(0), .table = table};
    return out->chunks != NULL;
}

static bool grow(Output *out, Py_ssize_t size) {
    if (size > PY_SSIZE_T_MAX / 2 - out->used) return PyErr_NoMemory();
    Py_ssize_t capacity = out->used * 2 + size + FIRST_CAPACITY;
    if (!out->buffer) {
        if (!(out->buffer = PyByteArray_FromStringAndSize(NULL, capacity))) return false;
    } else if (PyByteArray_Resize(out->buffer, capacity) < 0) {
        return false;
    }
    out->bytes = (uint8_t *)PyByteArray_AsString(out->buffer);
    out->capacity = capacity;
    return true;
}

static inline uint8_t *extend(Output *out, Py_ssize_t size) {
    if (size > out->capacity - out->used && !grow(out, size)) return NULL;
    out->used += size;
    return out->bytes + (out->used - size);
}

static bool end_chunk(Output *out) {
    if (!out->buffer) return true;
    if (PyByteArray_Resize(out->buffer, out->used) < 0
        || PyList_Append(out->chunks, out->buffer) < 0) return false;
    Py_CLEAR(out->buffer);
    out->bytes_in_chunks += out->used;
    out->used = out->capacity = 0;
    return true;
}

/* Returns the chunks, or releases them if the writing has failed. */
static PyObject *close_output(Output *out, bool is_written) {
    if (is_written && end_chunk(out)) return out->chunks;
    Py_XDECREF(out->buffer);
    Py_XDECREF(out->chunks);
    return NULL;
}

static inline bool append(Output *out, const void *bytes, Py_ssize_t size) {
    if (!size) return true;
    uint8_t *to = extend(out, size);
    if (to) memcpy(to, bytes, size);
    return to != NULL;
}

static inline void store_integer(uint8_t *to, int size, int64_t value) {
    for (int i = 0; i < size; i++) to[i] = (uint8_t)((uint64_t)value >> 8 * (size - 1 - i));
}

static inline bool append_integer(Output *out, int size, int64_t value) {
    uint8_t *to = extend(out, size);
    if (to) store_integer(to, size, value);
    return to != NULL;
}

static inline int store_varint(uint8_t *to, uint64_t value) {
    int size = 0;
    for (; value >= 0x80; value >>= 7) to[size++] = (uint8_t)(value | 0x80);
    to[size++] = (uint8_t)value;
    return size;
}

static inline bool append_varint(Output *out, uint64_t value) {
    uint8_t bytes[MAX_VARINT_BYTES];
    if (value < 0x80) return append_integer(out, 1, value);
    return append(out, bytes, store_varint(bytes, value));
}

static inline bool check_range(long long value, long long min, long long max) {
    if (min <= value && value <= max) return true;
    PyErr_Format(StructError, "%lld is not between %lld and %lld", value, min, max);
    return false;
}

static inline bool write_integer(Output *out, int size, int64_t min, int64_t max, PyObject *value) {
    long long number = PyLong_AsLongLong(value);
    if (number == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        PyErr_Format(StructError, "%R is not an integer of %d bits", value, size * 8);
        return false;
    }
    return check_range(number, min, max) && append_integer(out, size, number);
}

static bool write_float(Output *out, PyObject *value) {
    int64_t bits;
    double real = PyFloat_AsDouble(value);
    memcpy(&bits, &real, sizeof bits);
    return !(real == -1 && PyErr_Occurred()) && append_integer(out, 8, bits);
}

/* As in the struct module, a value of another length is cut or padded. */
static bool write_uuid(Output *out, PyObject *value) {
    uint8_t uuid[UUID_BYTES] = {0};
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0) return false;
    if (view.len) memcpy(uuid, view.buf, Py_MIN(view.len, UUID_BYTES));
    PyBuffer_Release(&view);
    return append(out, uuid, UUID_BYTES);
}

/* A null has the length -1. */
static bool write_length(Output *out, const Shape *shape, Py_ssize_t length) {
    if (shape->kind == STRUCT) return append_integer(out, 1, length);
    if (out->table->flexible) return append_varint(out, length + 1);
    if (shape->kind == STRING) {
        return check_range(length, -1, INT16_MAX) && append_integer(out, 2, length);
    }
    return check_range(length, -1, INT32_MAX) && append_integer(out, 4, length);
}

static bool write_string(Output *out, const Shape *shape, PyObject *value) {
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(value, &size);
    return bytes && write_length(out, shape, size) && append(out, bytes, size);
}

static bool write_bytes(Output *out, const Shape *shape, PyObject *value) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0) return false;
    bool is_written = write_length(out, shape, view.len);
    /* A tag's size goes in front of it afterwards, so its content stays in one buffer. */
    if (shape->kind == RECORDS && view.len >= out->table->pass_through_bytes && !out->tag_depth) {
        is_written = is_written && end_chunk(out) && PyList_Append(out->chunks, value) == 0;
        out->bytes_in_chunks += view.len;
    } else {
        is_written = is_written && append(out, view.buf, view.len);
    }
    PyBuffer_Release(&view);
    return is_written;
}

static bool write_value(Output *out, const Shape *shape, PyObject *value);

static bool write_array(Output *out, const Shape *shape, PyObject *value) {
    PyObject *list = PyList_CheckExact(value) ? Py_NewRef(value) : PySequence_List(value);
    if (!list) return false;
    Py_ssize_t count = PyList_Size(list);
    bool is_written = write_length(out, shape, count);
    for (Py_ssize_t i = 0; is_written && i < count; i++) {
        PyObject *item = Py_XNewRef(PyList_GetItem(list, i));
        is_written = item && write_value(out, shape->element, item);
        Py_XDECREF(item);
    }
    Py_DECREF(list);
    return is_written;
}

/* An object of another type will do, if it has attributes of the same names. */
static inline PyObject *get_field(const Shape *shape, const Field *field, PyObject *instance) {
    if (Py_TYPE(instance) == shape->type && *slot_of(instance, field)) {
        return Py_NewRef(*slot_of(instance, field));
    }
    return PyObject_GetAttr(instance, field->name);
}

static bool write_tagged_field(Output *out, const Field *field, PyObject *value) {
    if (!append_varint(out, field->tag)) return false;
    Py_ssize_t start = out->used;
    out->tag_depth++;
    if (!write_value(out, &field->shape, value)) return false;
    out->tag_depth--;

    uint8_t prefix[MAX_VARINT_BYTES];
    Py_ssize_t size = out->used - start;
    int prefix_size = store_varint(prefix, size);
    if (!extend(out, prefix_size)) return false;
    memmove(out->bytes + start + prefix_size, out->bytes + start, size);
    memcpy(out->bytes + start, prefix, prefix_size);
    return true;
}

/* Returns 1 or 0, or -1 for an error. */
static inline int differs_from_default(const Field *field, PyObject *value) {
    if (field->default_value == Py_None) return value != Py_None;
    return PyObject_RichCompareBool(value, field->default_value, Py_NE);
}

static bool write_tags(Output *out, const Shape *shape, PyObject *instance) {
    Py_ssize_t count_at = out->used;
    if (!append_integer(out, 1, 0)) return false;
    for (int i = shape->in_line_end; i < shape->tagged_end; i++) {
        const Field *field = &shape->fields[i];
        PyObject *value = get_field(shape, field, instance);
        if (!value) return false;
        int differs = differs_from_default(field, value);
        bool is_written = differs == 0 || (differs > 0 && write_tagged_field(out, field, value));
        Py_DECREF(value);
        if (!is_written) return false;
        out->bytes[count_at] += differs;
    }
    return true;
}

static bool write_struct(Output *out, const Shape *shape, PyObject *instance) {
    if (shape->nullable && !append_integer(out, 1, 1)) return false;
    for (int i = 0; i < shape->in_line_end; i++) {
        const Field *field = &shape->fields[i];
        PyObject *value = get_field(shape, field, instance);
        bool is_written = value && write_value(out, &field->shape, value);
        Py_XDECREF(value);
        if (!is_written) return false;
    }
    return !out->table->flexible || write_tags(out, shape, instance);
}

static bool write_value(Output *out, const Shape *shape, PyObject *value) {
    int truth;
    if (value == Py_None) {
        if (shape->nullable) return write_length(out, shape, -1);
        if (shape->none_is_empty) return write_length(out, shape, 0);
    }
    switch (shape->kind) {
    case INT8: return write_integer(out, 1, INT8_MIN, INT8_MAX, value);
    case INT16: return write_integer(out, 2, INT16_MIN, INT16_MAX, value);
    case UINT16: return write_integer(out, 2, 0, UINT16_MAX, value);
    case INT32: return write_integer(out, 4, INT32_MIN, INT32_MAX, value);
    case INT64: return write_integer(out, 8, INT64_MIN, INT64_MAX, value);
    case BOOLEAN: return (truth = PyObject_IsTrue(value)) >= 0 && append_integer(out, 1, truth);
    case FLOAT64: return write_float(out, value);
    case UUID: return write_uuid(out, value);
    case STRING: return write_string(out, shape, value);
    case BYTES: case RECORDS: return write_bytes(out, shape, value);
    case ARRAY: return write_array(out, shape, value);
    default: return write_struct(out, shape, value);
    }
}
