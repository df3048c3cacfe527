/* Push and pull: in each step every worker pushes its float32 tensor, and gets back the sum.
 *
 *   push = sum = partition's number (8 bytes) | last (8 bytes) | values
 *
 * Each server has an equal shard of the tensor, cut into partitions. A push also asks for its
 * partition's sum, which leaves as soon as every worker's push is in. A worker whose time is up
 * sets `last`, and the sum carries the OR, so that all stop after the same step by their own clocks.
 *
 * Values are random whole numbers, small enough for 256 workers' to add exactly in any order. */
#ifndef LB_PUSHPULL_H
#define LB_PUSHPULL_H

#include "fan.h"

#define PUSH_HEADER_BYTES 16
/* Each step pushes from another offset, so a stale value is a wrong one. This is the room for it. */
#define PUSH_SPARE_VALUES 1024

struct tensor_shape {
    uint64_t values, partition_values, workers, servers;
};

struct pusher {
    struct fan fan; /* of depth 1 */
    struct tensor_shape shape;
    uint64_t seed;
    const float *tensor;
    float *sums;
    bool last;
};

/* Fills `tensor`, which has PUSH_SPARE_VALUES more values than `sums`. */
void pusher_init(struct pusher *pusher, struct tensor_shape shape, uint64_t seed, uint64_t worker,
                 float *tensor, float *sums);
/* Whether every sum of the latest step is right. */
bool pusher_audit(const struct pusher *pusher);

/* A place's `op` is the step. A message of no bytes ends the link's pass. */
struct summer_link {
    struct lane *lane;
    uint64_t stripe, stripes;
    struct fan_place out, in;
    bool ended;
};

struct tally {
    uint64_t pushes, last;
};

/* Even and odd steps have sums of their own. Two are enough: a worker pushes step n + 2 only when
 * all have pushed step n + 1, and so have had every sum of step n. */
struct summer {
    struct tensor_shape shape;
    uint64_t server;
    float *sums;           /* twice shard_values */
    struct tally *tallies; /* twice shard_partitions, zeroed */
    struct summer_link *links;
    size_t link_count, culprit;
    struct probe *probe;
    uint64_t served;
};

uint64_t shard_values(const struct tensor_shape *shape, uint64_t server);
uint64_t shard_partitions(const struct tensor_shape *shape, uint64_t server);
/* Serves until every link has ended (LB_OK), an error, or `until_ns` (LB_TIMEOUT). */
int summer_run(struct summer *summer, uint64_t until_ns);

#endif
