#include "endpoint/turns.h"

#include "endpoint/signals.h"

#define LONG_COPY_BYTES 65536

/* Between two slices of a wait: LB_AGAIN to go on. */
static int take_stock(Endpoint *self, struct call *call) {
    int result = answer_signals() ? RAISED : standing(self);
    return result ? result : clock_ns() >= deadline_of(call) ? LB_TIMEOUT : LB_AGAIN;
}

static int await_lane(Endpoint *self, struct call *call) {
    struct lane *lane = self->lane;
    int result = LB_AGAIN, want = call->direction == SENDING ? WANT_SLOT : WANT_MESSAGE;
    struct waiter waiter = {.lanes = &lane, .wants = &want, .count = 1, .lock = &self->lock};
    do {
        waiter.until_ns = min_u64(deadline_of(call), clock_ns() + SLICE_NS);
        self->without_gil++;
        Py_BEGIN_ALLOW_THREADS
        for (int idled = LB_AGAIN; result == LB_AGAIN && idled == LB_AGAIN;) {
            idled = waiter_idle(&waiter);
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

/* Repeats the call's attempt until it gives anything but LB_AGAIN. */
static int finish(Endpoint *self, struct call *call) {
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

/* Takes a direction, in turn with other threads, and gets its slot or message. */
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
    self->owner[call->direction] = 0;
    resume_signals_after(call);
}

/* A long copy lets other threads run, and keeps the lane from closing meanwhile. */
static PyThreadState *begin_copy(Endpoint *self, size_t size) {
    if (size < LONG_COPY_BYTES)
        return NULL;
    self->without_gil++;
    return PyEval_SaveThread();
}

static void finish_copy(Endpoint *self, PyThreadState *saved) {
    if (saved) {
        PyEval_RestoreThread(saved);
        self->without_gil--;
    }
}

int send_parts(Endpoint *self, struct call *call, const Py_buffer *parts, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (__builtin_add_overflow(call->size, parts[i].len, &call->size))
            return LB_TOO_BIG;
    int result = begin(self, try_reserve, call);
    if (result)
        return result;
    struct lane *lane = self->lane;
    char *to = call->data;
    PyThreadState *saved = begin_copy(self, call->size);
    for (Py_ssize_t i = 0; i < count; to += parts[i++].len)
        if (parts[i].len)
            lane_copy_in(lane, to, parts[i].buf, (size_t)parts[i].len);
    finish_copy(self, saved);
    return end_send(self, call);
}

/* Once published, a message belongs to the channel: a flush that times out is no failure. */
int end_send(Endpoint *self, struct call *call) {
    int result = attempt(self, try_publish, call);
    call->attempt = try_flush;
    if (result == LB_AGAIN)
        result = finish(self, call);
    give_turn(self, call);
    return result == LB_AGAIN || result == LB_TIMEOUT ? LB_OK : result;
}

/* Copies the message on from `call->done`, each byte to its offset from `to`, at least `until`. */
int copy_out(Endpoint *self, struct call *call, char *to, size_t until) {
    size_t size = call->size;
    int result;
    while (!(result = standing(self)) && call->done < until) {
        struct lane *lane = self->lane;
        PyThreadState *saved = begin_copy(self, until - call->done);
        if (!lane->copies_out) {
            copy_bytes(to + call->done, call->data + call->done, until - call->done);
            call->done = until;
        }
        while (call->done < until && !result)
            result = lane_copy_part(lane, to, call->data, size, &call->done);
        finish_copy(self, saved);
        if (result && (result = finish(self, call)))
            break;
        if (call->size != size)
            return LB_CORRUPT;
    }
    return result;
}

/* Ends a receive that copied. A signal that came meanwhile would make the caller drop the copy, so
 * it is answered while the message can still stay. */
int end_copy(Endpoint *self, struct call *call, int result) {
    if (!result && answer_signals())
        result = RAISED;
    if (result)
        give_turn(self, call);
    else
        end_receive(self, call);
    return result;
}

/* The caller has its message by now, so a failure is left for the next call to report. */
void end_receive(Endpoint *self, struct call *call) {
    if (forgive(attempt(self, try_release, call)) == RAISED && !link_keep_error(&self->link))
        PyErr_WriteUnraisable((PyObject *)self);
    give_turn(self, call);
}
