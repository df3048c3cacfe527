/* The steps that a call can take on the channel's carrier, and so on its lane.
 *
 * None of them waits. Each runs through `attempt`, or else under the endpoint's lock, and one that
 * gives LB_AGAIN can be repeated. */
#ifndef LB_ENDPOINT_STEPS_H
#define LB_ENDPOINT_STEPS_H

#include "endpoint/state.h"

/* A sender either reserves a slot, or finds room for a block. It publishes `call->block` if that is
 * set, and otherwise the slot. */
step try_reserve, try_room, try_publish;
/* try_poll gives a whole message, and try_peek one that may still be arriving. try_shelve frees the
 * message's slot and keeps it as `call->block`, which is a copy; try_release is done with it. */
step try_poll, try_peek, try_shelve, try_release;
step try_flush, try_check;
/* Flushes, and says whether a message is there if the call's direction is RECEIVING. */
step try_look;

/* Announces sleep. LB_AGAIN means that the caller may sleep on what has been added to the list. */
int arm(Endpoint *self, int want, struct watchlist *list);
/* Turns the result of a look into 1 if a call would not wait, 0 if it would, and -1 for an
 * exception. A failure counts as 1, since the next call on the channel will meet it at once. */
int verdict(Endpoint *self, int result);
/* For an event loop: consumes wake-ups if it was `woken`, looks, and arms. Returns a verdict. */
int look_and_arm(Endpoint *self, struct call *call, int want, bool woken, struct watchlist *list);

#endif
