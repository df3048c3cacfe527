#include "endpoint/signals.h"

#include <signal.h>

/* A signal that has been held for this long is let through by its repeat. */
#define PATIENCE_NS 1000000000u

static PyObject *get_handler, *set_handler, *stand_in;
/* By the signal's number: the program's handler while it is held back, and when the signal came. */
static PyObject *handlers[NSIG];
static uint64_t noted_ns[NSIG];
/* How many holds are in force, and the thread that made them. */
static int depth;
static unsigned long holder;

static PyObject *take_note(PyObject *module, PyObject *args) {
    (void)module;
    long number = PyLong_AsLong(PyTuple_GetItem(args, 0));
    if (number > 0 && number < NSIG && handlers[number]) {
        if (!noted_ns[number])
            noted_ns[number] = clock_ns();
        if (!depth || clock_ns() - noted_ns[number] > PATIENCE_NS) {
            noted_ns[number] = 0;
            return PyObject_Call(handlers[number], args, NULL);
        }
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Python's call also tells the kernel, which would remove a handler that C code has put over
 * Python's, as faulthandler does, and would undo signal.siginterrupt. */
static bool swap(int number, PyObject *handler) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    PyObject *before = PyObject_CallFunction(set_handler, "iO", number, handler);
    sigaction(number, &action, NULL);
    Py_XDECREF(before);
    return before;
}

static bool stand_in_for_handlers(void) {
    for (int number = 1; number < NSIG; number++) {
        PyObject *argument = PyLong_FromLong(number);
        PyObject *handler = PyObject_CallOneArg(get_handler, argument);
        Py_DECREF(argument);
        if (!handler)
            return false;
        if (handler == stand_in || !PyCallable_Check(handler)) {
            Py_DECREF(handler);
            continue;
        }
        Py_XSETREF(handlers[number], handler);
        if (!swap(number, stand_in))
            return false;
    }
    return true;
}

/* Puts the handlers back, and runs those that are owed. Returns the last exception from one. */
static PyObject *restore_handlers(void) {
    PyObject *error = NULL;
    for (int number = 1; number < NSIG; number++)
        /* Setting a handler first runs those of other signals, and fails if one of them raises. */
        for (int tries = 0; handlers[number] && tries < 8 && !swap(number, handlers[number]); tries++)
            Py_XSETREF(error, take_error());
    for (int number = 1; number < NSIG; number++) {
        PyObject *handler = handlers[number];
        handlers[number] = NULL;
        if (handler && noted_ns[number]) {
            PyObject *frame = (PyObject *)PyEval_GetFrame();
            noted_ns[number] = 0;
            Py_XDECREF(PyObject_CallFunction(handler, "iO", number, frame ? frame : Py_None));
            if (PyErr_Occurred())
                Py_XSETREF(error, take_error());
        }
        Py_XDECREF(handler);
    }
    return error;
}

/* Python has no call for this. But to set a handler for SIGKILL fails with OSError in the main
 * thread, and with ValueError in any other. */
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

void resume_signals(void) {
    if (--depth)
        return;
    PyObject *outcome = take_error(), *error = restore_handlers();
    if (error && outcome) {
        /* Left for later, it would strike inside the code that handles the call's own exception. */
        PyException_SetContext(error, outcome);
        raise_error(error);
    } else if (outcome) {
        raise_error(outcome);
    } else if (error && Py_AddPendingCall(raise_now, error)) {
        Py_DECREF(error);
    }
}

int resume_signals_now(void) {
    PyObject *error = --depth ? NULL : restore_handlers();
    return error ? raise_now(error) : 0;
}

int answer_signals(void) {
    if (PyErr_CheckSignals())
        return -1;
    if (likely(!depth) || holder != PyThread_get_thread_ident())
        return 0;
    uint64_t noted = 0;
    for (int number = 1; number < NSIG; number++)
        noted |= noted_ns[number];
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

/* If a thread other than the holder forks, nobody in the child will end the hold. The stand-in
 * stays there, and passes each signal straight on. */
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
