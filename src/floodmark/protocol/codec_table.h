/* The layout of one version of a message, as the tree that the reader and the writer follow.
 *
 * It is built from the tuples of native_codec.py, and borrows every object from them. They come
 * from annotations, never from a peer, so they alone bound the depth of any recursion.
 */
#ifndef CODEC_TABLE_H
#define CODEC_TABLE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

#define UUID_BYTES 16
#define MAX_TAGGED_FIELDS 127 /* The writer keeps one byte for their count. */

typedef enum {
    INT8 = 'b',
    INT16 = 'h',
    UINT16 = 'H',
    INT32 = 'i',
    INT64 = 'q',
    BOOLEAN = '?',
    FLOAT64 = 'd',
    UUID = 'U',
    STRING = 'T',
    BYTES = 'B',
    RECORDS = 'R',
    ARRAY = 'A',
    STRUCT = 'S',
} Kind;

typedef struct Field Field;

typedef struct Shape {
    Kind kind;
    bool nullable;
    bool none_is_empty; /* This version has no null, so it writes None as an empty value. */
    struct Shape *element;

    /* The rest is for a struct. Its fields are those in line, then the tagged, then the absent. */
    PyTypeObject *type;
    Field *fields;
    int in_line_end, tagged_end, field_count;
    bool holds_containers;
} Shape;

struct Field {
    PyObject *name;
    PyObject *default_value;
    Py_ssize_t offset; /* The instance keeps the value in a slot at this offset. */
    int64_t tag;
    Shape shape;
};

typedef struct {
    PyObject_HEAD
    PyObject *description;
    PyObject *title;
    Shape shape;
    bool flexible;
    Py_ssize_t max_elements, max_string_bytes, pass_through_bytes;
} Table;

static inline PyObject **slot_of(PyObject *instance, const Field *field) {
    return (PyObject **)((char *)instance + field->offset);
}

/* A msgspec.Struct keeps each field in an ordinary slot, which the type's members describe. */
static bool find_slot(PyTypeObject *type, Field *field) {
    for (PyTypeObject *owner = type; owner; owner = PyType_GetSlot(owner, Py_tp_base)) {
        PyMemberDef *member = PyType_GetSlot(owner, Py_tp_members);
        for (; member && member->name; member++) {
            if (member->type == T_OBJECT_EX
                && PyUnicode_CompareWithASCIIString(field->name, member->name) == 0) {
                field->offset = member->offset;
                return true;
            }
        }
    }
    PyErr_Format(PyExc_TypeError, "%R has no slot for %R", type, field->name);
    return false;
}

static bool build_shape(Shape *shape, PyObject *description);

static bool build_field(Shape *owner, Field *field, PyObject *description) {
    PyObject *shape;
    long long tag;
    int none_is_empty;
    if (!(PyArg_Parse(description, "(UOLpO)", &field->name, &field->default_value, &tag,
                      &none_is_empty, &shape)
          && find_slot(owner->type, field)
          && build_shape(&field->shape, shape))) return false;
    Kind kind = field->shape.kind;
    field->tag = tag;
    field->shape.none_is_empty = none_is_empty;
    owner->holds_containers |= kind == RECORDS || kind == ARRAY || kind == STRUCT;
    return true;
}

static bool build_struct(Shape *shape, PyObject *description) {
    PyObject *fields;
    int in_line, tagged;
    if (!PyArg_Parse(description, "(O!O!ii)", &PyType_Type, &shape->type, &PyTuple_Type, &fields,
                     &in_line, &tagged)) return false;
    int count = (int)PyTuple_Size(fields);
    if (in_line < 0 || tagged < 0 || tagged > MAX_TAGGED_FIELDS || in_line > count - tagged) {
        PyErr_Format(PyExc_ValueError, "%R cannot have %d fields in line and %d tagged",
                     shape->type, in_line, tagged);
        return false;
    }
    if (!(shape->fields = PyMem_Calloc(count, sizeof(Field)))) return PyErr_NoMemory();
    shape->in_line_end = in_line;
    shape->tagged_end = in_line + tagged;
    shape->field_count = count;
    for (int i = 0; i < count; i++) {
        if (!build_field(shape, &shape->fields[i], PyTuple_GetItem(fields, i))) return false;
    }
    return true;
}

static bool build_shape(Shape *shape, PyObject *description) {
    int kind, nullable;
    PyObject *content;
    if (!PyArg_Parse(description, "(CpO)", &kind, &nullable, &content)) return false;
    shape->kind = kind;
    shape->nullable = nullable;
    switch (shape->kind) {
    case STRUCT:
        return build_struct(shape, content);
    case ARRAY:
        if (!(shape->element = PyMem_Calloc(1, sizeof(Shape)))) return PyErr_NoMemory();
        return build_shape(shape->element, content);
    case INT8: case INT16: case UINT16: case INT32: case INT64: case BOOLEAN: case FLOAT64:
    case UUID: case STRING: case BYTES: case RECORDS:
        return true;
    }
    PyErr_Format(PyExc_ValueError, "'%c' is not a kind of value", kind);
    return false;
}

static void free_shape(Shape *shape) {
    if (shape->element) free_shape(shape->element);
    for (int i = 0; i < shape->field_count; i++) free_shape(&shape->fields[i].shape);
    PyMem_Free(shape->element);
    PyMem_Free(shape->fields);
}

#endif
