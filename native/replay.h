/* A trace of messages, sent in batches of one or more. The server acknowledges each batch.
 * A batch is due when its last message is, and a message's delay runs from its own time. */
#ifndef LB_REPLAY_H
#define LB_REPLAY_H

#include "workload.h"

struct replay_script {
    struct script script;
    const uint64_t *offsets;    /* of each message in the trace's bytes, and then their total */
    const uint64_t *times_ns;   /* of each message; null to send as fast as possible */
    const uint64_t *batch_edges; /* batch i holds the messages [edges[i], edges[i + 1]) */
    uint64_t batches;
    uint64_t first; /* the request that stands for the trace's first batch; the trace repeats */
};

void replay_script_init(struct replay_script *script, const uint64_t *offsets,
                        const uint64_t *batch_edges, uint64_t batches);

#endif
