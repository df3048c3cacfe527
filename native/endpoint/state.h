/* One end of a channel, and who may use its lane.
 *
 * The GIL guards the fields of an Endpoint. `lock` guards the lane wherever the GIL cannot: while
 * some thread uses the lane without it, and inside a Link. Of the processes of a fork, only the
 * first to use a channel may move its lane, and `lane` is null in the others and after a close. */
#ifndef LB_ENDPOINT_STATE_H
#define LB_ENDPOINT_STATE_H

#include "endpoint/forks.h"
#include "endpoint/link.h"
#include "endpoint/memory.h"
#include "pool/carrier.h"

/* The longest copy that a call makes on an event loop. */
#define LOOP_COPY_BYTES (4 << 20)

typedef struct {
    Waitable waitable;
    struct lane *lane;      /* null unless this process can use it */
    unsigned long owner[2]; /* the thread that has each direction's turn, or 0 */
    uint64_t forks, births; /* their values when the channel was last known to be ours */
    int without_gil;        /* threads that are using the lane without the GIL */
    int watchers;           /* threads that are asleep in `wait` for its messages */
    int socket;             /* of a socket lane, or -1 */
    char unflushed, told;   /* `told`: a call has said that the peer is lost */
    bool receives_only;
    struct carrier carrier;
    struct block *viewed;  /* the received message whose `with` block is open, if it is a block */
    struct beacon *beacon; /* null until the program asks for a descriptor */
    int locked_steps;      /* steps that are under way in `attempt` with the lock held */
    /* For `wait`: the lane's activity when it last had nothing, and `births` when its socket was
     * added to the process's epoll. */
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

/* One call of the library, from its arguments to its result. */
struct call {
    int direction;
    bool at_once;  /* it gives LB_AGAIN where it would wait */
    bool prepares; /* it makes its copy, but neither sends nor takes the message */
    bool holding;  /* it is holding signal handlers back */
    bool has_turn; /* for try_look: the receiving turn is this call's own */
    double timeout_s;
    uint64_t deadline_ns; /* 0 until the call first has to wait */
    char *data;
    size_t size, done; /* of the message, and how much of it has been copied out */
    struct block *block; /* the message, if the call has it in a block */
    PyObject *prepared;  /* what a send that prepares returns */
    step *attempt;       /* the step that the call is waiting to succeed */
};

/* Makes the channel this process's after a fork. Gives LB_OK, or why it cannot be used here. */
int claim(Endpoint *self);
int attempt_with_lock(Endpoint *self, step *what, struct call *call);
/* Ends all use of the lane, which takes at most a slice. Gives LB_OK if the channel was this
 * process's, and otherwise CLOSED, TAKEN, STRANDED or SHARED. */
int detach(Endpoint *self);

/* LB_OK if this process can use the lane. Ask again after anything that may have run Python. */
LB_INLINE int standing(Endpoint *self) {
    bool forked = self->forks != atomic_load_explicit(&forks, memory_order_relaxed);
    return likely(self->lane && !forked) ? LB_OK : claim(self);
}

/* Takes one step on the lane, for a thread that has the GIL. */
LB_INLINE int attempt(Endpoint *self, step *what, struct call *call) {
    int result = standing(self);
    if (unlikely(result))
        return result;
    bool alone = !self->without_gil && !self->link.object;
    return likely(alone) ? what(self, self->lane, call) : attempt_with_lock(self, what, call);
}

LB_INLINE uint64_t deadline_of(struct call *call) {
    if (!call->deadline_ns)
        call->deadline_ns = clock_ns() + (uint64_t)(Py_MIN(call->timeout_s, 4e9) * 1e9);
    return call->deadline_ns;
}

#endif
