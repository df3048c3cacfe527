#include "workloads/training.h"

#include "core/wait.h"

static void begin_step(struct training_step *self) {
    struct fan *fan = &self->pusher.fan;
    const struct tensor_shape *shape = &self->pusher.shape;
    if (fan->begun++ == fan->first) {
        self->pusher.last = false;
        self->device_ns = fan->start_ns;
    }
    self->began_ns = self->device_ns;
    self->ready = shape->layers;
    self->forwarded = 0;
    for (uint64_t layer = 0; layer < shape->layers; layer++) {
        self->layers[layer].owed = self->layers[layer].partitions;
        for (size_t i = 0; i < fan->link_count; i++) {
            const struct fan_link *link = &fan->links[i];
            uint64_t first = shape->starts[link->server * shape->layers + layer];
            uint64_t stripe = (first - shard_start(shape, link->server)) % link->stripes;
            self->next[i * shape->layers + layer] =
                first + (link->stripe + link->stripes - stripe) % link->stripes;
        }
    }
}

/* Brings the device up to `now_ns`. Returns when it next needs a look, unless a sum comes first. */
static uint64_t compute(struct training_step *self, uint64_t now_ns) {
    for (; self->ready; self->ready--) {
        uint64_t made_ns = self->device_ns + self->layers[self->ready - 1].backward_ns;
        if (made_ns > now_ns)
            return made_ns;
        self->device_ns = made_ns;
    }
    for (; self->forwarded < self->pusher.shape.layers; self->forwarded++) {
        const struct layer *layer = &self->layers[self->forwarded];
        if (layer->owed)
            return UINT64_MAX;
        if (self->device_ns < layer->arrived_ns)
            self->device_ns = layer->arrived_ns;
        self->device_ns += layer->forward_ns;
    }
    return self->device_ns;
}

/* The link's place in the layer that it should push from, or null if it has nothing ready. */
static uint64_t *choose(const struct training_step *self, size_t i) {
    const struct tensor_shape *shape = &self->pusher.shape;
    const uint64_t *ends = shape->starts + self->pusher.fan.links[i].server * shape->layers + 1;
    uint64_t *next = self->next + i * shape->layers;
    for (uint64_t n = 0; n < shape->layers - self->ready; n++) {
        uint64_t layer = self->priority ? self->ready + n : shape->layers - 1 - n;
        if (next[layer] < ends[layer])
            return &next[layer];
    }
    return NULL;
}

static int try_push(struct training_step *self, size_t i, int *want) {
    struct fan_link *link = &self->pusher.fan.links[i];
    bool has_room = link->out.part - link->in.part < self->pusher.fan.window;
    uint64_t *next = has_room ? choose(self, i) : NULL;
    if (!next)
        return LB_AGAIN;
    struct lane *lane = link->lane;
    size_t size = push_bytes(&self->pusher.shape, *next);
    char *push = NULL;
    int result = lane_reserve(lane->ops, lane, NULL, size, &push);
    if (result) {
        *want |= WANT_SLOT;
        return result;
    }
    pusher_write(&self->pusher, lane, *next, push);
    *next += link->stripes;
    link->out.part++;
    link->sent++;
    return lane_publish(lane->ops, lane, NULL, size, STAGE_COPY, true);
}

static bool take_sum(struct training_step *self, struct fan_link *link, const char *sum,
                     size_t size) {
    const struct tensor_shape *shape = &self->pusher.shape;
    uint64_t partition = load_word(sum);
    if (partition < shard_start(shape, link->server) ||
        partition >= shard_start(shape, link->server + 1))
        return false;
    struct layer *layer = &self->layers[self->layer_of[partition]];
    if (!layer->owed || !pusher_read(&self->pusher, partition, sum, size))
        return false;
    layer->owed--;
    layer->arrived_ns = clock_ns();
    link->answered++;
    link->bytes += size - PUSH_HEADER_BYTES;
    return true;
}

static int try_pull(struct training_step *self, struct fan_link *link, int *want) {
    if (link->sent == link->answered)
        return LB_AGAIN;
    *want |= WANT_MESSAGE;
    struct lane *lane = link->lane;
    char *sum = NULL;
    size_t size = 0;
    int result = lane_poll(lane->ops, lane, NULL, &sum, &size);
    if (result)
        return result;
    if (size < PUSH_HEADER_BYTES || (size > PUSH_HEADER_BYTES && !take_sum(self, link, sum, size)))
        return LB_CORRUPT;
    link->in.part = load_word(sum + 8) >> 1;
    return link->in.part > link->out.part ? LB_CORRUPT : lane_release(lane->ops, lane, NULL);
}

/* LB_OK if any link moved, and LB_AGAIN if none did. */
static int exchange(struct training_step *self, int *wants) {
    struct fan *fan = &self->pusher.fan;
    int outcome = LB_AGAIN;
    for (size_t i = 0; i < fan->link_count; i++) {
        struct fan_link *link = &fan->links[i];
        wants[i] = 0;
        int pushed = try_push(self, i, &wants[i]);
        int pulled = pushed < LB_AGAIN ? pushed : try_pull(self, link, &wants[i]);
        if (pulled < LB_AGAIN) {
            fan->culprit = i;
            return pulled;
        }
        if (pulled == LB_AGAIN)
            link->lane->ops->flush(link->lane);
        if (pushed == LB_OK || pulled == LB_OK)
            outcome = LB_OK;
    }
    return outcome;
}

int training_step_run(struct training_step *self, uint64_t until_ns) {
    struct fan *fan = &self->pusher.fan;
    struct lane *lanes[WAIT_MAX_LANES];
    int wants[WAIT_MAX_LANES];
    struct waiter waiter = {lanes, wants, fan->link_count, until_ns, NULL, 0, 0};
    for (size_t i = 0; i < fan->link_count; i++)
        lanes[i] = fan->links[i].lane;
    while ((fan->now_ns = clock_ns()) < until_ns) {
        if (fan->begun == fan->retired)
            begin_step(self);
        uint64_t due_ns = compute(self, fan->now_ns);
        if (due_ns <= fan->now_ns) {
            /* The step ended when the device did, however late this thread has come to see it. */
            histogram_add(fan->latency, due_ns - self->began_ns);
            fan->now_ns = due_ns;
            if (++fan->retired == fan->limit || self->pusher.last)
                return LB_OK;
            continue;
        }
        int result = exchange(self, wants);
        waiter.until_ns = min_u64(due_ns, until_ns);
        if (result == LB_OK)
            waiter_reset(&waiter);
        else if (result == LB_AGAIN)
            waiter_idle(&waiter);
        else
            return result;
    }
    /* Only a check finds a peer that has gone without a word. */
    for (size_t i = 0; i < fan->link_count; i++)
        lanes[i]->ops->check(lanes[i]);
    return LB_TIMEOUT;
}
