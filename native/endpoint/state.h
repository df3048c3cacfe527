/* One end of a channel, and who may use its lane.
 *
 * The GIL guards the fields of an Endpoint. `lock` guards the lane wherever the GIL cannot: while
 * some thread uses the lane without it, and inside a Link. Of the processes of a fork, only the
 * first to use a channel may move its lane, and `lane` is null in the others and after a close. */
#ifndef LB_ENDPOINT_STATE_H
#define LB_ENDPOINT_STATE_H

#include "endpoint/forks.h"
#include "endpoint/link.h"

typedef struct {
    Waitable waitable;
    struct lane *lane;      /* null unless this process can use it */
    unsigned long owner[2]; /* the thread that has each direction's turn, or 0 */
    uint64_t forks, births; /* their values when the channel was last known to be ours */
    int without_gil;        /* threads that are using the lane without the GIL */
    int watchers;           /* threads that are asleep in `wait` for its messages */
    int socket;             /* of a socket lane, or -1 */
    char unflushed, told;   /* `told`: a call has said that the peer is lost */
    uint64_t quiet_activity, watched_births;
    struct link link;
    int refusal; /* why `lane` is null */
    double timeout_s;
    void (*take_in)(struct lane *, int how);
    PyObject *memory[2]; /* views of all the slots of a native lane; the first is read-only */
    /* If it can cross a fork: how often it has been claimed, in a page that forks share. */
    _Atomic uint64_t *claims;
    uint64_t claims_seen;
    pthread_mutex_t lock;
} Endpoint;

struct call;
typedef int step(Endpoint *, struct lane *, struct call *);

struct call {
    int direction;
    bool at_once; /* gives LB_AGAIN where it would wait */
    bool holding; /* signal handlers */
    double timeout_s;
    uint64_t deadline_ns; /* 0 until the call first has to wait */
    char *data;
    size_t size, done;
    step *attempt;
};

int claim(Endpoint *self);
int attempt(Endpoint *self, step *what, struct call *call);
int detach(Endpoint *self);

/* LB_OK if this process can use the lane. Ask again after anything that may have run Python. */
LB_INLINE int standing(Endpoint *self) {
    bool forked = self->forks != atomic_load_explicit(&forks, memory_order_relaxed);
    return likely(self->lane && !forked) ? LB_OK : claim(self);
}

LB_INLINE uint64_t deadline_of(struct call *call) {
    if (!call->deadline_ns)
        call->deadline_ns = clock_ns() + (uint64_t)(Py_MIN(call->timeout_s, 4e9) * 1e9);
    return call->deadline_ns;
}

#endif
