/* What two ends on one host share beside their lane, so that they can share pools as well.
 *
 * A connected Unix socket carries single bytes that wake a sleeping peer, and now and then the
 * descriptor of a pool. Whoever reads the socket must go through hatch_drain, which keeps those
 * descriptors until they are asked for. Like its lane, a hatch is used by one thread at a time. */
#ifndef LB_HATCH_H
#define LB_HATCH_H

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base.h"

/* An end sends at most its own pool and that of a publisher. */
#define HATCH_DESCRIPTORS 2

struct hatch {
    int socket;
    int received[HATCH_DESCRIPTORS], received_count;
    bool overflowed; /* the kernel dropped a descriptor, because this process has too many */
    /* Words in shared memory, each written by one end: whether it reads long messages in place.
     * They only steer the sender's choice of route, so any value is safe. */
    _Atomic uint32_t *i_keep_views, *peer_keeps_views;
};

union hatch_control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

/* Reads once from the socket, without waiting, and returns what recv() would. */
static inline ssize_t hatch_drain(struct hatch *hatch) {
    char bytes[256];
    union hatch_control control;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t count = recvmsg(hatch->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count <= 0)
        return count;
    hatch->overflowed |= !!(message.msg_flags & MSG_CTRUNC);
    if (message.msg_controllen >= CMSG_LEN(sizeof(int)) && control.header.cmsg_type == SCM_RIGHTS) {
        int descriptor;
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
        if (hatch->received_count < HATCH_DESCRIPTORS)
            hatch->received[hatch->received_count++] = descriptor;
        else
            close(descriptor);
    }
    return count;
}

static inline bool hatch_give(struct hatch *hatch, int descriptor) {
    union hatch_control control = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor),
                                              .cmsg_level = SOL_SOCKET,
                                              .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return sendmsg(hatch->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

/* Returns the oldest descriptor that the peer has given, which the caller must close, or -1. */
static inline int hatch_take(struct hatch *hatch) {
    enum { MOST_READS = 4096 }; /* a hostile peer can send for ever */
    for (int reads = 0; !hatch->received_count; reads++)
        if (reads == MOST_READS || hatch_drain(hatch) <= 0)
            return -1;
    int oldest = hatch->received[0];
    hatch->received_count--;
    memmove(hatch->received, hatch->received + 1, (size_t)hatch->received_count * sizeof(int));
    return oldest;
}

/* Closes the descriptors that nobody took. The socket belongs to the lane's owner. */
static inline void hatch_clear(struct hatch *hatch) {
    while (hatch->received_count)
        close(hatch->received[--hatch->received_count]);
}

#endif
