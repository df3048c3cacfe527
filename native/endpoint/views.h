/* The `with` blocks of reserve, receive, receive_array and receive_arrays. Python lets no signal
 * come between a block and methods that are written in C, so a turn that is taken is given back.
 *
 * A program can keep something that it made from a view. So the library lends blocks, which stay as
 * they are for as long as anything refers to them. Only the benchmark is lent the lane's slots. */
#ifndef LB_ENDPOINT_VIEWS_H
#define LB_ENDPOINT_VIEWS_H

#include "endpoint/arguments.h"

extern PyTypeObject loan_type;
PyObject *endpoint_reserve(Endpoint *self, PyObject *args, PyObject *names);
METHOD(endpoint_receive);
METHOD(endpoint_receive_array);
METHOD(endpoint_receive_arrays);

#endif
