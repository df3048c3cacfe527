#include "lanes/region.h"

#include <stdatomic.h>

#include "core/order.h"

/* As far ahead as a table fetches its own rows. */
#define PREFETCH_BYTES 8192
#define PREFETCH_FRAGMENTS 32
/* No cache keeps what is put into a region this large, so stores pass it by. */
#define UNCACHED_BYTES (128 << 20)

static void get(const struct mapped_region *mapped, const struct fragment *list, size_t count) {
    size_t fetched = 1, ahead_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (i)
            ahead_bytes -= min_u64(list[i].size, PREFETCH_BYTES);
        for (; fetched < min_u64(count, i + PREFETCH_FRAGMENTS) && ahead_bytes < PREFETCH_BYTES;
             fetched++) {
            size_t span = min_u64(list[fetched].size, PREFETCH_BYTES);
            for (size_t at = 0; at < span; at += LB_LINE)
                prefetch_to_read(mapped->far, list[fetched].far + at);
            ahead_bytes += span;
        }
        copy_bytes(mapped->region.near + list[i].near, mapped->far + list[i].far, list[i].size);
    }
}

static void put(const struct mapped_region *mapped, const struct fragment *list, size_t count) {
    const char *near = mapped->region.near;
    bool uncached = mapped->region.far_size >= UNCACHED_BYTES;
    for (size_t i = 0; i < count; i++) {
        struct fragment next = i + 1 < count ? list[i + 1] : (struct fragment){0};
        if (next.size) /* so that its page's address is known by then */
            prefetch_to_read(mapped->far, next.far);
        for (size_t at = 0, step; at < list[i].size; at += step) {
            step = copy_step(at, list[i].size, near + next.near, next.size);
            copy_by(uncached ? COPY_STREAM : COPY_VECTOR, mapped->far + list[i].far + at,
                    near + list[i].near + at, step);
        }
    }
    if (uncached)
        stream_fence();
    /* A put is finished when others can see it, and not while it waits in a store buffer. */
    atomic_thread_fence(memory_order_seq_cst);
}

static void add(const struct mapped_region *mapped, const struct fragment *list, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char *near = mapped->region.near + list[i].near;
        _Atomic uint64_t *far = (_Atomic uint64_t *)(mapped->far + list[i].far);
        store_word(near, atomic_fetch_add(far, load_word(near)));
    }
}

static void swap(const struct mapped_region *mapped, const struct fragment *list, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char *near = mapped->region.near + list[i].near;
        _Atomic uint64_t *far = (_Atomic uint64_t *)(mapped->far + list[i].far);
        uint64_t found = load_word(near);
        atomic_compare_exchange_strong(far, &found, load_word(near + 8));
        store_word(near, found);
    }
}

static int mapped_publish(struct lane *lane, size_t size) {
    struct mapped_region *mapped = (struct mapped_region *)lane;
    const struct order *order = mapped->region.order;
    if (unlikely(!region_allows(&mapped->region, size)))
        return lane->failure = LB_CORRUPT;
    if (order->op == REGION_GET)
        get(mapped, order->fragments, order_fragments(size));
    else if (order->op == REGION_PUT)
        put(mapped, order->fragments, order_fragments(size));
    else if (order->op == REGION_ADD)
        add(mapped, order->fragments, order_fragments(size));
    else
        swap(mapped, order->fragments, order_fragments(size));
    mapped->region.published++;
    return LB_OK;
}

void mapped_region_init(struct mapped_region *mapped, char *far) {
    static const struct lane_ops ops = IMMEDIATE_REGION_OPS(mapped_publish);
    mapped->region.lane.ops = &ops;
    mapped->far = far;
}
