/* The library's calls on a native lane, as a CPython type: through cffi, each costs more than the
 * message's whole journey. transports/channel.py documents them.
 *
 * The GIL guards this object's fields, and `lock` guards the lane. Waits run without the GIL, in
 * slices between which signals are handled and a close is noticed. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <unistd.h>

#include "copy.h"
#include "wait.h"

#define SLICE_NS 50000000u
#define LONG_COPY_BYTES 65536

enum { SENDING, RECEIVING };
/* Beside enum lb_result, for `_fail`. */
enum { CLOSED = -100, VIEW_OPEN = -101, BUFFER_TOO_SMALL = -102, RAISED = -103 };

typedef struct {
    PyObject_HEAD
    struct lane *lane; /* null before attaching and after closing */
    pthread_mutex_t lock;
    double timeout_s;
    unsigned long owner[2]; /* the thread that is using each direction, or 0 */
    int without_gil;        /* threads that are using the lane's memory without the GIL */
} Endpoint;

struct call {
    int direction;
    double timeout_s;
    uint64_t deadline_ns; /* 0 until the call first has to wait */
    char *data;
    size_t size;
    int (*attempt)(struct lane *, struct call *);
};

static int try_reserve(struct lane *lane, struct call *call) {
    return lane_reserve(lane->ops, lane, lane->probe, call->size, &call->data);
}

static int try_poll(struct lane *lane, struct call *call) {
    return lane_poll(lane->ops, lane, lane->probe, &call->data, &call->size);
}

static int try_flush(struct lane *lane, struct call *call) {
    (void)call;
    return lane->ops->flush(lane);
}

static int attempt(Endpoint *self, struct lane *lane, struct call *call) {
    pthread_mutex_lock(&self->lock);
    int result = call->attempt(lane, call);
    pthread_mutex_unlock(&self->lock);
    return result;
}

static uint64_t deadline_of(struct call *call) {
    if (!call->deadline_ns)
        call->deadline_ns = clock_ns() + (uint64_t)(Py_MIN(call->timeout_s, 4e9) * 1e9);
    return call->deadline_ns;
}

/* Between two slices of a wait: LB_AGAIN to go on. */
static int take_stock(Endpoint *self, struct call *call) {
    if (PyErr_CheckSignals())
        return RAISED;
    if (!self->lane)
        return CLOSED;
    return clock_ns() >= deadline_of(call) ? LB_TIMEOUT : LB_AGAIN;
}

static int finish(Endpoint *self, struct call *call) {
    struct lane *lane = self->lane;
    int result = lane ? attempt(self, lane, call) : CLOSED;
    if (result != LB_AGAIN)
        return result;
    int want = call->direction == SENDING ? WANT_SLOT : WANT_MESSAGE;
    struct waiter waiter = {&lane, &want, 1, 0, &self->lock, 0, 0};
    do {
        waiter.until_ns = min_u64(deadline_of(call), clock_ns() + SLICE_NS);
        self->without_gil++;
        Py_BEGIN_ALLOW_THREADS
        for (int idled = LB_AGAIN; result == LB_AGAIN && idled == LB_AGAIN;) {
            idled = waiter_idle(&waiter);
            result = attempt(self, lane, call);
        }
        Py_END_ALLOW_THREADS
        self->without_gil--;
    } while (result == LB_AGAIN && (result = take_stock(self, call)) == LB_AGAIN);
    return self->lane || result == RAISED ? result : CLOSED;
}

static void doze(void) {
    Py_BEGIN_ALLOW_THREADS
    usleep(50);
    Py_END_ALLOW_THREADS
}

/* Takes a direction, in turn with other threads, and gets its slot or message. */
static int begin(Endpoint *self, struct call *call) {
    unsigned long *owner = &self->owner[call->direction], me = PyThread_get_thread_ident();
    int result;
    while (*owner) {
        if (*owner == me)
            return self->lane ? VIEW_OPEN : CLOSED;
        if ((result = take_stock(self, call)) != LB_AGAIN)
            return result;
        doze();
    }
    *owner = me;
    if (self->lane && call->direction == SENDING)
        probe_mark(self->lane->probe, STAGE_SYNC);
    call->attempt = call->direction == SENDING ? try_reserve : try_poll;
    if ((result = finish(self, call)))
        *owner = 0;
    return result;
}

static int try_publish(struct lane *lane, struct call *call) {
    int result = lane_publish(lane->ops, lane, lane->probe, call->size, STAGE_COPY, true);
    return result ? result : lane->ops->flush(lane);
}

/* Once published, a message belongs to the channel: a flush that times out is no failure. */
static int end_send(Endpoint *self, struct call *call) {
    call->attempt = try_publish;
    int result = self->lane ? attempt(self, self->lane, call) : CLOSED;
    call->attempt = try_flush;
    if (result == LB_AGAIN && (result = finish(self, call)) == LB_TIMEOUT)
        result = LB_OK;
    self->owner[SENDING] = 0;
    return result;
}

/* The caller has its message by now, so a failure is left for the next call to report. */
static void end_receive(Endpoint *self) {
    struct lane *lane = self->lane;
    if (lane) {
        pthread_mutex_lock(&self->lock);
        probe_mark(lane->probe, STAGE_COPY);
        lane_release(lane->ops, lane, lane->probe);
        lane->ops->flush(lane);
        pthread_mutex_unlock(&self->lock);
    }
    self->owner[RECEIVING] = 0;
}

static void copy(Endpoint *self, char *to, const char *from, size_t size) {
    if (size < LONG_COPY_BYTES) {
        copy_bytes(to, from, size);
        return;
    }
    self->without_gil++;
    Py_BEGIN_ALLOW_THREADS
    copy_bytes(to, from, size);
    Py_END_ALLOW_THREADS
    self->without_gil--;
}

static PyObject *fail(Endpoint *self, int result, const struct call *call) {
    if (result != RAISED)
        Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_fail", "iOnd", result,
                                       call->direction == SENDING ? Py_True : Py_False,
                                       (Py_ssize_t)call->size, call->timeout_s));
    return NULL;
}

/* Reads `required` positional arguments, and then a timeout by position or by name. */
static bool parse(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
                  Py_ssize_t required, struct call *call) {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    if (count < required || count + named > required + 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, 0), "timeout"))) {
        PyErr_Format(PyExc_TypeError, "takes %zd positional argument(s), and a timeout", required);
        return false;
    }
    call->timeout_s = self->timeout_s;
    if (count + named == required || args[required] == Py_None)
        return true;
    call->timeout_s = PyFloat_AsDouble(args[required]);
    if (!(call->timeout_s >= 0) && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "a timeout is a number of seconds, 0 or more");
    return call->timeout_s >= 0;
}

#define METHOD(name)                                                                               \
    static PyObject *name(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names)

METHOD(endpoint_send) {
    struct call call = {.direction = SENDING};
    Py_buffer buffer;
    if (!parse(self, args, count, names, 1, &call) ||
        PyObject_GetBuffer(args[0], &buffer, PyBUF_SIMPLE))
        return NULL;
    call.size = (size_t)buffer.len;
    int result = begin(self, &call);
    if (!result) {
        copy(self, call.data, buffer.buf, call.size);
        result = end_send(self, &call);
    }
    PyBuffer_Release(&buffer);
    return result ? fail(self, result, &call) : Py_NewRef(Py_None);
}

METHOD(endpoint_recv) {
    struct call call = {.direction = RECEIVING};
    if (!parse(self, args, count, names, 0, &call))
        return NULL;
    int result = begin(self, &call);
    if (result)
        return fail(self, result, &call);
    PyObject *message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)call.size);
    if (!message) {
        self->owner[RECEIVING] = 0;
        return NULL;
    }
    copy(self, PyBytes_AS_STRING(message), call.data, call.size);
    end_receive(self);
    return message;
}

METHOD(endpoint_recv_into) {
    struct call call = {.direction = RECEIVING};
    Py_buffer buffer;
    if (!parse(self, args, count, names, 1, &call) ||
        PyObject_GetBuffer(args[0], &buffer, PyBUF_WRITABLE))
        return NULL;
    int result = begin(self, &call);
    if (!result && call.size > (size_t)buffer.len) {
        self->owner[RECEIVING] = 0;
        result = BUFFER_TOO_SMALL;
    } else if (!result) {
        copy(self, buffer.buf, call.data, call.size);
        end_receive(self);
    }
    PyBuffer_Release(&buffer);
    return result ? fail(self, result, &call) : PyLong_FromSize_t(call.size);
}

static PyObject *place_of(Endpoint *self, struct call *call) {
    int result = begin(self, call);
    if (result)
        return fail(self, result, call);
    return Py_BuildValue("Nn", PyLong_FromVoidPtr(call->data), (Py_ssize_t)call->size);
}

METHOD(endpoint_take_slot) {
    struct call call = {.direction = SENDING};
    if (!parse(self, args, count, names, 1, &call))
        return NULL;
    call.size = PyLong_AsSize_t(args[0]);
    return PyErr_Occurred() ? NULL : place_of(self, &call);
}

METHOD(endpoint_take_message) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? place_of(self, &call) : NULL;
}

METHOD(endpoint_publish) {
    struct call call = {.direction = SENDING};
    if (!parse(self, args, count, names, 1, &call))
        return NULL;
    call.size = PyLong_AsSize_t(args[0]);
    int result = PyErr_Occurred() ? RAISED : end_send(self, &call);
    return result ? fail(self, result, &call) : Py_NewRef(Py_None);
}

static PyObject *endpoint_abandon(Endpoint *self, PyObject *sending) {
    self->owner[sending == Py_True ? SENDING : RECEIVING] = 0;
    Py_RETURN_NONE;
}

static PyObject *endpoint_release(Endpoint *self, PyObject *unused) {
    (void)unused;
    end_receive(self);
    Py_RETURN_NONE;
}

static PyObject *endpoint_attach(Endpoint *self, PyObject *args) {
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "Kd", &address, &self->timeout_s))
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    self->lane = (struct lane *)(uintptr_t)address;
    Py_RETURN_NONE;
}

/* Returns once no thread can touch the lane again, which takes at most a slice. */
static PyObject *endpoint_detach(Endpoint *self, PyObject *unused) {
    (void)unused;
    self->lane = NULL;
    while (self->without_gil)
        doze();
    Py_RETURN_NONE;
}

#define WITH_TIMEOUT(function) (PyCFunction)(void (*)(void)) function, METH_FASTCALL | METH_KEYWORDS

static PyMethodDef methods[] = {
    {"send", WITH_TIMEOUT(endpoint_send), "See Channel.send."},
    {"recv", WITH_TIMEOUT(endpoint_recv), "See Channel.recv."},
    {"recv_into", WITH_TIMEOUT(endpoint_recv_into), "See Channel.recv_into."},
    {"_take_slot", WITH_TIMEOUT(endpoint_take_slot), NULL},
    {"_take_message", WITH_TIMEOUT(endpoint_take_message), NULL},
    {"_publish", WITH_TIMEOUT(endpoint_publish), NULL},
    {"_abandon", (PyCFunction)endpoint_abandon, METH_O, NULL},
    {"_release", (PyCFunction)endpoint_release, METH_NOARGS, NULL},
    {"_attach", (PyCFunction)endpoint_attach, METH_VARARGS, NULL},
    {"_detach", (PyCFunction)endpoint_detach, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject endpoint_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Endpoint",
    .tp_basicsize = sizeof(Endpoint),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_methods = methods,
    .tp_new = PyType_GenericNew,
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_endpoint", .m_size = -1};

PyMODINIT_FUNC PyInit__endpoint(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &endpoint_type) ||
                   PyModule_AddIntMacro(module, CLOSED) ||
                   PyModule_AddIntMacro(module, VIEW_OPEN) ||
                   PyModule_AddIntMacro(module, BUFFER_TOO_SMALL)))
        Py_CLEAR(module);
    return module;
}
