/* Blocks of memory that each hold one message, and the shared pools that they can lie in.
 *
 * A block is either private to its process or lies in a pool. A pool is one sparse file in memory:
 *
 *   file = a word of holders for each block | the blocks of each size class, smallest first
 *
 * A block's place follows from its size class and its number, so processes share no allocator. Each
 * maps a block when it first meets it, and only the pages that have been written take up memory.
 *
 * Every party to a pool has a seat, which is a bit in the words of holders. A block is free when
 * its word is 0, and only a compare-and-swap from 0 takes a free block. A party that holds a block
 * may set the bit of another, and each clears its own. So a block is reused once its last holder
 * has let go, in any order, and clearing one bit everywhere takes back all that a dead reader held.
 * tests/native/pool.pml checks this protocol. Any party can write to the words, so they are never
 * trusted with more than the contents of blocks.
 *
 * A thread gives the memory of idle blocks back to the system, and runs only while there are some.
 * All functions are safe to call from any thread.
 *
 * Pools that are pinned, or that lie in a device, are in transports/devices/. They cannot be these,
 * whose blocks are mapped and unmapped as they are needed. */
#ifndef LB_POOL_H
#define LB_POOL_H

#include "core/base.h"

#define BLOCK_MOST_BYTES ((size_t)64 << 30)
/* A shorter message is copied faster than a block is shared. */
#define POOL_LEAST_BYTES 16384
#define POOL_BLOCKS_PER_CLASS 1024

enum { SEAT_WRITER, SEAT_JANITOR, SEAT_FIRST_READER, SEATS = 64 };

struct pool;

struct block {
    char *data;         /* aligned to a cache line */
    size_t size;        /* of the message */
    struct block *next; /* for the queue that the block is in, if any */

    /* The rest belongs to pool.c. */
    size_t capacity, warm_bytes;
    struct pool *pool; /* null for a private block */
    uint32_t index, seat;
    unsigned references;
    bool is_mapping, viewed, disowned;
    uint64_t expires_ns; /* of a block with no references: when its memory is given back */
    struct block *older, *newer;
};

/* Makes an empty pool, in which this process is the writer. Returns null if it cannot. */
struct pool *pool_create(void);
/* Opens another's pool for reading, and takes over the descriptor. Returns null and sets errno if
 * it cannot; EINVAL means that the file is no pool. `shared` says that it has other readers. */
struct pool *pool_open(int descriptor, bool shared);
int pool_descriptor(const struct pool *pool);
/* Adds an owner. Each owner calls pool_close once. Blocks that are in use outlive the last. */
struct pool *pool_retain(struct pool *pool);
/* A writer takes back the blocks of a reader that has left, so this first replaces the blocks of a
 * shared pool that still have views by private copies at the same addresses. */
void pool_close(struct pool *pool);
/* Takes back all that a reader that is leaving held, but for what this process is using there. */
void pool_vacate(struct pool *pool, unsigned seat);

/* Returns a block with one reference, or null if memory is short. It lies in `pool` if that is not
 * null, the message is long enough and the pool has a free block. Otherwise it is private. */
struct block *block_new(struct pool *pool, size_t size);
/* Faults a new block's pages in, which is faster than to meet them one by one while copying. */
void block_warm(struct block *block);
/* For a block that a program is to write in place: zeroes whatever is left in it of the program's
 * other data. A block of a pool holds only what its readers have been sent before. */
void block_clear(struct block *block);
/* Makes room in a private block for `size` bytes, and keeps its contents. The block must have been
 * made with BLOCK_GROWS_FROM_BYTES or more. */
#define BLOCK_GROWS_FROM_BYTES ((size_t)2 << 20)
bool block_grow(struct block *block, size_t size);

/* Makes `seat` a holder of the block, and gives the number by which it can claim it. Fails if the
 * block does not lie in `pool`, or if that seat already holds it. */
bool block_share(struct block *block, const struct pool *pool, unsigned seat, uint32_t *number);
bool block_lies_in(const struct block *block, const struct pool *pool);
/* Maps a block that was shared with `seat`. The arguments come from a peer and are checked.
 * Returns null and sets errno: EINVAL if they are impossible, or else why it cannot be mapped. */
struct block *block_claim(struct pool *pool, uint32_t number, size_t size, unsigned seat);

struct block *block_retain(struct block *block);
void block_release(struct block *block);
/* Whether the block has references beside the caller's. */
bool block_is_kept(const struct block *block);
/* Whether a program may write to a block that it has received, because nobody else can see it.
 * `references` is how many the caller knows of. */
bool block_is_unshared(const struct block *block, unsigned references);
/* For a block that a program has written in place. If the program has kept a way to write to it,
 * this replaces the caller's reference by one to a copy. Returns false if memory is short. */
bool block_settle(struct block **block, struct pool *pool);
/* Says that a program may keep the block, whose contents are final. Both processes of a fork would
 * then have it, and neither could know when the other is done. So a fork first replaces such a
 * block by a private copy at the same address. */
void block_mark_viewed(struct block *block);
/* Says that another process of a fork holds the block, so this one must not let go of it. */
void block_disown(struct block *block);

#endif
