/* What the host allows at best: a bare ping-pong over two cache lines, and a read of the clock. */
#ifndef LB_FLOOR_H
#define LB_FLOOR_H

#include "base.h"

#define FLOOR_BLOCKS 64
#define FLOOR_BYTES (FLOOR_BLOCKS * 256)

/* Two processes call these on the same FLOOR_BYTES of zeroed memory. Each block of round trips
 * has its own pair of lines, since a line's address decides how far it travels. The leader writes
 * each block's mean round trip, and returns how many blocks it finished by `until_ns`. */
int floor_lead(char *memory, double *round_trips_ns, uint64_t until_ns);
void floor_follow(char *memory, uint64_t until_ns);

double clock_cost_ns(void);

#endif
