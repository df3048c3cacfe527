/* A log-linear histogram of nanoseconds: exact below 256, and within 1/128 above. It covers all of
 * 64 bits, so nothing is dropped, and two merge by adding counts. bench/histogram.py reads it. */
#ifndef LB_HISTOGRAM_H
#define LB_HISTOGRAM_H

#include "base.h"

#define HISTOGRAM_BITS 7
#define HISTOGRAM_BUCKETS ((65 - HISTOGRAM_BITS) << HISTOGRAM_BITS)

struct histogram {
    uint64_t sum_ns, max_ns;
    uint64_t counts[HISTOGRAM_BUCKETS];
};

LB_INLINE void histogram_add(struct histogram *histogram, uint64_t value_ns) {
    int shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value_ns | 1u << HISTOGRAM_BITS);
    histogram->counts[((uint64_t)shift << HISTOGRAM_BITS) + (value_ns >> shift)]++;
    histogram->sum_ns += value_ns;
    if (value_ns > histogram->max_ns)
        histogram->max_ns = value_ns;
}

#endif
