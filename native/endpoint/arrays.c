#include "endpoint/arrays.h"

#include "endpoint/receiving.h"
#include "endpoint/sending.h"

#define MAGIC "\x93LBA"
#define MAX_AXES 64

struct head {
    char magic[4];
    uint16_t axes, fortran;
    uint64_t dtype_bytes;
};

/* A header that has been read. */
struct layout {
    PyObject *shape, *dtype;
    bool fortran;
    size_t items_at;
};

static PyObject *helpers, *ndarray, *texts, *dtypes, *dtype_name, *itemsize_name;

/* The helpers are loaded on first use, so a program that sends only bytes never imports numpy. */
static bool load_helpers(Endpoint *self) {
    if (likely(helpers))
        return true;
    PyObject *module = PyObject_CallMethod((PyObject *)self, "_arrays", NULL);
    if (module && (ndarray = PyObject_GetAttrString(module, "NDARRAY")) &&
        (texts = PyObject_GetAttrString(module, "TEXTS")) &&
        (dtypes = PyObject_GetAttrString(module, "DTYPES")) &&
        (dtype_name = PyUnicode_InternFromString("dtype")) &&
        (itemsize_name = PyUnicode_InternFromString("itemsize")))
        helpers = module;
    return helpers;
}

/* Looks `key` up in a dict, or else asks a helper. It takes over the reference to `key`. */
static PyObject *look_up(PyObject *known, PyObject *key, const char *otherwise) {
    PyObject *value = key ? Py_XNewRef(PyDict_GetItemWithError(known, key)) : NULL;
    if (!value && !PyErr_Occurred())
        value = PyObject_CallMethod(helpers, otherwise, "(O)", key);
    Py_XDECREF(key);
    return value;
}

static size_t header_bytes(const struct head *head) {
    return round_up(sizeof *head + 8u * head->axes + head->dtype_bytes, LB_LINE);
}

/* Gets the items of `given`, contiguous if they are going to be sent. Returns its dtype's text. */
static PyObject *items_of(Endpoint *self, struct call *call, PyObject *given, Py_buffer *items) {
    bool plain = Py_IS_TYPE(given, (PyTypeObject *)ndarray);
    PyObject *array = plain ? Py_NewRef(given) : PyObject_CallMethod(helpers, "adopt", "(O)", given);
    PyObject *text = array ? look_up(texts, PyObject_GetAttr(array, dtype_name), "describe") : NULL;
    if (text && PyObject_GetBuffer(array, items, PyBUF_STRIDES))
        Py_CLEAR(text);
    /* One that is too long will be refused, so it is not worth a copy. */
    if (text && !PyBuffer_IsContiguous(items, 'A') && (size_t)items->len <= self->carrier.limit &&
        !is_too_long(call, (size_t)items->len)) {
        PyBuffer_Release(items);
        Py_SETREF(array, PyObject_CallMethod(array, "copy", NULL));
        if (!array || PyObject_GetBuffer(array, items, PyBUF_STRIDES))
            Py_CLEAR(text);
    }
    Py_XDECREF(array);
    return text;
}

METHOD(endpoint_send_array) {
    struct call call = {.direction = SENDING};
    Py_buffer parts[2], *header = &parts[0], *items = &parts[1];
    PyObject *text;
    if (!parse(self, args, count, names, 1, &call) || !load_helpers(self) ||
        !(text = items_of(self, &call, args[0], items)))
        return NULL;
    struct head head = {MAGIC, (uint16_t)items->ndim, !PyBuffer_IsContiguous(items, 'C'),
                        (uint64_t)PyBytes_GET_SIZE(text)};
    header->len = (Py_ssize_t)header_bytes(&head);
    char *at = header->buf = PyMem_Calloc(1, (size_t)header->len);
    int result = RAISED;
    if (at) {
        at = mempcpy(at, &head, sizeof head);
        for (int axis = 0; axis < items->ndim; axis++, at += 8)
            store_word(at, (uint64_t)items->shape[axis]);
        memcpy(at, PyBytes_AS_STRING(text), head.dtype_bytes);
        bool uncopied =
            !PyBuffer_IsContiguous(items, 'A') && (size_t)items->len <= self->carrier.limit;
        result = uncopied ? TOO_LONG : send_parts(self, &call, parts, 2);
    } else {
        PyErr_NoMemory();
    }
    PyMem_Free(header->buf);
    PyBuffer_Release(items);
    Py_DECREF(text);
    return outcome_of_send(self, result, &call);
}

static int read_head(const char *front, size_t size, struct head *head) {
    if (size < LB_LINE)
        return NO_ARRAY;
    memcpy(head, front, sizeof *head);
    if (memcmp(head->magic, MAGIC, sizeof head->magic))
        return NO_ARRAY;
    bool sound = head->axes <= MAX_AXES && head->fortran <= 1 && head->dtype_bytes < size &&
                 header_bytes(head) <= size;
    return sound ? LB_OK : BAD_ARRAY;
}

static int read_layout(const char *front, size_t size, const struct head *head,
                       struct layout *layout) {
    int64_t shape[MAX_AXES], bytes;
    memcpy(shape, front + sizeof *head, 8u * head->axes);
    const char *text = front + sizeof *head + 8u * head->axes;
    layout->dtype =
        look_up(dtypes, PyBytes_FromStringAndSize(text, (Py_ssize_t)head->dtype_bytes), "parse");
    if (!layout->dtype || layout->dtype == Py_None)
        return layout->dtype ? BAD_ARRAY : RAISED;
    PyObject *item_bytes = PyObject_GetAttr(layout->dtype, itemsize_name);
    if (!item_bytes)
        return RAISED;
    bytes = PyLong_AsLongLong(item_bytes);
    Py_DECREF(item_bytes);
    if (!(layout->shape = PyTuple_New(head->axes)))
        return RAISED;
    for (int axis = 0; axis < head->axes; axis++) {
        if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes))
            return BAD_ARRAY;
        PyObject *length = PyLong_FromLongLong(shape[axis]);
        if (!length)
            return RAISED;
        PyTuple_SET_ITEM(layout->shape, axis, length);
    }
    layout->fortran = head->fortran;
    layout->items_at = header_bytes(head);
    return (size_t)bytes == size - layout->items_at ? LB_OK : BAD_ARRAY;
}

/* Makes an array over `memory` from `offset`, or with memory of its own if that is None. */
static int make_array(const struct layout *layout, PyObject *memory, size_t offset,
                      PyObject **array) {
    *array = PyObject_CallFunction(ndarray, "OOOnOs", layout->shape, layout->dtype, memory,
                                   (Py_ssize_t)offset, Py_None, layout->fortran ? "F" : NULL);
    if (*array || !PyErr_ExceptionMatches(PyExc_ValueError))
        return *array ? LB_OK : RAISED;
    PyErr_Clear(); /* an empty array can still have axes that numpy refuses */
    return BAD_ARRAY;
}

static void forget(struct layout *layout) {
    Py_XDECREF(layout->shape);
    Py_XDECREF(layout->dtype);
}

/* The copy lies in a bytes object, so that the array is read-only as a view would be. */
static int aligned_copy(const struct call *call, const struct layout *layout, PyObject **array) {
    size_t size = call->size - layout->items_at;
    PyObject *room = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(size + LB_LINE));
    if (!room)
        return RAISED;
    size_t offset = -(uintptr_t)PyBytes_AS_STRING(room) % LB_LINE;
    memcpy(PyBytes_AS_STRING(room) + offset, call->data + layout->items_at, size);
    int result = make_array(layout, room, offset, array);
    Py_DECREF(room);
    return result;
}

/* A block is always aligned, but a slot need not be. */
int array_in(Endpoint *self, struct call *call, PyObject *view, PyObject **array) {
    struct head head;
    struct layout layout = {0};
    int result = load_helpers(self) ? read_head(call->data, call->size, &head) : RAISED;
    if (!result)
        result = read_layout(call->data, call->size, &head, &layout);
    if (!result)
        result = (uintptr_t)call->data % LB_LINE ? aligned_copy(call, &layout, array)
                                                 : make_array(&layout, view, layout.items_at, array);
    forget(&layout);
    return result;
}

/* A message that is still arriving can be read only by copying it, from its start, and where its
 * items are to go is known only from its header. So the header is copied first, to `*front`, and
 * with it comes whatever else is in the same piece. The caller frees `*front`. */
static int copy_header(Endpoint *self, struct call *call, struct head *head, char **front) {
    bool arriving = self->carrier.in_slot && self->lane->copies_out;
    int result = arriving ? attempt(self, try_poll, call) : LB_OK;
    if (result && result != LB_AGAIN)
        return result;
    if (result) {
        self->carrier.in_slot = true;
        if (!(*front = PyMem_Malloc(call->size)))
            return CARRIER_NO_MEMORY;
        if ((result = copy_out(self, call, *front, min_u64(LB_LINE, call->size))) ||
            (result = read_head(*front, call->size, head)))
            return result;
        return copy_out(self, call, *front, header_bytes(head));
    }
    if ((result = read_head(call->data, call->size, head)))
        return result;
    if (!(*front = PyMem_Malloc(call->done = header_bytes(head))))
        return CARRIER_NO_MEMORY;
    memcpy(*front, call->data, call->done);
    return LB_OK;
}

static int copy_array(Endpoint *self, struct call *call, char **front, struct copy *copy,
                      PyObject **array) {
    struct head head;
    struct layout layout = {0};
    Py_buffer items;
    int result = copy_header(self, call, &head, front);
    if (!result && !(result = read_layout(*front, call->size, &head, &layout)))
        result = make_array(&layout, Py_None, 0, array);
    forget(&layout);
    if (result || PyObject_GetBuffer(*array, &items, PyBUF_STRIDES | PyBUF_WRITABLE))
        return result ? result : RAISED;
    *copy = (struct copy){*front, layout.items_at, items.buf};
    memcpy(items.buf, *front + layout.items_at, call->done - layout.items_at);
    result = copy_out(self, call, (char *)items.buf - layout.items_at, call->size);
    PyBuffer_Release(&items);
    return result;
}

METHOD(endpoint_recv_array) {
    struct call call = {.direction = RECEIVING};
    if (!parse(self, args, count, names, 0, &call) || !load_helpers(self))
        return NULL;
    int result = begin(self, try_peek, &call);
    if (result)
        return fail(self, result, &call);
    struct copy copy = {0};
    PyObject *array = NULL;
    char *front = NULL;
    if (!(result = admit_copy(&call)))
        result = copy_array(self, &call, &front, &copy, &array);
    result = end_copy(self, &call, result, copy);
    PyMem_Free(front);
    if (!result)
        return array;
    Py_XDECREF(array);
    return fail(self, result, &call);
}

/* Named arrays, whose format is in transports/interface/arrays.py. */

int arrays_in(Endpoint *self, struct call *call, PyObject *view, PyObject **arrays) {
    (void)call;
    *arrays = PyObject_CallMethod((PyObject *)self, "_arrays_in", "(O)", view);
    return *arrays ? LB_OK : RAISED;
}

/* Returns what its first argument makes of the next message. If that raises, the message stays. */
METHOD(endpoint_recv_as) {
    struct call call = {.direction = RECEIVING};
    if (!parse(self, args, count, names, 1, &call))
        return NULL;
    int result = begin(self, try_peek, &call);
    if (result)
        return fail(self, result, &call);
    Memory *memory = NULL;
    PyObject *arrays = NULL;
    result = is_too_long(&call, call.size) ? TOO_LONG : hold_message(self, &call, &memory);
    if (!result && !(arrays = PyObject_CallOneArg(args[0], (PyObject *)memory)))
        result = RAISED;
    result = end_copy(self, &call, result, (struct copy){0});
    Py_XDECREF(memory);
    if (!result)
        return arrays;
    Py_XDECREF(arrays);
    return fail(self, result, &call);
}
