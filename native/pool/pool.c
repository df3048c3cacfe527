#include "pool/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/order.h"
#include "pool/host_memory.h"

/* The file's layout. Each class has twice the capacity of the one before, and the first is a whole
 * number of pages on any host. */
#define SMALLEST_BYTES ((size_t)64 << 10)
#define CLASSES 21
#define BLOCKS (CLASSES * POOL_BLOCKS_PER_CLASS)
#define HOLDERS_BYTES ((size_t)2 << 20)
#define FILE_BYTES (HOLDERS_BYTES + POOL_BLOCKS_PER_CLASS * (2 * BLOCK_MOST_BYTES - SMALLEST_BYTES))
_Static_assert(SMALLEST_BYTES << (CLASSES - 1) == BLOCK_MOST_BYTES, "the last class is the limit");

/* The first few blocks of the small classes keep their memory, which is 16 MiB at the most. */
#define LASTING_BLOCKS 4
#define LASTING_CLASS_BYTES ((size_t)4 << 20)
/* Other blocks keep theirs for this long, in case another message follows, unless they are huge. */
#define LINGER_NS 500000000u
#define HUGE_BYTES ((size_t)512 << 20)
#define NEVER UINT64_MAX

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

struct pool {
    int descriptor;
    bool shared;
    unsigned owners, references; /* the references are the owners and the mapped blocks */
    _Atomic uint64_t *holders;
    struct block **mapped[CLASSES];
};

/* It guards every field of pools, those of blocks that belong to this file, and what follows it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The list of the blocks that lie in pools, and of private mappings that wait to be unmapped. */
static struct block *newest;
static pthread_cond_t janitor_bell;
static bool janitor_runs;
static uint64_t janitor_wakes_ns;

static size_t capacity_of(uint32_t index) { return SMALLEST_BYTES << index / POOL_BLOCKS_PER_CLASS; }

static off_t offset_of(uint32_t index) {
    size_t capacity = capacity_of(index);
    return (off_t)(HOLDERS_BYTES + POOL_BLOCKS_PER_CLASS * (capacity - SMALLEST_BYTES) +
                   index % POOL_BLOCKS_PER_CLASS * capacity);
}

static uint32_t first_index_for(size_t size) {
    uint32_t index = 0;
    while (capacity_of(index) < size)
        index += POOL_BLOCKS_PER_CLASS;
    return index;
}

/* Where the pool keeps the block that it has mapped for `index`. Null if memory is short. */
static struct block **entry_of(struct pool *pool, uint32_t index) {
    struct block ***entries = &pool->mapped[index / POOL_BLOCKS_PER_CLASS];
    if (!*entries && !(*entries = calloc(POOL_BLOCKS_PER_CLASS, sizeof **entries)))
        return NULL;
    return *entries + index % POOL_BLOCKS_PER_CLASS;
}

static void enlist(struct block *block) {
    block->newer = NULL;
    if ((block->older = newest))
        newest->newer = block;
    newest = block;
}

static void delist(struct block *block) {
    if (block->older)
        block->older->newer = block->newer;
    *(block->newer ? &block->newer->older : &newest) = block->older;
    if (block->pool)
        *entry_of(block->pool, block->index) = NULL;
}

static void unreference(struct pool *pool) {
    if (--pool->references)
        return;
    munmap(pool->holders, HOLDERS_BYTES);
    close(pool->descriptor);
    for (int size_class = 0; size_class < CLASSES; size_class++)
        free(pool->mapped[size_class]);
    free(pool);
}

/* Gives a block's memory back to the system, unless some party holds the block. */
static void trim(struct pool *pool, uint32_t index) {
    if (!take_if_free(&pool->holders[index], SEAT_JANITOR))
        return;
    fallocate(pool->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(index),
              (off_t)capacity_of(index));
    let_go(&pool->holders[index], SEAT_JANITOR);
}

static struct block *map_block(struct pool *pool, uint32_t index) {
    struct block **entry = entry_of(pool, index), *block;
    if (!entry || *entry)
        return entry ? *entry : NULL;
    /* One reader of a publisher must not be able to change what the others read by mistake. */
    int access = pool->shared ? PROT_READ : PROT_READ | PROT_WRITE;
    size_t capacity = capacity_of(index);
    char *data = mmap(NULL, capacity, access, MAP_SHARED, pool->descriptor, offset_of(index));
    if (data == MAP_FAILED)
        return NULL;
    if (!(block = malloc(sizeof *block))) {
        munmap(data, capacity);
        return NULL;
    }
    madvise(data, capacity, MADV_HUGEPAGE);
    *block = (struct block){
        .data = data, .capacity = capacity, .pool = pool, .index = index, .is_mapping = true};
    pool->references++;
    enlist(block);
    return *entry = block;
}

/* This can take a long time, so it runs without the lock. */
static void unmap_block(struct block *block) {
    munmap(block->data, block->capacity);
    if (block->pool)
        trim(block->pool, block->index);
}

/* Frees the unused blocks that have expired, and all those of `closed`. It lets go of the lock
 * meanwhile. Returns when the next of the remaining blocks expires. */
static uint64_t sweep(const struct pool *closed) {
    uint64_t now_ns = closed ? 0 : clock_ns(), next_ns = NEVER;
    struct block *doomed = NULL;
    for (struct block *block = newest; block; block = block->older) {
        if (block->references)
            continue;
        if (closed ? block->pool == closed : block->expires_ns <= now_ns) {
            delist(block);
            block->next = doomed;
            doomed = block;
        } else {
            next_ns = min_u64(next_ns, block->expires_ns);
        }
    }
    if (!doomed)
        return next_ns;
    pthread_mutex_unlock(&lock);
    for (struct block *block = doomed; block; block = block->next)
        unmap_block(block);
    pthread_mutex_lock(&lock);
    for (struct block *block; (block = doomed); free(block)) {
        doomed = block->next;
        if (block->pool)
            unreference(block->pool);
    }
    return now_ns; /* more may have expired while the lock was free */
}

static void *janitor(void *unused) {
    pthread_mutex_lock(&lock);
    /* It stays for a while with nothing to do, so that each message need not start a thread. */
    for (bool idle = false;;) {
        uint64_t next_ns = sweep(NULL);
        if (idle && next_ns == NEVER)
            break;
        janitor_wakes_ns = next_ns == NEVER ? clock_ns() + LINGER_NS : next_ns;
        struct timespec until = {(time_t)(janitor_wakes_ns / 1000000000),
                                 (long)(janitor_wakes_ns % 1000000000)};
        idle = pthread_cond_timedwait(&janitor_bell, &lock, &until) && next_ns == NEVER;
    }
    janitor_runs = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

static void call_janitor(uint64_t by_ns) {
    if (janitor_runs) {
        if (by_ns < janitor_wakes_ns)
            pthread_cond_signal(&janitor_bell);
        return;
    }
    /* The thread inherits this mask, and so takes none of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    janitor_runs = !pthread_create(&thread, NULL, janitor, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (janitor_runs)
        pthread_detach(thread);
    else
        sweep(NULL);
}

/* Replaces a block of a pool by a private copy at the same address. If there is no memory for one,
 * the block is held for good instead. */
static void make_private(struct block *block) {
    size_t bytes = round_up(block->size, SMALLEST_BYTES);
    char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy != MAP_FAILED)
        memcpy(copy, block->data, block->size);
    /* UCX replaces the C library's mremap by one that, in some releases, ignores the new address. */
    if (copy == MAP_FAILED ||
        syscall(SYS_mremap, copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, block->data) < 0) {
        if (copy != MAP_FAILED)
            munmap(copy, bytes);
        block->disowned = true;
        return;
    }
    if (bytes < block->capacity)
        munmap(block->data + bytes, block->capacity - bytes);
    block->capacity = bytes;
    delist(block);
    if (!block->disowned)
        let_go(&block->pool->holders[block->index], block->seat);
    trim(block->pool, block->index);
    unreference(block->pool);
    block->pool = NULL;
}

/* Those of `pool`, or those of every pool if it is null. */
static void make_viewed_blocks_private(const struct pool *pool) {
    for (struct block *block = newest; block; block = block->older)
        if (block->viewed && block->references && block->pool && (!pool || block->pool == pool))
            make_private(block);
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    make_viewed_blocks_private(NULL);
}

static void after_fork_in_parent(void) { pthread_mutex_unlock(&lock); }

static void make_janitor_bell(void) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&janitor_bell, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static void after_fork_in_child(void) {
    janitor_runs = false;
    make_janitor_bell();
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void prepare(void) {
    make_janitor_bell();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Pools. */

struct pool *pool_open(int descriptor, bool shared) {
    struct stat status;
    struct pool *pool = NULL;
    void *holders = MAP_FAILED;
    /* A file that could shrink would turn a read into SIGBUS. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    errno = EINVAL;
    if (seals >= 0 && seals & F_SEAL_SHRINK && !fstat(descriptor, &status) &&
        (size_t)status.st_size == FILE_BYTES)
        holders = mmap(NULL, HOLDERS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (holders != MAP_FAILED && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.descriptor = descriptor, .shared = shared, .owners = 1,
                              .references = 1, .holders = holders};
        return pool;
    }
    int error = errno;
    if (holders != MAP_FAILED)
        munmap(holders, HOLDERS_BYTES);
    close(descriptor);
    errno = error;
    return NULL;
}

struct pool *pool_create(void) {
    int descriptor = memfd_create("lanebench-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0)
        return NULL;
    /* If this fails, pool_open refuses the file. */
    if (!ftruncate(descriptor, (off_t)FILE_BYTES))
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    return pool_open(descriptor, false);
}

int pool_descriptor(const struct pool *pool) { return pool->descriptor; }

struct pool *pool_retain(struct pool *pool) {
    pthread_mutex_lock(&lock);
    pool->owners++;
    pool->references++;
    pthread_mutex_unlock(&lock);
    return pool;
}

void pool_close(struct pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&lock);
    if (!--pool->owners) {
        if (pool->shared) {
            make_viewed_blocks_private(pool);
            /* Our seat may soon be another reader's, so we must never clear its bit again. */
            for (struct block *block = newest; block; block = block->older)
                block->disowned |= block->pool == pool;
        }
        sweep(pool);
    }
    unreference(pool);
    pthread_mutex_unlock(&lock);
}

/* A reader that was killed just after it let go of a block never gave that block's memory back. So
 * this trims every block of the classes in use, but for those that our own janitor looks after. */
void pool_vacate(struct pool *pool, unsigned seat) {
    for (uint32_t index = 0; index < BLOCKS; index++) {
        pthread_mutex_lock(&lock);
        struct block **entries = pool->mapped[index / POOL_BLOCKS_PER_CLASS];
        const struct block *block = entries ? entries[index % POOL_BLOCKS_PER_CLASS] : NULL;
        bool in_use = block && block->references && block->seat == seat;
        bool abandoned = !in_use && is_held_by(&pool->holders[index], seat);
        pthread_mutex_unlock(&lock);
        if (abandoned)
            let_go(&pool->holders[index], seat);
        if (abandoned || (entries && !block))
            trim(pool, index);
    }
}

/* Blocks. */

static struct block *put_to_use(struct block *block, size_t size, unsigned seat) {
    block->size = size;
    block->seat = seat;
    block->references = 1;
    block->viewed = block->disowned = false;
    return block;
}

/* It takes the free block with the lowest number, which is the likeliest to be in a cache. */
static struct block *take_from(struct pool *pool, size_t size) {
    uint32_t first = first_index_for(size);
    for (uint32_t index = first; index < first + POOL_BLOCKS_PER_CLASS; index++) {
        if (!take_if_free(&pool->holders[index], SEAT_WRITER))
            continue;
        struct block *block = map_block(pool, index);
        if (block && block->references) /* a peer has cleared our bit, which is now set again */
            continue;
        if (block && (size <= block->warm_bytes || host_has(size - block->warm_bytes)))
            return put_to_use(block, size, SEAT_WRITER);
        let_go(&pool->holders[index], SEAT_WRITER);
        break;
    }
    return NULL;
}

static struct block *new_private(size_t size) {
    struct block *block = host_has(size) ? malloc(sizeof *block) : NULL;
    if (!block)
        return NULL;
    *block = (struct block){.capacity = size, .is_mapping = size >= BLOCK_GROWS_FROM_BYTES};
    if (!block->is_mapping) {
        block->data = aligned_alloc(LB_LINE, round_up(size + 1, LB_LINE));
    } else {
        char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if ((block->data = data == MAP_FAILED ? NULL : data))
            madvise(data, size, MADV_HUGEPAGE);
    }
    if (block->data)
        return put_to_use(block, size, 0);
    free(block);
    return NULL;
}

struct block *block_new(struct pool *pool, size_t size) {
    struct block *block = NULL;
    if (size > BLOCK_MOST_BYTES)
        return NULL;
    if (pool && size >= POOL_LEAST_BYTES) {
        pthread_mutex_lock(&lock);
        block = take_from(pool, size);
        pthread_mutex_unlock(&lock);
    }
    return block ? block : new_private(size);
}

void block_warm(struct block *block) {
    if (!block->pool || block->size <= block->warm_bytes)
        return;
    block->warm_bytes = block->size;
    madvise(block->data, block->size, MADV_POPULATE_WRITE); /* older kernels refuse, harmlessly */
}

void block_clear(struct block *block) {
    if (!block->is_mapping)
        memset(block->data, 0, block->size);
}

bool block_grow(struct block *block, size_t size) {
    if (size <= block->capacity)
        return true;
    if (!host_has(size - block->capacity))
        return false;
    char *data = mremap(block->data, block->capacity, size, MREMAP_MAYMOVE);
    if (data == MAP_FAILED)
        return false;
    block->data = data;
    block->capacity = size;
    return true;
}

bool block_lies_in(const struct block *block, const struct pool *pool) {
    pthread_mutex_lock(&lock);
    bool answer = pool && block->pool == pool;
    pthread_mutex_unlock(&lock);
    return answer;
}

bool block_share(struct block *block, const struct pool *pool, unsigned seat, uint32_t *number) {
    pthread_mutex_lock(&lock);
    bool shared = block->pool == pool && add_holder(&pool->holders[block->index], seat);
    pthread_mutex_unlock(&lock);
    *number = block->index % POOL_BLOCKS_PER_CLASS;
    return shared;
}

struct block *block_claim(struct pool *pool, uint32_t number, size_t size, unsigned seat) {
    errno = EINVAL;
    if (number >= POOL_BLOCKS_PER_CLASS || size < POOL_LEAST_BYTES || size > BLOCK_MOST_BYTES ||
        seat < SEAT_FIRST_READER || seat >= SEATS)
        return NULL;
    pthread_mutex_lock(&lock);
    struct block *block = map_block(pool, first_index_for(size) + number);
    int error = block ? EINVAL : errno;
    block = block && !block->references ? put_to_use(block, size, seat) : NULL;
    pthread_mutex_unlock(&lock);
    errno = error;
    return block;
}

struct block *block_retain(struct block *block) {
    pthread_mutex_lock(&lock);
    block->references++;
    pthread_mutex_unlock(&lock);
    return block;
}

static uint64_t expiry_of(const struct block *block) {
    if (!block->pool || !block->pool->owners || block->size > HUGE_BYTES)
        return 0;
    size_t count = block->index % POOL_BLOCKS_PER_CLASS + 1;
    bool lasting = count <= LASTING_BLOCKS && count * block->capacity <= LASTING_CLASS_BYTES;
    return lasting ? NEVER : clock_ns() + LINGER_NS;
}

/* It leaves unmapping to the janitor, so that a call on a channel never pauses for that. */
void block_release(struct block *block) {
    if (!block)
        return;
    pthread_mutex_lock(&lock);
    if (--block->references) {
    } else if (!block->is_mapping) {
        free(block->data);
        free(block);
    } else {
        if (!block->pool)
            enlist(block);
        else if (!block->disowned)
            let_go(&block->pool->holders[block->index], block->seat);
        if ((block->expires_ns = expiry_of(block)) != NEVER)
            call_janitor(block->expires_ns);
    }
    pthread_mutex_unlock(&lock);
}

bool block_is_kept(const struct block *block) {
    pthread_mutex_lock(&lock);
    bool kept = block->references > 1;
    pthread_mutex_unlock(&lock);
    return kept;
}

bool block_is_unshared(const struct block *block, unsigned references) {
    pthread_mutex_lock(&lock);
    const struct pool *pool = block->pool;
    bool unshared = block->references == references && !block->viewed && !block->disowned &&
                    (!pool || (!pool->shared &&
                               is_held_only_by(&pool->holders[block->index], block->seat)));
    pthread_mutex_unlock(&lock);
    return unshared;
}

bool block_settle(struct block **block, struct pool *pool) {
    struct block *written = *block;
    if (!block_is_kept(written))
        return true;
    struct block *copy = block_new(pool, written->size);
    if (!copy)
        return false;
    block_warm(copy);
    memcpy(copy->data, written->data, written->size);
    block_mark_viewed(written);
    block_release(written);
    *block = copy;
    return true;
}

void block_mark_viewed(struct block *block) {
    pthread_mutex_lock(&lock);
    block->viewed = true;
    pthread_mutex_unlock(&lock);
}

void block_disown(struct block *block) {
    pthread_mutex_lock(&lock);
    block->disowned = true;
    pthread_mutex_unlock(&lock);
}
