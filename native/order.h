/* All the memory ordering of the ring. models/ring.pml checks the protocol built on it. */
#ifndef LB_ORDER_H
#define LB_ORDER_H

#include <stdatomic.h>

#include "base.h"

/* Release: the payload must be visible before its header. Pairs with read_header. */
LB_INLINE void write_header(_Atomic uint64_t *header, uint64_t value) {
    atomic_store_explicit(header, value, memory_order_release);
}

LB_INLINE uint64_t read_header(const _Atomic uint64_t *header) {
    return atomic_load_explicit(header, memory_order_acquire);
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

#endif
