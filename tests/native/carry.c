/* The carrier and the pool: two threads that exchange messages of any size and keep some of them,
 * and then a peer that forges notes, fragments and descriptors and scribbles on the holders. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "check.h"
#include "pool/carrier.h"

#define SLOT_BYTES 20000
#define LIMIT_BYTES (3u << 20)
#define KEPT 6
#define HOLDERS_BYTES 65536 /* of the classes that these messages use */

static _Atomic unsigned pooled, fragmented, returned;
static unsigned refused, accepted;

struct ends {
    struct ring_pair pair;
    struct carrier carriers[2];
};

static void ends_open(struct ends *ends, uint32_t slots, bool hatch) {
    pair_open(&ends->pair,
              (struct shape){.slots = slots, .max_size = SLOT_BYTES, .wait = WAIT_BLOCK});
    for (int end = 0; end < 2; end++) {
        struct ring *ring = &ends->pair.ends[end];
        ends->carriers[end] = (struct carrier){.lane = &ring->lane,
                                               .hatch = hatch ? &ring->hatch : NULL,
                                               .slot_bytes = SLOT_BYTES,
                                               .limit = LIMIT_BYTES,
                                               .slots = slots};
    }
}

static void ends_close(struct ends *ends) {
    carrier_close(&ends->carriers[0], true);
    carrier_close(&ends->carriers[1], true);
    pair_close(&ends->pair);
}

/* A message says which it is in its first word, and its size and contents follow from that. */
static size_t size_of(uint64_t name) {
    size_t most[] = {60, 2 * SLOT_BYTES, 10 * SLOT_BYTES};
    return 16 + mix(name) % (mix(name + 1) % 200 ? most[name % 3] : LIMIT_BYTES - 16);
}

static void check_message(const char *data, size_t size) {
    uint64_t name = load_word(data);
    CHECK(size == size_of(name));
    for (size_t at = 8; at < size; at += 997)
        CHECK(data[at] == (char)name);
    CHECK(data[size - 1] == (char)name);
}

struct party {
    struct carrier *carrier;
    uint64_t seed, count;
};

/* Each end sends new messages, and sends some of those that it has kept back to the other. */
static void *exchange(void *argument) {
    struct party *party = argument;
    struct carrier *carrier = party->carrier;
    struct block *kept[KEPT] = {0};
    uint64_t seed = party->seed, sent = 0, received = 0, until_ns = clock_ns() + 250000000000u;
    while (sent < party->count || received < party->count || carrier->leaving) {
        struct block **place = &kept[draw(&seed, KEPT)];
        char *data;
        size_t size;
        int result = carrier_push(carrier);
        if (!result && sent < party->count && !(result = carrier_has_room(carrier))) {
            bool again = *place && draw(&seed, 2);
            uint64_t name = mix(seed++);
            struct block *block =
                again ? block_retain(*place) : carrier_new_block(carrier, size_of(name));
            if (!again) {
                memset(block->data, (char)name, block->size);
                store_word(block->data, name);
            }
            returned += block_lies_in(block, carrier->read[IN_SENDERS_POOL]);
            CHECK(carrier_send(carrier, block) == LB_OK);
            block_release(block);
            sent++;
        }
        CHECK(!result || result == LB_AGAIN);
        if (result && draw(&seed, 2))
            carrier_read_ahead(carrier, true);
        if (!(result = carrier_peek(carrier, true, &data, &size))) {
            check_message(data, size);
            if (!carrier->in_slot) {
                bool shared = block_lies_in(carrier->first, carrier->read[IN_SENDERS_POOL]);
                pooled += shared;
                fragmented += !shared && size > SLOT_BYTES;
                if (*place)
                    check_message((*place)->data, (*place)->size);
                block_release(*place);
                *place = block_retain(carrier->first);
            }
            carrier_release(carrier);
            received++;
        }
        CHECK((!result || result == LB_AGAIN) && clock_ns() < until_ns);
        ring_flush(carrier->lane);
        if (result)
            sched_yield();
    }
    for (int i = 0; i < KEPT; i++) {
        if (kept[i])
            check_message(kept[i]->data, kept[i]->size);
        block_release(kept[i]);
    }
    return NULL;
}

static void converse(uint64_t count, uint32_t slots, bool hatch) {
    struct ends ends;
    ends_open(&ends, slots, hatch);
    struct party parties[2] = {{&ends.carriers[0], 1ull << 32, count},
                               {&ends.carriers[1], 2ull << 32, count}};
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, exchange, &parties[0]));
    exchange(&parties[1]);
    pthread_join(thread, NULL);
    ends_close(&ends);
}

static void send_raw(struct lane *lane, const void *bytes, size_t size) {
    char *slot;
    if (ring_reserve(lane, size, &slot))
        return;
    memcpy(slot, bytes, size);
    ring_publish(lane, size);
    ring_flush(lane);
}

static void forge(uint64_t seed) {
    static const char filler[SLOT_BYTES];
    struct ends ends;
    ends_open(&ends, 8, draw(&seed, 8));
    struct carrier *victim = &ends.carriers[0];
    struct ring *liar = &ends.pair.ends[1];
    struct pool *pool = pool_create();
    /* It has the right size, but could shrink under its reader. */
    int unsealed = memfd_create("unsealed", 0);
    CHECK(pool && !ftruncate(unsealed, lseek(pool_descriptor(pool), 0, SEEK_END)));
    for (uint64_t gifts = draw(&seed, 5); gifts; gifts--) {
        int offers[] = {pool_descriptor(pool), pool_descriptor(pool), unsealed, liar->hatch.socket};
        CHECK(hatch_give(&liar->hatch, offers[draw(&seed, 4)]));
    }
    struct block *own = carrier_new_block(victim, 2 * SLOT_BYTES), *held = NULL;
    if (victim->hatch) {
        int descriptor = pool_descriptor(victim->written[IN_SENDERS_POOL]);
        char *holders = mmap(NULL, HOLDERS_BYTES, PROT_WRITE, MAP_SHARED, descriptor, 0);
        memset(holders, draw(&seed, 2) ? 0 : 0xff, HOLDERS_BYTES);
        munmap(holders, HOLDERS_BYTES);
    }
    struct block *another = carrier_new_block(victim, 2 * SLOT_BYTES);
    CHECK(own && another && another->data != own->data);
    for (int step = 0; step < 6; step++) {
        uint64_t sizes[] = {2 * SLOT_BYTES, draw(&seed, 2 * LIMIT_BYTES), mix(seed++), 0};
        struct note note = {NOTE_MARK, sizes[draw(&seed, 2) ? 0 : draw(&seed, 4)],
                            (uint32_t)draw(&seed, ROUTES + 1),
                            (uint32_t)(draw(&seed, 4) ? draw(&seed, 2) : mix(seed++)),
                            (uint32_t)(draw(&seed, 4) ? 2 : draw(&seed, 300)), 0};
        send_raw(&liar->lane, &note, sizeof note);
        for (uint64_t count = note.route ? 0 : draw(&seed, 4); count; count--)
            send_raw(&liar->lane, filler, draw(&seed, 4) ? SLOT_BYTES : draw(&seed, SLOT_BYTES));
        char *data;
        size_t size;
        int result;
        while (!(result = carrier_peek(victim, true, &data, &size))) {
            CHECK(size <= LIMIT_BYTES);
            if (!victim->in_slot) {
                CHECK(!held || held->data != data);
                accepted += 1u + (data[0] & data[size - 1] & 1u);
                block_release(held);
                held = block_retain(victim->first);
            }
            carrier_release(victim);
        }
        ring_flush(victim->lane);
        CHECK(result == LB_AGAIN || result == LB_CORRUPT);
        refused += result == LB_CORRUPT;
        CHECK(!victim->arriving || victim->arriving->capacity <= BLOCK_GROWS_FROM_BYTES);
    }
    block_release(own), block_release(another), block_release(held);
    hatch_clear(&ends.pair.ends[0].hatch);
    ends_close(&ends);
    pool_close(pool);
    close(unsealed);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    uint64_t rounds = strtoull(arguments[1], NULL, 10);
    converse(rounds, 4, true);
    converse(rounds / 4, 1, true);
    converse(rounds / 4, 3, false);
    for (uint64_t seed = rounds; seed; seed--)
        forge(seed << 32);
    /* The inputs reach every route, and both sides of the checks. */
    CHECK(pooled && fragmented && returned && refused && accepted);
    return 0;
}
