/* All the memory ordering of the ring and the pool. The models in tests/native check the protocols
 * that are built on it. */
#ifndef LB_ORDER_H
#define LB_ORDER_H

#include <stdatomic.h>

#include "core/base.h"

/* Release: the payload must be visible before its header, and our reads of the slots that its acks
 * return must have ended. Pairs with read_header. */
LB_INLINE void write_header(_Atomic uint64_t *header, uint64_t value) {
    atomic_store_explicit(header, value, memory_order_release);
}

LB_INLINE uint64_t read_header(const _Atomic uint64_t *header) {
    return atomic_load_explicit(header, memory_order_acquire);
}

/* Release: a piece must be visible before the count that includes it. Pairs with read_filled. */
LB_INLINE void write_filled(_Atomic uint64_t *filled, uint64_t bytes) {
    atomic_store_explicit(filled, bytes, memory_order_release);
}

LB_INLINE uint64_t read_filled(const _Atomic uint64_t *filled) {
    return atomic_load_explicit(filled, memory_order_acquire);
}

/* The same pair, for a count that Python code shares with another process. */
LB_INLINE void write_count(void *word, uint64_t count) { write_filled(word, count); }
LB_INLINE uint64_t read_count(void *word) { return read_filled(word); }

/* On x86 a release does not order non-temporal stores, so this must come between them and
 * write_filled or write_header, in the same thread. On aarch64 the release covers them. */
LB_INLINE void stream_fence(void) {
#if defined(__x86_64__)
    __asm__ volatile("sfence" : : : "memory");
#endif
}

/* For a word that the next header or credit makes visible, as it does a payload. */
LB_INLINE void write_aside(_Atomic uint64_t *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_relaxed);
}

LB_INLINE uint64_t read_aside(const _Atomic uint64_t *word) {
    return atomic_load_explicit(word, memory_order_relaxed);
}

LB_INLINE uint64_t take_aside(_Atomic uint64_t *word) {
    return atomic_exchange_explicit(word, 0, memory_order_relaxed);
}

/* Release: our reads of a slot must end before the producer reuses it. Pairs with read_credit. */
LB_INLINE void write_credit(_Atomic uint32_t *released, uint32_t count) {
    atomic_store_explicit(released, count, memory_order_release);
}

LB_INLINE uint32_t read_credit(const _Atomic uint32_t *released) {
    return atomic_load_explicit(released, memory_order_acquire);
}

/* Acquire: a peer that says it has closed has published all its messages. Pairs with set_state. */
LB_INLINE uint32_t read_state(const _Atomic uint32_t *state) {
    return atomic_load_explicit(state, memory_order_acquire);
}

LB_INLINE uint32_t set_state(_Atomic uint32_t *state, uint32_t flags) {
    return atomic_fetch_or(state, flags) | flags;
}

/* A sleeper writes its state and then reads the ring; a waker writes the ring and then reads that
 * state. With this fence between the two steps on both sides, at least one sees the other. */
LB_INLINE void sleep_fence(void) { atomic_thread_fence(memory_order_seq_cst); }

/* The word of a pool's block, which has a bit for each seat that holds the block.
 * Acquire: the last holder's reads must end before the block is written again. Pairs with let_go. */
LB_INLINE bool take_if_free(_Atomic uint64_t *holders, unsigned seat) {
    uint64_t none = 0;
    return !atomic_load_explicit(holders, memory_order_relaxed) &&
           atomic_compare_exchange_strong_explicit(holders, &none, (uint64_t)1 << seat,
                                                   memory_order_acquire, memory_order_relaxed);
}

LB_INLINE void let_go(_Atomic uint64_t *holders, unsigned seat) {
    atomic_fetch_and_explicit(holders, ~((uint64_t)1 << seat), memory_order_release);
}

/* Returns false if the seat already held the block. The header of the note that follows makes the
 * block's contents visible to the new holder. */
LB_INLINE bool add_holder(_Atomic uint64_t *holders, unsigned seat) {
    return !(atomic_fetch_or_explicit(holders, (uint64_t)1 << seat, memory_order_relaxed) >> seat & 1);
}

LB_INLINE bool is_held_by(const _Atomic uint64_t *holders, unsigned seat) {
    return atomic_load_explicit(holders, memory_order_relaxed) >> seat & 1;
}

/* Acquire: the other holders' reads must end before this one writes. Pairs with let_go. */
LB_INLINE bool is_held_only_by(const _Atomic uint64_t *holders, unsigned seat) {
    return atomic_load_explicit(holders, memory_order_acquire) == (uint64_t)1 << seat;
}

/* Nothing later starts, even on a guess, until all that is earlier has run. It orders no data. */
LB_INLINE void timing_fence(void) {
#if defined(__x86_64__)
    __asm__ volatile("lfence" : : : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("isb" : : : "memory");
#endif
}

#endif
