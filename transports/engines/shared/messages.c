/* The lane for messages. connection.h describes the protocol. */
#include "connection.h"

/* More receives than this would only lengthen the list that an engine searches for each credit. */
#define MEASURED_RECEIVES 64

static char *slot_after(const struct connection *self, char *slot, char *first) {
    slot += self->plan.stride;
    return slot == first + self->plan.slots * self->plan.stride ? first : slot;
}

static void take_credit(struct connection *self, uint64_t tag) {
    int32_t more = (int32_t)((uint32_t)tag - (uint32_t)self->credited);
    if (more > 0)
        self->credited += (uint64_t)more;
    if (unlikely(self->credited > self->sent))
        connection_fail(self, LB_CORRUPT);
}

static void post_receives(struct connection *self) {
    struct engine *engine = self->plan.engine;
    char *first = self->plan.memory + self->plan.slots * self->plan.stride;
    while (self->posted - self->released < self->plan.slots &&
           (self->plan.helped || self->posted - self->arrived < MEASURED_RECEIVES)) {
        struct ticket *ticket = &self->in[self->posted & self->mask];
        ticket->data = self->in_slot;
        if (engine_receive(engine, ticket, self->plan.max_size, 0))
            break;
        self->in_slot = slot_after(self, self->in_slot, first);
        self->posted++;
    }
    if (unlikely(!self->credit_posted))
        self->credit_posted = !engine_receive(engine, &self->credit_in, 0, TAG_CREDIT);
}

/* A benchmark releases a request as soon as it has answered it. Counting it in the answer lets the
 * client keep as many requests under way as there are slots. */
static uint64_t credit(const struct connection *self) {
    return max_u64(self->told, self->released + (self->holding && !self->plan.helped));
}

static void start_sends(struct connection *self) {
    while (self->started != self->sent) {
        struct ticket *ticket = &self->out[self->started & self->mask];
        uint64_t count = credit(self);
        if (engine_send(self->plan.engine, ticket, ticket->size, count & TAG_FREE_BITS))
            break;
        self->told = count;
        self->started++;
    }
    while (self->finished != self->started && !self->out[self->finished & self->mask].pending)
        self->finished++;
}

bool messages_grant(struct connection *self) {
    uint64_t count = max_u64(self->told, self->released);
    if (engine_send(self->plan.engine, &self->credit_out, 0, TAG_CREDIT | (count & TAG_FREE_BITS)))
        return false;
    self->told = count;
    return true;
}

/* An end that answers its messages can expect the credit to travel with its next answer. */
static void grant_if_due(struct connection *self, bool answering) {
    uint64_t batch = max_u64(self->plan.slots / 2 + answering, 1);
    if (self->released >= self->told + batch && !self->heard.closing && !self->lane.failure)
        messages_grant(self);
}

void messages_relieve(struct connection *self) {
    if (self->released > self->told && self->arrived >= self->told + self->plan.slots &&
        !self->heard.closing && !self->lane.failure)
        messages_grant(self);
}

bool messages_advance(struct connection *self) {
    uint64_t before = self->arrived + self->finished + self->credited;
    post_receives(self);
    for (struct ticket *ticket; self->arrived != self->posted &&
                                !(ticket = &self->in[self->arrived & self->mask])->pending;) {
        take_credit(self, ticket->tag);
        self->tally.bytes += ticket->size;
        self->tally.longest_message = max_u64(self->tally.longest_message, ticket->size);
        self->arrived++;
    }
    if (unlikely(self->credit_posted && !self->credit_in.pending)) {
        take_credit(self, self->credit_in.tag);
        self->credit_posted = false;
        self->greeted = true;
    }
    if (self->finished != self->sent)
        start_sends(self);
    grant_if_due(self, true); /* in case the engine had no room for it at the release */
    return before != self->arrived + self->finished + self->credited;
}

static bool has_slot(const struct connection *self) {
    return self->sent - min_u64(self->finished, self->credited) < self->plan.slots;
}

static int refusal(const struct connection *self) {
    return self->heard.closing ? LB_GONE : self->lane.failure;
}

static int messages_reserve(struct lane *lane, size_t size, char **data) {
    struct connection *self = (struct connection *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    connection_enter(self);
    if (unlikely(!has_slot(self))) {
        connection_step(self);
        messages_relieve(self);
    }
    /* When all have gone out, the first slot is used again, since it is still in the cache. */
    if (self->finished == self->sent)
        self->out_slot = self->plan.memory;
    *data = self->out_slot;
    self->slot_refused = !has_slot(self);
    return connection_leave(self, refusal(self) ?: self->slot_refused ? LB_AGAIN : LB_OK);
}

static int messages_publish(struct lane *lane, size_t size) {
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    int result = refusal(self);
    if (likely(!result)) {
        struct ticket *ticket = &self->out[self->sent++ & self->mask];
        ticket->data = self->out_slot;
        ticket->size = size;
        start_sends(self);
        self->out_slot = slot_after(self, self->out_slot, self->plan.memory);
        self->answering = true;
        self->tally.bytes += size;
        self->tally.longest_message = max_u64(self->tally.longest_message, size);
    }
    return connection_leave(self, result);
}

/* What a helper thread will finish needs no waiting for. */
static bool is_flushed(const struct connection *self) {
    return self->finished == self->sent || self->plan.helped;
}

static int messages_flush(struct lane *lane) {
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    if (self->finished != self->sent)
        connection_step(self);
    return connection_leave(self, is_flushed(self) ? LB_OK : lane_stalled(lane));
}

static int poll_result(const struct connection *self) {
    if (self->released != self->arrived)
        return LB_OK;
    bool over = self->heard.closing && self->arrived >= self->heard.sent;
    return over ? LB_GONE : lane_stalled(&self->lane);
}

static int messages_poll(struct lane *lane, char **data, size_t *size) {
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    if (self->released == self->arrived)
        connection_step(self);
    const struct ticket *ticket = &self->in[self->released & self->mask];
    *data = ticket->data;
    *size = ticket->size;
    self->holding = self->released != self->arrived;
    return connection_leave(self, poll_result(self));
}

/* The slot's receive is posted again at the next step, so that it does not delay a send. */
static int messages_release(struct lane *lane) {
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    self->released++;
    self->holding = false;
    grant_if_due(self, self->answering);
    self->answering = false;
    return connection_leave(self, LB_OK);
}

static int messages_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone;
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    bool ready = connection_step(self);
    if (want & WANT_MESSAGE)
        ready |= poll_result(self) != LB_AGAIN;
    /* A sender that has been given its slot is waiting for its flush. */
    if (want & WANT_SLOT)
        ready |= refusal(self) || (has_slot(self) && (self->slot_refused || is_flushed(self)));
    return connection_leave(self, ready ? LB_OK : connection_nap(self, want, nap));
}

static void messages_check(struct lane *lane) {
    struct connection *self = (struct connection *)lane;
    connection_enter(self);
    connection_check(self);
    connection_leave(self, LB_OK);
}

const struct lane_ops message_ops = {
    .reserve = messages_reserve,
    .publish = messages_publish,
    .flush = messages_flush,
    .poll = messages_poll,
    .release = messages_release,
    .arm = messages_arm,
    .check = messages_check,
};
