/* Threads on tiny rings, with counters that wrap and payloads that depend on their sequence. Long
 * messages move in pieces by every method. A sleep may last for a minute here, so a lost wake-up
 * fails the test. */
#include <limits.h>
#include <sched.h>

#include "check.h"

/* One direction of an end. Where both are in use they share a lock, which no copy holds. */
struct side {
    struct ring *ring;
    pthread_mutex_t *lock;
    uint64_t messages;
};

static int unlock(const struct side *side, int result) {
    if (side->lock)
        pthread_mutex_unlock(side->lock);
    return result;
}

#define LOCKED(side, call) \
    ((side)->lock && pthread_mutex_lock((side)->lock) ? -1 : unlock(side, call))

static size_t size_of(const struct lane *lane, uint64_t number) {
    return mix(number) % (lane->max_size + 1);
}

static void idle(const struct side *side, struct waiter *waiter) {
    waiter->lock = side->lock;
    CHECK(waiter_idle(waiter) == LB_AGAIN && clock_ns() < waiter->until_ns);
    if (waiter->lanes[0]->wait == WAIT_SPIN && waiter->spins == 0)
        sched_yield(); /* the threads may share a CPU */
}

static void *produce(void *argument) {
    struct side *side = argument;
    struct lane *lane = &side->ring->lane;
    const int want = WANT_SLOT;
    char *source = malloc(lane->max_size + 1);
    for (uint64_t number = 0, seed = 0; number < side->messages; number++) {
        struct waiter waiter = waiter_for(&lane, &want);
        size_t size = size_of(lane, number);
        char *slot = NULL;
        int result;
        draw_method(side->ring, size, &seed);
        while ((result = LOCKED(side, lane->ops->reserve(lane, size, &slot))) == LB_AGAIN)
            idle(side, &waiter);
        CHECK(result == LB_OK);
        payload_fill(number % 5 ? source : slot, size, number);
        for (size_t at = 0; number % 5 && at < size; at += 3000) {
            lane_copy_in(lane, slot + at, source + at, min_u64(3000, size - at));
            if (size > 3000 && number % 16 == 0) /* lets the consumer in, even on one CPU */
                sched_yield();
        }
        bool flush = number % 3 == 0;
        CHECK(!LOCKED(side, lane_publish(lane->ops, lane, NULL, size, STAGE_COPY, flush)));
    }
    CHECK(LOCKED(side, lane->ops->flush(lane)) == LB_OK);
    free(source);
    return NULL;
}

static int receive(const struct side *side, char *inbox, char **data, size_t *size, size_t *done) {
    struct lane *lane = &side->ring->lane;
    if (!inbox)
        return LOCKED(side, lane->ops->poll(lane, data, size));
    int result = LOCKED(side, lane_peek(lane->ops, lane, NULL, data, size));
    return result ? result : lane_copy_out(lane, inbox, *data, *size, done);
}

static void *consume(void *argument) {
    struct side *side = argument;
    struct lane *lane = &side->ring->lane;
    const int want = WANT_MESSAGE;
    char *data = NULL, *buffer = malloc(lane->max_size + 1);
    size_t size = 0;
    for (uint64_t number = 0; number < side->messages; number++) {
        struct waiter waiter = waiter_for(&lane, &want);
        char *inbox = number % 7 ? buffer : NULL;
        size_t done = 0;
        int result;
        while ((result = receive(side, inbox, &data, &size, &done)) == LB_AGAIN)
            idle(side, &waiter);
        CHECK(result == LB_OK && size == size_of(lane, number));
        CHECK(payload_is_whole(inbox ? inbox : data, size, number));
        CHECK(LOCKED(side, lane->ops->release(lane)) == LB_OK);
    }
    CHECK(LOCKED(side, lane->ops->flush(lane)) == LB_OK);
    CHECK(LOCKED(side, lane->ops->poll(lane, &data, &size)) == LB_AGAIN);
    free(buffer);
    return NULL;
}

static void run(struct shape shape, uint64_t messages, bool both_ways) {
    struct ring_pair pair;
    pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[4];
    shape.first_count = (uint32_t)(0 - messages / 2);
    pair_open(&pair, shape);
    struct side sides[2];
    for (int end = 0; end < 2; end++) {
        sides[end] = (struct side){&pair.ends[end], both_ways ? &locks[end] : NULL, messages};
        for (size_t i = 0; i < SIZE_CLASSES; i++) /* surveys begin at once */
            pair.ends[end].tuner.classes[i].survey_at = 0;
    }
    int count = both_ways ? 4 : 2;
    for (int i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], NULL, i % 2 ? consume : produce,
                              &sides[(i + i / 2) % 2]));
    for (int i = 0; i < count; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    pair_close(&pair);
}

static void *produce_in_halves(void *argument) {
    struct side *side = argument;
    struct lane *lane = &side->ring->lane;
    const int want = WANT_SLOT;
    char *source = malloc(lane->max_size);
    for (uint64_t number = 0, seed = 0; number < side->messages; number++) {
        struct waiter waiter = waiter_for(&lane, &want);
        size_t size = size_of(lane, number), head = min_u64(size, number % 3 * 2500);
        char *slot = NULL;
        draw_method(side->ring, size, &seed);
        while (lane->ops->reserve(lane, size, &slot) == LB_AGAIN)
            idle(side, &waiter);
        payload_fill(source, size, number);
        lane_copy_in(lane, slot, source, head);
        lane_copy_in(lane, slot + head, source + head, size - head);
        memset(source, 0, size); /* which a read that comes too late must not pass on */
        CHECK(!lane_publish(lane->ops, lane, NULL, size, STAGE_COPY, true));
    }
    free(source);
    return NULL;
}

/* The kernel refuses an end whose peer is no process. Then the messages must arrive all the same. */
static void run_in_halves(uint64_t messages, int sender_peer, int receiver_peer) {
    struct ring_pair pair;
    pair_open(&pair, (struct shape){.slots = 2, .max_size = 100000});
    struct side sender = {&pair.ends[messages % 2], NULL, messages};
    struct side receiver = {&pair.ends[!(messages % 2)], NULL, messages};
    struct lane *lane = &receiver.ring->lane;
    char *inbox = malloc(lane->max_size), *data = NULL;
    sender.ring->halves.peer = sender_peer;
    receiver.ring->halves.peer = receiver_peer;
    ring_lend(lane, inbox);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, produce_in_halves, &sender));
    const int want = WANT_MESSAGE;
    for (uint64_t number = 0; number < messages; number++) {
        struct waiter waiter = waiter_for(&lane, &want);
        size_t size = 0, done = 0;
        while (receive(&receiver, inbox, &data, &size, &done) == LB_AGAIN)
            idle(&receiver, &waiter);
        CHECK(size == size_of(lane, number) && payload_is_whole(inbox, size, number));
        CHECK(!lane->ops->release(lane));
    }
    CHECK(pthread_join(thread, NULL) == 0);
    free(inbox);
    pair_close(&pair);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    uint64_t messages = strtoull(arguments[1], NULL, 10);
    const uint32_t slot_counts[] = {1, 2, 3, 16, 256}; /* the last sends in batches */
    const size_t max_sizes[] = {0, 64, 3000, 20000, 20};
    for (int wait = WAIT_SPIN; wait <= WAIT_ADAPTIVE; wait++) {
        for (int i = 0; i < 5; i++)
            run((struct shape){.slots = slot_counts[i], .max_size = max_sizes[(i + 2 * wait) % 5],
                               .wait = wait},
                messages, false);
        run((struct shape){.slots = 3, .max_size = 9000, .room = 100000, .wait = wait}, messages,
            true);
    }
    run_in_halves(messages, getpid(), getpid());
    run_in_halves(messages + 1, getpid(), getpid());
    run_in_halves(messages / 10, INT_MAX, getpid());
    run_in_halves(messages / 10, getpid(), INT_MAX);
    return 0;
}
