/* Messages of any size, over any lane. A message takes one of three routes:
 *
 *   in a slot     It is the lane's own message, with nothing added.
 *   in a pool     It lies in a block that both ends map, and the lane carries a note of where.
 *   in fragments  The lane carries a note of its size, and then its bytes, a slot at a time. The
 *                 receiver gathers them in a private block that grows as they arrive.
 *
 * A note is told from other messages by its size and its first word. A program's message that looks
 * like a note is sent in fragments, so the receiver never mistakes one for the other.
 *
 * As on a lane, no operation waits, one thread at a time uses a carrier, and each operation returns
 * LB_OK, LB_AGAIN or an error. What a lane's operation fails with is passed on. A note comes from
 * the peer, so it is copied once and then checked. */
#ifndef LB_CARRIER_H
#define LB_CARRIER_H

#include "lanes/hatch.h"
#include "lanes/lane.h"
#include "pool/pool.h"

/* Results beside enum lb_result. After the first the call can be tried again. */
enum { CARRIER_NO_MEMORY = -50, CARRIER_NO_DESCRIPTOR = -51 };

/* Where a note says that its message is. */
enum route { IN_FRAGMENTS, IN_SENDERS_POOL, IN_RECEIVERS_POOL, IN_PUBLISHERS_POOL, ROUTES };

#define NOTE_MARK 0xd1f39c6e4e424c93u
struct note {
    uint64_t mark, size;
    uint32_t route, number, seat, unused;
};

struct carrier {
    struct lane *lane;
    struct hatch *hatch;      /* null unless the ends can share memory */
    size_t slot_bytes, limit; /* the most that a slot holds, and that a message may have */
    size_t slots;
    /* For the benchmark, whose peer may use the bare lane: callers get views of slots, which must
     * not be kept, and only a message that is already in a block can have a note. */
    bool lends_slots;
    int failure; /* LB_OK, or the lasting result that ended receiving */

    /* The message that has been sent but is not yet wholly in the lane. */
    struct block *leaving;
    size_t left_bytes;
    bool announced;

    /* Whole messages that have left the lane, oldest first, and the one that is being gathered. */
    struct block *first, *last, *arriving;
    size_t queued, queued_bytes, arrived_bytes;
    bool in_slot; /* a caller is reading the oldest message from its slot */

    /* What the latest steps found, from which carrier_wants follows. */
    bool lacks_slot, reads_ahead, can_push_more, can_pull_more;

    /* The pools that this end writes, those that it reads, and those that the peer has been given,
     * each by the route that the notes about them name. */
    struct pool *written[ROUTES], *read[ROUTES];
    bool given[ROUTES];
    unsigned subscriber_seat;
};

LB_INLINE bool is_note(const char *data, size_t size) {
    return unlikely(size == sizeof(struct note)) && load_word(data) == NOTE_MARK;
}

/* Sending. A message is either written in a slot, between carrier_reserve and carrier_publish, or
 * written in a block and given to carrier_send once carrier_has_room has succeeded. */

/* Moves more of the message that is leaving into the lane. LB_OK once none is leaving. */
int carrier_push(struct carrier *carrier);

LB_INLINE int carrier_reserve(struct carrier *carrier, size_t size, char **data) {
    struct lane *lane = carrier->lane;
    int result = unlikely(carrier->leaving) ? carrier_push(carrier) : LB_OK;
    return result ? result : lane_reserve(lane->ops, lane, lane->probe, size, data);
}

int carrier_send_copy(struct carrier *carrier, const char *data, size_t size);

LB_INLINE int carrier_publish(struct carrier *carrier, const char *data, size_t size) {
    struct lane *lane = carrier->lane;
    if (is_note(data, size) && !carrier->lends_slots)
        return carrier_send_copy(carrier, data, size);
    return lane_publish(lane->ops, lane, lane->probe, size, STAGE_COPY, false);
}

LB_INLINE int carrier_has_room(struct carrier *carrier) {
    char *unused;
    return carrier_reserve(carrier, min_u64(sizeof(struct note), carrier->slot_bytes), &unused);
}

/* Whether a message that is copied in should go to a block. One that fits a slot does only if the
 * peer reads in place: from a slot, a peer that copies can begin before the sender has finished. */
LB_INLINE bool carrier_prefers_block(const struct carrier *carrier, size_t size) {
    return size > carrier->slot_bytes ||
           (unlikely(size >= POOL_LEAST_BYTES) && carrier->hatch && !carrier->lends_slots &&
            atomic_load_explicit(carrier->hatch->peer_keeps_views, memory_order_relaxed));
}

/* A block to write a message in, which lies in a pool if it can. Null if memory is short. */
struct block *carrier_new_block(struct carrier *carrier, size_t size);
/* Sends a block's message, and takes a reference of its own. It never returns LB_AGAIN: what the
 * lane does not take at once is left for carrier_push. */
int carrier_send(struct carrier *carrier, struct block *block);
/* Lets blocks of a publisher's pool be sent without a copy, to a reader that has this seat. */
void carrier_join(struct carrier *carrier, struct pool *pool, unsigned seat);

/* Receiving. */

int carrier_fetch(struct carrier *carrier, char **data, size_t *size);

/* Gives the oldest message. It is in a slot if `in_slot` is then set, and otherwise in `first`.
 * Unless `whole` is set, one in a slot may still be arriving, as after lane_peek. */
LB_INLINE int carrier_peek(struct carrier *carrier, bool whole, char **data, size_t *size) {
    struct lane *lane = carrier->lane;
    if (likely(!carrier->first && !carrier->arriving && !carrier->failure)) {
        int result = whole ? lane_poll(lane->ops, lane, lane->probe, data, size)
                           : lane_peek(lane->ops, lane, lane->probe, data, size);
        if ((carrier->in_slot = !result && !is_note(*data, *size)) || result)
            return result;
    }
    return carrier_fetch(carrier, data, size);
}

void carrier_drop_first(struct carrier *carrier);

LB_INLINE int carrier_release(struct carrier *carrier) {
    struct lane *lane = carrier->lane;
    if (unlikely(!carrier->in_slot)) {
        carrier_drop_first(carrier);
        return LB_OK;
    }
    carrier->in_slot = false;
    return lane_release(lane->ops, lane, lane->probe);
}

/* Makes a block's message the oldest, and takes over the caller's reference. */
void carrier_put_first(struct carrier *carrier, struct block *block);

/* Tells the peer how this end has just read a message, for carrier_prefers_block. */
LB_INLINE void carrier_note_reading(struct carrier *carrier, size_t size, bool in_place) {
    if (likely(size < POOL_LEAST_BYTES) || !carrier->hatch)
        return;
    _Atomic uint32_t *word = carrier->hatch->i_keep_views;
    if (atomic_load_explicit(word, memory_order_relaxed) != in_place)
        atomic_store_explicit(word, in_place, memory_order_relaxed);
}

/* For a sender that must wait. It takes messages out of the lane, within bounds, because the peer
 * may be a sender that waits too. `allowed` is false while another thread is receiving. */
int carrier_read_ahead(struct carrier *carrier, bool allowed);

/* What a caller that wants `want` must wait for on the lane, or 0 if it should try again at once. */
LB_INLINE int carrier_wants(const struct carrier *carrier, int want) {
    if (unlikely(carrier->lacks_slot || carrier->can_push_more))
        want |= WANT_SLOT;
    if (unlikely(carrier->reads_ahead) && want & WANT_SLOT)
        want |= WANT_MESSAGE;
    return carrier->can_push_more || (carrier->can_pull_more && want & WANT_MESSAGE) ? 0 : want;
}

/* Closing. */

/* Pushes, and drops what the peer sends, so that two ends that both close do not stall. */
int carrier_push_and_discard(struct carrier *carrier);
/* Frees all that the carrier holds. `ours` is false if another process of a fork may go on. */
void carrier_close(struct carrier *carrier, bool ours);

#endif
