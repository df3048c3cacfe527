/* Sending a message: the choice between a slot and a block, the copy, and the end of the turn. */
#ifndef LB_ENDPOINT_SENDING_H
#define LB_ENDPOINT_SENDING_H

#include "endpoint/turns.h"

/* Whether the channel can send a message of the call's size at all. */
int admit(Endpoint *self, struct call *call);
/* These two make the whole call, from taking the turn to ending it. A call that prepares sends
 * nothing, and leaves the message in `call->prepared`. */
int send_parts(Endpoint *self, struct call *call, const Py_buffer *parts, Py_ssize_t count);
int send_block(Endpoint *self, struct call *call, struct block *block);
/* Publishes the message, waits for it to leave, and ends the turn. */
int end_send(Endpoint *self, struct call *call);

#endif
