/* Descriptors to sleep on, and the ways to pass time while the GIL is held between two looks.
 *
 * No sleep lasts longer than a slice, so that every wait notices signals and a close. */
#ifndef LB_ENDPOINT_WATCHLIST_H
#define LB_ENDPOINT_WATCHLIST_H

#include "endpoint/results.h"

#include "core/wait.h"

#define SLICE_NS 50000000u

/* What `wait` remembers of a channel or a listener. */
typedef struct {
    PyObject_HEAD
    uint64_t checked_ns;
    uint32_t news; /* its count of news, when it was last found to have nothing */
    bool quiet;    /* it has nothing until that count rises */
    bool is_endpoint;
    uint64_t led; /* when it last came first among several that were ready */
} Waitable;

/* Descriptors to sleep on, each with the item that it belongs to. */
struct watchlist {
    struct pollfd *fds;
    Waitable **items;
    size_t count, room;
};

extern PyTypeObject waitable_type;

bool watch(struct watchlist *list, Waitable *item, int fd, short events);
void unwatch(struct watchlist *list);
/* Sleeps for a slice at most. Returns true if no descriptor became ready. */
bool sleep_on(struct watchlist *list, uint64_t limit_ns);
/* These two let other threads have the GIL: for an instant during a spin, and for a given time. */
void breathe(uint64_t waited_ns);
void doze(useconds_t time_us);
/* Whether a wait in this mode, having lasted this long, should still spin. */
bool spins(int mode, uint64_t waited_ns);

#endif
