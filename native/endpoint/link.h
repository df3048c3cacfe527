/* A Link of transports/interface/link.py, as a lane.
 *
 * Unlike those of other lanes, its operations need the GIL, and give RAISED where the Link raises.
 * Python can switch threads inside any of them, so the caller also holds the endpoint's lock. */
#ifndef LB_ENDPOINT_LINK_H
#define LB_ENDPOINT_LINK_H

#include "endpoint/watchlist.h"

struct link {
    struct lane lane;
    PyObject *object;  /* null for a native lane */
    PyObject *error;   /* met by `wait`, and kept for the next call to raise */
    Py_buffer lent[2]; /* each direction's slot, during a turn */
};

bool link_init(struct link *link, PyObject *object, size_t max_size);
/* Takes the place of the lane's `arm`. LB_AGAIN means: sleep on what it has added for `item`. */
int link_arm(struct link *link, int want, Waitable *item, struct watchlist *list);
/* Keeps the exception that is set for the next call to raise. Returns false, and leaves it set, for
 * one such as KeyboardInterrupt, which is not the Link's own. */
bool link_keep_error(struct link *link);

#endif
