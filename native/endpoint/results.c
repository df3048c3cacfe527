#include "endpoint/results.h"

PyObject *lanebench_error;

PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

void raise_error(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

int forgive(int result) {
    if (result != RAISED || !PyErr_ExceptionMatches(lanebench_error))
        return result;
    PyErr_Clear();
    return LB_OK;
}
