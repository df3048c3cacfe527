/* Seeded random calls on the ring, beside a plain queue that says what each must return. */
#include "check.h"

#define STEPS 3000

static void try_seed(uint64_t seed) {
    seed <<= 32;
    uint32_t slots = (draw(&seed, 4) ? 1 : 250) + (uint32_t)draw(&seed, 20);
    size_t max_size = draw(&seed, 2) ? draw(&seed, 130) : draw(&seed, 5000);
    struct ring_pair pair;
    pair_open(&pair, slots, max_size, (int)draw(&seed, 3), 0 - (uint32_t)draw(&seed, 40));
    struct lane *from = &pair.ends[0].lane, *to = &pair.ends[1].lane;
    size_t queue[STEPS], head = 0, tail = 0, head_at_flush = 0;
    for (int step = 0; step < STEPS; step++) {
        char *data = NULL;
        size_t size = draw(&seed, max_size + 2);
        uint64_t action = draw(&seed, 10);
        if (action < 5) {
            int result = from->ops->reserve(from, size, &data);
            if (size > max_size)
                CHECK(result == LB_TOO_BIG);
            else if (tail - head == slots)
                CHECK(result == LB_AGAIN);
            else if (tail - head_at_flush < slots) /* otherwise credits may still be held back */
                CHECK(result == LB_OK);
            if (result == LB_OK) {
                CHECK((uintptr_t)data % 8 == 0);
                payload_fill(data, size, tail);
                if (action) { /* or else the reservation is abandoned */
                    CHECK(from->ops->publish(from, size) == LB_OK);
                    queue[tail++] = size;
                }
            }
        } else if (action < 9) {
            CHECK(to->ops->poll(to, &data, &size) == (head < tail ? LB_OK : LB_AGAIN));
            if (head < tail) {
                CHECK(size == queue[head] && payload_is_whole(data, size, head));
                if (action != 5) {
                    CHECK(to->ops->release(to) == LB_OK);
                    head++;
                }
            }
        } else {
            CHECK(to->ops->flush(to) == LB_OK);
            to->ops->check(to);
            head_at_flush = head;
        }
    }
    pair_close(&pair);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    for (uint64_t seed = strtoull(arguments[1], NULL, 10); seed; seed--)
        try_seed(seed);
    return 0;
}
