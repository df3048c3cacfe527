/* The shared-memory lane: two lock-free rings, each with one producer and one consumer.
 *
 *   segment   = both ends' controls | both ends' reports | what end 0 writes | what end 1 writes
 *   direction = `slots` cells | bodies, if the limit is above what a cell holds
 *   cell      = header (sequence:20, stage:2, acks:13, size:29) | a short payload, or where a long
 *               one lies and how much of it is written
 *
 * This file has the path of short messages, and ring_body.c that of long ones. ring_halves.c has a
 * shortcut for the longest.
 *
 * Cells and bodies are written by their producer alone, and `released` by their consumer alone,
 * whose reports the producer takes. Cursors are private. `state` is set by its own end and cleared
 * by the peer, which happens only around sleep. Sequences run freely and wrap. The peer can write
 * anywhere in the segment, so every value is read once and checked. */
#ifndef LB_RING_H
#define LB_RING_H

#include <stdalign.h>

#include "core/order.h"
#include "lanes/hatch.h"
#include "lanes/lane.h"
#include "lanes/tuner.h"

#define PAGE_BYTES 4096
#define RING_HEADER 8
#define RING_SIZE_BITS 29
#define RING_ACK_BITS 13
#define RING_MAX_ACKS ((1u << RING_ACK_BITS) - 1)

enum ring_stage { RING_BEGUN = 1, RING_WHOLE = 2 };
/* Beside WANT_MESSAGE and WANT_SLOT in an end's state. */
enum { ASLEEP_ON_FUTEX = 4, ASLEEP_ON_SOCKET = 8, END_CLOSED = 16 };

/* In place of a reader's routine: the message comes in halves. */
#define READ_HALF 0x80

/* For a message that comes in halves: the bytes that the receiver is asked to read, and from where.
 * Once the message is whole, `placed` says which of its bytes are in the inbox. */
struct ring_offer {
    _Atomic uint64_t source, wanted, placed;
};

/* Two lines apart, since CPUs prefetch lines in pairs. */
struct ring_control {
    alignas(2 * LB_LINE) _Atomic uint32_t released;
    alignas(2 * LB_LINE) _Atomic uint32_t state;
    _Atomic uint32_t keeps_views; /* see hatch.h */
    _Atomic uint64_t inbox;       /* its address while it is lent, or else 0 */
    alignas(2 * LB_LINE) _Atomic uint64_t fetch;
    alignas(2 * LB_LINE) struct ring_offer offer;
};

/* For the peer's tuner, which times the first line's journey. It has a page to itself: beside lines
 * that are in use, a prefetcher brings it early, and CPUs that are far apart seem near. */
struct ring_reports {
    _Atomic uint64_t idle; /* never written; reading it loads the page's address */
    alignas(PAGE_BYTES / 2) _Atomic uint64_t intervals[SURVEY_MAX_SAMPLES];
};
_Static_assert(sizeof(struct ring_reports) == PAGE_BYTES, "one page");

struct ring_cell {
    _Atomic uint64_t header;
    _Atomic uint64_t place;  /* offset among the bodies:48, reader's routine:8, sample:8 */
    _Atomic uint64_t filled; /* bytes that are final, while the stage is RING_BEGUN */
};

struct ring_cursor {
    char *cell, *first, *end;
    uint64_t count; /* messages published, or released */
    char *bodies;
};

/* Where the next long message may go. */
struct ring_lap {
    size_t body, used; /* which body, and the bytes taken of it */
    size_t bytes, footprint;
};

/* The long message that is being written. */
struct ring_outgoing {
    char *data;
    size_t size, next_show;
    struct ring_lap lap; /* as it will be once this is published */
    struct method method;
    unsigned sample;
    bool copying, shown, batched;
};

/* The long message that is being read, while lane.copies_out. */
struct ring_incoming {
    char *data;
    size_t size;
    int reader;
    unsigned sample;
    uint32_t began_ns;
    bool whole, stalled, fetched;
};

struct ring_halves {
    int peer;  /* its process, or 0 if no message is to go in halves */
    int error; /* why the kernel refused, after which it is not asked again */
    char *inbox;
    uint64_t bytes; /* sent with one copy */
};

struct ring {
    struct lane lane;
    struct ring_cursor out, in;
    struct ring_control *mine, *theirs;
    size_t stride, cell_limit, payload_offset;
    uint32_t slots, credit_batch;

    uint64_t send_limit; /* out.count may reach this without a look at the peer's credits */
    uint64_t credited;   /* in.count, when it was last shown in `released` */
    /* Headers return credits too, so that a round trip needs no line but its own two. */
    uint64_t told, heard; /* sums of the acks that we have sent, and been sent */
    uint32_t polled_acks;
    uint32_t expected_offset; /* of the last payload in its cell, and so probably of the next */

    /* A deep ring holds a batch's first header back. The peer polls that line, and leaves the
     * others alone until they are written. */
    char *held;
    uint64_t held_header, batch_end;
    uint32_t batch, read_ahead, write_ahead, linger_ns;
    uint64_t dry_at; /* in.count, when a poll last found nothing */

    int unannounced; /* what the peer may be asleep for, and has not been checked for */
    bool peer_sleeps;

    size_t body_stride, body_count;
    struct ring_lap lap;
    struct ring_outgoing outgoing;
    struct ring_incoming incoming;
    struct ring_halves halves;
    size_t unclaimed; /* the size of the latest long message, until ring_claim_ahead has run */
    uint64_t surveyed; /* out.count after the latest sample */
    struct ring_reports *my_reports, *their_reports;
    struct tuner tuner;
    struct hatch hatch; /* its socket wakes a peer in poll(), and ends when the peer dies */
};

/* The size that serves best within `room`; or the least that works, if that is more. */
size_t ring_segment_size(uint32_t slots, size_t max_size, size_t room);
/* `segment` is zeroed, page-aligned and no smaller than the least size. `end` is 0 for one side
 * and 1 for the other. `mode`, an enum copy_mode, governs what this end sends. */
void ring_init(struct ring *ring, char *segment, size_t segment_size, int end, uint32_t slots,
               size_t max_size, int doorbell, bool peer_sleeps, int mode);
void ring_close(struct ring *ring);
void ring_wake(struct ring *ring);
int ring_arm(struct lane *lane, int want, bool alone, struct nap *nap);
void ring_check(struct lane *lane);
bool lane_is_ring(const struct lane *lane);
int ring_take_credits(struct ring *ring);
void ring_linger(struct ring *ring);

char *ring_reserve_body(struct ring *ring, size_t size);
void ring_copy_in(struct lane *lane, char *to, const char *from, size_t count);
void ring_publish_body(struct ring *ring);
int ring_poll_body(struct ring *ring, uint64_t header, bool peeking, char **data, size_t *size);
int ring_copy_out(struct lane *lane, char *to, size_t *done);
void ring_release_body(struct ring *ring);
void ring_claim_ahead(struct ring *ring);
bool ring_is_released(struct ring *ring, uint64_t count);
void ring_show_begun(struct ring *ring, size_t filled);

/* Lets the peer write long messages straight into `inbox`, which holds the longest, until this is
 * called again with null. Meanwhile every message must be copied out to it, and be released only
 * when the inbox may change. ring_halves.c says who may lend. */
void ring_lend(struct lane *lane, char *inbox);
void ring_send_halves(struct ring *ring, char *to, const char *from, size_t count);
void ring_fetch_half(struct ring *ring, char *to);
void ring_copy_unplaced(struct ring *ring, char *to);

LB_INLINE uint64_t ring_header(uint64_t count, unsigned stage, uint64_t acks, size_t size) {
    return ((count << 2 | stage) << RING_ACK_BITS | acks) << RING_SIZE_BITS | size;
}

LB_INLINE bool ring_holds(uint64_t header, uint64_t count, unsigned stage) {
    return (header ^ ring_header(count, stage, 0, 0)) >> (RING_ACK_BITS + RING_SIZE_BITS) == 0;
}

LB_INLINE size_t ring_size_in(uint64_t header) { return header & ((1u << RING_SIZE_BITS) - 1); }
LB_INLINE uint32_t ring_acks_in(uint64_t header) {
    return header >> RING_SIZE_BITS & RING_MAX_ACKS;
}
LB_INLINE struct ring_cell *ring_cell(char *cell) { return (struct ring_cell *)cell; }

LB_INLINE uint64_t ring_next_header(const struct ring *ring) {
    return read_header(&ring_cell(ring->in.cell)->header);
}

LB_INLINE void ring_advance(struct ring_cursor *cursor, size_t stride) {
    char *next = cursor->cell + stride;
    cursor->cell = next == cursor->end ? cursor->first : next;
    cursor->count++;
}

/* A small message shares its header's line; a larger one may start on a line of its own. */
LB_INLINE size_t ring_payload_offset(const struct ring *ring, size_t size) {
    return size <= LB_LINE - RING_HEADER ? RING_HEADER : ring->payload_offset;
}

LB_INLINE int ring_has_room(struct ring *ring) {
    if (unlikely(ring->lane.failure || read_state(&ring->theirs->state) & END_CLOSED))
        return ring->lane.failure ? ring->lane.failure : LB_GONE;
    if (likely(ring->out.count != ring->send_limit))
        return LB_OK;
    if (ring->out.count - ring->heard >= ring->slots)
        return ring_take_credits(ring);
    ring->send_limit = ring->heard + ring->slots;
    return LB_OK;
}

LB_INLINE int ring_reserve(struct lane *lane, size_t size, char **data) {
    struct ring *ring = (struct ring *)lane;
    int result = unlikely(size > lane->max_size) ? LB_TOO_BIG : ring_has_room(ring);
    if (unlikely(result))
        return result;
    lane->piece_end = 0;
    *data = likely(size <= ring->cell_limit) ? ring->out.cell + ring_payload_offset(ring, size)
                                             : ring_reserve_body(ring, size);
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

LB_INLINE void ring_show_held(struct ring *ring) {
    if (ring->held) {
        write_header(&ring_cell(ring->held)->header, ring->held_header);
        ring->held = NULL;
        ring_announce(ring, WANT_MESSAGE);
    }
}

/* Publishes the next cell as the first of a batch, which `ring_show_held` ends. */
LB_INLINE void ring_hold(struct ring *ring, size_t size) {
    uint64_t acks = min_u64(ring->in.count - ring->told, RING_MAX_ACKS);
    ring->told += acks;
    ring->held = ring->out.cell;
    ring->held_header = ring_header(ring->out.count, RING_WHOLE, acks, size);
    ring->batch_end = ring->out.count + ring->batch;
}

/* Takes the lines that a later message like this one will fill, if the peer has done with them. */
LB_INLINE void ring_write_ahead(const struct ring *ring, size_t size) {
    if ((ring->send_limit - ring->out.count - 1) * ring->stride <= ring->write_ahead + LB_LINE)
        return;
    size_t end = size > ring->cell_limit ? RING_HEADER : ring_payload_offset(ring, size) + size;
    for (size_t at = 0; at < end; at += LB_LINE)
        prefetch_to_write(ring->out.cell, ring->write_ahead + at);
}

/* Adds the next cell to the batch, and shows the batch if that fills it. */
LB_INLINE void ring_commit(struct ring *ring, size_t size) {
    if (ring->held)
        write_header(&ring_cell(ring->out.cell)->header,
                     ring_header(ring->out.count, RING_WHOLE, 0, size));
    else
        ring_hold(ring, size);
    if (ring->write_ahead)
        ring_write_ahead(ring, size);
    ring_advance(&ring->out, ring->stride);
    if (ring->out.count == ring->batch_end)
        ring_show_held(ring);
}

LB_INLINE int ring_publish(struct lane *lane, size_t size) {
    struct ring *ring = (struct ring *)lane;
    if (unlikely(size > ring->cell_limit))
        ring_publish_body(ring);
    else
        ring_commit(ring, size);
    return LB_OK;
}

LB_INLINE void ring_credit(struct ring *ring) {
    write_credit(&ring->mine->released, (uint32_t)(ring->credited = ring->in.count));
    ring_announce(ring, WANT_SLOT);
}

LB_INLINE int ring_flush(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    ring_show_held(ring);
    if (ring->credited != ring->in.count)
        ring_credit(ring);
    if (ring->unannounced) {
        sleep_fence();
        ring_announce(ring, ring->unannounced);
        ring->unannounced = 0;
    }
    if (unlikely(ring->unclaimed))
        ring_claim_ahead(ring);
    return LB_OK;
}

LB_INLINE int ring_look(struct ring *ring, bool peeking, char **data, size_t *size) {
    uint64_t header = ring_next_header(ring);
    /* A payload on the next line travels beside its header, and not after it. */
    prefetch_to_read(ring->in.cell, ring->expected_offset);
    if (!ring_holds(header, ring->in.count, RING_WHOLE)) {
        if (unlikely(ring->linger_ns && ring->dry_at != ring->in.count)) {
            ring_linger(ring);
            header = ring_next_header(ring);
        }
        if (peeking && unlikely(ring_holds(header, ring->in.count, RING_BEGUN)))
            return ring_poll_body(ring, header, true, data, size);
        if (!ring_holds(header, ring->in.count, RING_WHOLE))
            return lane_stalled(&ring->lane);
    }
    if (unlikely(ring_size_in(header) > ring->cell_limit || ring->lane.copies_out))
        return ring_poll_body(ring, header, peeking, data, size);
    prefetch_to_read(ring->in.cell, ring->read_ahead);
    *size = ring_size_in(header);
    ring->polled_acks = ring_acks_in(header);
    ring->expected_offset = (uint32_t)ring_payload_offset(ring, *size);
    *data = ring->in.cell + ring->expected_offset;
    return LB_OK;
}

LB_INLINE int ring_poll(struct lane *lane, char **data, size_t *size) {
    return ring_look((struct ring *)lane, false, data, size);
}

LB_INLINE int ring_peek(struct lane *lane, char **data, size_t *size) {
    return ring_look((struct ring *)lane, true, data, size);
}

LB_INLINE int ring_release(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    if (unlikely(lane->copies_out))
        ring_release_body(ring);
    ring->heard += ring->polled_acks;
    ring_advance(&ring->in, ring->stride);
    if (unlikely(ring->in.count - ring->credited >= ring->credit_batch))
        ring_credit(ring);
    return LB_OK;
}

/* Each file gets its own copy, so that calls through it are inlined. */
static const struct lane_ops ring_ops = {
    ring_reserve, ring_publish, ring_flush,   ring_poll, ring_release,
    ring_arm,     ring_check,   ring_copy_in, ring_peek, ring_copy_out,
    NULL, /* the sender's CPU gathers, straight into the slot */
};

#endif
