#include "pool/carrier.h"

#include <fcntl.h>

/* One step moves about this much at most, so that its caller can look at signals and the time. */
#define STEP_BYTES ((size_t)2 << 20)
#define STEP_MESSAGES 64
/* A sender reads ahead by two messages, or by more while they stay within this. */
#define READ_AHEAD_BYTES ((size_t)16 << 20)

/* In an end's own pool, the peer has one seat, and the end has another for blocks that come back. */
enum { SEAT_PEER = SEAT_FIRST_READER, SEAT_RETURN };

/* Sending. */

struct block *carrier_new_block(struct carrier *carrier, size_t size) {
    struct pool **own = &carrier->written[IN_SENDERS_POOL];
    if (!*own && carrier->hatch && size >= POOL_LEAST_BYTES)
        *own = pool_create();
    return block_new(*own, size);
}

void carrier_join(struct carrier *carrier, struct pool *pool, unsigned seat) {
    carrier->written[IN_PUBLISHERS_POOL] = pool_retain(pool);
    carrier->subscriber_seat = seat;
}

/* The pool that the block lies in, if the peer can reach it, and the route and seat for its note. */
static struct pool *find_route(struct carrier *carrier, struct block *block, struct note *note) {
    const struct {
        struct pool *pool;
        uint32_t route, seat;
    } ways[] = {
        {carrier->written[IN_SENDERS_POOL], IN_SENDERS_POOL, SEAT_PEER},
        {carrier->written[IN_PUBLISHERS_POOL], IN_PUBLISHERS_POOL, carrier->subscriber_seat},
        /* A message that was received can be sent back as it lies. */
        {carrier->read[IN_SENDERS_POOL], IN_RECEIVERS_POOL, SEAT_RETURN},
        {carrier->read[IN_RECEIVERS_POOL], IN_SENDERS_POOL, SEAT_PEER},
    };
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (ways[i].pool && block_lies_in(block, ways[i].pool)) {
            note->route = ways[i].route;
            note->seat = ways[i].seat;
            return ways[i].pool;
        }
    return NULL;
}

/* The peer takes a pool's descriptor when it meets the first note that names the pool. */
static bool share(struct carrier *carrier, struct block *block, struct pool *pool,
                  struct note *note) {
    bool *given = &carrier->given[note->route];
    if (note->route != IN_RECEIVERS_POOL && !*given &&
        !(*given = hatch_give(carrier->hatch, pool_descriptor(pool))))
        return false;
    return block_share(block, pool, note->seat, &note->number);
}

static int send_bytes(struct lane *lane, const char *bytes, size_t size) {
    char *slot;
    int result = lane_reserve(lane->ops, lane, lane->probe, size, &slot);
    if (result)
        return result;
    lane_copy_in(lane, slot, bytes, size);
    return lane_publish(lane->ops, lane, lane->probe, size, STAGE_COPY, false);
}

/* Sends the first of the lane's messages for the block that is leaving. It may be the only one. */
static int announce(struct carrier *carrier) {
    struct lane *lane = carrier->lane;
    struct block *block = carrier->leaving;
    struct note note = {.mark = NOTE_MARK, .size = block->size};
    struct pool *pool = find_route(carrier, block, &note);
    bool fits = block->size <= carrier->slot_bytes && !is_note(block->data, block->size);
    char *slot;
    int result;
    /* Room comes first, because sharing cannot be undone. */
    if (pool && (result = lane->ops->reserve(lane, sizeof note, &slot)))
        return result;
    bool shared = pool && share(carrier, block, pool, &note);
    if (!shared)
        note.route = IN_FRAGMENTS;
    result = !shared && fits ? send_bytes(lane, block->data, block->size)
                             : send_bytes(lane, (const char *)&note, sizeof note);
    carrier->announced = !result;
    if (!result && (shared || fits))
        carrier->left_bytes = 0;
    return result;
}

int carrier_push(struct carrier *carrier) {
    struct block *block = carrier->leaving;
    if (!block)
        return LB_OK;
    int result = carrier->announced ? LB_OK : announce(carrier);
    for (size_t moved = 0; !result && carrier->left_bytes && moved < STEP_BYTES;) {
        size_t size = min_u64(carrier->left_bytes, carrier->slot_bytes);
        result = send_bytes(carrier->lane, block->data + block->size - carrier->left_bytes, size);
        if (!result)
            carrier->left_bytes -= size;
        moved += size;
    }
    carrier->lacks_slot = result == LB_AGAIN;
    carrier->can_push_more = !result && carrier->left_bytes;
    if (result || carrier->left_bytes)
        return result ? result : LB_AGAIN;
    carrier->leaving = NULL;
    block_release(block);
    return LB_OK;
}

int carrier_send(struct carrier *carrier, struct block *block) {
    carrier->leaving = block_retain(block);
    carrier->left_bytes = block->size;
    carrier->announced = false;
    int result = carrier_push(carrier);
    if (result && result != LB_AGAIN && !carrier->announced) {
        carrier->leaving = NULL; /* none of it was sent, and the caller is told so */
        block_release(block);
    }
    return result == LB_AGAIN ? LB_OK : result;
}

int carrier_send_copy(struct carrier *carrier, const char *data, size_t size) {
    struct block *block = block_new(NULL, size);
    if (!block)
        return CARRIER_NO_MEMORY;
    memcpy(block->data, data, size);
    int result = carrier_send(carrier, block);
    block_release(block);
    return result;
}

/* Receiving. */

void carrier_put_first(struct carrier *carrier, struct block *block) {
    if (!(block->next = carrier->first))
        carrier->last = block;
    carrier->first = block;
    carrier->queued++;
    carrier->queued_bytes += block->size;
}

static void put_last(struct carrier *carrier, struct block *block) {
    block->next = NULL;
    *(carrier->first ? &carrier->last->next : &carrier->first) = block;
    carrier->last = block;
    carrier->queued++;
    carrier->queued_bytes += block->size;
}

void carrier_drop_first(struct carrier *carrier) {
    struct block *block = carrier->first;
    carrier->first = block->next;
    carrier->queued--;
    carrier->queued_bytes -= block->size;
    block_release(block);
}

static int open_pool(struct carrier *carrier, uint32_t route) {
    struct pool *own = carrier->written[IN_SENDERS_POOL];
    if (!carrier->hatch || (route == IN_RECEIVERS_POOL && !own))
        return LB_CORRUPT;
    bool returned = route == IN_RECEIVERS_POOL;
    int descriptor =
        returned ? fcntl(pool_descriptor(own), F_DUPFD_CLOEXEC, 0) : hatch_take(carrier->hatch);
    if (descriptor < 0)
        return returned || carrier->hatch->overflowed ? CARRIER_NO_DESCRIPTOR : LB_CORRUPT;
    if ((carrier->read[route] = pool_open(descriptor, route == IN_PUBLISHERS_POOL)))
        return LB_OK;
    if (errno != ENOMEM)
        return LB_CORRUPT;
    /* The descriptor is gone, so another try could not succeed. */
    return carrier->failure = CARRIER_NO_MEMORY;
}

static int read_note(struct carrier *carrier, const char *data) {
    struct note note;
    memcpy(&note, data, sizeof note);
    if (!note.size || note.size > carrier->limit || note.route >= ROUTES)
        return LB_CORRUPT;
    if (note.route == IN_FRAGMENTS) {
        /* The size is only the peer's word, so the block starts small. */
        if (!(carrier->arriving = block_new(NULL, min_u64(note.size, BLOCK_GROWS_FROM_BYTES))))
            return CARRIER_NO_MEMORY;
        carrier->arriving->size = note.size;
        carrier->arrived_bytes = 0;
        return LB_OK;
    }
    int result = carrier->read[note.route] ? LB_OK : open_pool(carrier, note.route);
    if (result)
        return result;
    struct block *block = block_claim(carrier->read[note.route], note.number, note.size, note.seat);
    if (!block)
        return errno == ENOMEM ? CARRIER_NO_MEMORY : LB_CORRUPT;
    put_last(carrier, block);
    return LB_OK;
}

static int read_fragment(struct carrier *carrier, const char *data, size_t size) {
    struct block *block = carrier->arriving;
    size_t end = carrier->arrived_bytes + size;
    if (size != min_u64(block->size - carrier->arrived_bytes, carrier->slot_bytes))
        return LB_CORRUPT;
    if (end > block->capacity && !block_grow(block, min_u64(2 * end, block->size)))
        return CARRIER_NO_MEMORY;
    memcpy(block->data + carrier->arrived_bytes, data, size);
    if ((carrier->arrived_bytes = end) == block->size) {
        carrier->arriving = NULL;
        put_last(carrier, block);
    }
    return LB_OK;
}

static int read_plain(struct carrier *carrier, const char *data, size_t size) {
    struct block *block = block_new(NULL, size);
    if (!block)
        return CARRIER_NO_MEMORY;
    memcpy(block->data, data, size);
    put_last(carrier, block);
    return LB_OK;
}

static bool has_message(const struct carrier *carrier) { return carrier->first; }

static bool has_read_far_enough(const struct carrier *carrier) {
    return carrier->queued >= carrier->slots ||
           (carrier->queued >= 2 && carrier->queued_bytes >= READ_AHEAD_BYTES);
}

/* Takes the lane's messages out of their slots until it has `enough`, which gives LB_OK. */
static int pull(struct carrier *carrier, bool enough(const struct carrier *)) {
    struct lane *lane = carrier->lane;
    carrier->can_pull_more = false;
    for (size_t moved = 0, count = 0, size = 0; !enough(carrier); moved += size, count++) {
        if ((carrier->can_pull_more = moved >= STEP_BYTES || count >= STEP_MESSAGES))
            return LB_AGAIN;
        char *data;
        int result = carrier->failure ? carrier->failure : lane->ops->poll(lane, &data, &size);
        if (result)
            return result;
        result = carrier->arriving     ? read_fragment(carrier, data, size)
                 : is_note(data, size) ? read_note(carrier, data)
                                       : read_plain(carrier, data, size);
        if (result && result != CARRIER_NO_MEMORY)
            carrier->failure = result;
        if (result || (result = lane->ops->release(lane)))
            return result;
    }
    return LB_OK;
}

int carrier_fetch(struct carrier *carrier, char **data, size_t *size) {
    int result = pull(carrier, has_message);
    carrier->in_slot = false;
    if (!result) {
        *data = carrier->first->data;
        *size = carrier->first->size;
    } else if (carrier->arriving) {
        *size = carrier->arriving->size; /* for the error's message */
    }
    return result;
}

int carrier_read_ahead(struct carrier *carrier, bool allowed) {
    /* Only fragments can fill a lane with fewer messages than it has slots. */
    bool needed = carrier->hatch ? !!carrier->leaving : carrier->limit > carrier->slot_bytes;
    int result = allowed && needed && !carrier->in_slot ? pull(carrier, has_read_far_enough) : LB_OK;
    carrier->reads_ahead = result == LB_AGAIN;
    return result;
}

/* Closing. */

int carrier_push_and_discard(struct carrier *carrier) {
    struct lane *lane = carrier->lane;
    int result = carrier_push(carrier);
    char *data;
    size_t size;
    for (int count = 0; result == LB_AGAIN && count < STEP_MESSAGES; count++)
        if (lane->ops->poll(lane, &data, &size) || lane->ops->release(lane))
            break;
    return result;
}

void carrier_close(struct carrier *carrier, bool ours) {
    if (carrier->leaving && !ours)
        block_disown(carrier->leaving);
    block_release(carrier->leaving);
    block_release(carrier->arriving);
    while (carrier->first) {
        if (!ours)
            block_disown(carrier->first);
        carrier_drop_first(carrier);
    }
    /* An array that the program keeps holds the whole file open, with the unread messages in it. */
    if (ours && carrier->read[IN_SENDERS_POOL])
        pool_vacate(carrier->read[IN_SENDERS_POOL], SEAT_PEER);
    for (int route = 0; route < ROUTES; route++) {
        pool_close(carrier->written[route]);
        pool_close(carrier->read[route]);
    }
    if (carrier->hatch)
        hatch_clear(carrier->hatch);
    *carrier = (struct carrier){.slot_bytes = carrier->slot_bytes, .limit = carrier->limit};
}
