/* Reading a call's arguments, and raising its failure.
 *
 * Arguments are read before a call takes its turn, so a wrong one changes nothing. */
#ifndef LB_ENDPOINT_ARGUMENTS_H
#define LB_ENDPOINT_ARGUMENTS_H

#include "endpoint/state.h"

#define METHOD(name)                                                                               \
    PyObject *name(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names)

/* A timeout of 0, with which a call that would wait returns NotImplemented: raising costs more. */
extern PyObject *at_once;

bool read_timeout(PyObject *given, double *timeout_s);
bool set_timeout(Endpoint *self, PyObject *given, struct call *call);
bool parse(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
           Py_ssize_t required, struct call *call);
PyObject *fail(Endpoint *self, int result, const struct call *call);
int get_bytes(PyObject *given, Py_buffer *buffer, int flags);

#endif
