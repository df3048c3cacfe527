#include "endpoint/steps.h"

#include "lanes/sock.h"

/* Lets a socket that cannot send read ahead, or two ends that both send would both stall. It must
 * not take a message from under a thread that is asleep for one. */
static void take_in(Endpoint *self, struct lane *lane) {
    if (!self->take_in)
        return;
    unsigned long reader = __atomic_load_n(&self->owner[RECEIVING], __ATOMIC_RELAXED);
    bool awaited = __atomic_load_n(&self->watchers, __ATOMIC_RELAXED) ||
                   (reader && reader != PyThread_get_thread_ident());
    self->take_in(lane, awaited ? TAKE_NOTHING : reader ? TAKE_BEHIND : TAKE_FREELY);
}

int try_reserve(Endpoint *self, struct lane *lane, struct call *call) {
    int result = lane_reserve(lane->ops, lane, lane->probe, call->size, &call->data);
    if (result == LB_AGAIN)
        take_in(self, lane);
    return result;
}

int try_poll(Endpoint *self, struct lane *lane, struct call *call) {
    (void)self;
    return lane_poll(lane->ops, lane, lane->probe, &call->data, &call->size);
}

int try_peek(Endpoint *self, struct lane *lane, struct call *call) {
    (void)self;
    return lane_peek(lane->ops, lane, lane->probe, &call->data, &call->size);
}

int try_flush(Endpoint *self, struct lane *lane, struct call *call) {
    (void)call;
    int result = lane->ops->flush(lane);
    self->unflushed = result == LB_AGAIN || (result && self->unflushed);
    if (result == LB_AGAIN)
        take_in(self, lane);
    return result;
}

int try_check(Endpoint *self, struct lane *lane, struct call *call) {
    (void)call;
    lane->ops->check(lane);
    return self->link.object && PyErr_Occurred() ? RAISED : LB_OK;
}

int try_publish(Endpoint *self, struct lane *lane, struct call *call) {
    int result = lane_publish(lane->ops, lane, lane->probe, call->size, STAGE_COPY, false);
    if (!result)
        result = try_flush(self, lane, call);
    probe_mark(lane->probe, STAGE_SYNC);
    return result;
}

int try_release(Endpoint *self, struct lane *lane, struct call *call) {
    probe_mark(lane->probe, STAGE_COPY);
    int result = lane_release(lane->ops, lane, lane->probe);
    if (result == RAISED)
        return result;
    result = try_flush(self, lane, call);
    if (self->link.object)
        probe_mark(lane->probe, STAGE_SLOT);
    return result;
}

struct arming {
    struct call call;
    int want;
    struct watchlist *list;
};

/* LB_AGAIN: sleep on what it has added to the list. */
static int try_arm(Endpoint *self, struct lane *lane, struct call *call) {
    struct arming *arming = (struct arming *)call;
    if (self->link.object)
        return link_arm(&self->link, arming->want, &self->waitable, arming->list);
    struct nap nap = {.watch = {{.fd = -1}, {.fd = -1}}};
    int result = lane->ops->arm(lane, arming->want, false, &nap);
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

/* Flushes, and polls if a message is wanted. It leaves no mark, as the receive that follows will. */
int try_look(Endpoint *self, struct lane *lane, struct call *call) {
    bool linked = self->link.object;
    if ((self->unflushed || linked) && forgive(try_flush(self, lane, call)) == RAISED)
        return RAISED;
    if (call->direction == SENDING || self->owner[RECEIVING])
        return LB_AGAIN;
    int result = lane->ops->poll(lane, &call->data, &call->size);
    if (linked)
        PyBuffer_Release(&self->link.lent[RECEIVING]);
    return result;
}

/* 1 for anything but LB_AGAIN, as the next call on the channel will meet the same; or -1. */
int verdict(Endpoint *self, int result) {
    if (result == RAISED && !(self->link.object && link_keep_error(&self->link)))
        return -1;
    return result != LB_AGAIN;
}
