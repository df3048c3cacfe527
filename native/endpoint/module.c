/* The library's calls on a lane, as CPython types. Through cffi, each call would cost more than the
 * message's whole journey, and in Python Ctrl-C could strike between any two steps.
 * transports/interface/channel.py documents the calls.
 *
 * Each file of this folder uses only those that come before it in this order:
 *
 *   results forks signals watchlist link memory state steps beacon turns sending receiving
 *   arguments messages arrays views wait module
 */
#include "endpoint/arrays.h"
#include "endpoint/beacon.h"
#include "endpoint/messages.h"
#include "endpoint/signals.h"
#include "endpoint/turns.h"
#include "endpoint/views.h"
#include "endpoint/wait.h"

#include <structmember.h>
#include <sys/mman.h>

static void attach(Endpoint *self, struct lane *lane, int wait) {
    /* The collector may close a channel from inside its own Link. */
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&self->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    self->forks = forks;
    self->births = births;
    self->socket = -1;
    self->carrier.lane = self->lane = lane;
    self->carrier.slot_bytes = lane->max_size;
    lane->wait = wait;
}

static PyObject *endpoint_attach(Endpoint *self, PyObject *args) {
    unsigned long long address;
    PyObject *memory;
    int wait;
    if (!PyArg_ParseTuple(args, "KO!id", &address, &PyMemoryView_Type, &memory, &wait,
                          &self->timeout_s) ||
        !(self->memory[RECEIVING] = PyObject_CallMethod(memory, "toreadonly", NULL)))
        return NULL;
    self->memory[SENDING] = Py_NewRef(memory);
    attach(self, (struct lane *)(uintptr_t)address, wait);
    Py_RETURN_NONE;
}

static PyObject *endpoint_attach_link(Endpoint *self, PyObject *args) {
    PyObject *link;
    Py_ssize_t max_size;
    int wait;
    if (!PyArg_ParseTuple(args, "Onid", &link, &max_size, &wait, &self->timeout_s) ||
        !link_init(&self->link, link, (size_t)max_size))
        return NULL;
    attach(self, &self->link.lane, wait);
    return PyLong_FromVoidPtr(self->lane);
}

static PyObject *endpoint_attach_socket(Endpoint *self, PyObject *args) {
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "iK", &self->socket, &address))
        return NULL;
    self->take_in = (void (*)(struct lane *, int))(uintptr_t)address;
    Py_RETURN_NONE;
}

static PyObject *endpoint_attach_hatch(Endpoint *self, PyObject *address) {
    self->carrier.hatch = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *endpoint_set_limits(Endpoint *self, PyObject *args) {
    Py_ssize_t limit, slots;
    int lends_slots;
    if (!PyArg_ParseTuple(args, "nnp", &limit, &slots, &lends_slots))
        return NULL;
    self->carrier.limit = (size_t)limit;
    self->carrier.slots = (size_t)slots;
    self->carrier.lends_slots = lends_slots;
    Py_RETURN_NONE;
}

static PyObject *endpoint_join(Endpoint *self, PyObject *args) {
    Pool *pool;
    if (!PyArg_ParseTuple(args, "O!", &pool_type, &pool))
        return NULL;
    bool can_share = self->carrier.hatch && !self->carrier.written[IN_PUBLISHERS_POOL];
    unsigned seat = can_share ? take_seat(pool) : 0;
    if (seat)
        carrier_join(&self->carrier, pool->pool, seat);
    return PyLong_FromUnsignedLong(seat);
}

/* For a publisher: a send that prepares is to leave its message in the pool that readers share. */
static PyObject *endpoint_prepare_in(Endpoint *self, PyObject *args) {
    Pool *pool;
    if (!PyArg_ParseTuple(args, "O!", &pool_type, &pool))
        return NULL;
    if (open_pool(pool) && !self->carrier.written[IN_SENDERS_POOL])
        self->carrier.written[IN_SENDERS_POOL] = pool_retain(pool->pool);
    Py_RETURN_NONE;
}

static PyObject *endpoint_beacon(Endpoint *self, PyObject *unused) {
    (void)unused;
    struct call call = {.direction = RECEIVING};
    if (!self->beacon && !standing(self)) {
        if (!beacon_open(self) || hold_signals_for(self, &call))
            return NULL;
        beacon_update(self, false);
        resume_signals_after(&call);
    }
    int result = standing(self);
    return result ? fail(self, result, &call) : PyLong_FromLong(self->beacon->epoll);
}

static PyObject *endpoint_allow_forks(Endpoint *self, PyObject *unused) {
    (void)unused;
    void *page = mmap(NULL, sizeof *self->claims, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    self->claims = page;
    Py_RETURN_NONE;
}

static PyObject *endpoint_taken(Endpoint *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(self->claims && *self->claims != self->claims_seen);
}

static PyObject *endpoint_detach(Endpoint *self, PyObject *unused) {
    (void)unused;
    int whose = detach(self);
    /* The destructors of what a child has inherited could reach its parent's device or threads. */
    if (whose == STRANDED)
        Py_INCREF(self);
    Py_CLEAR(self->memory[SENDING]);
    Py_CLEAR(self->memory[RECEIVING]);
    return PyLong_FromLong(whose);
}

/* For a channel that is closing. Returns how many bytes of a long message have yet to enter the
 * lane, or a result below 0 if they never will. */
static PyObject *endpoint_push(Endpoint *self, PyObject *unused) {
    (void)unused;
    struct carrier *carrier = &self->carrier;
    if (!carrier->leaving)
        return PyLong_FromLong(0);
    int result = carrier_push_and_discard(carrier);
    if (result == LB_AGAIN && PyErr_Occurred() && forgive(RAISED))
        return NULL;
    if (!result || result == LB_AGAIN)
        carrier->lane->ops->flush(carrier->lane);
    if (PyErr_Occurred())
        return NULL;
    return result == LB_AGAIN ? PyLong_FromSize_t(carrier->left_bytes) : PyLong_FromLong(result);
}

static PyObject *endpoint_free(Endpoint *self, PyObject *ours) {
    beacon_close(self);
    /* If the channel is being closed from inside its own Link, the carrier is still in use. */
    if (!self->locked_steps)
        carrier_close(&self->carrier, ours == Py_True);
    Py_RETURN_NONE;
}

static PyObject *endpoint_new(PyTypeObject *type, PyObject *args, PyObject *names) {
    Waitable *self = (Waitable *)PyType_GenericNew(type, args, names);
    if (self)
        self->is_endpoint = true;
    return (PyObject *)self;
}

static void endpoint_dealloc(Endpoint *self) {
    self->carrier.hatch = NULL; /* it lies in the lane, which has gone */
    carrier_close(&self->carrier, false);
    beacon_close(self);
    Py_XDECREF(self->memory[SENDING]);
    Py_XDECREF(self->memory[RECEIVING]);
    Py_XDECREF(self->link.object);
    Py_XDECREF(self->link.error);
    if (self->claims)
        munmap(self->claims, sizeof *self->claims);
    Py_TYPE(self)->tp_free(self);
}

#define FUNCTION(function) (PyCFunction)(void (*)(void)) function
#define CALL(name) {#name, FUNCTION(endpoint_##name), METH_FASTCALL | METH_KEYWORDS, "See Channel."}

static PyMethodDef methods[] = {
    CALL(send),
    CALL(recv),
    CALL(recv_into),
    CALL(receive),
    CALL(send_array),
    CALL(recv_array),
    CALL(receive_array),
    CALL(receive_arrays),
    {"reserve", FUNCTION(endpoint_reserve), METH_VARARGS | METH_KEYWORDS, "See Channel."},
    {"_recv_as", FUNCTION(endpoint_recv_as), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_flush", FUNCTION(endpoint_flush), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_await_room", FUNCTION(endpoint_await_room), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_skip", FUNCTION(endpoint_skip), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_beacon", FUNCTION(endpoint_beacon), METH_NOARGS, NULL},
    {"_join", FUNCTION(endpoint_join), METH_VARARGS, NULL},
    {"_prepare_in", FUNCTION(endpoint_prepare_in), METH_VARARGS, NULL},
    {"_set_limits", FUNCTION(endpoint_set_limits), METH_VARARGS, NULL},
    {"_attach_hatch", FUNCTION(endpoint_attach_hatch), METH_O, NULL},
    {"_push", FUNCTION(endpoint_push), METH_NOARGS, NULL},
    {"_free", FUNCTION(endpoint_free), METH_O, NULL},
    {"_arm", FUNCTION(endpoint_arm), METH_VARARGS, NULL},
    {"_attach", FUNCTION(endpoint_attach), METH_VARARGS, NULL},
    {"_attach_link", FUNCTION(endpoint_attach_link), METH_VARARGS, NULL},
    {"_attach_socket", FUNCTION(endpoint_attach_socket), METH_VARARGS, NULL},
    {"_allow_forks", FUNCTION(endpoint_allow_forks), METH_NOARGS, NULL},
    {"_taken", FUNCTION(endpoint_taken), METH_NOARGS, NULL},
    {"_detach", FUNCTION(endpoint_detach), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_unflushed", T_BOOL, offsetof(Endpoint, unflushed), READONLY, NULL},
    {"_receives_only", T_BOOL, offsetof(Endpoint, receives_only), 0, NULL},
    {"_told", T_BOOL, offsetof(Endpoint, told), 0, NULL},
    {0},
};

static PyTypeObject endpoint_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Endpoint",
    .tp_basicsize = sizeof(Endpoint),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_base = &waitable_type,
    .tp_methods = methods,
    .tp_members = members,
    .tp_new = endpoint_new,
    .tp_dealloc = (destructor)endpoint_dealloc,
};

static PyObject *uninterrupted(PyObject *module, PyObject *function) {
    (void)module;
    int held = hold_signals();
    PyObject *outcome = held < 0 ? NULL : PyObject_CallNoArgs(function);
    if (held > 0)
        resume_signals();
    return outcome;
}

static PyObject *answer(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return answer_signals() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"wait", FUNCTION(wait_on), METH_FASTCALL, NULL},
    {"uninterrupted", uninterrupted, METH_O, NULL},
    {"answer_signals", answer, METH_NOARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_endpoint", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__endpoint(void) {
    PyObject *errors = PyImport_ImportModule("lanebench.errors");
    lanebench_error = errors ? PyObject_GetAttrString(errors, "LanebenchError") : NULL;
    Py_XDECREF(errors);
    if (!lanebench_error || !signals_init() || !(at_once = PyFloat_FromDouble(0)) ||
        !(prepare = PyFloat_FromDouble(0)))
        return NULL;
    count_forks();
    waitable_type.tp_new = PyBaseObject_Type.tp_new; /* which refuses an abstract class */
    PyObject *module = PyModule_Create(&definition);
#define ADD(constant) PyModule_AddIntConstant(module, #constant, constant)
    if (module &&
        (PyModule_AddType(module, &waitable_type) || PyModule_AddType(module, &endpoint_type) ||
         PyModule_AddType(module, &memory_type) || PyModule_AddType(module, &pool_type) ||
         PyType_Ready(&loan_type) || PyModule_AddObjectRef(module, "AT_ONCE", at_once) ||
         PyModule_AddObjectRef(module, "PREPARE", prepare) || ADD(CLOSED) || ADD(TAKEN) ||
         ADD(STRANDED) || ADD(SHARED) || ADD(VIEW_OPEN) || ADD(BUFFER_TOO_SMALL) ||
         ADD(HOLDS_OBJECTS) || ADD(NO_ARRAY) || ADD(BAD_ARRAY) || ADD(RECEIVES_ONLY) ||
         ADD(CARRIER_NO_MEMORY) || ADD(CARRIER_NO_DESCRIPTOR) || ADD(LOOP_COPY_BYTES)))
        Py_CLEAR(module);
    return module;
}
