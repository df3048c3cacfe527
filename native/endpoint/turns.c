#include "endpoint/turns.h"

#include "endpoint/signals.h"

/* Runs between two slices of a wait. LB_AGAIN means that the wait goes on. */
static int take_stock(Endpoint *self, struct call *call) {
    int result = answer_signals() ? RAISED : standing(self);
    return result ? result : clock_ns() >= deadline_of(call) ? LB_TIMEOUT : LB_AGAIN;
}

static int await_lane(Endpoint *self, struct call *call) {
    struct lane *lane = self->lane;
    int result = LB_AGAIN, want, goal = call->direction == SENDING ? WANT_SLOT : WANT_MESSAGE;
    struct waiter waiter = {.lanes = &lane, .wants = &want, .count = 1, .lock = &self->lock};
    do {
        waiter.until_ns = min_u64(deadline_of(call), clock_ns() + SLICE_NS);
        self->without_gil++;
        Py_BEGIN_ALLOW_THREADS
        for (int idled = LB_AGAIN; result == LB_AGAIN && idled == LB_AGAIN;) {
            if (likely(want = carrier_wants(&self->carrier, goal))) {
                idled = waiter_idle(&waiter);
            } else {
                waiter_reset(&waiter);
                idled = clock_ns() < waiter.until_ns ? LB_AGAIN : LB_TIMEOUT;
            }
            pthread_mutex_lock(&self->lock);
            result = call->attempt(self, lane, call);
            pthread_mutex_unlock(&self->lock);
        }
        Py_END_ALLOW_THREADS
        self->without_gil--;
    } while (result == LB_AGAIN && (result = take_stock(self, call)) == LB_AGAIN);
    return result;
}

/* What await_lane does for other lanes, with the GIL held whenever the Link is used. */
static int await_link(Endpoint *self, struct call *call) {
    struct watchlist list = {0};
    int result = LB_AGAIN, mode = self->link.lane.wait;
    int want = call->direction == SENDING ? WANT_SLOT : WANT_MESSAGE;
    uint64_t start_ns = clock_ns(), checked_ns = start_ns;
    while (result == LB_AGAIN) {
        if (answer_signals() || forgive(attempt(self, try_flush, call)) == RAISED) {
            result = RAISED;
            break;
        }
        uint64_t now_ns = clock_ns();
        bool expired = now_ns >= deadline_of(call);
        bool woken = expired || now_ns - checked_ns > SLICE_NS;
        list.count = 0;
        if (expired || spins(mode, now_ns - start_ns)) {
            breathe(now_ns - start_ns);
        } else if (call->attempt == try_flush && !self->unflushed) {
            result = LB_OK;
        } else if ((result = arm(self, want, &list)) == LB_AGAIN) {
            sleep_on(&list, call->deadline_ns - now_ns);
            woken = true;
        }
        if (woken && result != RAISED) {
            result = attempt(self, try_check, call);
            checked_ns = clock_ns();
        }
        if (result != RAISED && (result = attempt(self, call->attempt, call)) == LB_AGAIN && expired)
            result = LB_TIMEOUT;
    }
    unwatch(&list);
    return result;
}

int finish(Endpoint *self, struct call *call) {
    int result = attempt(self, call->attempt, call);
    if (result == LB_AGAIN && !call->at_once && self->lane)
        result = self->link.object ? await_link(self, call) : await_lane(self, call);
    return self->lane || result == RAISED ? result : standing(self);
}

int hold_signals_for(Endpoint *self, struct call *call) {
    int held = self->link.object ? hold_signals() : 0;
    call->holding = held > 0;
    return held < 0 ? RAISED : LB_OK;
}

void resume_signals_after(struct call *call) {
    if (unlikely(call->holding))
        resume_signals();
    call->holding = false;
}

int answer_signals_after(struct call *call) {
    bool held = call->holding;
    call->holding = false;
    return (unlikely(held) && resume_signals_now()) || PyErr_CheckSignals() ? RAISED : LB_OK;
}

int begin(Endpoint *self, step *what, struct call *call) {
    unsigned long *owner = &self->owner[call->direction], me = PyThread_get_thread_ident();
    int result = standing(self);
    if (unlikely(result))
        return result;
    for (useconds_t pause_us = 50; unlikely(*owner); pause_us += pause_us / 8) {
        if (*owner == me)
            return VIEW_OPEN;
        if ((result = take_stock(self, call)) != LB_AGAIN)
            return result;
        doze(pause_us = Py_MIN(pause_us, 5000));
    }
    if ((result = standing(self)))
        return result;
    *owner = me;
    if (call->direction == SENDING)
        probe_mark(self->lane->probe, STAGE_SYNC);
    call->attempt = what;
    if ((result = hold_signals_for(self, call)) || (result = finish(self, call)))
        give_turn(self, call);
    return result;
}

void give_turn(Endpoint *self, struct call *call) {
    standing(self); /* a fork in the meantime must find the turn still taken */
    if (self->link.object)
        PyBuffer_Release(&self->link.lent[call->direction]);
    if (call->direction == RECEIVING)
        self->carrier.in_slot = false;
    self->owner[call->direction] = 0;
    if (unlikely(self->beacon))
        beacon_update(self, false);
    resume_signals_after(call);
}
