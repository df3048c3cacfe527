/* Two threads, tiny rings, counters that wrap, and payloads that depend on their sequence.
 * A sleep may last for a minute here, so a lost wake-up fails the test. */
#include <sched.h>

#include "check.h"

struct side {
    struct lane *lane;
    uint64_t messages;
};

static size_t size_of(const struct lane *lane, uint64_t number) {
    return mix(number) % (lane->max_size + 1);
}

static void idle(struct waiter *waiter) {
    CHECK(waiter_idle(waiter) == LB_AGAIN && clock_ns() < waiter->until_ns);
    if (waiter->lanes[0]->wait == WAIT_SPIN && waiter->spins == 0)
        sched_yield(); /* the two threads may share a CPU */
}

static void *produce(void *argument) {
    struct side *side = argument;
    struct lane *lane = side->lane;
    const int want = WANT_SLOT;
    for (uint64_t number = 0; number < side->messages; number++) {
        struct waiter waiter = {&lane, &want, 1, clock_ns() + 60000000000u, NULL, 0, 0};
        size_t size = size_of(lane, number);
        char *slot = NULL;
        int result;
        while ((result = lane->ops->reserve(lane, size, &slot)) == LB_AGAIN)
            idle(&waiter);
        CHECK(result == LB_OK);
        payload_fill(slot, size, number);
        CHECK(lane_publish(lane->ops, lane, NULL, size, STAGE_COPY, number % 3 == 0) == LB_OK);
    }
    lane->ops->flush(lane);
    return NULL;
}

static void consume(struct lane *lane, uint64_t messages) {
    const int want = WANT_MESSAGE;
    char *data = NULL;
    size_t size = 0;
    for (uint64_t number = 0; number < messages; number++) {
        struct waiter waiter = {&lane, &want, 1, clock_ns() + 60000000000u, NULL, 0, 0};
        int result;
        while ((result = lane->ops->poll(lane, &data, &size)) == LB_AGAIN)
            idle(&waiter);
        CHECK(result == LB_OK && size == size_of(lane, number));
        CHECK(payload_is_whole(data, size, number));
        CHECK(lane->ops->release(lane) == LB_OK);
    }
    CHECK(lane->ops->poll(lane, &data, &size) == LB_AGAIN);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    uint64_t messages = strtoull(arguments[1], NULL, 10);
    const uint32_t slot_counts[] = {1, 2, 3, 16, 256}; /* the last packs its slots */
    const size_t max_sizes[] = {0, 64, 300, 20000, 20};
    for (int wait = WAIT_SPIN; wait <= WAIT_ADAPTIVE; wait++)
        for (size_t shape = 0; shape < 5; shape++) {
            struct ring_pair pair;
            pair_open(&pair, slot_counts[shape], max_sizes[(shape + 2 * (size_t)wait) % 5], wait,
                      (uint32_t)(0 - messages / 2));
            struct side producer = {&pair.ends[0].lane, messages};
            pthread_t thread;
            CHECK(pthread_create(&thread, NULL, produce, &producer) == 0);
            consume(&pair.ends[1].lane, messages);
            CHECK(pthread_join(thread, NULL) == 0);
            pair_close(&pair);
        }
    return 0;
}
