#include "endpoint/memory.h"

Memory *memory_new(struct block *block, bool read_only) {
    Memory *self = PyObject_New(Memory, &memory_type);
    if (!self) {
        block_release(block);
        return NULL;
    }
    self->block = block;
    self->read_only = read_only;
    self->births = births;
    return self;
}

PyObject *view_of_block(struct block *block, bool read_only) {
    PyObject *memory = (PyObject *)memory_new(block_retain(block), read_only);
    if (memory)
        Py_SETREF(memory, PyMemoryView_FromObject(memory));
    return memory;
}

static int memory_get_buffer(Memory *self, Py_buffer *buffer, int flags) {
    return PyBuffer_FillInfo(buffer, (PyObject *)self, self->block->data,
                             (Py_ssize_t)self->block->size, self->read_only, flags);
}

static PyObject *memory_lend(Memory *self, PyObject *unused) {
    (void)unused;
    return view_of_block(self->block, false);
}

/* For a message that is being received, to which only this and the carrier refer. Gives a view that
 * the program may keep and write to, or None if others could see what it writes. */
static PyObject *memory_take_over(Memory *self, PyObject *unused) {
    (void)unused;
    if (!block_is_unshared(self->block, 2))
        Py_RETURN_NONE;
    block_mark_viewed(self->block);
    return view_of_block(self->block, false);
}

static void memory_dealloc(Memory *self) {
    if (self->births != births)
        block_disown(self->block);
    block_release(self->block);
    PyObject_Free(self);
}

PyTypeObject memory_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Memory",
    .tp_basicsize = sizeof(Memory),
    .tp_dealloc = (destructor)memory_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_as_buffer = &(PyBufferProcs){(getbufferproc)memory_get_buffer, NULL},
    .tp_methods = (PyMethodDef[]){{"lend", (PyCFunction)memory_lend, METH_NOARGS, NULL},
                                  {"take_over", (PyCFunction)memory_take_over, METH_NOARGS, NULL},
                                  {0}},
};

bool open_pool(Pool *self) { return self->pool || (self->pool = pool_create()); }

unsigned take_seat(Pool *self) {
    if (!open_pool(self))
        return 0;
    for (unsigned seat = SEAT_FIRST_READER; seat < SEATS; seat++)
        if (!(self->taken_seats >> seat & 1)) {
            self->taken_seats |= (uint64_t)1 << seat;
            return seat;
        }
    return 0;
}

static PyObject *pool_free_seat(Pool *self, PyObject *given) {
    unsigned long seat = PyLong_AsUnsignedLong(given);
    if (seat < SEATS && self->taken_seats >> seat & 1) {
        Py_BEGIN_ALLOW_THREADS
        pool_vacate(self->pool, (unsigned)seat);
        Py_END_ALLOW_THREADS
        self->taken_seats &= ~((uint64_t)1 << seat);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *pool_take(Pool *self, PyObject *given) {
    size_t size = PyLong_AsSize_t(given);
    if (PyErr_Occurred())
        return NULL;
    struct block *block = block_new(self->pool, size);
    if (!block)
        Py_RETURN_NONE;
    block_clear(block);
    return (PyObject *)memory_new(block, false);
}

static PyObject *pool_settle(Pool *self, PyObject *given) {
    if (!Py_IS_TYPE(given, &memory_type))
        return PyErr_Format(PyExc_TypeError, "takes a Memory");
    return PyBool_FromLong(block_settle(&((Memory *)given)->block, self->pool));
}

static void pool_dealloc(Pool *self) {
    pool_close(self->pool);
    PyObject_Free(self);
}

static PyMethodDef pool_methods[] = {
    {"take", (PyCFunction)pool_take, METH_O, NULL},
    {"settle", (PyCFunction)pool_settle, METH_O, NULL},
    {"free_seat", (PyCFunction)pool_free_seat, METH_O, NULL},
    {0},
};

PyTypeObject pool_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Pool",
    .tp_basicsize = sizeof(Pool),
    .tp_dealloc = (destructor)pool_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = pool_methods,
    .tp_new = PyType_GenericNew,
};
