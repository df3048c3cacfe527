/* Waiting on many channels and listeners. Each is looked at with the GIL held, which is let go
 * between rounds: so an idle channel costs no lock, and can close at any time.
 *
 * To look at a socket takes a system call. So one epoll holds those of the whole process, and its
 * events are counted as news: a socket that had nothing, and has had no news since, is passed by. */
#ifndef LB_ENDPOINT_WAIT_H
#define LB_ENDPOINT_WAIT_H

#include "endpoint/state.h"

/* For asyncio: returns the descriptors to sleep on, or None if there is no need to sleep. */
PyObject *endpoint_arm(Endpoint *self, PyObject *args);
PyObject *wait_on(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
