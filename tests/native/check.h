/* What the C tests share. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/wait.h"
#include "lanes/ring.h"
#include "workloads/echo.h"

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inline uint64_t draw(uint64_t *seed, uint64_t bound) { return mix((*seed)++) % bound; }

/* Both ends, over memory of the exact size, so that a sanitizer sees any access beyond it. */
struct ring_pair {
    struct ring ends[2];
    char *segment;
    size_t segment_size;
    int sockets[2];
};

struct shape {
    uint32_t slots;
    size_t max_size, room;
    int wait, mode;
    uint32_t first_count;
};

static inline void pair_open(struct ring_pair *pair, struct shape shape) {
    pair->segment_size = ring_segment_size(shape.slots, shape.max_size, shape.room);
    CHECK((pair->segment = aligned_alloc(4096, pair->segment_size)));
    memset(pair->segment, 0, pair->segment_size);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair->sockets) == 0);
    for (int end = 0; end < 2; end++) {
        struct ring *ring = &pair->ends[end];
        ring_init(ring, pair->segment, pair->segment_size, end, shape.slots, shape.max_size,
                  pair->sockets[end], shape.wait != WAIT_SPIN, shape.mode);
        ring->lane.wait = shape.wait;
        ring->out.count = ring->in.count = ring->credited = shape.first_count;
        ring->told = ring->heard = ring->dry_at = shape.first_count;
        ring->send_limit = ring->out.count + shape.slots;
        atomic_store(&ring->mine->released, shape.first_count);
    }
}

/* Any method that the tuner might come to, for the next message of this size. */
static inline void draw_method(struct ring *ring, size_t size, uint64_t *seed) {
    static const uint32_t footprints[] = {0, 30000, ROTATION_BYTES};
    if (size > SHORT_BYTES)
        tuner_class(&ring->tuner, size)->current = (struct method){
            draw(seed, 5) ? (uint32_t)PIECE_MIN_BYTES << draw(seed, 3) : WHOLE_MESSAGE,
            footprints[draw(seed, 3)], (uint8_t)draw(seed, 3), (uint8_t)draw(seed, 2),
            draw(seed, 2)};
}

static inline struct waiter waiter_for(struct lane *const *lane, const int *want) {
    return (struct waiter){
        .lanes = lane, .wants = want, .count = 1, .until_ns = clock_ns() + 60000000000u};
}

static inline void pair_close(struct ring_pair *pair) {
    close(pair->sockets[0]);
    close(pair->sockets[1]);
    free(pair->segment);
}
