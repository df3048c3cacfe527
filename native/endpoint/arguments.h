/* Reading a call's arguments, and raising its failure.
 *
 * Arguments are read before a call takes its turn, so a wrong one changes nothing. */
#ifndef LB_ENDPOINT_ARGUMENTS_H
#define LB_ENDPOINT_ARGUMENTS_H

#include "endpoint/state.h"

#define METHOD(name)                                                                               \
    PyObject *name(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names)

/* Two timeouts that asyncio passes, which are known by their identity.
 *
 * With `at_once`, a call that would wait returns NotImplemented, which is cheaper than to raise, and
 * one that would make a long copy returns Ellipsis. A thread can then make that copy by calling
 * with `prepare`: a send returns a Memory to be sent later, and a receive leaves its message. */
extern PyObject *at_once, *prepare;

/* These return false, with an exception, if an argument is wrong. `parse` reads `required`
 * positional arguments, and then a timeout by position or by name. */
bool read_timeout(PyObject *given, double *timeout_s);
bool set_timeout(Endpoint *self, PyObject *given, struct call *call);
bool parse_fully(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
                 Py_ssize_t required, struct call *call);

LB_INLINE bool parse(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
                     Py_ssize_t required, struct call *call) {
    call->timeout_s = self->timeout_s;
    return (!names && count == required) || parse_fully(self, args, count, names, required, call);
}

/* Gets a contiguous buffer. One of Python objects is refused, since it holds only their addresses. */
int get_bytes(PyObject *given, Py_buffer *buffer, int flags);

/* What a call returns, or raises, when it has come to a result other than LB_OK. */
PyObject *fail(Endpoint *self, int result, const struct call *call);

LB_INLINE PyObject *outcome_of_send(Endpoint *self, int result, const struct call *call) {
    return result ? fail(self, result, call) : call->prepared ? call->prepared : Py_NewRef(Py_None);
}

#endif
