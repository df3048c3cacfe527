/* The ring's long messages: where they lie, how they move in pieces, and how they are timed.
 *
 * There are at least `slots` bodies, each of which fits the longest message. Messages follow one
 * another through a body and never span two. No body is entered again before `slots` - 1 others
 * have each taken a message, or all have been released: so a free slot implies free bytes. */
#include "lanes/ring.h"

#define SPINS_PER_LOOK_AT_CLOCK 64

/* The sender. */

bool ring_is_released(struct ring *ring, uint64_t count) {
    if (ring->heard < count && ring->send_limit - ring->slots < count)
        ring_take_credits(ring);
    return ring->heard >= count || ring->send_limit - ring->slots >= count;
}

static struct ring_lap lap_with_room(struct ring *ring, size_t span, size_t footprint) {
    struct ring_lap lap = ring->lap;
    /* Each of `slots` large bodies gives only its share of the footprint. */
    if (lap.used && (lap.used + span > ring->body_stride || lap.used * ring->slots >= footprint)) {
        lap.used = 0;
        if (++lap.body == ring->body_count ||
            (lap.body >= ring->slots ? lap.bytes >= footprint
                                     : lap.bytes >= ROTATION_BYTES &&
                                           ring_is_released(ring, ring->out.count)))
            lap = (struct ring_lap){0};
    }
    return lap;
}

char *ring_reserve_body(struct ring *ring, size_t size) {
    struct ring_outgoing *out = &ring->outgoing;
    size_t span = round_up(size, LB_LINE);
    bool tuned = size > SHORT_BYTES;
    *out = (struct ring_outgoing){.size = size, .sample = NO_SAMPLE};
    if (tuned)
        out->method = tuner_class(&ring->tuner, size)->current;
    if ((out->batched = ring->batch > 1 && size <= BATCHED_BYTES))
        out->method.piece_bytes = WHOLE_MESSAGE;
    else
        ring_show_held(ring);
    /* A shorter message neither starts a rotation nor cuts one short. */
    size_t footprint = tuned ? out->method.footprint_bytes : ring->lap.footprint;
    out->lap = lap_with_room(ring, span, footprint);
    out->data = ring->out.bodies + out->lap.body * ring->body_stride + out->lap.used;
    out->lap.used += span;
    out->lap.bytes += span;
    if (tuned)
        out->lap.footprint = footprint;
    ring->tuner.may_halve =
        ring->halves.peer && !ring->halves.error && read_count(&ring->theirs->inbox);
    ring->lane.takes_whole =
        ring->tuner.may_halve && (out->method.halves || size > HALVES_ALWAYS_BYTES);
    ring->lane.piece_end = tuned; /* every address reaches 1 */
    return out->data;
}

static void begin_copying(struct ring *ring) {
    struct ring_outgoing *out = &ring->outgoing;
    out->copying = true;
    out->next_show = out->method.piece_bytes;
    if (ring->lane.probe && ring->lane.probe->stamping) /* stamps would be taken for copying */
        return;
    if (ring->lane.takes_whole && out->size > HALVES_ALWAYS_BYTES)
        return;
    if ((out->sample = tuner_count(&ring->tuner, out->size)) != NO_SAMPLE)
        ring->tuner.survey.sent[out->sample].began_ns = (uint32_t)clock_ns();
}

/* Comes before each store that shows the peer more of the message. */
static void prepare_to_show(struct ring *ring) {
    const struct ring_outgoing *out = &ring->outgoing;
    if (out->copying && out->method.writer == COPY_STREAM)
        stream_fence();
    if (!out->shown)
        write_aside(&ring_cell(ring->out.cell)->place,
                    (uint64_t)(out->data - ring->out.bodies) << 16 |
                        (uint64_t)out->method.reader << 8 | out->sample);
}

void ring_show_begun(struct ring *ring, size_t filled) {
    struct ring_outgoing *out = &ring->outgoing;
    struct ring_cell *cell = ring_cell(ring->out.cell);
    prepare_to_show(ring);
    write_filled(&cell->filled, filled);
    if (!out->shown) {
        out->shown = true;
        write_header(&cell->header, ring_header(ring->out.count, RING_BEGUN, 0, out->size));
        /* Only a head start: a sleeper that this misses is woken for the whole message. */
        if (ring->peer_sleeps && read_state(&ring->theirs->state) & WANT_MESSAGE)
            ring_wake(ring);
    }
}

static void show_piece(struct ring *ring, size_t filled) {
    struct ring_outgoing *out = &ring->outgoing;
    size_t piece = out->method.piece_bytes;
    out->next_show = (filled | (piece - 1)) + 1;
    if (out->size - filled >= piece / 4) /* or else publishing is near enough */
        ring_show_begun(ring, filled);
}

void ring_copy_in(struct lane *lane, char *to, const char *from, size_t count) {
    struct ring *ring = (struct ring *)lane;
    struct ring_outgoing *out = &ring->outgoing;
    if (!out->copying)
        begin_copying(ring);
    if (lane->takes_whole) {
        if (count > out->size / 2) /* which only one of its parts can be */
            ring_send_halves(ring, to, from, count);
        else
            memcpy(to, from, count);
        return;
    }
    for (size_t at = (size_t)(to - out->data), end = at + count;;) {
        if (at >= out->next_show)
            show_piece(ring, at);
        if (at == end)
            break;
        size_t step = min_u64(min_u64(end, out->next_show) - at, COPY_STEP_BYTES);
        copy_by(out->method.writer, out->data + at, from, step);
        at += step;
        from += step;
    }
    if (out->method.writer == COPY_VECTOR) /* which is what callers do by themselves */
        lane->piece_end = (uintptr_t)out->data + out->next_show;
}

/* The peer has just written the first report, so taking its line shows how far away that is. A read
 * would not: a prefetcher has often been there before. */
static void read_reports(struct ring *ring) {
    struct interval received[SURVEY_MAX_SAMPLES];
    struct ring_reports *reports = ring->their_reports;
    sleep_fence(); /* or it would queue behind our own stores */
    timing_fence();
    read_aside(&reports->idle);
    uint64_t start_ns = clock_ns();
    timing_fence(); /* or the line would be on its way before the clock is read */
    uint64_t first = take_aside(&reports->intervals[0]);
    uint64_t line_ns = clock_ns() - start_ns;
    for (unsigned i = 0; i < ring->tuner.survey.count; i++) {
        uint64_t report = i ? read_aside(&reports->intervals[i]) : first;
        received[i] = (struct interval){(uint32_t)(report >> 32), (uint32_t)report};
    }
    tuner_conclude(&ring->tuner, received, line_ns);
}

void ring_publish_body(struct ring *ring) {
    const struct ring_outgoing *out = &ring->outgoing;
    prepare_to_show(ring);
    ring_commit(ring, out->size);
    if (!out->batched)
        ring_show_held(ring);
    ring->lap = out->lap;
    ring->unclaimed = out->size <= CLAIM_BYTES ? out->size : 0;
    /* From here on the message is under way, and the peer is not kept waiting. */
    if (out->sample != NO_SAMPLE) {
        ring->tuner.survey.sent[out->sample].ended_ns = (uint32_t)clock_ns();
        ring->surveyed = ring->out.count;
    } else if (tuner_awaits_reports(&ring->tuner) && ring_is_released(ring, ring->surveyed)) {
        read_reports(ring);
    }
}

/* A sender that flushes is about to wait. It takes the lines of a next message like the last one
 * meanwhile, so that writing that message need not wait for the peer's cache. */
void ring_claim_ahead(struct ring *ring) {
    size_t size = ring->unclaimed;
    ring->unclaimed = 0;
    struct ring_lap lap = lap_with_room(ring, round_up(size, LB_LINE), ring->lap.footprint);
    const char *next = ring->out.bodies + lap.body * ring->body_stride + lap.used;
    for (size_t at = 0; at < size; at += LB_LINE)
        prefetch_to_write(next, at);
}

/* The receiver. */

static bool open_body(struct ring *ring, size_t size) {
    uint64_t place = read_aside(&ring_cell(ring->in.cell)->place), offset = place >> 16;
    unsigned reader = place >> 8 & 0xff, sample = place & 0xff;
    if (size <= ring->cell_limit || size > ring->lane.max_size || offset % LB_LINE ||
        offset + size > ring->body_count * ring->body_stride ||
        (reader > COPY_STRING && reader != READ_HALF) ||
        (sample >= SURVEY_MAX_SAMPLES && sample != NO_SAMPLE))
        return false;
    ring->incoming = (struct ring_incoming){
        .data = ring->in.bodies + offset,
        .size = size,
        .reader = (int)reader,
        .sample = sample,
        .began_ns = sample == NO_SAMPLE ? 0 : (uint32_t)clock_ns(),
    };
    ring->expected_offset = 0;
    prefetch_to_read(ring->in.cell, ring->read_ahead);
    return ring->lane.copies_out = true;
}

static bool is_whole(struct ring *ring, uint64_t header) {
    if (!ring->incoming.whole && ring_holds(header, ring->in.count, RING_WHOLE)) {
        ring->incoming.whole = true;
        ring->polled_acks = ring_acks_in(header);
    }
    return ring->incoming.whole;
}

/* The size and place that were first given hold until release, whatever the peer writes since. */
int ring_poll_body(struct ring *ring, uint64_t header, bool peeking, char **data, size_t *size) {
    if (!ring->lane.copies_out && !open_body(ring, ring_size_in(header)))
        return ring->lane.failure = LB_CORRUPT;
    if (!is_whole(ring, header) && (!peeking || ring->incoming.stalled))
        return lane_stalled(&ring->lane);
    *data = ring->incoming.data;
    *size = ring->incoming.size;
    return LB_OK;
}

/* How much may be read: above `done`, unless the sender has stalled. Only whole pieces count, which
 * bounds how long a peer can keep us here. */
static size_t await_piece(struct ring *ring, size_t done) {
    const struct ring_incoming *in = &ring->incoming;
    uint64_t until_ns = 0;
    for (unsigned spins = 1; !is_whole(ring, ring_next_header(ring)); spins++) {
        uint64_t filled = read_filled(&ring_cell(ring->in.cell)->filled);
        filled -= filled % PIECE_MIN_BYTES;
        if (filled > done && filled < in->size)
            return filled;
        if (spins % SPINS_PER_LOOK_AT_CLOCK == 0) {
            uint64_t now_ns = clock_ns();
            if (!until_ns)
                until_ns = now_ns + PATIENCE_NS;
            if (now_ns >= until_ns)
                return done;
        }
        cpu_relax();
    }
    return in->size;
}

static void report(struct ring *ring) {
    struct ring_incoming *in = &ring->incoming;
    if (in->sample != NO_SAMPLE)
        write_aside(&ring->my_reports->intervals[in->sample],
                    (uint64_t)in->began_ns << 32 | (uint32_t)clock_ns());
    in->sample = NO_SAMPLE;
}

int ring_copy_out(struct lane *lane, char *to, size_t *done) {
    struct ring *ring = (struct ring *)lane;
    struct ring_incoming *in = &ring->incoming;
    bool in_halves = in->reader == READ_HALF;
    if (in_halves && !in->whole && !in->fetched) {
        in->fetched = true;
        ring_fetch_half(ring, to);
    }
    size_t ready = in->whole ? in->size : await_piece(ring, *done);
    if (ready <= *done) {
        in->stalled = true;
        return LB_AGAIN;
    }
    if (in_halves)
        ring_copy_unplaced(ring, to);
    else
        copy_by(in->reader, to + *done, in->data + *done, ready - *done);
    if ((*done = ready) == in->size)
        report(ring);
    return LB_OK;
}

/* A message that was read in place is timed until now. */
void ring_release_body(struct ring *ring) {
    report(ring);
    ring->lane.copies_out = false;
}
