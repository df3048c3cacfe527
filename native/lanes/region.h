/* Regions: memory that a peer reads, writes and updates without a call by its owner for each use.
 * Offsets in the region are called `far`, and those in the peer's own buffer `near`.
 *
 * The peer's end is a lane that answers itself, so every loop and wait serves it unchanged. A
 * message sent is an order: one operation on a list of fragments. Once all of them have been moved,
 * an empty message comes back. Those come in the order of the orders, but the fragments of the
 * orders that are under way may move in any. An empty message is an order to do nothing.
 *
 * Data moves straight between the region and `near`, a buffer of the peer's own, which must be
 * left alone where an order under way names it. An order that goes beyond either, or beyond the
 * rights, ends the lane with LB_CORRUPT before any of it is done. */
#ifndef LB_REGION_H
#define LB_REGION_H

#include "lanes/lane.h"

/* The operations. A region's rights are a mask of them. */
enum region_op {
    REGION_GET = 1,
    REGION_PUT = 2,
    /* Of one aligned word: adds the near one to the far one atomically, and leaves in the near one
     * what the far one held before. */
    REGION_ADD = 4,
    /* Compare and swap, of one aligned word. The fragment's size is 8, but it names two near words:
     * if the far word equals the first, it becomes the second, atomically. Either way the first is
     * left with what the far word held before. */
    REGION_SWAP = 8,
};

struct fragment {
    uint64_t far, near; /* offsets */
    uint64_t size;
};

struct order {
    uint64_t op;
    struct fragment fragments[];
};

/* A transport embeds it as its first member. RegionChannel sets lane.max_size, and every field
 * from `order` to `slots`. */
struct region {
    struct lane lane;
    struct order *order; /* the only slot */
    char *near;
    uint64_t near_size, far_size, rights;
    uint64_t slots;               /* the most orders under way */
    uint64_t published, released; /* orders */
};

/* A region that is mapped into this process. Its orders are carried out as they are published. */
struct mapped_region {
    struct region region;
    char *far;
};

void mapped_region_init(struct mapped_region *mapped, char *far);

LB_INLINE size_t order_size(size_t fragments) {
    return sizeof(struct order) + fragments * sizeof(struct fragment);
}

LB_INLINE size_t order_fragments(size_t size) { return size / sizeof(struct fragment); }

LB_INLINE bool lies_within(uint64_t offset, uint64_t size, uint64_t limit) {
    return size <= limit && offset <= limit - size;
}

/* Whether the slot holds an order of this size that may be carried out. */
LB_INLINE bool region_allows(const struct region *region, size_t size) {
    if (unlikely(!size))
        return true;
    uint64_t op = region->order->op;
    size_t count = order_fragments(size);
    bool allowed = size == order_size(count) && op & region->rights && !(op & (op - 1));
    for (size_t i = 0; i < count; i++) {
        struct fragment each = region->order->fragments[i];
        bool one_word = each.size == 8 && (each.far | each.near) % 8 == 0;
        allowed &= lies_within(each.far, each.size, region->far_size) &&
                   lies_within(each.near, op == REGION_SWAP ? 16 : each.size, region->near_size) &&
                   (one_word || !(op & (REGION_ADD | REGION_SWAP)));
    }
    return allowed;
}

static inline int region_release(struct lane *lane) {
    ((struct region *)lane)->released++;
    return LB_OK;
}

/* The operations of a region whose `publish` carries out the whole order, and then counts it in
 * `published`. IMMEDIATE_REGION_OPS makes the table. */

static inline int immediate_reserve(struct lane *lane, size_t size, char **data) {
    struct region *region = (struct region *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    *data = (char *)region->order;
    bool room = region->published - region->released < region->slots && !lane->failure;
    return likely(room) ? LB_OK : lane_stalled(lane);
}

static inline int immediate_flush(struct lane *lane) { return lane->failure; }

static inline int immediate_poll(struct lane *lane, char **data, size_t *size) {
    struct region *region = (struct region *)lane;
    *data = (char *)region->order;
    *size = 0;
    return likely(region->released != region->published) ? LB_OK : lane_stalled(lane);
}

/* Nothing happens but by its own calls, so there is nothing to sleep on but the time. */
static inline int immediate_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone, (void)nap;
    const struct region *region = (const struct region *)lane;
    uint64_t held = region->published - region->released;
    bool ready = (want & WANT_MESSAGE && held) || (want & WANT_SLOT && held < region->slots);
    return ready || lane->failure ? LB_OK : LB_AGAIN;
}

static inline void immediate_check(struct lane *lane) { (void)lane; }

#define IMMEDIATE_REGION_OPS(publish_)                                                             \
    {                                                                                              \
        .reserve = immediate_reserve, .publish = publish_, .flush = immediate_flush,               \
        .poll = immediate_poll, .release = region_release, .arm = immediate_arm,                   \
        .check = immediate_check,                                                                  \
    }

#endif
