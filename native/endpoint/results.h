/* What a step of a call can come to, and Python's exceptions as values.
 *
 * A function that gives RAISED has set a Python exception. One that gives any other result has not,
 * and `fail` in arguments.h turns that result into one. */
#ifndef LB_ENDPOINT_RESULTS_H
#define LB_ENDPOINT_RESULTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core/base.h"

enum { RECEIVING, SENDING };

/* Results beside those of enum lb_result and of the carrier. */
enum {
    RAISED = -100, /* a Python exception is set */
    CLOSED = -101,
    TAKEN = -102,    /* another process has used the channel since a fork */
    STRANDED = -103, /* this is a child, and the transport cannot cross a fork */
    SHARED = -104,   /* no process has used the channel since this one forked */
    VIEW_OPEN = -105,
    BUFFER_TOO_SMALL = -106,
    HOLDS_OBJECTS = -107,
    NO_ARRAY = -108,
    BAD_ARRAY = -109,
    RECEIVES_ONLY = -110,
    TOO_LONG = -111, /* for a call that is made at once, which then returns Ellipsis */
};

extern PyObject *lanebench_error;

/* Takes the exception that is set, if there is one, and clears it. */
PyObject *take_error(void);
/* Sets an exception that take_error gave, and takes over the reference. */
void raise_error(PyObject *error);
/* Clears one of lanebench's own exceptions, because a failure to send must not hide the messages
 * that are still to be received. */
int forgive(int result);

#endif
