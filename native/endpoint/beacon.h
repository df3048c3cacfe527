/* The descriptor that Channel.fileno() gives to an event loop that lanebench does not know.
 *
 * It is an epoll that holds whatever the lane would sleep on, and an eventfd that is set while a
 * message is known to be there. Each call on the channel ends by bringing both up to date, so the
 * descriptor is readable whenever a receive would not have to wait. */
#ifndef LB_ENDPOINT_BEACON_H
#define LB_ENDPOINT_BEACON_H

#include "endpoint/steps.h"

struct beacon {
    int epoll, light;
    bool is_lit;
    struct watchlist watched;
};

/* Returns false, with an exception, if it cannot. */
bool beacon_open(Endpoint *self);
/* Looks at the lane. `has_turn` says that the caller has the turn to receive and is done with its
 * message. It keeps any exception that is set, and raises none. */
void beacon_update(Endpoint *self, bool has_turn);
void beacon_light(struct beacon *beacon, bool lit);
void beacon_close(Endpoint *self);

#endif
