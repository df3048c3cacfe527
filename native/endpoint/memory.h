/* The blocks and pools of pool/pool.h, as Python objects.
 *
 * A Memory holds one reference to a block and offers its bytes as a buffer. Every view and array
 * that is made from it keeps it alive, and so keeps the block from being used again. A Pool is a
 * publisher's, and has a seat for each subscriber that can share it. */
#ifndef LB_ENDPOINT_MEMORY_H
#define LB_ENDPOINT_MEMORY_H

#include "endpoint/forks.h"
#include "pool/pool.h"

typedef struct {
    PyObject_HEAD
    struct block *block;
    bool read_only;
    uint64_t births; /* its value in the process that took the reference */
} Memory;

typedef struct {
    PyObject_HEAD
    struct pool *pool; /* null until open_pool has succeeded */
    uint64_t taken_seats;
} Pool;

extern PyTypeObject memory_type, pool_type;

/* Takes over the caller's reference to the block. */
Memory *memory_new(struct block *block, bool read_only);
/* A memoryview that has a reference of its own, so that block_settle can tell if it was kept. */
PyObject *view_of_block(struct block *block, bool read_only);
/* Returns false if the pool cannot be made. Messages then lie in private blocks. */
bool open_pool(Pool *pool);
/* Returns a seat for one more subscriber, or 0 if there is none. */
unsigned take_seat(Pool *pool);

#endif
