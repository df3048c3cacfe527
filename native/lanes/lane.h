/* The transport interface in C. A transport embeds `struct lane` as its first member.
 *
 * No operation blocks: each returns LB_OK, LB_AGAIN or an error, and wait.h does the waiting.
 * A lane is used by one thread at a time, and holds at most one reserved slot and one polled
 * message. `reserve` and `poll` change nothing visible until `publish` and `release`, so either
 * may be repeated or abandoned. "Pieces", at the end, has the exceptions. */
#ifndef LB_LANE_H
#define LB_LANE_H

#include <poll.h>
#include <sys/uio.h>

#include "core/copy.h"
#include "core/probe.h"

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
    /* Gives room for a message of at most `max_size` bytes, aligned to 8. In shared memory the
     * peer sees it at the same offset in a page, so padding aligns it further for both ends. */
    int (*reserve)(struct lane *, size_t size, char **data);
    /* Commits the reserved message, of the size reserved. The peer may not see it until flush. */
    int (*publish)(struct lane *, size_t size);
    /* Pushes out published messages and released slots. LB_AGAIN while some remain. */
    int (*flush)(struct lane *);
    /* Gives the oldest message, whole, whose size has been checked. It stays valid until release.
     * Where a stream gains by a receiver's short pause, the lane makes it here. */
    int (*poll)(struct lane *, char **data, size_t *size);
    int (*release)(struct lane *);
    /* Announces sleep, then looks again. LB_AGAIN: sleep on `nap`; anything else: do not.
     * Only a lane that is waited on `alone` may answer with a futex word. */
    int (*arm)(struct lane *, int want, bool alone, struct nap *nap);
    /* Consumes wake-ups and looks for a dead peer. What it finds, reserve and poll report. */
    void (*check)(struct lane *);

    /* Optional, all or none, and called only through the helpers under "Pieces". A table that
     * leaves them out must name its fields, or -Wextra objects. */
    void (*copy_in)(struct lane *, char *to, const char *from, size_t count);
    int (*peek)(struct lane *, char **data, size_t *size);
    int (*copy_out)(struct lane *, char *to, size_t *done);
    /* Optional, and called only through lane_gather. */
    bool (*gather)(struct lane *, struct iovec *parts, size_t count, size_t size);
};

struct lane {
    const struct lane_ops *ops;
    size_t max_size;
    int wait;            /* enum wait_mode */
    int failure;         /* LB_OK, or the lasting result that ended the lane */
    int error;           /* errno, or the device's own code, behind LB_FAILED */
    bool backlog;        /* poll already holds the next message, so a flush can wait for it */
    uint64_t activity;   /* rises while a long message is partly moved, to show progress */
    struct probe *probe; /* for transports whose stage boundaries lie inside an operation */
    /* Set by reserve, if not 0: a write that reaches this address must go through copy_in. */
    uintptr_t piece_end;
    bool takes_whole; /* set with piece_end: the message moves best if one part is most of it */
    bool copies_out; /* set by peek and poll: the message must go through copy_out */
    /* It polls what a device writes, so a spin has no writing core to make way for. A pause would
     * only delay the news, and a hypervisor may take it as a cue to run something else. */
    bool polls_device;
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

/* Has the lane fetch the reserved message from these parts by itself, in place of its slot; publish
 * must follow. False if it cannot, and then the caller copies. Until the next reserve succeeds, the
 * bytes must not change, and the lane owns the array and the entry before it. `lane` may be null. */
LB_INLINE bool lane_gather(struct lane *lane, struct iovec *parts, size_t count, size_t size) {
    return lane && lane->ops->gather && lane->ops->gather(lane, parts, count, size);
}

/* Pieces: a receiver may copy a long message out while its sender still copies it in, each by the
 * routine that the lane has found fastest. On other lanes these helpers are plain copies and polls.
 *
 *   send:     lane_reserve, lane_copy_in (once, or for each part in order), lane_publish
 *   receive:  lane_peek, lane_copy_out, lane_release; back to waiting on lane_peek after LB_AGAIN
 *
 * The copies need no lock: each touches only its own direction, so one thread may be in either
 * while another makes any call for the other direction, or flush, arm and check. A caller that
 * wants a view uses lane_reserve and lane_poll alone, and may abandon them as ever. */

/* Copies to `to`, in the reserved slot. All of the slot before `to + count` is then final, and the
 * peer may be reading it: so the same thread must go on to publish this message, or else the lane
 * must send no more. Until then nothing is delivered. `lane` may be null, for a private buffer. */
LB_INLINE void lane_copy_in(struct lane *lane, char *to, const char *from, size_t count) {
    if (lane && unlikely((uintptr_t)to + count > lane->piece_end - 1))
        lane->ops->copy_in(lane, to, from, count);
    else
        copy_bytes(to, from, count);
}

/* The same, for a caller that has written the slot up to `end` by itself. */
LB_INLINE void lane_wrote(struct lane *lane, char *end) { lane_copy_in(lane, end, "", 0); }

/* Whether the reserved message gains by being written in order, through these two. */
LB_INLINE bool lane_takes_pieces(const struct lane *lane) { return lane && lane->piece_end; }

/* As lane_poll, but the message may still be arriving: its size is final, and its bytes may be
 * read only by lane_copy_out. It may be repeated or abandoned. Wait for it with WANT_MESSAGE. */
LB_INLINE int lane_peek(const struct lane_ops *ops, struct lane *lane, struct probe *probe,
                        char **data, size_t *size) {
    int result = (ops->peek ? ops->peek : ops->poll)(lane, data, size);
    if (result == LB_OK)
        probe_mark(probe, STAGE_WAIT);
    return result;
}

/* Copies the next part of the message that lane_peek or lane_poll gave to `to + *done`, and adds
 * to `*done`. It spins for that part, for some microseconds at most, and then gives LB_AGAIN. */
LB_INLINE int lane_copy_part(struct lane *lane, char *to, const char *data, size_t size,
                             size_t *done) {
    if (unlikely(lane->copies_out))
        return lane->ops->copy_out(lane, to, done);
    copy_bytes(to, data, *done = size);
    return LB_OK;
}

/* Copies all of it that is left. `*done` starts at 0, and again at 0 for another buffer: the
 * message stays in the lane until release, so a receive that gives up loses nothing.
 * LB_OK: the message is whole, in `to` and at `data`. LB_AGAIN, the only other result: the sender
 * has stalled, and lane_peek gives LB_AGAIN until the message is whole or the lane has failed. */
LB_INLINE int lane_copy_out(struct lane *lane, char *to, const char *data, size_t size,
                            size_t *done) {
    int result = LB_OK;
    while (*done < size && result == LB_OK)
        result = lane_copy_part(lane, to, data, size, done);
    return result;
}

#endif
