/* What every file of the core needs: result codes, compiler hints, the clock and a hash. */
#ifndef LB_BASE_H
#define LB_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

enum lb_result {
    LB_OK = 0,
    LB_AGAIN = -1,   /* would block; nothing has changed */
    LB_TIMEOUT = -2, /* the time given ran out; the call can be resumed */
    LB_GONE = -3,    /* the peer closed or died, and all that it sent has been read */
    LB_CORRUPT = -4, /* the peer broke the protocol, or a payload is wrong */
    LB_TOO_BIG = -5,
    LB_FAILED = -6, /* the kernel or the device refused; see lane.error */
};

#define LB_INLINE static inline __attribute__((always_inline))
/* For what Python calls in a lane that is compiled on first use. */
#define LB_EXPORT __attribute__((visibility("default")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define LB_LINE 64
#define LB_GOLDEN 0x9e3779b97f4a7c15u

/* Python's time.monotonic_ns reads the same clock. */
static inline uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline void busy_ns(uint64_t delay_ns) {
    for (uint64_t until = clock_ns() + delay_ns; clock_ns() < until;) {
    }
}

LB_INLINE void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* `base + offset` may lie beyond what `base` points to: a prefetch never faults. */
LB_INLINE void prefetch_to_read(const char *base, size_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

LB_INLINE void prefetch_to_write(const char *base, size_t offset) {
#if defined(__x86_64__) /* where the builtin, without a -march, fetches only to read */
    __asm__ volatile("prefetchw (%0,%1)" : : "r"(base), "r"(offset));
#else
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 1);
#endif
}

LB_INLINE uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
LB_INLINE uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }
LB_INLINE size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

/* A bijection on 64 bits in which every input bit moves every output bit (SplitMix64's). */
LB_INLINE uint64_t mix(uint64_t value) {
    value += LB_GOLDEN;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9u;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebu;
    return value ^ (value >> 31);
}

LB_INLINE uint64_t load_word(const char *from) {
    uint64_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

LB_INLINE void store_word(char *to, uint64_t word) { memcpy(to, &word, sizeof word); }

#endif
