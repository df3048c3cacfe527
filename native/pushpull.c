#include "pushpull.h"

#include "wait.h"

#define LINE_VALUES (LB_LINE / sizeof(float))
#define SHIFTS 61
_Static_assert(SHIFTS * LINE_VALUES <= PUSH_SPARE_VALUES, "every shift stays inside the tensor");

/* A partition's number in its shard, and its values, counted from the start of the shard. */
struct span {
    uint64_t partition, first, count;
};

static uint64_t shard_start(const struct tensor_shape *shape, uint64_t server) {
    return shape->values * server / shape->servers;
}

uint64_t shard_values(const struct tensor_shape *shape, uint64_t server) {
    return shard_start(shape, server + 1) - shard_start(shape, server);
}

uint64_t shard_partitions(const struct tensor_shape *shape, uint64_t server) {
    return (shard_values(shape, server) + shape->partition_values - 1) / shape->partition_values;
}

static struct span span_of(const struct tensor_shape *shape, uint64_t server, uint64_t partition) {
    uint64_t first = partition * shape->partition_values;
    return (struct span){partition, first,
                         min_u64(shape->partition_values, shard_values(shape, server) - first)};
}

static size_t message_bytes(struct span span) {
    return PUSH_HEADER_BYTES + span.count * sizeof(float);
}

/* The worker. */

/* Worker w holds a + (w + 1) * b. As b is never 0, one push in place of another shows. */
static float value_at(uint64_t seed, uint64_t index, uint64_t a_times, uint64_t b_times) {
    uint64_t bits = mix(seed + index);
    return (float)(int32_t)(a_times * (bits & 0x3fff) + b_times * (bits >> 56 | 1));
}

static uint64_t shift_of(uint64_t step) { return step % SHIFTS * LINE_VALUES; }

static bool sums_are_right(const struct pusher *self, uint64_t step, uint64_t first,
                           uint64_t count) {
    uint64_t n = self->shape.workers, shift = shift_of(step);
    bool right = true;
    for (uint64_t i = first; i < first + count; i++)
        right &= self->sums[i] == value_at(self->seed, i + shift, n, n * (n + 1) / 2);
    return right;
}

bool pusher_audit(const struct pusher *self) {
    return sums_are_right(self, self->fan.retired - 1, 0, self->shape.values);
}

static struct span pushed_span(const struct pusher *self, const struct fan_link *link,
                               struct fan_place place) {
    return span_of(&self->shape, link->server, link->stripe + place.part * link->stripes);
}

static bool begin_step(struct fan *fan, uint64_t step) {
    struct pusher *self = (struct pusher *)fan;
    if (step == fan->first)
        self->last = false;
    return !self->last;
}

static uint64_t count_pushes(const struct fan *fan, const struct fan_link *link, uint64_t step) {
    (void)step;
    uint64_t partitions = shard_partitions(&((const struct pusher *)fan)->shape, link->server);
    return (partitions + link->stripes - 1 - link->stripe) / link->stripes;
}

static size_t push_size(struct fan *fan, const struct fan_link *link) {
    return message_bytes(pushed_span((struct pusher *)fan, link, link->out));
}

static void write_push(struct fan *fan, const struct fan_link *link, char *push, size_t size) {
    const struct pusher *self = (struct pusher *)fan;
    struct span span = pushed_span(self, link, link->out);
    uint64_t first = shard_start(&self->shape, link->server) + span.first;
    store_word(push, span.partition);
    store_word(push + 8, fan->now_ns >= fan->stop_ns);
    memcpy(push + PUSH_HEADER_BYTES, self->tensor + first + shift_of(link->out.op),
           size - PUSH_HEADER_BYTES);
}

static bool read_sum(struct fan *fan, struct fan_link *link, const char *sum, size_t size) {
    struct pusher *self = (struct pusher *)fan;
    struct span span = pushed_span(self, link, link->in);
    if (size != message_bytes(span) || load_word(sum) != span.partition)
        return false;
    link->bytes += size - PUSH_HEADER_BYTES;
    self->last |= load_word(sum + 8) != 0;
    uint64_t first = shard_start(&self->shape, link->server) + span.first, step = link->in.op;
    memcpy(self->sums + first, sum + PUSH_HEADER_BYTES, size - PUSH_HEADER_BYTES);
    if (fan->thorough)
        return sums_are_right(self, step, first, span.count);
    return sums_are_right(self, step, first, 1) &&
           sums_are_right(self, step, first + span.count - 1, 1);
}

void pusher_init(struct pusher *self, struct tensor_shape shape, uint64_t seed, uint64_t worker,
                 float *tensor, float *sums) {
    static const struct fan_ops ops = {begin_step, count_pushes, push_size, write_push, read_sum};
    *self = (struct pusher){{.ops = &ops}, shape, seed, tensor, sums, false};
    for (uint64_t i = 0; i < shape.values + PUSH_SPARE_VALUES; i++)
        tensor[i] = value_at(seed, i, 1, worker + 1);
}

/* The server. */

struct account {
    struct span span;
    struct tally *tally;
    float *sums;
};

static struct account account_of(const struct summer *self, const struct summer_link *link,
                                 struct fan_place place) {
    const struct tensor_shape *shape = &self->shape;
    struct span span = span_of(shape, self->server, link->stripe + place.part * link->stripes);
    uint64_t half = place.op % 2;
    return (struct account){span, &self->tallies[2 * span.partition + half],
                            self->sums + half * shard_values(shape, self->server) + span.first};
}

static bool has_partition(const struct summer *self, const struct summer_link *link, uint64_t part) {
    return link->stripe + part * link->stripes < shard_partitions(&self->shape, self->server);
}

static void advance(const struct summer *self, const struct summer_link *link,
                    struct fan_place *place) {
    if (!has_partition(self, link, ++place->part))
        *place = (struct fan_place){place->op + 1, 0};
}

static void add_values(float *restrict sums, const float *restrict values, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        sums[i] += values[i];
}

static bool add_push(struct summer *self, struct summer_link *link, const char *push, size_t size) {
    if (!has_partition(self, link, link->in.part))
        return false;
    struct account account = account_of(self, link, link->in);
    if (size != message_bytes(account.span) || load_word(push) != account.span.partition)
        return false;
    const float *values = (const float *)(push + PUSH_HEADER_BYTES);
    if (account.tally->pushes++ % self->shape.workers == 0) {
        account.tally->last = 0;
        memcpy(account.sums, values, size - PUSH_HEADER_BYTES);
    } else {
        add_values(account.sums, values, account.span.count);
    }
    account.tally->last |= load_word(push + 8);
    advance(self, link, &link->in);
    self->served++;
    probe_mark(self->probe, STAGE_SERVE);
    return true;
}

static int take_push(struct summer *self, struct summer_link *link) {
    struct lane *lane = link->lane;
    char *push = NULL;
    size_t size = 0;
    int result = link->ended ? LB_AGAIN : lane_poll(lane->ops, lane, self->probe, &push, &size);
    if (result)
        return result;
    link->ended = size == 0;
    if (size && !add_push(self, link, push, size))
        return LB_CORRUPT;
    return lane_release(lane->ops, lane, self->probe);
}

static int give_sum(struct summer *self, struct summer_link *link, int *want) {
    if (link->out.op == link->in.op && link->out.part == link->in.part)
        return LB_AGAIN;
    struct account account = account_of(self, link, link->out);
    if (account.tally->pushes < (link->out.op / 2 + 1) * self->shape.workers)
        return LB_AGAIN;
    struct lane *lane = link->lane;
    size_t size = message_bytes(account.span);
    char *sum = NULL;
    int result = lane_reserve(lane->ops, lane, self->probe, size, &sum);
    if (result) {
        *want |= WANT_SLOT;
        return result;
    }
    store_word(sum, account.span.partition);
    store_word(sum + 8, account.tally->last);
    memcpy(sum + PUSH_HEADER_BYTES, account.sums, size - PUSH_HEADER_BYTES);
    advance(self, link, &link->out);
    return lane_publish(lane->ops, lane, self->probe, size, STAGE_COPY, true);
}

int summer_run(struct summer *self, uint64_t until_ns) {
    struct lane *lanes[WAIT_MAX_LANES];
    int wants[WAIT_MAX_LANES];
    struct waiter waiter = {lanes, wants, self->link_count, until_ns, NULL, 0, 0};
    for (;;) {
        bool moved = false;
        int wanted = 0;
        for (size_t i = 0; i < self->link_count; i++) {
            struct summer_link *link = &self->links[i];
            int taken = take_push(self, link);
            lanes[i] = link->lane;
            wants[i] = link->ended ? 0 : WANT_MESSAGE;
            int given = taken < LB_AGAIN ? taken : give_sum(self, link, &wants[i]);
            if (given < LB_AGAIN) {
                self->culprit = i;
                return given;
            }
            if (given == LB_AGAIN)
                link->lane->ops->flush(link->lane);
            moved |= taken == LB_OK || given == LB_OK;
            wanted |= wants[i];
        }
        if (!wanted)
            return LB_OK;
        if (moved) {
            waiter_reset(&waiter);
            if (clock_ns() >= until_ns)
                return LB_TIMEOUT;
        } else if (waiter_idle(&waiter) == LB_TIMEOUT) {
            return LB_TIMEOUT;
        } else if (wanted & WANT_SLOT) {
            probe_mark(self->probe, STAGE_SLOT);
        }
    }
}
