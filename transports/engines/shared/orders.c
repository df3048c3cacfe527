/* The lane for orders on the peer's region (lanes/region.h). */
#include "connection.h"

/* Requests of one order that may be under way. Some engines would queue any number. */
#define WINDOW 512

struct orders {
    struct region region;
    struct connection *connection;
    /* Of the order in the slot, which is kept until all of it has been started. */
    uint64_t started, count;
    bool unsettled;
    struct ticket tickets[]; /* order n has ticket n & connection->mask */
};

static struct ticket *ticket_of(struct orders *self, uint64_t number) {
    return &self->tickets[number & self->connection->mask];
}

static bool all_started(const struct orders *self) {
    return self->started == self->count && !self->unsettled;
}

static void start(struct orders *self) {
    struct engine *engine = self->connection->plan.engine;
    struct ticket *ticket = ticket_of(self, self->region.published - 1);
    const struct order *order = self->region.order;
    while (self->started != self->count) {
        int taken = ticket->pending >= WINDOW
                        ? LB_AGAIN
                        : engine_move(engine, ticket, order->op, self->region.near,
                                      order->fragments + self->started, self->count - self->started);
        if (taken < 0)
            return;
        self->started += (uint64_t)taken;
        self->region.lane.activity++;
    }
    if (self->unsettled)
        self->unsettled = engine_settle(engine, ticket) != LB_OK;
}

static bool step(struct orders *self) {
    bool moved = connection_step(self->connection);
    self->region.lane.activity += moved;
    if (!self->region.lane.failure)
        self->region.lane.failure = self->connection->lane.failure;
    if (unlikely(!all_started(self) && !self->region.lane.failure))
        start(self);
    return moved;
}

static bool has_slot(const struct orders *self) {
    return all_started(self) && self->region.published - self->region.released < self->region.slots;
}

static bool has_answer(struct orders *self) {
    uint64_t under_way = self->region.published - self->region.released;
    return under_way && !ticket_of(self, self->region.released)->pending &&
           (under_way > 1 || all_started(self));
}

static int orders_reserve(struct lane *lane, size_t size, char **data) {
    struct orders *self = (struct orders *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    connection_enter(self->connection);
    if (!has_slot(self))
        step(self);
    *data = (char *)self->region.order;
    bool room = has_slot(self) && !lane->failure;
    return connection_leave(self->connection, room ? LB_OK : lane_stalled(lane));
}

static int orders_publish(struct lane *lane, size_t size) {
    struct orders *self = (struct orders *)lane;
    if (unlikely(!region_allows(&self->region, size)))
        return lane->failure = LB_CORRUPT;
    connection_enter(self->connection);
    struct order *order = self->region.order;
    struct tally *tally = &self->connection->tally;
    self->started = self->count = 0;
    for (size_t i = 0; i < order_fragments(size); i++) {
        struct fragment each = order->fragments[i];
        if (!each.size)
            continue;
        order->fragments[self->count++] = each;
        tally->bytes += each.size;
        tally->longest_fragment = max_u64(tally->longest_fragment, each.size);
        tally->op = order->op;
    }
    self->unsettled = self->count && order->op == REGION_PUT;
    self->region.published++;
    start(self);
    return connection_leave(self->connection, LB_OK);
}

/* What the engine had no room for is started as its answers are polled. */
static int orders_flush(struct lane *lane) { return lane->failure; }

static int orders_poll(struct lane *lane, char **data, size_t *size) {
    struct orders *self = (struct orders *)lane;
    connection_enter(self->connection);
    if (!has_answer(self))
        step(self);
    *data = (char *)self->region.order;
    *size = 0;
    return connection_leave(self->connection, has_answer(self) ? LB_OK : lane_stalled(lane));
}

static int orders_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone;
    struct orders *self = (struct orders *)lane;
    connection_enter(self->connection);
    /* Nothing announces that an engine which refused a request has room again. */
    bool refused = !all_started(self) && !ticket_of(self, self->region.published - 1)->pending;
    bool ready = step(self) || refused || lane->failure ||
                 (want & WANT_MESSAGE && has_answer(self)) || (want & WANT_SLOT && has_slot(self));
    int result = ready ? LB_OK : connection_nap(self->connection, want, nap);
    return connection_leave(self->connection, result);
}

static void orders_check(struct lane *lane) {
    struct lane *messages = &((struct orders *)lane)->connection->lane;
    messages->ops->check(messages);
}

LB_EXPORT size_t orders_size(const struct connection *connection) {
    return sizeof(struct orders) + (connection->mask + 1) * sizeof(struct ticket);
}

LB_EXPORT void orders_init(struct orders *self, struct connection *connection) {
    static const struct lane_ops ops = {
        .reserve = orders_reserve,
        .publish = orders_publish,
        .flush = orders_flush,
        .poll = orders_poll,
        .release = region_release,
        .arm = orders_arm,
        .check = orders_check,
    };
    self->region.lane.ops = &ops;
    self->region.lane.polls_device = true;
    self->connection = connection;
}
