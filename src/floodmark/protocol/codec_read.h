/* Reads a message by its table. This is the C twin of reader.py.
 *
 * The input is untrusted. Only take moves through it or gives access to it, and it checks the end
 * first. Every array element and tag is charged to the budget before anything is done for it.
 */
#include "codec_table.h"

static PyObject *MalformedMessageError;

typedef struct {
    PyObject *frame;
    Py_buffer bytes;
    Py_ssize_t at;
    const Table *table;
    Py_ssize_t budget;
    PyObject *no_records; /* The empty record sets of a frame share one view. */
} Input;

static bool open_input(Input *in, PyObject *frame) {
    in->frame = frame;
    in->at = 0;
    in->no_records = NULL;
    return PyObject_GetBuffer(frame, &in->bytes, PyBUF_SIMPLE) == 0;
}

static void close_input(Input *in) {
    Py_XDECREF(in->no_records);
    PyBuffer_Release(&in->bytes);
}

static void *cut_short(const Input *in) {
    return PyErr_Format(MalformedMessageError, "%U is cut short", in->table->title);
}

static void *malformed(const Input *in, const char *reason) {
    return PyErr_Format(MalformedMessageError, "%U is malformed: %s", in->table->title, reason);
}

static inline const uint8_t *take(Input *in, int64_t size) {
    if (size < 0 || size > in->bytes.len - in->at) return cut_short(in);
    in->at += size;
    return (const uint8_t *)in->bytes.buf + (in->at - size);
}

static inline bool read_integer(Input *in, int size, int64_t *result) {
    const uint8_t *bytes = take(in, size);
    if (!bytes) return false;
    uint64_t value = (uint64_t)(int8_t)bytes[0];
    for (int i = 1; i < size; i++) value = value << 8 | bytes[i];
    *result = (int64_t)value;
    return true;
}

static inline bool read_varint(Input *in, int64_t *result) {
    uint32_t value = 0;
    for (int shift = 0; shift < 32; shift += 7) {
        const uint8_t *byte = take(in, 1);
        if (!byte) return false;
        value |= (uint32_t)(*byte & 0x7F) << shift;
        if (*byte < 0x80) {
            *result = value;
            return true;
        }
    }
    malformed(in, "a varint is too long for 32 bits");
    return false;
}

static bool spend(Input *in, int64_t elements) {
    if (elements > in->budget) {
        PyErr_Format(MalformedMessageError, "%U is malformed: more than %zd elements",
                     in->table->title, in->table->max_elements);
        return false;
    }
    in->budget -= elements;
    return true;
}

static PyObject *read_value(Input *in, const Shape *shape);

static PyObject *read_string(Input *in, int64_t size) {
    if (size > in->table->max_string_bytes) return malformed(in, "a string is too long");
    const uint8_t *bytes = take(in, size);
    if (!bytes) return NULL;
    PyObject *text = PyUnicode_DecodeUTF8((const char *)bytes, size, NULL);
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return text;
    PyErr_Clear();
    return malformed(in, "a string is not UTF-8");
}

static PyObject *read_bytes(Input *in, int64_t size) {
    const uint8_t *bytes = take(in, size);
    return bytes ? PyBytes_FromStringAndSize((const char *)bytes, size) : NULL;
}

static PyObject *read_records(Input *in, int64_t size) {
    if (!take(in, size)) return NULL;
    if (size) return PySequence_GetSlice(in->frame, in->at - size, in->at);
    if (!in->no_records) in->no_records = PySequence_GetSlice(in->frame, 0, 0);
    return Py_XNewRef(in->no_records);
}

static PyObject *read_array(Input *in, const Shape *element, int64_t count) {
    if (!spend(in, count)) return NULL;
    /* Room is set aside only for a count that the bytes make plausible. */
    Py_ssize_t room = count <= in->bytes.len - in->at ? count : 0;
    PyObject *list = PyList_New(room);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *item = read_value(in, element);
        if (item && room) {
            PyList_SetItem(list, i, item);
            continue;
        }
        if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

/* A tag may come twice, and then the last value holds. */
static inline bool read_field(Input *in, const Field *field, PyObject *instance) {
    PyObject *value = read_value(in, &field->shape);
    if (!value) return false;
    PyObject *earlier = *slot_of(instance, field);
    *slot_of(instance, field) = value;
    Py_XDECREF(earlier);
    return true;
}

static bool read_tags(Input *in, const Shape *shape, PyObject *instance) {
    int64_t count, tag, size;
    if (!(read_varint(in, &count) && spend(in, count))) return false;
    for (; count > 0; count--) {
        if (!(read_varint(in, &tag) && read_varint(in, &size))) return false;
        int64_t end = in->at + size;
        for (int i = shape->in_line_end; i < shape->tagged_end; i++) {
            const Field *field = &shape->fields[i];
            if (field->tag == tag && !read_field(in, field, instance)) return false;
        }
        if (in->at > end) return malformed(in, "a tagged field overruns its size");
        if (!take(in, end - in->at)) return false;
    }
    return true;
}

static bool read_fields(Input *in, const Shape *shape, PyObject *instance) {
    for (int i = 0; i < shape->in_line_end; i++) {
        if (!read_field(in, &shape->fields[i], instance)) return false;
    }
    if (in->table->flexible && !read_tags(in, shape, instance)) return false;
    for (int i = shape->in_line_end; i < shape->field_count; i++) {
        PyObject **slot = slot_of(instance, &shape->fields[i]);
        PyObject *value = shape->fields[i].default_value;
        if (*slot) continue;
        /* The only default that can be changed is an empty list. */
        if (!(*slot = PyList_CheckExact(value) ? PyList_New(0) : Py_NewRef(value))) return false;
    }
    return true;
}

/* Filling the slots directly spares a tuple of arguments, and a call that would parse it. */
static PyObject *read_struct(Input *in, const Shape *shape) {
    PyObject *instance = PyType_GenericAlloc(shape->type, 0);
    if (!instance) return NULL;
    if (!read_fields(in, shape, instance)) {
        Py_DECREF(instance);
        return NULL;
    }
    /* msgspec does the same, and tracks the instance again if it is given a container. */
    if (!shape->holds_containers && PyObject_GC_IsTracked(instance)) PyObject_GC_UnTrack(instance);
    return instance;
}

/* A struct has no length. If it is nullable, a byte says whether it is there. */
static bool read_length(Input *in, const Shape *shape, int64_t *length) {
    *length = 0;
    if (shape->kind == STRUCT) return !shape->nullable || read_integer(in, 1, length);
    if (!in->table->flexible) return read_integer(in, shape->kind == STRING ? 2 : 4, length);
    if (!read_varint(in, length)) return false;
    --*length;
    return true;
}

static PyObject *read_with_length(Input *in, const Shape *shape) {
    int64_t length;
    if (!read_length(in, shape, &length)) return NULL;
    if (length < 0) {
        if (!shape->nullable) {
            return malformed(in, "a null or negative length where a value is required");
        }
        return length == -1 ? Py_NewRef(Py_None) : malformed(in, "a negative length");
    }
    switch (shape->kind) {
    case STRING: return read_string(in, length);
    case BYTES: return read_bytes(in, length);
    case RECORDS: return read_records(in, length);
    case ARRAY: return read_array(in, shape->element, length);
    default: return read_struct(in, shape);
    }
}

static PyObject *read_value(Input *in, const Shape *shape) {
    int64_t value;
    double real;
    switch (shape->kind) {
    case INT8: return read_integer(in, 1, &value) ? PyLong_FromLongLong(value) : NULL;
    case INT16: return read_integer(in, 2, &value) ? PyLong_FromLongLong(value) : NULL;
    case UINT16: return read_integer(in, 2, &value) ? PyLong_FromLongLong(value & 0xFFFF) : NULL;
    case INT32: return read_integer(in, 4, &value) ? PyLong_FromLongLong(value) : NULL;
    case INT64: return read_integer(in, 8, &value) ? PyLong_FromLongLong(value) : NULL;
    case BOOLEAN: return read_integer(in, 1, &value) ? PyBool_FromLong(value != 0) : NULL;
    case UUID: return read_bytes(in, UUID_BYTES);
    case FLOAT64:
        if (!read_integer(in, 8, &value)) return NULL;
        memcpy(&real, &value, sizeof real);
        return PyFloat_FromDouble(real);
    default: return read_with_length(in, shape);
    }
}

static PyObject *read_message(Input *in, const Table *table) {
    in->table = table;
    in->budget = table->max_elements;
    if (in->at < 0 || in->at > in->bytes.len) return cut_short(in);
    return read_value(in, &table->shape);
}
