#include "endpoint/blocks.h"

#include "endpoint/arrays.h"
#include "endpoint/turns.h"

typedef struct {
    PyObject_HEAD
    Endpoint *endpoint;
    struct call call;
    bool as_array;
    PyObject *view; /* set while the block has the turn */
} Block;

static PyObject *new_block(Endpoint *self, const struct call *call, bool as_array) {
    Block *block = PyObject_New(Block, &block_type);
    if (block) {
        block->endpoint = (Endpoint *)Py_NewRef(self);
        block->call = *call;
        block->as_array = as_array;
        block->view = NULL;
    }
    return (PyObject *)block;
}

PyObject *endpoint_reserve(Endpoint *self, PyObject *args, PyObject *names) {
    static char *keywords[] = {"size", "timeout", NULL};
    struct call call = {.direction = SENDING};
    PyObject *given, *timeout = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, names, "O|O:reserve", keywords, &given, &timeout) ||
        !set_timeout(self, timeout, &call))
        return NULL;
    Py_ssize_t size = PyNumber_AsSsize_t(given, NULL);
    call.size = (size_t)size;
    if (size < 0)
        return PyErr_Occurred() ? NULL : fail(self, LB_TOO_BIG, &call);
    return new_block(self, &call, false);
}

METHOD(endpoint_receive) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? new_block(self, &call, false) : NULL;
}

METHOD(endpoint_receive_array) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? new_block(self, &call, true) : NULL;
}

/* It keeps the slot's memory mapped, even after the channel has closed. */
static PyObject *view_of(Endpoint *self, const struct call *call) {
    if (self->link.object) {
        PyObject *view = PyMemoryView_FromObject(self->link.lent[call->direction].obj);
        if (view && call->direction == RECEIVING)
            Py_SETREF(view, PyObject_CallMethod(view, "toreadonly", NULL));
        return view;
    }
    PyObject *memory = Py_NewRef(self->memory[call->direction]);
    Py_ssize_t start = call->data - (char *)PyMemoryView_GET_BUFFER(memory)->buf;
    Py_SETREF(memory, PySequence_GetSlice(memory, start, start + (Py_ssize_t)call->size));
    return memory;
}

static PyObject *block_enter(Block *block, PyObject *unused) {
    (void)unused;
    Endpoint *self = block->endpoint;
    struct call call = block->call;
    call.deadline_ns = 0;
    int result = begin(self, call.direction == SENDING ? try_reserve : try_poll, &call);
    if (result)
        return fail(self, result, &call);
    PyObject *view = view_of(self, &call), *lent = NULL;
    if (!view)
        result = RAISED;
    else if (block->as_array)
        result = array_in(self, &call, view, &lent);
    else
        lent = Py_NewRef(view);
    if (result) {
        Py_XDECREF(view);
        give_turn(self, &call);
        return fail(self, result, &call);
    }
    resume_signals_after(&call);
    block->call = call;
    block->view = view;
    return lent;
}

static void withdraw(PyObject *view) {
    static PyObject *release;
    if (release || (release = PyUnicode_InternFromString("release")))
        Py_XDECREF(PyObject_CallMethodNoArgs(view, release));
    /* It fails if something made from the view lives on, which keeps the memory mapped. */
    PyErr_Clear();
    Py_DECREF(view);
}

static PyObject *block_exit(Block *block, PyObject *const *args, Py_ssize_t count) {
    Endpoint *self = block->endpoint;
    struct call call = block->call;
    if (!block->view)
        Py_RETURN_NONE;
    withdraw(block->view);
    block->view = NULL;
    call.deadline_ns = 0;
    int result = hold_signals_for(self, &call);
    if (result || (call.direction == SENDING && count && args[0] != Py_None))
        give_turn(self, &call);
    else if (call.direction == SENDING)
        result = end_send(self, &call);
    else
        end_receive(self, &call);
    return result ? fail(self, result, &call) : Py_NewRef(Py_None);
}

/* One that was entered by hand, as ExitStack does, may never be left. */
static void block_dealloc(Block *block) {
    if (block->view)
        give_turn(block->endpoint, &block->call);
    Py_XDECREF(block->view);
    Py_DECREF(block->endpoint);
    PyObject_Free(block);
}

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)block_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))block_exit, METH_FASTCALL, NULL},
    {0},
};

PyTypeObject block_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Block",
    .tp_basicsize = sizeof(Block),
    .tp_dealloc = (destructor)block_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods,
};
