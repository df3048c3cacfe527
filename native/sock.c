#include "sock.h"

#include <errno.h>
#include <sys/socket.h>

#define HEADER 8
#define BATCH_BYTES 65536
/* Puts the payload of a buffer's first frame on a cache line. */
#define LEAD (LB_LINE - HEADER)

static size_t frame_bytes(size_t size) { return HEADER + round_up(size, 8); }

static size_t buffer_bytes(size_t max_size) {
    return round_up(LEAD + frame_bytes(max_size) + 2 * BATCH_BYTES, 4096);
}

size_t sock_memory_size(size_t max_size) { return 2 * buffer_bytes(max_size); }

static int result_of_errno(struct lane *lane) {
    if (errno == EAGAIN || errno == EINTR)
        return LB_AGAIN;
    lane->error = errno;
    return errno == EPIPE || errno == ECONNRESET || errno == ETIMEDOUT ? LB_GONE : LB_FAILED;
}

static int sock_flush(struct lane *lane) {
    struct sock *sock = (struct sock *)lane;
    struct sock_buffer *out = &sock->out;
    while (out->head < out->tail && !sock->send_failure) {
        /* Time since a refused send was spent waiting for buffer space. */
        probe_mark(lane->probe, STAGE_SLOT);
        ssize_t sent = send(sock->fd, out->bytes + out->head, out->tail - out->head,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0) {
            int result = result_of_errno(lane);
            probe_mark(lane->probe, STAGE_SLOT);
            return result == LB_AGAIN ? result : (sock->send_failure = result);
        }
        probe_mark(lane->probe, STAGE_COPY);
        out->head += (size_t)sent;
        lane->activity++;
    }
    out->head = out->tail = 0;
    return sock->send_failure;
}

static int sock_reserve(struct lane *lane, size_t size, char **data) {
    struct sock *sock = (struct sock *)lane;
    if (size > lane->max_size)
        return LB_TOO_BIG;
    int result = sock->out.tail >= BATCH_BYTES ? sock_flush(lane) : sock->send_failure;
    sock->reserved_at = sock->out.tail;
    *data = sock->out.bytes + sock->out.tail + HEADER;
    return result;
}

static int sock_publish(struct lane *lane, size_t size) {
    struct sock *sock = (struct sock *)lane;
    struct sock_buffer *out = &sock->out;
    /* A flush since the reserve has emptied the buffer, but the payload lies where it was put. */
    if (out->tail != sock->reserved_at)
        out->head = out->tail = sock->reserved_at;
    store_word(out->bytes + out->tail, (uint64_t)out->count++ << 32 | size);
    out->tail += frame_bytes(size);
    probe_mark(lane->probe, STAGE_SYNC);
    int result = out->tail >= BATCH_BYTES ? sock_flush(lane) : LB_OK;
    return result == LB_AGAIN ? LB_OK : result;
}

/* Reads what the frame at the head still lacks; `needed` is its length, or just a header's. */
static int sock_fill(struct sock *sock, size_t needed) {
    struct sock_buffer *in = &sock->in;
    if (in->head) {
        memmove(in->bytes, in->bytes + in->head, in->tail - in->head);
        in->tail -= in->head;
        in->head = 0;
    }
    /* Stopping at a long frame's end leaves only the next header to be moved to the front. */
    size_t limit = needed > BATCH_BYTES / 2 ? needed + HEADER : 2 * BATCH_BYTES;
    probe_mark(sock->lane.probe, STAGE_WAIT);
    ssize_t got = recv(sock->fd, in->bytes + in->tail, limit - in->tail, MSG_DONTWAIT);
    if (got <= 0) {
        int result = got ? result_of_errno(&sock->lane) : LB_GONE;
        return result == LB_AGAIN ? result : (sock->lane.failure = result);
    }
    probe_mark(sock->lane.probe, STAGE_COPY);
    in->tail += (size_t)got;
    sock->lane.activity++;
    return LB_OK;
}

static int sock_poll(struct lane *lane, char **data, size_t *size) {
    struct sock *sock = (struct sock *)lane;
    struct sock_buffer *in = &sock->in;
    while (!lane->failure) {
        size_t held = in->tail - in->head, needed = HEADER;
        if (held >= HEADER) {
            uint64_t header = load_word(in->bytes + in->head);
            *size = (uint32_t)header;
            if (header >> 32 != in->count || *size > lane->max_size)
                return lane->failure = LB_CORRUPT;
            needed = frame_bytes(*size);
        }
        if (held >= needed) {
            *data = in->bytes + in->head + HEADER;
            sock->polled_bytes = needed;
            lane->backlog = held >= 2 * needed;
            return LB_OK;
        }
        int result = sock_fill(sock, needed);
        if (result != LB_OK)
            return result;
    }
    return lane->failure;
}

static int sock_release(struct lane *lane) {
    struct sock *sock = (struct sock *)lane;
    sock->in.head += sock->polled_bytes;
    sock->in.count++;
    return LB_OK;
}

/* The kernel wakes sleepers itself, and poll() looks before it sleeps. */
static int sock_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone;
    struct sock *sock = (struct sock *)lane;
    bool unsent = sock->out.head < sock->out.tail;
    if (want & WANT_SLOT && !unsent)
        return LB_OK;
    nap->watch[0].fd = sock->fd;
    nap->watch[0].events = (short)((want & WANT_MESSAGE ? POLLIN : 0) | (unsent ? POLLOUT : 0));
    return LB_AGAIN;
}

static void sock_check(struct lane *lane) { (void)lane; }

static const struct lane_ops sock_ops = {
    sock_reserve, sock_publish, sock_flush, sock_poll, sock_release, sock_arm, sock_check,
};

void sock_init(struct sock *sock, char *memory, size_t max_size, int fd) {
    *sock = (struct sock){
        .lane = {.ops = &sock_ops, .max_size = max_size},
        .out = {.bytes = memory + LEAD},
        .in = {.bytes = memory + buffer_bytes(max_size) + LEAD},
        .fd = fd,
    };
}
