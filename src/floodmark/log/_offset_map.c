/* The C twin of OffsetMapInPython in offset_map.py, which describes the methods.
 *
 * The records are untrusted. Only read_varint, read_record and read_batch move through them, and
 * each checks the cursor's end first. Other threads may run while many records are walked.
 *
 * The map is a chained hash table whose entries lie in one array, in the order of their arrival. So
 * it is never rehashed, and it touches memory only as keys arrive.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "siphash.h"

#define KEYS_PER_CHAIN 2
#define MAX_KEYS INT32_MAX
/* For fewer bytes, taking the interpreter's lock back could last longer than the walk. */
#define UNLOCKED_FROM_BYTES (256 * 1024)

#define HEADER_BYTES 61
#define LENGTH_AT 8
#define LENGTH_END 12
#define ATTRIBUTES_LOW_BYTE_AT 22
#define RECORD_COUNT_AT 57
#define COMPRESSION_BITS 0x07
#define CONTROL_BIT 0x20

typedef enum { NONE, MALFORMED, NO_MEMORY } Fault;
typedef enum { SUPERSEDED, LATEST, UNDECIDED } Verdict;

typedef struct {
    Digest digest;
    int64_t offset;
    uint32_t next; /* Entries are numbered from 1, and 0 ends a chain. */
} Entry;

typedef struct {
    PyObject_HEAD
    uint8_t secret[SIPHASH_KEY_BYTES];
    uint32_t *chains;
    Entry *entries;
    size_t chain_count, count, allocated, max_keys;
    bool is_busy;
} OffsetMap;

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} Cursor;

typedef struct {
    int64_t timestamp_delta, offset, key_length, value_length;
    const uint8_t *key;
} Record;

/* This is the state of one call. If the buffer holds whole batches, read_batch steps through them. */
typedef struct {
    Py_buffer buffer;
    Cursor batches, records;
    long long base_offset;
    int count;
    PyThreadState *thread;
} Walk;

/* The sum is unsigned, because signed overflow is undefined. */
static inline int64_t wrapping_sum(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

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

static inline bool read_record(Walk *walk, Record *record) {
    Cursor *records = &walk->records;
    int64_t length, offset_delta;
    if (!read_varint(records, 32, &length)) return false;
    if (length < 1 || length > records->end - records->at) return false;
    Cursor body = {records->at + 1, records->at + length};
    records->at = body.end;

    if (!(read_varint(&body, 64, &record->timestamp_delta)
          && read_varint(&body, 32, &offset_delta)
          && read_varint(&body, 32, &record->key_length))) return false;
    if (record->key_length < -1 || record->key_length > body.end - body.at) return false;
    record->offset = wrapping_sum(walk->base_offset, offset_delta);
    record->key = body.at;
    if (record->key_length > 0) body.at += record->key_length;
    return read_varint(&body, 32, &record->value_length);
}

static inline uint64_t big_endian(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | *at++;
    return value;
}

/* Makes the next batch the one whose records are walked. */
static inline bool read_batch(Walk *walk, bool *has_plain_records) {
    const uint8_t *header = walk->batches.at;
    if (walk->batches.end - header < HEADER_BYTES) return false;
    int64_t size = LENGTH_END + (int64_t)(int32_t)big_endian(header + LENGTH_AT, 4);
    if (size < HEADER_BYTES || size > walk->batches.end - header) return false;
    walk->batches.at += size;
    walk->records = (Cursor){header + HEADER_BYTES, header + size};
    walk->base_offset = (int64_t)big_endian(header, 8);
    walk->count = (int32_t)big_endian(header + RECORD_COUNT_AT, 4);
    *has_plain_records = !(header[ATTRIBUTES_LOW_BYTE_AT] & (COMPRESSION_BITS | CONTROL_BIT));
    return true;
}

static inline Digest digest_of(const OffsetMap *map, const Record *record) {
    return siphash(map->secret, record->key, (size_t)record->key_length);
}

static inline uint32_t *chain_of(const OffsetMap *map, Digest digest) {
    return &map->chains[((digest.low >> 32) * map->chain_count) >> 32];
}

static inline Entry *find(const OffsetMap *map, Digest digest) {
    for (uint32_t number = *chain_of(map, digest); number;) {
        Entry *entry = &map->entries[number - 1];
        if (entry->digest.low == digest.low && entry->digest.high == digest.high) return entry;
        number = entry->next;
    }
    return NULL;
}

static inline bool is_superseded(const OffsetMap *map, const Record *record) {
    const Entry *entry = find(map, digest_of(map, record));
    return entry && entry->offset > record->offset;
}

/* The map must not be full. Returns NULL if there is no memory. */
static Entry *insert(OffsetMap *map, Digest digest) {
    if (map->count == map->allocated) {
        size_t wanted = 2 * map->allocated + 1024;
        if (wanted > map->max_keys) wanted = map->max_keys;
        if (wanted > SIZE_MAX / sizeof(Entry)) return NULL;
        Entry *entries = realloc(map->entries, wanted * sizeof(Entry));
        if (!entries) return NULL;
        map->entries = entries;
        map->allocated = wanted;
    }
    uint32_t *chain = chain_of(map, digest);
    Entry *entry = &map->entries[map->count++];
    *entry = (Entry){.digest = digest, .next = *chain};
    *chain = (uint32_t)map->count;
    return entry;
}

static bool check_idle(const OffsetMap *map) {
    if (map->is_busy) PyErr_SetString(PyExc_RuntimeError, "another thread is using the map");
    return !map->is_busy;
}

/* No Python object may be touched between begin_walk and end_walk. */
static bool begin_walk(OffsetMap *map, Walk *walk) {
    if (!check_idle(map)) {
        PyBuffer_Release(&walk->buffer);
        return false;
    }
    const uint8_t *start = walk->buffer.buf;
    walk->records = (Cursor){start, walk->buffer.len ? start + walk->buffer.len : start};
    walk->batches = walk->records;
    map->is_busy = true;
    walk->thread = walk->buffer.len >= UNLOCKED_FROM_BYTES ? PyEval_SaveThread() : NULL;
    return true;
}

static bool end_walk(OffsetMap *map, Walk *walk, Fault fault) {
    if (walk->thread) PyEval_RestoreThread(walk->thread);
    map->is_busy = false;
    PyBuffer_Release(&walk->buffer);
    if (fault == MALFORMED) PyErr_SetString(PyExc_ValueError, "the records are malformed");
    if (fault == NO_MEMORY) PyErr_NoMemory();
    return fault == NONE;
}

typedef struct {
    bool is_full, saw_tombstone;
    int64_t stopped_at;
} Added;

static Fault add_records(OffsetMap *map, Walk *walk, int64_t from_offset, Added *added) {
    for (int index = 0; index < walk->count; index++) {
        Record record;
        if (!read_record(walk, &record)) return MALFORMED;
        if (record.key_length < 0 || record.offset < from_offset) continue;
        Digest digest = digest_of(map, &record);
        Entry *entry = find(map, digest);
        if (!entry && map->count == map->max_keys) {
            added->is_full = true;
            added->stopped_at = record.offset;
            break;
        }
        if (!entry && !(entry = insert(map, digest))) return NO_MEMORY;
        entry->offset = record.offset;
        added->saw_tombstone |= record.value_length < 0;
    }
    return NONE;
}

static PyObject *added_object(Added added) {
    PyObject *saw_tombstone = added.saw_tombstone ? Py_True : Py_False;
    if (added.is_full) return Py_BuildValue("LO", (long long)added.stopped_at, saw_tombstone);
    return PyTuple_Pack(2, Py_None, saw_tombstone);
}

static PyObject *map_add(PyObject *self, PyObject *args) {
    OffsetMap *map = (OffsetMap *)self;
    Walk walk;
    long long from_offset;
    if (!PyArg_ParseTuple(args, "y*iLL", &walk.buffer, &walk.count, &walk.base_offset, &from_offset)
        || !begin_walk(map, &walk)) return NULL;
    Added added = {0};
    Fault fault = add_records(map, &walk, from_offset, &added);
    return end_walk(map, &walk, fault) ? added_object(added) : NULL;
}

static PyObject *map_add_batches(PyObject *self, PyObject *args) {
    OffsetMap *map = (OffsetMap *)self;
    Walk walk;
    if (!PyArg_ParseTuple(args, "y*", &walk.buffer) || !begin_walk(map, &walk)) return NULL;
    Added added = {0};
    Fault fault = NONE;
    while (walk.batches.at < walk.batches.end && !fault && !added.is_full) {
        bool has_plain_records;
        if (!read_batch(&walk, &has_plain_records)) fault = MALFORMED;
        else if (has_plain_records) fault = add_records(map, &walk, 0, &added);
    }
    return end_walk(map, &walk, fault) ? added_object(added) : NULL;
}

typedef struct {
    char *bytes; /* This has room for all the records. */
    Py_ssize_t size;
    int count;
    int64_t max_timestamp, last_purged;
} Selected;

static Fault select_records(const OffsetMap *map, Walk *walk, int64_t base_timestamp,
                            int64_t purge_below, Selected *kept) {
    for (int index = 0; index < walk->count; index++) {
        Record record;
        const uint8_t *start = walk->records.at;
        if (!read_record(walk, &record)) return MALFORMED;
        if (record.key_length < 0 || is_superseded(map, &record)) continue;
        if (record.value_length < 0 && record.offset < purge_below) {
            if (record.offset > kept->last_purged) kept->last_purged = record.offset;
            continue;
        }
        memcpy(kept->bytes + kept->size, start, (size_t)(walk->records.at - start));
        kept->size += walk->records.at - start;
        kept->count++;
        int64_t timestamp = wrapping_sum(base_timestamp, record.timestamp_delta);
        if (timestamp > kept->max_timestamp) kept->max_timestamp = timestamp;
    }
    return NONE;
}

static PyObject *map_select(PyObject *self, PyObject *args) {
    OffsetMap *map = (OffsetMap *)self;
    Walk walk;
    long long base_timestamp, purge_below;
    if (!PyArg_ParseTuple(args, "y*iLLL", &walk.buffer, &walk.count, &walk.base_offset,
                          &base_timestamp, &purge_below)) return NULL;
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, walk.buffer.len);
    if (!bytes) {
        PyBuffer_Release(&walk.buffer);
        return NULL;
    }
    Selected kept = {.bytes = PyByteArray_AsString(bytes), .max_timestamp = -1, .last_purged = -1};
    if (!begin_walk(map, &walk)
        || !end_walk(map, &walk, select_records(map, &walk, base_timestamp, purge_below, &kept))
        || PyByteArray_Resize(bytes, kept.size) < 0) {
        Py_DECREF(bytes);
        return NULL;
    }
    return Py_BuildValue("NiLL", bytes, kept.count, (long long)kept.max_timestamp,
                         (long long)kept.last_purged);
}

static Fault classify_records(const OffsetMap *map, Walk *walk, Verdict *verdict) {
    *verdict = SUPERSEDED;
    for (int index = 0; index < walk->count && *verdict != UNDECIDED; index++) {
        Record record;
        if (!read_record(walk, &record)) return MALFORMED;
        Verdict own = record.key_length < 0         ? UNDECIDED
                      : is_superseded(map, &record) ? SUPERSEDED
                      : record.value_length < 0     ? UNDECIDED
                                                    : LATEST;
        *verdict = index == 0 || own == *verdict ? own : UNDECIDED;
    }
    return NONE;
}

static Fault classify_batches(const OffsetMap *map, Walk *walk, char *verdicts, Py_ssize_t *count) {
    while (walk->batches.at < walk->batches.end) {
        bool has_plain_records;
        Verdict verdict = UNDECIDED;
        if (!read_batch(walk, &has_plain_records)) return MALFORMED;
        if (has_plain_records && classify_records(map, walk, &verdict)) return MALFORMED;
        verdicts[(*count)++] = (char)verdict;
    }
    return NONE;
}

static PyObject *map_classify(PyObject *self, PyObject *args) {
    OffsetMap *map = (OffsetMap *)self;
    Walk walk;
    if (!PyArg_ParseTuple(args, "y*", &walk.buffer)) return NULL;
    PyObject *verdicts = PyByteArray_FromStringAndSize(NULL, walk.buffer.len / HEADER_BYTES);
    if (!verdicts) {
        PyBuffer_Release(&walk.buffer);
        return NULL;
    }
    char *room = PyByteArray_AsString(verdicts);
    Py_ssize_t count = 0;
    if (!begin_walk(map, &walk)
        || !end_walk(map, &walk, classify_batches(map, &walk, room, &count))
        || PyByteArray_Resize(verdicts, count) < 0) Py_CLEAR(verdicts);
    return verdicts;
}

static PyObject *map_digest(PyObject *self, PyObject *args) {
    const char *key;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &key, &length)) return NULL;
    Digest digest = siphash(((OffsetMap *)self)->secret, (const uint8_t *)key, (size_t)length);
    uint8_t bytes[16];
    for (int i = 0; i < 8; i++) {
        bytes[i] = (uint8_t)(digest.low >> 8 * i);
        bytes[8 + i] = (uint8_t)(digest.high >> 8 * i);
    }
    return PyBytes_FromStringAndSize((const char *)bytes, sizeof bytes);
}

static Py_ssize_t map_length(PyObject *self) {
    OffsetMap *map = (OffsetMap *)self;
    return check_idle(map) ? (Py_ssize_t)map->count : -1;
}

static PyObject *map_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t max_keys, secret_length;
    const char *secret;
    if (!PyArg_ParseTuple(args, "ny#", &max_keys, &secret, &secret_length)) return NULL;
    if (max_keys < 1 || max_keys > MAX_KEYS || secret_length != SIPHASH_KEY_BYTES) {
        PyErr_SetString(PyExc_ValueError, "the count of keys or the secret's length is wrong");
        return NULL;
    }
    OffsetMap *map = (OffsetMap *)PyType_GenericAlloc(type, 0);
    if (!map) return NULL;
    memcpy(map->secret, secret, SIPHASH_KEY_BYTES);
    map->max_keys = (size_t)max_keys;
    map->chain_count = map->max_keys / KEYS_PER_CHAIN + 1;
    map->chains = calloc(map->chain_count, sizeof *map->chains);
    if (map->chains) return (PyObject *)map;
    Py_DECREF(map);
    return PyErr_NoMemory();
}

static void map_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    free(((OffsetMap *)self)->chains);
    free(((OffsetMap *)self)->entries);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef map_methods[] = {
    {"add", map_add, METH_VARARGS, "See OffsetMapInPython.add."},
    {"add_batches", map_add_batches, METH_VARARGS, "See OffsetMapInPython.add_batches."},
    {"classify", map_classify, METH_VARARGS, "See OffsetMapInPython.classify."},
    {"select", map_select, METH_VARARGS, "See OffsetMapInPython.select."},
    {"digest", map_digest, METH_VARARGS, "Return the 16 bytes that stand for a key."},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot map_slots[] = {
    {Py_tp_new, map_new},
    {Py_tp_dealloc, map_dealloc},
    {Py_tp_methods, map_methods},
    {Py_mp_length, map_length},
    {0, NULL},
};

static PyType_Spec map_spec = {
    .name = "floodmark.log._offset_map.OffsetMap",
    .basicsize = sizeof(OffsetMap),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = map_slots,
};

static int add_type(PyObject *module) {
    PyObject *type = PyType_FromSpec(&map_spec);
    int result = PyModule_AddObjectRef(module, "OffsetMap", type);
    Py_XDECREF(type);
    return result;
}

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, add_type}, {0, NULL}};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "floodmark.log._offset_map",
    .m_slots = module_slots,
};

PyMODINIT_FUNC PyInit__offset_map(void) { return PyModuleDef_Init(&definition); }
