/* Receiving a message, once `begin` has found it: copying it, holding it, and ending the turn.
 *
 * A receive that fails, or that a signal's handler interrupts, leaves its message in the channel. */
#ifndef LB_ENDPOINT_RECEIVING_H
#define LB_ENDPOINT_RECEIVING_H

#include "endpoint/turns.h"

/* Where a call has copied a message to: a header, which may be empty, and the rest. */
struct copy {
    const char *header;
    size_t header_bytes;
    const char *rest;
};

/* Copies the message on from `call->done`, each byte to its offset from `to`, at least as far as
 * `until`. */
int copy_out(Endpoint *self, struct call *call, char *to, size_t until);
/* Gives the message as a block that will not change, and sets `call->block` to it. */
int hold_message(Endpoint *self, struct call *call, Memory **held);
/* Ends the turn of a call that has come to `result`. If that is LB_OK, the call has the message in
 * `call->block`, or else in `copy`. */
int end_copy(Endpoint *self, struct call *call, int result, struct copy copy);
/* Ends the turn of a call whose caller is done with the message. */
void end_receive(Endpoint *self, struct call *call);

#endif
