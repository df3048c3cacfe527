/* A long message with one copy, of which each end makes half: the sender writes one half into the
 * receiver's inbox while the receiver reads the other from the sender's buffer.
 *
 * The sender says at the end which bytes are in the inbox, and puts all the others in the message's
 * body as usual. So a half that fails, or comes too late, costs only time.
 *
 * A sender that is stopped just before its write can make that write at any later time. So an inbox
 * may be lent only by a program that ends its peer when it gives up on it. The benchmark does that,
 * and the library cannot. */
#include <errno.h>

#include "lanes/ring.h"

/* How far the receiver is with its half. The message's number lies above these bits. */
enum fetch { FETCH_BEGUN = 1, FETCH_DONE, FETCH_FAILED };

static uint64_t fetch_word(uint64_t count, enum fetch fetch) { return count << 2 | fetch; }

/* Some of a message's bytes, by their offsets. */
struct span {
    size_t at, end;
};

static void write_span(_Atomic uint64_t *word, struct span span) {
    write_aside(word, (uint64_t)span.at << 32 | span.end);
}

/* Whatever the peer wrote, the result lies within a message of this size. */
static struct span read_span(const _Atomic uint64_t *word, size_t size) {
    uint64_t both = read_aside(word), end = min_u64((uint32_t)both, size);
    return (struct span){min_u64(both >> 32, end), end};
}

void ring_lend(struct lane *lane, char *inbox) {
    struct ring *ring = (struct ring *)lane;
    ring->halves.inbox = ring->halves.peer && !ring->halves.error ? inbox : NULL;
    write_count(&ring->mine->inbox, (uintptr_t)ring->halves.inbox);
}

/* One system call moves less than 2 GiB, and no message of a ring is that long. */
static bool move(struct ring *ring, bool writes, const char *near, uint64_t far, size_t count) {
    struct iovec here = {(char *)near, count}, there = {(char *)(uintptr_t)far, count};
    ssize_t moved = (writes ? process_vm_writev : process_vm_readv)(ring->halves.peer, &here, 1,
                                                                    &there, 1, 0);
    if (moved != (ssize_t)count) {
        ring->halves.error = moved < 0 ? errno : EFAULT;
        ring_lend(&ring->lane, NULL);
    }
    return moved == (ssize_t)count;
}

/* The sender. */

static uint64_t deadline_for(uint64_t bytes) {
    return clock_ns() + PATIENCE_NS + bytes / SLOWEST_BYTES_PER_NS;
}

/* The inbox is free once every earlier message has been released. */
static bool await_inbox(struct ring *ring, size_t size) {
    uint64_t until_ns = deadline_for(ring->slots * size);
    while (!ring_is_released(ring, ring->out.count)) {
        if (clock_ns() >= until_ns)
            return false;
        cpu_relax();
    }
    return true;
}

static bool await_fetch(struct ring *ring, size_t count) {
    uint64_t fetch, until_ns = deadline_for(count);
    while ((fetch = read_count(&ring->theirs->fetch)) == fetch_word(ring->out.count, FETCH_BEGUN) &&
           clock_ns() < until_ns)
        cpu_relax();
    return fetch == fetch_word(ring->out.count, FETCH_DONE);
}

void ring_send_halves(struct ring *ring, char *to, const char *from, size_t count) {
    bool offered = count >= 2 * PAGE_BYTES && await_inbox(ring, count);
    uint64_t inbox = offered ? read_count(&ring->theirs->inbox) : 0;
    if (!inbox) {
        memcpy(to, from, count);
        return;
    }
    size_t at = (size_t)(to - ring->outgoing.data), middle = round_up(at + count / 2, PAGE_BYTES);
    struct span front = {at, middle}, back = {middle, at + count};
    /* An end keeps to the same half in both directions, so that it finds that half in its cache. */
    bool leads = ring->mine < ring->theirs;
    struct span ours = leads ? front : back, theirs = leads ? back : front;
    struct ring_offer *offer = &ring->mine->offer;
    write_aside(&offer->source, (uintptr_t)from + (theirs.at - at));
    write_span(&offer->wanted, theirs);
    ring->outgoing.method.reader = READ_HALF;
    ring_show_begun(ring, 0);
    struct span placed = {at, at};
    if (move(ring, true, from + (ours.at - at), inbox + ours.at, ours.end - ours.at))
        placed = await_fetch(ring, count) ? (struct span){at, back.end} : ours;
    write_span(&offer->placed, placed);
    ring->halves.bytes += placed.end - placed.at;
    memcpy(to, from, placed.at - at);
    memcpy(to + (placed.end - at), from + (placed.end - at), back.end - placed.end);
}

/* The receiver. */

void ring_fetch_half(struct ring *ring, char *to) {
    const struct ring_offer *offer = &ring->theirs->offer;
    struct span half = read_span(&offer->wanted, ring->incoming.size);
    if (to != ring->halves.inbox)
        return;
    write_count(&ring->mine->fetch, fetch_word(ring->in.count, FETCH_BEGUN));
    bool done = move(ring, false, to + half.at, read_aside(&offer->source), half.end - half.at);
    write_count(&ring->mine->fetch, fetch_word(ring->in.count, done ? FETCH_DONE : FETCH_FAILED));
}

void ring_copy_unplaced(struct ring *ring, char *to) {
    const struct ring_incoming *in = &ring->incoming;
    struct span placed = read_span(&ring->theirs->offer.placed, in->size);
    memcpy(to, in->data, placed.at);
    memcpy(to + placed.end, in->data + placed.end, in->size - placed.end);
}
