/* The ring's slow paths: set-up, credits, sleep and wake. */
#include "lanes/ring.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEAD_BYTES (PAGE_BYTES + 2 * sizeof(struct ring_reports))
_Static_assert(2 * sizeof(struct ring_control) <= PAGE_BYTES, "the controls share the first page");

struct layout {
    size_t cell_limit, payload_offset, stride, cells_bytes;
    size_t body_stride, body_count, direction_bytes;
};

/* A layout that fits `room` gives itself again when `room` is its own size. */
static struct layout lay_out(uint32_t slots, size_t max_size, size_t room) {
    struct layout it = {.cell_limit = max_size <= SHORT_BYTES ? max_size : CELL_PAYLOAD_BYTES};
    bool packed = slots >= DEEP_SLOTS && max_size <= PACKED_BYTES;
    it.payload_offset = packed || max_size <= LB_LINE - RING_HEADER ? RING_HEADER : LB_LINE;
    it.stride = round_up(it.payload_offset + it.cell_limit, packed ? RING_HEADER : LB_LINE);
    it.cells_bytes = round_up(slots * it.stride, PAGE_BYTES);
    if (max_size > it.cell_limit) {
        it.body_stride = round_up(max_size, LB_LINE);
        size_t half = (max_u64(room, HEAD_BYTES) - HEAD_BYTES) / 2 / PAGE_BYTES * PAGE_BYTES;
        size_t fitting = (max_u64(half, it.cells_bytes) - it.cells_bytes) / it.body_stride;
        size_t rotating = round_up(ROTATION_BYTES, it.body_stride) / it.body_stride;
        it.body_count = max_u64(slots, min_u64(rotating, fitting));
    }
    it.direction_bytes = it.cells_bytes + round_up(it.body_count * it.body_stride, PAGE_BYTES);
    return it;
}

size_t ring_segment_size(uint32_t slots, size_t max_size, size_t room) {
    return HEAD_BYTES + 2 * lay_out(slots, max_size, room).direction_bytes;
}

static struct ring_cursor cursor(char *segment, int end, uint32_t slots, struct layout layout) {
    char *first = segment + HEAD_BYTES + (size_t)end * layout.direction_bytes;
    return (struct ring_cursor){first, first, first + slots * layout.stride, 0,
                                first + layout.cells_bytes};
}

void ring_init(struct ring *ring, char *segment, size_t segment_size, int end, uint32_t slots,
               size_t max_size, int doorbell, bool peer_sleeps, int mode) {
    struct layout layout = lay_out(slots, max_size, segment_size);
    uint32_t share = (uint32_t)max_u64(slots / BATCHES_PER_LAP, 1);
    *ring = (struct ring){
        .lane = {.ops = &ring_ops, .max_size = max_size},
        .out = cursor(segment, end, slots, layout),
        .in = cursor(segment, !end, slots, layout),
        .mine = (struct ring_control *)segment + end,
        .theirs = (struct ring_control *)segment + !end,
        .stride = layout.stride,
        .cell_limit = layout.cell_limit,
        .payload_offset = layout.payload_offset,
        .slots = slots,
        .credit_batch = share,
        .send_limit = slots,
        .batch = 1,
        .peer_sleeps = peer_sleeps,
        .body_stride = layout.body_stride,
        .body_count = layout.body_count,
        .my_reports = (struct ring_reports *)(segment + PAGE_BYTES) + end,
        .their_reports = (struct ring_reports *)(segment + PAGE_BYTES) + !end,
    };
    ring->hatch = (struct hatch){.socket = doorbell,
                                 .i_keep_views = &ring->mine->keeps_views,
                                 .peer_keeps_views = &ring->theirs->keeps_views};
    if (slots >= DEEP_SLOTS) {
        ring->batch = (uint32_t)min_u64(share, max_u64(BATCH_BYTES / layout.stride, 1));
        ring->read_ahead = READ_AHEAD_BYTES;
        ring->write_ahead = (uint32_t)max_u64(WRITE_AHEAD_BYTES, WRITE_AHEAD_CELLS * layout.stride);
        ring->linger_ns = LINGER_NS;
    }
    tuner_init(&ring->tuner, mode, slots);
}

bool lane_is_ring(const struct lane *lane) { return lane->ops == &ring_ops; }

int ring_take_credits(struct ring *ring) {
    uint32_t unread = (uint32_t)ring->out.count - read_credit(&ring->theirs->released);
    /* Acks may have run ahead of the credit, but by less than a lap. */
    if (unread > 2 * ring->slots || unread > ring->out.count || ring->heard > ring->out.count)
        return ring->lane.failure = LB_CORRUPT;
    ring->send_limit = max_u64(ring->send_limit, ring->out.count - unread + ring->slots);
    return ring->out.count == ring->send_limit ? LB_AGAIN : LB_OK;
}

/* A receiver on the sender's heels takes each line away while it is still being written, and one
 * that sleeps at once makes the sender wake it for every few messages. */
void ring_linger(struct ring *ring) {
    bool streaming = ring->in.count - ring->dry_at >= LINGER_RUN &&
                     ring->in.count - ring->told >= LINGER_ONE_WAY;
    ring->dry_at = ring->in.count;
    if (streaming) {
        ring_flush(&ring->lane);
        busy_ns(ring->linger_ns);
    }
}

void ring_wake(struct ring *ring) {
    /* Clearing the word also turns back a sleeper that has not reached the kernel yet. */
    uint32_t state = atomic_fetch_and(&ring->theirs->state, END_CLOSED);
    if (state & ASLEEP_ON_FUTEX)
        syscall(SYS_futex, &ring->theirs->state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    if (state & ASLEEP_ON_SOCKET) /* a full socket is already ringing */
        send(ring->hatch.socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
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
    nap->watch[0] = (struct pollfd){.fd = ring->hatch.socket, .events = POLLIN};
    sleep_fence();
    if (read_state(&ring->theirs->state) & END_CLOSED)
        lose_peer(ring);
    /* Neither poll nor reserve, which would disturb a copy in another thread. */
    if (want & WANT_MESSAGE && ring_holds(ring_next_header(ring), ring->in.count, RING_WHOLE))
        return LB_OK;
    return want & WANT_SLOT ? ring_has_room(ring) : lane_stalled(lane);
}

void ring_check(struct lane *lane) {
    struct ring *ring = (struct ring *)lane;
    ssize_t rung = hatch_drain(&ring->hatch);
    if (rung == 0 || (rung < 0 && errno != EAGAIN && errno != EINTR))
        lose_peer(ring);
    /* The next cell holds the next message, the one from a lap ago, or nothing yet. */
    uint64_t header = ring_next_header(ring), count = ring->in.count;
    if (header && !ring_holds(header, count, RING_WHOLE) &&
        !ring_holds(header, count, RING_BEGUN) &&
        !ring_holds(header, count - ring->slots, RING_WHOLE))
        lane->failure = LB_CORRUPT;
}
