/* A log-linear histogram of nanoseconds: exact below 256, and within 1/128 above. It covers all of
 * 64 bits, so nothing is dropped, and two merge by adding counts.
 * bench/engine/run/histogram.py reads it. */
#ifndef LB_HISTOGRAM_H
#define LB_HISTOGRAM_H

#include "core/base.h"

#define HISTOGRAM_BITS 7
#define HISTOGRAM_BUCKETS ((65 - HISTOGRAM_BITS) << HISTOGRAM_BITS)

struct histogram {
    uint64_t sum_ns, max_ns;
    uint64_t counts[HISTOGRAM_BUCKETS];
};

LB_INLINE uint64_t histogram_bucket(uint64_t value_ns) {
    int shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value_ns | 1u << HISTOGRAM_BITS);
    return ((uint64_t)shift << HISTOGRAM_BITS) + (value_ns >> shift);
}

LB_INLINE void histogram_add(struct histogram *histogram, uint64_t value_ns) {
    histogram->counts[histogram_bucket(value_ns)]++;
    histogram->sum_ns += value_ns;
    if (value_ns > histogram->max_ns)
        histogram->max_ns = value_ns;
}

/* Empties it into a bucket and a count for each bucket that has any. Returns how many have. */
static inline size_t histogram_drain(struct histogram *histogram, uint64_t *pairs) {
    size_t filled = 0;
    for (uint64_t bucket = 0, last = histogram_bucket(histogram->max_ns); bucket <= last; bucket++) {
        if (histogram->counts[bucket]) {
            pairs[2 * filled] = bucket;
            pairs[2 * filled++ + 1] = histogram->counts[bucket];
            histogram->counts[bucket] = 0;
        }
    }
    histogram->sum_ns = histogram->max_ns = 0;
    return filled;
}

#endif
