/* What the C tests share. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "echo.h"
#include "ring.h"
#include "wait.h"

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

static inline void pair_open(struct ring_pair *pair, uint32_t slots, size_t max_size, int wait,
                             uint32_t first_count) {
    pair->segment_size = ring_segment_size(slots, max_size);
    CHECK((pair->segment = aligned_alloc(4096, pair->segment_size)));
    memset(pair->segment, 0, pair->segment_size);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair->sockets) == 0);
    for (int end = 0; end < 2; end++) {
        struct ring *ring = &pair->ends[end];
        ring_init(ring, pair->segment, end, slots, max_size, pair->sockets[end], wait != WAIT_SPIN);
        ring->lane.wait = wait;
        ring->out.count = ring->in.count = ring->credited = first_count;
        ring->send_limit = first_count + slots;
        atomic_store(&ring->mine->released, first_count);
    }
}

static inline void pair_close(struct ring_pair *pair) {
    close(pair->sockets[0]);
    close(pair->sockets[1]);
    free(pair->segment);
}
