/* The C twin of python_codec.py. A Table reads and writes one version of a message, and a Framer
 * reads and writes whole requests and responses. native_codec.py sets both up.
 */
#include "codec_read.h"
#include "codec_write.h"

#define SIZE_BYTES 4
#define UNSUPPORTED_VERSION 35
#define FASTCALL(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}

static PyTypeObject *TableType;
static PyObject *key_name;

static bool check_argument_count(Py_ssize_t count, Py_ssize_t expected) {
    if (count == expected) return true;
    PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
    return false;
}

/* Takes over both references, of which either may be NULL after an error. */
static PyObject *pair_of(PyObject *first, PyObject *second) {
    PyObject *pair = first && second ? PyTuple_Pack(2, first, second) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(second);
    return pair;
}

static PyObject *with_element_count(const Input *in, PyObject *first, PyObject *second) {
    PyObject *count = PyLong_FromSsize_t(in->table->max_elements - in->budget);
    PyObject *result = count ? PyTuple_Pack(3, first, second, count) : NULL;
    Py_XDECREF(count);
    return result;
}

static void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* Table */

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *description, *title;
    int flexible;
    Table *self = (Table *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    if (PyArg_ParseTuple(args, "OUpnnn", &description, &title, &flexible, &self->max_elements,
                         &self->max_string_bytes, &self->pass_through_bytes)) {
        self->description = Py_NewRef(description);
        self->title = Py_NewRef(title);
        self->flexible = flexible;
        if (build_shape(&self->shape, description)) return (PyObject *)self;
    }
    Py_DECREF(self);
    return NULL;
}

static void table_dealloc(Table *self) {
    free_shape(&self->shape);
    Py_XDECREF(self->description);
    Py_XDECREF(self->title);
    free_instance((PyObject *)self);
}

static PyObject *table_read(Table *self, PyObject *const *args, Py_ssize_t count) {
    Input in;
    if (!check_argument_count(count, 2)) return NULL;
    Py_ssize_t start = PyLong_AsSsize_t(args[1]);
    if ((start == -1 && PyErr_Occurred()) || !open_input(&in, args[0])) return NULL;
    in.at = start;
    PyObject *message = read_message(&in, self);
    PyObject *end = message ? PyLong_FromSsize_t(in.at) : NULL;
    PyObject *result = end ? with_element_count(&in, message, end) : NULL;
    Py_XDECREF(message);
    Py_XDECREF(end);
    close_input(&in);
    return result;
}

/* Moves the first chunk to the end of the caller's buffer, which then takes its place. */
static bool start_with(PyObject *chunks, PyObject *buffer) {
    if (!PyList_Size(chunks)) return PyList_Append(chunks, buffer) == 0;
    PyObject *joined = PySequence_InPlaceConcat(buffer, PyList_GetItem(chunks, 0));
    return joined && PyList_SetItem(chunks, 0, joined) == 0;
}

static PyObject *table_write(Table *self, PyObject *const *args, Py_ssize_t count) {
    Output out;
    if (!(check_argument_count(count, 2) && open_output(&out, self))) return NULL;
    PyObject *chunks = close_output(&out, write_value(&out, &self->shape, args[0]));
    if (chunks && !start_with(chunks, args[1])) Py_CLEAR(chunks);
    return chunks;
}

static PyMethodDef table_methods[] = {
    FASTCALL("read", table_read),
    FASTCALL("write", table_write),
    {NULL, NULL, 0, NULL},
};

static PyType_Slot table_slots[] = {
    {Py_tp_new, table_new},
    {Py_tp_dealloc, table_dealloc},
    {Py_tp_methods, table_methods},
    {0, NULL},
};

static PyType_Spec table_spec = {
    "floodmark.protocol._codec.Table", sizeof(Table), 0, Py_TPFLAGS_DEFAULT, table_slots,
};

/* Framer */

typedef enum { RESPONSE, REQUEST } Direction;

typedef struct {
    PyObject_HEAD
    PyObject *table_for;
    PyObject *api_versions;
    Table *request_header, *header_tags;
    PyObject *tables[2]; /* For each direction, these are by API and then by version. */
} Framer;

static PyObject *framer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *table_for, *api_versions, *request_header, *header_tags;
    if (!PyArg_ParseTuple(args, "OOO!O!", &table_for, &api_versions, TableType, &request_header,
                          TableType, &header_tags)) return NULL;
    Framer *self = (Framer *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->table_for = Py_NewRef(table_for);
    self->api_versions = Py_NewRef(api_versions);
    self->request_header = (Table *)Py_NewRef(request_header);
    self->header_tags = (Table *)Py_NewRef(header_tags);
    if (!((self->tables[REQUEST] = PyDict_New()) && (self->tables[RESPONSE] = PyDict_New()))) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void framer_dealloc(Framer *self) {
    Py_DECREF(self->table_for);
    Py_DECREF(self->api_versions);
    Py_DECREF(self->request_header);
    Py_DECREF(self->header_tags);
    Py_XDECREF(self->tables[REQUEST]);
    Py_XDECREF(self->tables[RESPONSE]);
    free_instance((PyObject *)self);
}

/* Takes over the new value, and lends the one that the dict then holds. Another thread may have
 * been first, and may be using its value, so none is ever replaced. */
static PyObject *remember(PyObject *dict, PyObject *key, PyObject *value) {
    PyObject *kept = value ? PyObject_CallMethod(dict, "setdefault", "OO", key, value) : NULL;
    Py_XDECREF(value);
    Py_XDECREF(kept);
    return kept;
}

/* Lends the table. For a version that the API lacks, it raises the error that it is given. */
static const Table *find_table(Framer *self, Direction direction, PyObject *api, long version,
                               PyObject *error) {
    PyObject *by_version = PyDict_GetItem(self->tables[direction], api);
    if (!by_version && !(by_version = remember(self->tables[direction], api, PyDict_New()))) {
        return NULL;
    }
    PyObject *key = PyLong_FromLong(version);
    if (!key) return NULL;
    PyObject *table = PyDict_GetItem(by_version, key);
    if (!table) {
        PyObject *is_request = direction == REQUEST ? Py_True : Py_False;
        table = remember(by_version, key, PyObject_CallFunctionObjArgs(self->table_for, api, key,
                                                                       is_request, error, NULL));
    }
    Py_DECREF(key);
    if (table && Py_TYPE(table) != TableType) {
        table = PyErr_Format(PyExc_TypeError, "%R is not a table", table);
    }
    return (Table *)table;
}

static bool get_version(PyObject *number, long *version) {
    *version = PyLong_AsLong(number);
    return !(*version == -1 && PyErr_Occurred());
}

/* A client reads the ApiVersions header before it knows what the broker speaks. */
static bool has_response_header_tags(const Framer *self, PyObject *api, const Table *table) {
    return table->flexible && api != self->api_versions;
}

static bool skip_header_tags(const Framer *self, Input *in) {
    in->table = self->header_tags;
    in->budget = in->table->max_elements;
    return read_tags(in, &(Shape){.kind = STRUCT}, NULL);
}

static PyObject *read_request(Framer *self, PyObject *api, Input *in) {
    int64_t key, version;
    in->table = self->request_header;
    if (!(read_integer(in, 2, &key) && read_integer(in, 2, &version))) return NULL;
    in->at = 0;
    PyObject *header = read_message(in, self->request_header), *request = NULL;
    if (!header) return NULL;
    const Table *table = find_table(self, REQUEST, api, version, MalformedMessageError);
    if (table && (!table->flexible || skip_header_tags(self, in))) {
        request = read_message(in, table);
    }
    PyObject *result = request ? with_element_count(in, header, request) : NULL;
    Py_DECREF(header);
    Py_XDECREF(request);
    return result;
}

static PyObject *decode_request(Framer *self, PyObject *const *args, Py_ssize_t count) {
    Input in;
    if (!(check_argument_count(count, 2) && open_input(&in, args[1]))) return NULL;
    PyObject *result = read_request(self, args[0], &in);
    close_input(&in);
    return result;
}

static PyObject *read_response(Framer *self, PyObject *api, long version, Input *in) {
    int64_t correlation_id, error_code;
    const Table *table = in->table = find_table(self, RESPONSE, api, version, PyExc_ValueError);
    if (!(table && read_integer(in, 4, &correlation_id))) return NULL;
    if (has_response_header_tags(self, api, table) && !skip_header_tags(self, in)) return NULL;
    if (api == self->api_versions) {
        if (!read_integer(in, 2, &error_code)) return NULL;
        in->at -= 2;
        if (error_code == UNSUPPORTED_VERSION
            && !(table = find_table(self, RESPONSE, api, 0, PyExc_ValueError))) return NULL;
    }
    PyObject *response = read_message(in, table);
    return response ? pair_of(PyLong_FromLongLong(correlation_id), response) : NULL;
}

static PyObject *decode_response(Framer *self, PyObject *const *args, Py_ssize_t count) {
    Input in;
    long version;
    if (!(check_argument_count(count, 3) && get_version(args[1], &version)
          && open_input(&in, args[2]))) return NULL;
    PyObject *result = read_response(self, args[0], version, &in);
    close_input(&in);
    return result;
}

/* Writes the message after its header, and the frame's size into the room before the header. */
static PyObject *close_frame(Output *out, bool has_header, const Table *table, PyObject *message) {
    out->table = table;
    PyObject *chunks = close_output(
        out, has_header && write_value(out, &table->shape, message)
                 && check_range(out->bytes_in_chunks + out->used - SIZE_BYTES, 0, INT32_MAX));
    if (chunks) {
        uint8_t *start = (uint8_t *)PyByteArray_AsString(PyList_GetItem(chunks, 0));
        store_integer(start, SIZE_BYTES, out->bytes_in_chunks - SIZE_BYTES);
    }
    return chunks;
}

static PyObject *encode_request(Framer *self, PyObject *const *args, Py_ssize_t count) {
    static const Shape client_id = {.kind = STRING, .nullable = true};
    Output out;
    long version;
    if (!(check_argument_count(count, 5) && get_version(args[1], &version))) return NULL;
    const Table *table = find_table(self, REQUEST, args[0], version, PyExc_ValueError);
    if (!(table && open_output(&out, self->request_header))) return NULL;
    PyObject *key = PyObject_GetAttr(args[0], key_name);
    bool has_header = key && append_integer(&out, SIZE_BYTES, 0)
                      && write_integer(&out, 2, INT16_MIN, INT16_MAX, key)
                      && append_integer(&out, 2, version)
                      && write_integer(&out, 4, INT32_MIN, INT32_MAX, args[2])
                      && write_value(&out, &client_id, args[3])
                      && (!table->flexible || append_varint(&out, 0));
    Py_XDECREF(key);
    return close_frame(&out, has_header, table, args[4]);
}

/* A client of any age can read version 0, so ApiVersions refuses a version in that one. */
static bool lower_version_if_refused(PyObject *response, long *version) {
    PyObject *error = PyObject_GetAttrString(response, "error_code");
    long code = error ? PyLong_AsLong(error) : -1;
    Py_XDECREF(error);
    if (code == UNSUPPORTED_VERSION) *version = 0;
    return !PyErr_Occurred();
}

static PyObject *encode_response(Framer *self, PyObject *const *args, Py_ssize_t count) {
    Output out;
    long version;
    if (!(check_argument_count(count, 4) && get_version(args[1], &version))) return NULL;
    PyObject *api = args[0], *response = args[3];
    if (api == self->api_versions && !lower_version_if_refused(response, &version)) return NULL;
    const Table *table = find_table(self, RESPONSE, api, version, PyExc_ValueError);
    if (!(table && open_output(&out, table))) return NULL;
    bool has_header = append_integer(&out, SIZE_BYTES, 0)
                      && write_integer(&out, 4, INT32_MIN, INT32_MAX, args[2])
                      && (!has_response_header_tags(self, api, table) || append_varint(&out, 0));
    return close_frame(&out, has_header, table, response);
}

static PyMethodDef framer_methods[] = {
    FASTCALL("decode_request", decode_request),
    FASTCALL("decode_response", decode_response),
    FASTCALL("encode_request", encode_request),
    FASTCALL("encode_response", encode_response),
    {NULL, NULL, 0, NULL},
};

static PyType_Slot framer_slots[] = {
    {Py_tp_new, framer_new},
    {Py_tp_dealloc, framer_dealloc},
    {Py_tp_methods, framer_methods},
    {0, NULL},
};

static PyType_Spec framer_spec = {
    "floodmark.protocol._codec.Framer", sizeof(Framer), 0, Py_TPFLAGS_DEFAULT, framer_slots,
};

/* The module */

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "floodmark.protocol._codec",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__codec(void) {
    PyObject *framer_type = NULL, *module = PyModule_Create(&definition);
    if (!(module
          && (MalformedMessageError =
                  import_from("floodmark.protocol.errors", "MalformedMessageError"))
          && (StructError = import_from("struct", "error"))
          && (key_name = PyUnicode_InternFromString("key"))
          && (TableType = (PyTypeObject *)PyType_FromSpec(&table_spec))
          && (framer_type = PyType_FromSpec(&framer_spec))
          && PyModule_AddType(module, TableType) == 0
          && PyModule_AddType(module, (PyTypeObject *)framer_type) == 0)) Py_CLEAR(module);
    Py_XDECREF(framer_type);
    return module;
}
