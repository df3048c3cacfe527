#include "workloads/pushpull.h"

#include "core/wait.h"

#define LINE_VALUES (LB_LINE / sizeof(float))
#define SHIFTS 61
_Static_assert(SHIFTS * LINE_VALUES <= PUSH_SPARE_VALUES, "every shift stays inside the tensor");

static uint64_t shard_partitions(const struct tensor_shape *shape, uint64_t server) {
    return shard_start(shape, server + 1) - shard_start(shape, server);
}

static float value_at(uint64_t seed, uint64_t index, uint64_t a_times, uint64_t b_times) {
    uint64_t bits = mix(seed + index);
    return (float)(int32_t)(a_times * (bits & 0x3fff) + b_times * (bits >> 56 | 1));
}

void tensor_fill(float *values, uint64_t count, uint64_t seed, uint64_t a_times, uint64_t b_times) {
    for (uint64_t i = 0; i < count; i++)
        values[i] = value_at(seed, i, a_times, b_times);
}

uint64_t tensor_shift(uint64_t step) { return step % SHIFTS * LINE_VALUES; }

/* The worker. */

static bool sums_are_right(const struct pusher *self, uint64_t step, uint64_t first, uint64_t end) {
    uint64_t n = self->shape.workers, shift = tensor_shift(step);
    bool right = true;
    for (uint64_t i = first; i < end; i++)
        right &= self->sums[i] == value_at(self->seed, i + shift, n, n * (n + 1) / 2);
    return right;
}

bool pusher_audit(const struct pusher *self) {
    return sums_are_right(self, self->fan.retired - 1, 0, self->shape.values);
}

void pusher_write(const struct pusher *self, struct lane *lane, uint64_t partition, char *push) {
    uint64_t step = self->fan.retired;
    store_word(push, partition);
    store_word(push + 8, step << 1 | (self->fan.now_ns >= self->fan.stop_ns));
    const float *values = self->tensor + self->shape.edges[partition] + tensor_shift(step);
    lane_copy_in(lane, push + PUSH_HEADER_BYTES, (const char *)values,
                 push_bytes(&self->shape, partition) - PUSH_HEADER_BYTES);
}

bool pusher_read(struct pusher *self, uint64_t partition, const char *sum, size_t size) {
    if (size != push_bytes(&self->shape, partition) || load_word(sum) != partition)
        return false;
    self->last |= load_word(sum + 8) & 1;
    uint64_t first = self->shape.edges[partition], end = self->shape.edges[partition + 1];
    uint64_t step = self->fan.retired;
    memcpy(self->sums + first, sum + PUSH_HEADER_BYTES, size - PUSH_HEADER_BYTES);
    if (self->fan.thorough)
        return sums_are_right(self, step, first, end);
    return sums_are_right(self, step, first, first + 1) && sums_are_right(self, step, end - 1, end);
}

static uint64_t partition_at(const struct fan *fan, const struct fan_link *link,
                             struct fan_place place) {
    uint64_t first = shard_start(&((const struct pusher *)fan)->shape, link->server);
    return first + link->stripe + place.part * link->stripes;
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
    return push_bytes(&((struct pusher *)fan)->shape, partition_at(fan, link, link->out));
}

static void write_push(struct fan *fan, const struct fan_link *link, char *push, size_t size) {
    (void)size;
    pusher_write((struct pusher *)fan, link->lane, partition_at(fan, link, link->out), push);
}

static bool read_sum(struct fan *fan, struct fan_link *link, const char *sum, size_t size) {
    link->bytes += size - PUSH_HEADER_BYTES;
    return pusher_read((struct pusher *)fan, partition_at(fan, link, link->in), sum, size);
}

void pusher_init(struct pusher *self, struct tensor_shape shape, uint64_t seed, uint64_t worker,
                 float *tensor, float *sums) {
    static const struct fan_ops ops = {begin_step, count_pushes, push_size, write_push, read_sum};
    *self = (struct pusher){{.ops = &ops}, shape, seed, tensor, sums, false};
    tensor_fill(tensor, shape.values + PUSH_SPARE_VALUES, seed, 1, worker + 1);
}

/* The server. A tally's number is twice its partition's place in the shard, plus its step's half. */

static float *sums_of(const struct sum_server *self, uint64_t tally) {
    const struct tensor_shape *shape = &self->shape;
    const uint64_t *edges = shape->edges + shard_start(shape, self->server);
    uint64_t shard_values = edges[shard_partitions(shape, self->server)] - edges[0];
    return self->sums + tally % 2 * shard_values + (edges[tally / 2] - edges[0]);
}

static void add_values(float *restrict sums, const float *restrict values, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        sums[i] += values[i];
}

static bool add_push(struct sum_server *self, struct sum_server_link *link, const char *push,
                     size_t size) {
    if (size <= PUSH_HEADER_BYTES)
        return false;
    const struct tensor_shape *shape = &self->shape;
    uint64_t partition = load_word(push), word = load_word(push + 8), step = word >> 1;
    uint64_t place = partition - shard_start(shape, self->server);
    uint64_t partitions = shard_partitions(shape, self->server), number = 2 * place + step % 2;
    if (place >= partitions || place % link->stripes != link->stripe ||
        size != push_bytes(shape, partition))
        return false;
    struct tally *tally = &self->tallies[number];
    if (tally->pushes / shape->workers != step / 2)
        return false;
    const float *values = (const float *)(push + PUSH_HEADER_BYTES);
    if (tally->pushes % shape->workers == 0) {
        tally->last = 0;
        memcpy(sums_of(self, number), values, size - PUSH_HEADER_BYTES);
    } else {
        add_values(sums_of(self, number), values, (size - PUSH_HEADER_BYTES) / sizeof(float));
    }
    tally->last |= word & 1;
    if (++tally->pushes % shape->workers == 0)
        self->finished[self->finished_count++ % (2 * partitions)] = number;
    link->taken++;
    self->served++;
    probe_mark(self->probe, STAGE_SERVE);
    return true;
}

static int take_push(struct sum_server *self, struct sum_server_link *link) {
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

/* The tally whose sum the link is owed next, if any. */
static bool find_owed(const struct sum_server *self, struct sum_server_link *link,
                      uint64_t *number) {
    for (; link->given < self->finished_count; link->given++) {
        *number = self->finished[link->given % (2 * shard_partitions(&self->shape, self->server))];
        if (*number / 2 % link->stripes == link->stripe)
            return true;
    }
    return false;
}

static int give_sum(struct sum_server *self, struct sum_server_link *link, int *want) {
    uint64_t number = 0;
    bool owed = find_owed(self, link, &number);
    if (!owed && !(self->receipts && link->told != link->taken))
        return LB_AGAIN;
    struct lane *lane = link->lane;
    uint64_t partition = shard_start(&self->shape, self->server) + number / 2;
    size_t size = owed ? push_bytes(&self->shape, partition) : PUSH_HEADER_BYTES;
    char *sum = NULL;
    int result = lane_reserve(lane->ops, lane, self->probe, size, &sum);
    if (result) {
        *want |= WANT_SLOT;
        return result;
    }
    link->told = link->taken;
    store_word(sum, partition);
    store_word(sum + 8, link->taken << 1 | (owed ? self->tallies[number].last : 0));
    if (owed) {
        lane_copy_in(lane, sum + PUSH_HEADER_BYTES, (const char *)sums_of(self, number),
                     size - PUSH_HEADER_BYTES);
        link->given++;
    }
    return lane_publish(lane->ops, lane, self->probe, size, STAGE_COPY, true);
}

int sum_server_run(struct sum_server *self, uint64_t until_ns) {
    struct lane *lanes[WAIT_MAX_LANES];
    int wants[WAIT_MAX_LANES];
    struct waiter waiter = {lanes, wants, self->link_count, until_ns, NULL, 0, 0};
    for (;;) {
        bool moved = false;
        int wanted = 0;
        for (size_t i = 0; i < self->link_count; i++) {
            struct sum_server_link *link = &self->links[i];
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
