/* The calls that copy bytes. A receive that fails leaves its message in the channel. */
#ifndef LB_ENDPOINT_MESSAGES_H
#define LB_ENDPOINT_MESSAGES_H

#include "endpoint/arguments.h"

METHOD(endpoint_send);
METHOD(endpoint_recv);
METHOD(endpoint_recv_into);
METHOD(endpoint_flush);

#endif
