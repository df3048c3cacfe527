#include "floor.h"

#include "order.h"

#define ROUND_TRIPS 200

static _Atomic uint64_t *line(char *memory, int block, int side) {
    return (_Atomic uint64_t *)(memory + block * 256 + side * 128);
}

LB_INLINE bool await(const _Atomic uint64_t *word, uint64_t value, uint64_t until_ns) {
    for (uint32_t spins = 1; read_header(word) != value; spins++) {
        cpu_relax();
        if (unlikely(spins % 4096 == 0) && clock_ns() > until_ns)
            return false;
    }
    return true;
}

int floor_lead(char *memory, double *round_trips_ns, uint64_t until_ns) {
    for (int block = 0; block < FLOOR_BLOCKS; block++) {
        _Atomic uint64_t *ping = line(memory, block, 0), *pong = line(memory, block, 1);
        uint64_t start_ns = 0;
        /* The first trip faults the page in and meets the follower, so it is not timed. */
        for (uint64_t trip = 1; trip <= ROUND_TRIPS + 1; trip++) {
            write_header(ping, trip);
            if (!await(pong, trip, until_ns))
                return block;
            if (trip == 1)
                start_ns = clock_ns();
        }
        round_trips_ns[block] = (double)(clock_ns() - start_ns) / ROUND_TRIPS;
    }
    return FLOOR_BLOCKS;
}

void floor_follow(char *memory, uint64_t until_ns) {
    for (int block = 0; block < FLOOR_BLOCKS; block++) {
        _Atomic uint64_t *ping = line(memory, block, 0), *pong = line(memory, block, 1);
        for (uint64_t trip = 1; trip <= ROUND_TRIPS + 1; trip++) {
            if (!await(ping, trip, until_ns))
                return;
            write_header(pong, trip);
        }
    }
}

double clock_cost_ns(void) {
    enum { ROUNDS = 16, READS = 128 };
    uint64_t best_ns = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t start_ns = clock_ns(), end_ns = start_ns;
        for (int read = 0; read < READS; read++)
            end_ns = clock_ns();
        best_ns = min_u64(best_ns, end_ns - start_ns);
    }
    return (double)best_ns / READS;
}
