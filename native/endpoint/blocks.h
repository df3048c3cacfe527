/* The `with` blocks of reserve, receive and receive_array. Python lets no signal come between a
 * block and methods that are written in C, so a turn that is taken is always given back. */
#ifndef LB_ENDPOINT_BLOCKS_H
#define LB_ENDPOINT_BLOCKS_H

#include "endpoint/arguments.h"

extern PyTypeObject block_type;
PyObject *endpoint_reserve(Endpoint *self, PyObject *args, PyObject *names);
METHOD(endpoint_receive);
METHOD(endpoint_receive_array);

#endif
