#include "endpoint/signals.h"

#include <signal.h>

/* A signal that has been held for this long is let through by its repeat. */
#define PATIENCE_NS 1000000000u

static const int numbers[] = {SIGINT, SIGTERM, SIGALRM, SIGHUP, SIGUSR1, SIGUSR2};
enum { COUNT = sizeof numbers / sizeof *numbers };

static PyObject *get_handler, *set_handler, *stand_in, *handlers[COUNT];
static uint64_t noted_ns[COUNT];
static int depth;
static unsigned long holder;

static PyObject *take_note(PyObject *module, PyObject *args) {
    (void)module;
    long number = PyLong_AsLong(PyTuple_GetItem(args, 0));
    for (int i = 0; i < COUNT; i++) {
        if (numbers[i] != number || !handlers[i])
            continue;
        if (!noted_ns[i])
            noted_ns[i] = clock_ns();
        if (!depth || clock_ns() - noted_ns[i] > PATIENCE_NS) {
            noted_ns[i] = 0;
            return PyObject_Call(handlers[i], args, NULL);
        }
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool swap(int i, PyObject *handler) {
    PyObject *before = PyObject_CallFunction(set_handler, "iO", numbers[i], handler);
    Py_XDECREF(before);
    return before;
}

static bool stand_in_for_handlers(void) {
    for (int i = 0; i < COUNT; i++) {
        PyObject *handler = PyObject_CallFunction(get_handler, "i", numbers[i]);
        if (!handler)
            return false;
        if (handler == stand_in || !PyCallable_Check(handler)) {
            Py_DECREF(handler);
            continue;
        }
        Py_XSETREF(handlers[i], handler);
        if (!swap(i, stand_in))
            return false;
    }
    return true;
}

/* Puts the handlers back, and runs those that are owed. Returns the last exception from one. */
static PyObject *restore_handlers(void) {
    PyObject *error = NULL;
    for (int i = 0; i < COUNT; i++)
        /* Setting a handler first runs those of other signals. */
        for (int tries = 0; handlers[i] && tries < 8 && !swap(i, handlers[i]); tries++)
            Py_XSETREF(error, take_error());
    for (int i = 0; i < COUNT; i++) {
        PyObject *handler = handlers[i], *frame = (PyObject *)PyEval_GetFrame();
        handlers[i] = NULL;
        if (handler && noted_ns[i]) {
            noted_ns[i] = 0;
            Py_XDECREF(PyObject_CallFunction(handler, "iO", numbers[i], frame ? frame : Py_None));
            if (PyErr_Occurred())
                Py_XSETREF(error, take_error());
        }
        Py_XDECREF(handler);
    }
    return error;
}

/* Python has no call for this, but refuses to set a handler elsewhere before it tries to. */
static int in_main_thread(void) {
    static __thread uint64_t known_since;
    static __thread bool is_main;
    if (known_since != births) {
        Py_XDECREF(PyObject_CallFunction(set_handler, "iO", SIGKILL, stand_in));
        is_main = PyErr_ExceptionMatches(PyExc_OSError);
        if (!is_main && !PyErr_ExceptionMatches(PyExc_ValueError))
            return -1;
        PyErr_Clear();
        known_since = births;
    }
    return is_main;
}

int hold_signals(void) {
    int is_main = in_main_thread();
    if (is_main <= 0)
        return is_main;
    holder = PyThread_get_thread_ident();
    if (depth++ || stand_in_for_handlers())
        return 1;
    resume_signals();
    return -1;
}

static int raise_now(void *error) {
    raise_error(error);
    return -1;
}

/* The call has its own outcome by now, so what a handler raises follows it, as it would have. */
void resume_signals(void) {
    if (--depth)
        return;
    PyObject *outcome = take_error(), *error = restore_handlers();
    if (error && Py_AddPendingCall(raise_now, error))
        Py_DECREF(error);
    if (outcome)
        raise_error(outcome);
}

/* PyErr_CheckSignals, for a place where even held signals can be answered. */
int answer_signals(void) {
    if (PyErr_CheckSignals())
        return -1;
    if (likely(!depth) || holder != PyThread_get_thread_ident())
        return 0;
    uint64_t noted = 0;
    for (int i = 0; i < COUNT; i++)
        noted |= noted_ns[i];
    if (!noted)
        return 0;
    int held = depth;
    depth = 0;
    PyObject *error = restore_handlers();
    depth = held;
    if (error)
        raise_error(error);
    return error || !stand_in_for_handlers() ? -1 : 0;
}

/* A child of another thread has no holder. Its stand-in then passes signals on. */
static void forget_holder(void) {
    if (holder != PyThread_get_thread_ident())
        depth = 0;
    memset(noted_ns, 0, sizeof noted_ns);
}

bool signals_init(void) {
    static PyMethodDef definition = {"take_note", take_note, METH_VARARGS, NULL};
    /* The functions of `signal` wrap these in Python code, which could be interrupted too. */
    PyObject *module = PyImport_ImportModule("_signal");
    bool found = module && (get_handler = PyObject_GetAttrString(module, "getsignal")) &&
                 (set_handler = PyObject_GetAttrString(module, "signal"));
    Py_XDECREF(module);
    pthread_atfork(NULL, NULL, forget_holder);
    return found && (stand_in = PyCFunction_New(&definition, NULL));
}
