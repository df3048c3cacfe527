/* The ring's slow paths: set-up, sleep and wake. */
#include "ring.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONTROL_BYTES 4096
/* From this many slots a ring is taken to carry streams, whose two ends work far apart. */
#define DEEP_SLOTS 256
#define LINGER_NS 1000

/* Aligning the payload speeds up long copies, but would cost a short message a whole line. */
static size_t body_offset(size_t max_size) { return max_size > 1024 ? LB_LINE : RING_HEADER; }

/* A deep ring packs short messages, so that fewer lines travel. Elsewhere no two share a line. */
static size_t stride(uint32_t slots, size_t max_size) {
    bool packed = slots >= DEEP_SLOTS && max_size <= 2 * LB_LINE;
    return round_up(body_offset(max_size) + max_size, packed ? RING_HEADER : LB_LINE);
}

static size_t direction_bytes(uint32_t slots, size_t max_size) {
    return round_up(slots * stride(slots, max_size), 4096);
}

size_t ring_segment_size(uint32_t slots, size_t max_size) {
    return CONTROL_BYTES + 2 * direction_bytes(slots, max_size);
}

static struct ring_cursor cursor(char *segment, int end, uint32_t slots, size_t max_size) {
    char *first = segment + CONTROL_BYTES + (size_t)end * direction_bytes(slots, max_size);
    return (struct ring_cursor){first, first, first + slots * stride(slots, max_size), 0};
}

void ring_init(struct ring *ring, char *segment, int end, uint32_t slots, size_t max_size,
               int doorbell, bool peer_sleeps) {
    *ring = (struct ring){
        .lane = {.ops = &ring_ops,
                 .max_size = max_size,
                 .linger_ns = slots >= DEEP_SLOTS ? LINGER_NS : 0},
        .out = cursor(segment, end, slots, max_size),
        .in = cursor(segment, !end, slots, max_size),
        .mine = (struct ring_control *)segment + end,
        .theirs = (struct ring_control *)segment + !end,
        .stride = stride(slots, max_size),
        .body_offset = body_offset(max_size),
        .slots = slots,
        .credit_batch = slots >= 8 ? slots / 4 : 1,
        .send_limit = slots,
        .peer_sleeps = peer_sleeps,
        .doorbell = doorbell,
    };
}

bool lane_is_ring(const struct lane *lane) { return lane->ops == &ring_ops; }

void ring_wake(struct ring *ring) {
    /* Clearing the word also turns back a sleeper that has not reached the kernel yet. */
    uint32_t state = atomic_fetch_and(&ring->theirs->state, END_CLOSED);
    if (state & ASLEEP_ON_FUTEX)
        syscall(SYS_futex, &ring->theirs->state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    if (state & ASLEEP_ON_SOCKET) /* a full socket is already ringing */
        send(ring->doorbell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ring_close(struct ring *ring) {
    set_state(&ring->mine->state, END_CLOSED);
    sleep_fence();
    ring_wake(ring);
}

static void lose_peer(struct ring *ring) {
    if (!ring->lane.failure)
        ring->lane.failure = LB_GONE;
}

int ring_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    struct ring *ring = (struct ring *)lane;
    uint32_t how = alone ? ASLEEP_ON_FUTEX : ASLEEP_ON_SOCKET;
    nap->value = set_state(&ring->mine->state, (uint32_t)want | how);
    nap->word = alone ? &ring->mine->state : NULL;
    nap->watch[0] = (struct pollfd){.fd = ring->doorbell, .events = POLLIN};
    sleep_fence();
    if (read_state(&ring->theirs->state) & END_CLOSED)
        lose_peer(ring);
    char *data;
    size_t size;
    int result = want & WANT_MESSAGE ? ring_poll(lane, &data, &size) : LB_AGAIN;
    return result == LB_AGAIN && want & WANT_SLOT ? ring_reserve(lane, 0, &data) : result;
}

void ring_check(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    char bells[256];
    ssize_t count = recv(ring->doorbell, bells, sizeof bells, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        lose_peer(ring);
    /* The next slot holds the next message, the one from a lap ago, or nothing yet. */
    uint64_t header = read_header((_Atomic uint64_t *)ring->in.slot);
    if (header && !ring_holds(header, ring->in.count) &&
        !ring_holds(header, ring->in.count - ring->slots))
        lane->failure = LB_CORRUPT;
}
