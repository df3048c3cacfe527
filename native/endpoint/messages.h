/* The calls that copy bytes. */
#ifndef LB_ENDPOINT_MESSAGES_H
#define LB_ENDPOINT_MESSAGES_H

#include "endpoint/arguments.h"

METHOD(endpoint_send);
METHOD(endpoint_recv);
METHOD(endpoint_recv_into);
/* These wait until all that was sent has left, and until there is room to send. */
METHOD(endpoint_flush);
METHOD(endpoint_await_room);
/* Drops the next message, of which a receive that prepares has made a copy. */
METHOD(endpoint_skip);

#endif
