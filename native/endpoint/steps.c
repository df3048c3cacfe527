#include "endpoint/steps.h"

#include "lanes/sock.h"

/* Lets an end that cannot send read ahead, or two ends that both send would both stall. It must
 * not take a message from under a thread that is asleep for one. Gives LB_AGAIN or RAISED. */
static int take_in(Endpoint *self, struct lane *lane) {
    unsigned long reader = __atomic_load_n(&self->owner[RECEIVING], __ATOMIC_RELAXED);
    bool awaited = __atomic_load_n(&self->watchers, __ATOMIC_RELAXED) ||
                   (reader && reader != PyThread_get_thread_ident());
    if (forgive(carrier_read_ahead(&self->carrier, !awaited)) == RAISED)
        return RAISED;
    bool nothing = awaited || self->carrier.reads_ahead;
    if (self->take_in)
        self->take_in(lane, nothing ? TAKE_NOTHING : reader ? TAKE_BEHIND : TAKE_FREELY);
    return LB_AGAIN;
}

int try_reserve(Endpoint *self, struct lane *lane, struct call *call) {
    int result = carrier_reserve(&self->carrier, call->size, &call->data);
    return unlikely(result == LB_AGAIN) ? take_in(self, lane) : result;
}

int try_room(Endpoint *self, struct lane *lane, struct call *call) {
    (void)call;
    int result = carrier_has_room(&self->carrier);
    return result == LB_AGAIN ? take_in(self, lane) : result;
}

int try_flush(Endpoint *self, struct lane *lane, struct call *call) {
    (void)call;
    int result = unlikely(self->carrier.leaving) ? carrier_push(&self->carrier) : LB_OK;
    if (!result || result == LB_AGAIN) {
        int flushed = lane->ops->flush(lane);
        result = flushed ? flushed : result;
    }
    self->unflushed = result == LB_AGAIN || (result && self->unflushed);
    return unlikely(result == LB_AGAIN) ? take_in(self, lane) : result;
}

int try_publish(Endpoint *self, struct lane *lane, struct call *call) {
    int result = unlikely(call->block) ? carrier_send(&self->carrier, call->block)
                                       : carrier_publish(&self->carrier, call->data, call->size);
    if (!result)
        result = try_flush(self, lane, call);
    probe_mark(lane->probe, STAGE_SYNC);
    return result;
}

/* The peer may not answer until it has all of a long message, so a receive keeps that moving. */
LB_INLINE int find_message(Endpoint *self, struct lane *lane, struct call *call, bool whole) {
    struct carrier *carrier = &self->carrier;
    if (unlikely(carrier->leaving) && forgive(try_flush(self, lane, call)) == RAISED)
        return RAISED;
    int result = carrier_peek(carrier, whole, &call->data, &call->size);
    /* The slots of the fragments so far must go back to the sender. */
    if (unlikely(carrier->arriving) && result == LB_AGAIN &&
        forgive(lane->ops->flush(lane)) == RAISED)
        return RAISED;
    return result;
}

int try_poll(Endpoint *self, struct lane *lane, struct call *call) {
    return find_message(self, lane, call, true);
}

int try_peek(Endpoint *self, struct lane *lane, struct call *call) {
    return find_message(self, lane, call, false);
}

int try_shelve(Endpoint *self, struct lane *lane, struct call *call) {
    (void)lane;
    int result = carrier_release(&self->carrier);
    carrier_put_first(&self->carrier, block_retain(call->block));
    return result == RAISED ? forgive(result) : LB_OK;
}

int try_release(Endpoint *self, struct lane *lane, struct call *call) {
    probe_mark(lane->probe, STAGE_COPY);
    int result = carrier_release(&self->carrier);
    if (result == RAISED)
        return result;
    result = try_flush(self, lane, call);
    if (self->link.object)
        probe_mark(lane->probe, STAGE_SLOT);
    return result;
}

int try_check(Endpoint *self, struct lane *lane, struct call *call) {
    (void)call;
    lane->ops->check(lane);
    return self->link.object && PyErr_Occurred() ? RAISED : LB_OK;
}

int try_look(Endpoint *self, struct lane *lane, struct call *call) {
    bool linked = self->link.object;
    if ((self->unflushed || linked) && forgive(try_flush(self, lane, call)) == RAISED)
        return RAISED;
    if (call->direction == SENDING || (self->owner[RECEIVING] && !call->has_turn))
        return LB_AGAIN;
    int result = try_poll(self, lane, call);
    self->carrier.in_slot = false;
    if (linked)
        PyBuffer_Release(&self->link.lent[RECEIVING]);
    return result;
}

struct arming {
    struct call call;
    int want;
    struct watchlist *list;
};

static int try_arm(Endpoint *self, struct lane *lane, struct call *call) {
    struct arming *arming = (struct arming *)call;
    int want = carrier_wants(&self->carrier, arming->want);
    if (!want || (arming->want & WANT_MESSAGE && self->carrier.first))
        return LB_OK;
    if (self->link.object)
        return link_arm(&self->link, want, &self->waitable, arming->list);
    struct nap nap = {.watch = {{.fd = -1}, {.fd = -1}}};
    int result = lane->ops->arm(lane, want, false, &nap);
    for (int i = 0; i < 2 && result == LB_AGAIN; i++)
        if (nap.watch[i].fd >= 0 &&
            !watch(arming->list, &self->waitable, nap.watch[i].fd, nap.watch[i].events))
            return RAISED;
    return result;
}

int arm(Endpoint *self, int want, struct watchlist *list) {
    struct arming arming = {.want = want, .list = list};
    return attempt(self, try_arm, &arming.call);
}

int verdict(Endpoint *self, int result) {
    if (result == RAISED && !(self->link.object && link_keep_error(&self->link)))
        return -1;
    return result != LB_AGAIN;
}

int look_and_arm(Endpoint *self, struct call *call, int want, bool woken, struct watchlist *list) {
    int result = woken ? attempt(self, try_check, call) : LB_OK;
    if (!result && (result = attempt(self, try_look, call)) == LB_AGAIN && want)
        result = arm(self, want, list);
    return verdict(self, result);
}
