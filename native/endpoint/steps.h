/* The steps that a call can take on the lane.
 *
 * None of them waits. Each runs through `attempt`, or else under the endpoint's lock, and one that
 * gives LB_AGAIN can be repeated. */
#ifndef LB_ENDPOINT_STEPS_H
#define LB_ENDPOINT_STEPS_H

#include "endpoint/state.h"

step try_reserve, try_publish, try_poll, try_peek, try_release, try_flush, try_check, try_look;

/* Announces sleep. LB_AGAIN means: sleep on what it has added to the list. */
int arm(Endpoint *self, int want, struct watchlist *list);
int verdict(Endpoint *self, int result);

#endif
