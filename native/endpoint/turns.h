/* The course of every call: it takes its direction's turn, waits, and gives the turn back.
 *
 * One thread at a time has each direction's turn. After `begin` has succeeded, the caller must end
 * the turn exactly once: by give_turn, or by a function of sending.h or receiving.h that says so.
 * Waits run in slices, between which signals are handled and a close is noticed. */
#ifndef LB_ENDPOINT_TURNS_H
#define LB_ENDPOINT_TURNS_H

#include "endpoint/beacon.h"
#include "pool/host_memory.h"

/* Takes the turn, after any other thread that has it, and repeats `what` until it succeeds. */
int begin(Endpoint *self, step *what, struct call *call);
/* Repeats the call's attempt until it gives anything but LB_AGAIN, or the time runs out. */
int finish(Endpoint *self, struct call *call);
void give_turn(Endpoint *self, struct call *call);

/* Signal handlers are held back while a call is inside a Link, which is Python code. */
int hold_signals_for(Endpoint *self, struct call *call);
void resume_signals_after(struct call *call);
/* Runs the handlers of all signals that have come so far. Gives RAISED if one of them raises. */
int answer_signals_after(struct call *call);

/* Around a copy. A long one lets other threads run, and keeps the lane from closing meanwhile. */
LB_INLINE PyThreadState *begin_copy(Endpoint *self, size_t size) {
    enum { LONG_COPY_BYTES = 65536 };
    if (likely(size < LONG_COPY_BYTES))
        return NULL;
    self->without_gil++;
    return PyEval_SaveThread();
}

LB_INLINE void finish_copy(Endpoint *self, PyThreadState *saved) {
    if (unlikely(saved)) {
        PyEval_RestoreThread(saved);
        self->without_gil--;
    }
}

/* Whether the copy would hold up an event loop, so that the call should be made from a thread. */
LB_INLINE bool is_too_long(const struct call *call, size_t size) {
    return unlikely(size > LOOP_COPY_BYTES) && call->at_once;
}

/* Whether the call may now copy its message into new memory. Gives LB_OK, or why it may not. */
LB_INLINE int admit_copy(const struct call *call) {
    if (likely(call->size <= LOOP_COPY_BYTES))
        return LB_OK;
    return call->at_once ? TOO_LONG : host_has(call->size) ? LB_OK : CARRIER_NO_MEMORY;
}

#endif
