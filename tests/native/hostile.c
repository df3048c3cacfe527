/* A peer that writes anything: over the segment, down the socket, or as a request to a store.
 * The other end may return errors, but a sanitizer must see it stay within its memory. */
#include "check.h"
#include "lanes/sock.h"
#include "loops/server.h"
#include "workloads/embedding.h"

#define ROWS 50
#define VALUE_BYTES 40
#define MAX_SIZE 5000

static unsigned refused, served, copied, stalled, concluded;

/* Noise is refused at once, so most words are made to look right. */
static uint64_t plausible(uint64_t *seed, uint64_t sequence) {
    switch (draw(seed, 6)) {
    case 0: return mix((*seed)++);
    case 1: return sequence << 32 | draw(seed, 1u << 31);
    case 2: return sequence << 32 | (8 + 8 * draw(seed, 300));
    default: return draw(seed, 2) ? draw(seed, 4) : draw(seed, ROWS + 2);
    }
}

static int serve(struct lane *lane, uint64_t *seed) {
    char *rows = malloc(ROWS * VALUE_BYTES), *inbox = malloc(MAX_SIZE);
    char *index = draw(seed, 4) ? NULL : calloc(1, table_index_size(ROWS));
    struct table table;
    struct embedding_service service;
    table_init(&table, rows, ROWS, VALUE_BYTES, index);
    table_fill(&table);
    embedding_service_init(&service, &table.store);
    struct session session = {.lane = lane, .inbox = draw(seed, 2) ? inbox : NULL};
    struct server server = {.service = &service.service, .sessions = &session, .session_count = 1};
    int result = server_run(&server, 0);
    refused += result == LB_CORRUPT;
    served += session.served && result != LB_CORRUPT;
    free(rows), free(inbox), free(index);
    return result;
}

static void forge_cell(const struct ring *ring, uint64_t *seed) {
    size_t sizes[] = {8 + 8 * draw(seed, 7), 8 + 8 * draw(seed, 700), draw(seed, 1u << 29)};
    uint64_t offset = draw(seed, 4) ? draw(seed, 300) * LB_LINE : mix((*seed)++);
    uint64_t sample = draw(seed, 2) ? NO_SAMPLE : draw(seed, SURVEY_MAX_SAMPLES + 2);
    uint64_t reader = draw(seed, 4) ? draw(seed, 3) : READ_HALF;
    ring->theirs->offer.source = (uintptr_t)ring->in.bodies;
    ring->theirs->offer.wanted = draw(seed, 2 * MAX_SIZE) << 32 | draw(seed, 2 * MAX_SIZE);
    ring->theirs->offer.placed = draw(seed, 2 * MAX_SIZE) << 32 | draw(seed, 2 * MAX_SIZE);
    store_word(ring->in.cell, ring_header(ring->in.count, 1 + (unsigned)draw(seed, 2),
                                          draw(seed, 4) ? 0 : draw(seed, 5), sizes[draw(seed, 3)]));
    if (ring_size_in(load_word(ring->in.cell)) > ring->cell_limit) {
        store_word(ring->in.cell + 8, offset << 16 | reader << 8 | sample);
        store_word(ring->in.cell + 16, draw(seed, 4) ? draw(seed, 2 * MAX_SIZE) : mix((*seed)++));
    }
}

static struct ring *open_small(struct ring_pair *pair, uint64_t *seed) {
    pair_open(pair, (struct shape){.slots = 1 + (uint32_t)draw(seed, 3), .max_size = MAX_SIZE,
                                   .wait = WAIT_BLOCK});
    return &pair->ends[0]; /* which reads the end of the segment */
}

static void scribble(uint64_t seed) {
    struct ring_pair pair;
    struct ring *ring = open_small(&pair, &seed);
    for (size_t at = draw(&seed, 2) * 4096; at < pair.segment_size; at += 8)
        store_word(pair.segment + at, draw(&seed, 8) ? draw(&seed, 3) : plausible(&seed, 0));
    forge_cell(ring, &seed);
    serve(&ring->lane, &seed);
    pair_close(&pair);
}

/* The cell changes between every two calls, and the buffer has just the size that was given. */
static void waver(uint64_t seed) {
    struct ring_pair pair;
    struct ring *ring = open_small(&pair, &seed);
    struct lane *lane = &ring->lane;
    for (int step = 0; step < 6; step++) {
        char *data = NULL;
        size_t size = 0, done = 0;
        forge_cell(ring, &seed);
        if (lane_peek(lane->ops, lane, NULL, &data, &size))
            continue;
        CHECK(size <= MAX_SIZE);
        char *buffer = malloc(size);
        ring->halves.peer = getpid();
        ring_lend(lane, draw(&seed, 2) ? buffer : NULL);
        forge_cell(ring, &seed);
        int result = lane_copy_out(lane, buffer, data, size, &done);
        CHECK(result ? result == LB_AGAIN && done < size : done == size);
        copied += !result && size > SHORT_BYTES;
        stalled += result && done;
        if (!result && draw(&seed, 2))
            lane->ops->release(lane);
        free(buffer);
    }
    pair_close(&pair);
}

/* A receiver that makes its reports up may steer the tuner, but only among sound methods. */
static void mislead(uint64_t seed) {
    static const char source[MAX_SIZE];
    struct ring_pair pair;
    struct ring *ring = open_small(&pair, &seed);
    for (int step = 0; step < 60; step++) {
        char *slot = NULL;
        tuner_class(&ring->tuner, MAX_SIZE)->survey_at = 0;
        CHECK(ring_reserve(&ring->lane, MAX_SIZE, &slot) == LB_OK);
        lane_copy_in(&ring->lane, slot, source, MAX_SIZE);
        bool awaited = tuner_awaits_reports(&ring->tuner);
        ring_publish(&ring->lane, MAX_SIZE);
        concluded += awaited && !tuner_awaits_reports(&ring->tuner);
        for (int i = 0; i < SURVEY_MAX_SAMPLES; i++)
            ring->their_reports->intervals[i] = draw(&seed, 2) ? mix(seed++) : draw(&seed, 3);
        ring->theirs->released = (uint32_t)ring->out.count;
    }
    ring->theirs->released += 1 + (uint32_t)draw(&seed, 1000);
    CHECK(ring_take_credits(ring) == LB_CORRUPT);
    pair_close(&pair);
}

/* One wrong row is found wherever it lies, and however the reply is cut into pieces. */
static void falsify(uint64_t seed) {
    static char reply[ROWS * VALUE_BYTES];
    uint64_t keys[ROWS] = {0};
    struct embedding_script lookups;
    struct script *script = &lookups.script;
    embedding_script_init(&lookups, keys, 1, ROWS, VALUE_BYTES, 1);
    script->thorough = draw(&seed, 2);
    for (uint64_t number = 0; number < 3; number++) {
        bool honest = draw(&seed, 2);
        for (size_t i = 0; i < ROWS; i++)
            row_fill(reply + i * VALUE_BYTES, VALUE_BYTES, keys[i] = draw(&seed, 1000), 0);
        if (!honest)
            reply[draw(&seed, ROWS) * VALUE_BYTES + draw(&seed, script->thorough ? 32 : 8)] ^= 1;
        for (size_t at = 0; (at += draw(&seed, 900)) < sizeof reply;)
            script->ops->preview(script, number, reply, at);
        CHECK(script->ops->check(script, number, reply, sizeof reply) == honest);
    }
}

static void babble(uint64_t seed) {
    int sockets[2];
    uint64_t words[600];
    for (size_t i = 0; i < 600; i++)
        words[i] = plausible(&seed, draw(&seed, 2));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    CHECK(write(sockets[0], words, draw(&seed, sizeof words)) >= 0);
    close(sockets[0]);
    struct sock sock;
    char *memory = aligned_alloc(4096, sock_memory_size(MAX_SIZE));
    sock_init(&sock, memory, MAX_SIZE, sockets[1]);
    CHECK(serve(&sock.lane, &seed) != LB_AGAIN);
    close(sockets[1]);
    free(memory);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    for (uint64_t seed = strtoull(arguments[1], NULL, 10); seed; seed--) {
        scribble(seed << 32);
        babble(seed << 32);
        waver(seed << 32);
        falsify(seed << 32);
        if (seed % 16 == 0)
            mislead(seed << 32);
    }
    /* The inputs reach both sides of the checks. */
    CHECK(refused && served && copied && stalled && concluded);
    return 0;
}
