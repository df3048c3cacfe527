#include "endpoint/arguments.h"

PyObject *at_once, *prepare;

PyObject *fail(Endpoint *self, int result, const struct call *call) {
    if (result == LB_AGAIN)
        Py_RETURN_NOTIMPLEMENTED;
    if (result == TOO_LONG)
        return Py_NewRef(Py_Ellipsis);
    if (result != RAISED)
        Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_fail", "iOnd", result,
                                       call->direction == SENDING ? Py_True : Py_False,
                                       (Py_ssize_t)call->size, call->timeout_s));
    self->told |= result == LB_CORRUPT || PyErr_ExceptionMatches(PyExc_ConnectionError);
    return NULL;
}

bool read_timeout(PyObject *given, double *timeout_s) {
    if ((*timeout_s = PyFloat_AsDouble(given)) >= 0)
        return true;
    PyObject *kind = PyErr_ExceptionMatches(PyExc_TypeError) ? PyExc_TypeError : PyExc_ValueError;
    PyErr_Clear();
    return PyErr_Format(kind, "a timeout is a number of seconds, 0 or more, and not %.40R", given);
}

bool set_timeout(Endpoint *self, PyObject *given, struct call *call) {
    call->at_once = given == at_once;
    call->timeout_s = self->timeout_s;
    call->prepares = given == prepare;
    return given == Py_None || call->prepares || read_timeout(given, &call->timeout_s);
}

bool parse_fully(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
                 Py_ssize_t required, struct call *call) {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    for (Py_ssize_t i = 0; i < named; i++)
        if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, i), "timeout"))
            return PyErr_Format(PyExc_TypeError, "got an unexpected keyword argument %R",
                                PyTuple_GET_ITEM(names, i));
    if (count < required || count + named > required + 1)
        return PyErr_Format(PyExc_TypeError, "takes %zd positional argument(s), and a timeout",
                            required);
    return set_timeout(self, count + named == required ? Py_None : args[required], call);
}

/* In a buffer's format, the names of fields stand between colons. */
static bool format_has_objects(const char *format) {
    for (bool in_name = false; format && *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

static bool dtype_has_objects(PyObject *array) {
    PyObject *dtype = PyObject_GetAttrString(array, "dtype");
    PyObject *answer = dtype ? PyObject_GetAttrString(dtype, "hasobject") : NULL;
    Py_XDECREF(dtype);
    Py_XDECREF(answer);
    PyErr_Clear();
    return answer == Py_True;
}

int get_bytes(PyObject *given, Py_buffer *buffer, int flags) {
    bool objects;
    if (likely(!PyObject_GetBuffer(given, buffer, flags | PyBUF_ND | PyBUF_FORMAT))) {
        if (likely(!(objects = format_has_objects(buffer->format))))
            return LB_OK;
        PyBuffer_Release(buffer);
    } else {
        PyErr_Clear(); /* numpy has no format for some dtypes, such as dates */
        objects = dtype_has_objects(given);
    }
    return objects ? HOLDS_OBJECTS : PyObject_GetBuffer(given, buffer, flags) ? RAISED : LB_OK;
}
