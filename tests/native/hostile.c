/* A peer that writes anything: over the segment, down the socket, or as a request to a store.
 * The other end may return errors, but a sanitizer must see it stay within its memory. */
#include "check.h"
#include "embedding.h"
#include "server.h"
#include "sock.h"

#define ROWS 50
#define VALUE_BYTES 40
#define MAX_SIZE 2000

static unsigned refused, served;

/* Noise is refused at once, so most words are made to look right. */
static uint64_t plausible(uint64_t *seed, uint64_t sequence, uint64_t full) {
    switch (draw(seed, 6)) {
    case 0: return mix((*seed)++);
    case 1: return sequence << 32 | full | draw(seed, 1u << 31);
    case 2: return sequence << 32 | full | (8 + 8 * draw(seed, 300));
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
    struct server server = {&service.service, NULL, &session, 1, 0, 0};
    int result = server_run(&server, 0);
    refused += result == LB_CORRUPT;
    served += session.served && result != LB_CORRUPT;
    free(rows), free(inbox), free(index);
    return result;
}

static void scribble(uint64_t seed) {
    struct ring_pair pair;
    pair_open(&pair, 1 + (uint32_t)draw(&seed, 3), MAX_SIZE, WAIT_BLOCK, 0);
    for (size_t at = draw(&seed, 2) * 4096; at < pair.segment_size; at += 8)
        store_word(pair.segment + at, draw(&seed, 8) ? draw(&seed, 3) : plausible(&seed, 0, 0));
    uint64_t header = draw(&seed, 2) ? RING_FULL | (8 + 8 * draw(&seed, 7)) : plausible(&seed, 0, RING_FULL);
    store_word(pair.ends[1].in.slot, header);
    serve(&pair.ends[1].lane, &seed);
    pair_close(&pair);
}

static void babble(uint64_t seed) {
    int sockets[2];
    uint64_t words[600];
    for (size_t i = 0; i < 600; i++)
        words[i] = plausible(&seed, draw(&seed, 2), 0);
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
    }
    CHECK(refused && served); /* the inputs reach both sides of the checks */
    return 0;
}
