/* The transport interface in C. A transport embeds `struct lane` as its first member.
 *
 * No operation blocks: each returns LB_OK, LB_AGAIN or an error, and wait.h does the waiting.
 * A lane is used by one thread at a time, and holds at most one reserved slot and one polled
 * message. `reserve` and `poll` change nothing visible until `publish` and `release`, so either
 * may be repeated or abandoned. */
#ifndef LB_LANE_H
#define LB_LANE_H

#include <poll.h>

#include "base.h"
#include "probe.h"

enum want { WANT_MESSAGE = 1, WANT_SLOT = 2 };
enum wait_mode { WAIT_SPIN, WAIT_BLOCK, WAIT_ADAPTIVE };

/* What to sleep on: a futex word while it holds `value`, or else up to two descriptors. */
struct nap {
    void *word;
    uint32_t value;
    struct pollfd watch[2];
};

struct lane;

struct lane_ops {
    /* Gives room for a message of at most `max_size` bytes, aligned to 8. */
    int (*reserve)(struct lane *, size_t size, char **data);
    /* Commits the reserved message, of the size reserved. The peer may not see it until flush. */
    int (*publish)(struct lane *, size_t size);
    /* Pushes out published messages and released slots. LB_AGAIN while some remain. */
    int (*flush)(struct lane *);
    /* Gives the oldest message, whose size has been checked. It stays valid until release. */
    int (*poll)(struct lane *, char **data, size_t *size);
    int (*release)(struct lane *);
    /* Announces sleep, then looks again. LB_AGAIN: sleep on `nap`; anything else: do not.
     * Only a lane that is waited on `alone` may answer with a futex word. */
    int (*arm)(struct lane *, int want, bool alone, struct nap *nap);
    /* Consumes wake-ups and looks for a dead peer. What it finds, reserve and poll report. */
    void (*check)(struct lane *);
};

struct lane {
    const struct lane_ops *ops;
    size_t max_size;
    int wait;            /* enum wait_mode */
    int failure;         /* LB_OK, or the lasting result that ended the lane */
    int error;           /* errno, or the device's own code, behind LB_FAILED */
    bool backlog;        /* poll already holds the next message, so a flush can wait for it */
    uint32_t linger_ns;  /* how long a receiver that owes no reply does well to leave it empty */
    uint64_t activity;   /* rises while a long message is partly moved, to show progress */
    struct probe *probe; /* for transports whose stage boundaries lie inside an operation */
};

/* What reserve and poll return when they have nothing to give. */
LB_INLINE int lane_stalled(const struct lane *lane) {
    return unlikely(lane->failure) ? lane->failure : LB_AGAIN;
}

/* The steps of sending and receiving, with their stage boundaries. Every loop goes through
 * these. `ops` is lane->ops, passed apart so that a constant table is inlined. */

LB_INLINE int lane_reserve(const struct lane_ops *ops, struct lane *lane, struct probe *probe,
                           size_t size, char **data) {
    int result = ops->reserve(lane, size, data);
    if (likely(result == LB_OK)) {
        probe_inject(probe, STAGE_SLOT);
        probe_mark(probe, STAGE_SLOT);
    }
    return result;
}

/* `filled_as` is the stage that wrote the payload. LB_OK even if a flush is left unfinished. */
LB_INLINE int lane_publish(const struct lane_ops *ops, struct lane *lane, struct probe *probe,
                           size_t size, int filled_as, bool flush) {
    probe_inject(probe, filled_as);
    probe_mark(probe, filled_as);
    probe_inject(probe, STAGE_SYNC);
    int result = ops->publish(lane, size);
    if (flush && likely(result == LB_OK))
        result = ops->flush(lane);
    probe_mark(probe, STAGE_SYNC);
    return result == LB_AGAIN ? LB_OK : result;
}

LB_INLINE int lane_poll(const struct lane_ops *ops, struct lane *lane, struct probe *probe,
                        char **data, size_t *size) {
    int result = ops->poll(lane, data, size);
    if (result == LB_OK)
        probe_mark(probe, STAGE_WAIT);
    return result;
}

LB_INLINE int lane_release(const struct lane_ops *ops, struct lane *lane, struct probe *probe) {
    int result = ops->release(lane);
    probe_mark(probe, STAGE_SLOT);
    return result;
}

#endif
