/* The shared-memory lane: two lock-free rings, each with one producer and one consumer.
 *
 *   segment = end 0's control | end 1's control | slots that end 0 writes | slots that end 1 writes
 *   slot    = header (sequence:32, full:1, size:31) | payload
 *
 * A slot is written by its producer alone, and `released` by its consumer alone. Cursors are
 * private. `state` is set by its own end and cleared by the peer, which happens only around sleep.
 * Sequences run freely and wrap. The peer can write anywhere in the segment, so every value is
 * read once and checked, and no address is ever taken from it. */
#ifndef LB_RING_H
#define LB_RING_H

#include <stdalign.h>

#include "lane.h"
#include "order.h"

#define RING_HEADER 8
#define RING_FULL 0x80000000u

/* Beside WANT_MESSAGE and WANT_SLOT in an end's state. */
enum { ASLEEP_ON_FUTEX = 4, ASLEEP_ON_SOCKET = 8, END_CLOSED = 16 };

/* Two lines apart, since CPUs prefetch lines in pairs. */
struct ring_control {
    alignas(2 * LB_LINE) _Atomic uint32_t released;
    alignas(2 * LB_LINE) _Atomic uint32_t state;
};
_Static_assert(sizeof(struct ring_control) == 4 * LB_LINE, "each field has a pair of lines");

struct ring_cursor {
    char *slot, *first, *end;
    uint32_t count; /* messages published, or released */
};

struct ring {
    struct lane lane;
    struct ring_cursor out, in;
    struct ring_control *mine, *theirs;
    size_t stride, body_offset;
    uint32_t slots, credit_batch;
    uint32_t send_limit; /* out.count may reach this without a look at the peer's credits */
    uint32_t credited;   /* in.count, when it was last shown to the peer */
    int unannounced;     /* what the peer may be asleep for, and has not been checked for */
    bool peer_sleeps;
    int doorbell; /* a connected socket: wakes a peer in poll(), and ends when the peer dies */
};

size_t ring_segment_size(uint32_t slots, size_t max_size);
/* `segment` is zeroed and page-aligned; `end` is 0 for one side and 1 for the other. */
void ring_init(struct ring *ring, char *segment, int end, uint32_t slots, size_t max_size,
               int doorbell, bool peer_sleeps);
void ring_close(struct ring *ring);
void ring_wake(struct ring *ring);
int ring_arm(struct lane *lane, int want, bool alone, struct nap *nap);
void ring_check(struct lane *lane);
bool lane_is_ring(const struct lane *lane);

LB_INLINE void ring_advance(struct ring_cursor *cursor, size_t stride) {
    char *next = cursor->slot + stride;
    cursor->slot = next == cursor->end ? cursor->first : next;
    cursor->count++;
}

/* A small message shares its header's line; a larger one may start on a line of its own. */
LB_INLINE char *ring_payload(const struct ring *ring, char *slot, size_t size) {
    return slot + (size <= LB_LINE - RING_HEADER ? RING_HEADER : ring->body_offset);
}

LB_INLINE bool ring_holds(uint64_t header, uint32_t count) {
    return header >> 31 == ((uint64_t)count << 1 | 1);
}

LB_INLINE int ring_reserve(struct lane *lane, size_t size, char **data) {
    struct ring *ring = (struct ring *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    if (unlikely(lane->failure || read_state(&ring->theirs->state) & END_CLOSED))
        return lane->failure ? lane->failure : LB_GONE;
    if (unlikely(ring->out.count == ring->send_limit)) {
        uint32_t released = read_credit(&ring->theirs->released);
        if (unlikely(ring->out.count - released > ring->slots))
            return lane->failure = LB_CORRUPT;
        ring->send_limit = released + ring->slots;
        if (ring->out.count == ring->send_limit)
            return LB_AGAIN;
    }
    *data = ring_payload(ring, ring->out.slot, size);
    return LB_OK;
}

/* Without the fence this can miss a peer that is just falling asleep; flush will not. */
LB_INLINE void ring_announce(struct ring *ring, int news) {
    if (ring->peer_sleeps) {
        ring->unannounced |= news;
        if (unlikely(read_state(&ring->theirs->state) & (uint32_t)news))
            ring_wake(ring);
    }
}

LB_INLINE int ring_publish(struct lane *lane, size_t size) {
    struct ring *ring = (struct ring *)lane;
    write_header((_Atomic uint64_t *)ring->out.slot,
                 (uint64_t)ring->out.count << 32 | RING_FULL | size);
    ring_advance(&ring->out, ring->stride);
    ring_announce(ring, WANT_MESSAGE);
    return LB_OK;
}

LB_INLINE void ring_credit(struct ring *ring) {
    write_credit(&ring->mine->released, ring->credited = ring->in.count);
    ring_announce(ring, WANT_SLOT);
}

LB_INLINE int ring_flush(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    if (ring->credited != ring->in.count)
        ring_credit(ring);
    if (ring->unannounced) {
        sleep_fence();
        ring_announce(ring, ring->unannounced);
        ring->unannounced = 0;
    }
    return LB_OK;
}

LB_INLINE int ring_poll(struct lane *lane, char **data, size_t *size) {
    struct ring *ring = (struct ring *)lane;
    uint64_t header = read_header((_Atomic uint64_t *)ring->in.slot);
    if (!ring_holds(header, ring->in.count))
        return lane_stalled(lane);
    *size = header & (RING_FULL - 1);
    if (unlikely(*size > lane->max_size))
        return lane->failure = LB_CORRUPT;
    *data = ring_payload(ring, ring->in.slot, *size);
    return LB_OK;
}

LB_INLINE int ring_release(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    ring_advance(&ring->in, ring->stride);
    if (unlikely(ring->in.count - ring->credited >= ring->credit_batch))
        ring_credit(ring);
    return LB_OK;
}

/* Each file gets its own copy, so that calls through it are inlined. */
static const struct lane_ops ring_ops = {
    ring_reserve, ring_publish, ring_flush, ring_poll, ring_release, ring_arm, ring_check,
};

#endif
