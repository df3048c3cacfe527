/* Push and pull: in each step every worker pushes its float32 tensor, and gets back the sum.
 *
 *   push = partition's number (8 bytes) | step << 1  | last (8 bytes) | values
 *   sum  = partition's number (8 bytes) | taken << 1 | last (8 bytes) | values
 *
 * Each server has an equal shard of each layer, cut into partitions. A push also asks for its
 * partition's sum, which leaves as soon as every worker's push is in. A worker whose time is up
 * sets `last`, and the sum carries the OR, so that all stop after the same step by their own clocks.
 * `taken` counts the pushes that the server has had over that link.
 *
 * Values are random whole numbers, small enough for 256 workers' to add exactly in any order. */
#ifndef LB_PUSHPULL_H
#define LB_PUSHPULL_H

#include "loops/fan.h"

#define PUSH_HEADER_BYTES 16
/* Each step pushes from another offset, so a stale value is a wrong one. This is the room for it. */
#define PUSH_SPARE_VALUES 1024

/* Partitions are numbered by server, and within a server by layer. */
struct tensor_shape {
    uint64_t values, workers, layers;
    const uint64_t *edges;  /* each partition's first value, and then `values` */
    const uint64_t *starts; /* at server * layers + layer, its first partition; and then the count */
};

LB_INLINE uint64_t shard_start(const struct tensor_shape *shape, uint64_t server) {
    return shape->starts[server * shape->layers];
}

LB_INLINE size_t push_bytes(const struct tensor_shape *shape, uint64_t partition) {
    return PUSH_HEADER_BYTES + (shape->edges[partition + 1] - shape->edges[partition]) * sizeof(float);
}

/* Worker w holds a + (w + 1) * b. As b is never 0, one push in place of another shows. */
void tensor_fill(float *values, uint64_t count, uint64_t seed, uint64_t a_times, uint64_t b_times);
/* Where in the tensor a step starts. */
uint64_t tensor_shift(uint64_t step);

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
/* These two are of the step under way. False if the sum is not that partition's, or is wrong. */
void pusher_write(const struct pusher *pusher, struct lane *lane, uint64_t partition, char *push);
bool pusher_read(struct pusher *pusher, uint64_t partition, const char *sum, size_t size);
/* Whether every sum of the latest step is right. */
bool pusher_audit(const struct pusher *pusher);

/* It carries every `stripes`-th partition of the shard. A message of no bytes ends its pass. */
struct sum_server_link {
    struct lane *lane;
    uint64_t stripe, stripes;
    uint64_t taken, told; /* pushes, and how many of them the worker has heard of */
    uint64_t given;       /* its place in `finished` */
    bool ended;
};

struct tally {
    uint64_t pushes, last;
};

/* Even and odd steps have sums of their own. Two are enough: a worker pushes step n + 2 only when
 * all have pushed step n + 1, and so have had every sum of step n. Pushes may come in any order. */
struct sum_server {
    struct tensor_shape shape;
    uint64_t server;
    float *sums;           /* two for each value of the shard */
    struct tally *tallies; /* two for each of its partitions, zeroed */
    uint64_t *finished;    /* as many: a ring of the tallies that have all their pushes */
    uint64_t finished_count;
    bool receipts; /* with no sum to give, tell of new pushes by a header alone */
    struct sum_server_link *links;
    size_t link_count, culprit;
    struct probe *probe;
    uint64_t served;
};

/* Serves until every link has ended (LB_OK), an error, or `until_ns` (LB_TIMEOUT). */
int sum_server_run(struct sum_server *sum_server, uint64_t until_ns);

#endif
