/* Arrays. What is rare or slow is left to transports/interface/arrays.py.
 *
 *   message = struct head | shape, 64 bits an axis | the dtype as text | zeros to 64 bytes | items
 *
 * The peer can write to a message while it is read, so each part is copied and then checked. */
#ifndef LB_ENDPOINT_ARRAYS_H
#define LB_ENDPOINT_ARRAYS_H

#include "endpoint/arguments.h"

METHOD(endpoint_send_array);
METHOD(endpoint_recv_array);
METHOD(endpoint_recv_as);
/* These make a read-only array, or a dict of them, over `view`, which is the whole message. */
int array_in(Endpoint *self, struct call *call, PyObject *view, PyObject **array);
int arrays_in(Endpoint *self, struct call *call, PyObject *view, PyObject **arrays);

#endif
