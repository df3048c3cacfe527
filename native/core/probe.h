/* Stage accounting, for one thread. A mark charges the time since the last mark to a stage, so
 * the stages always sum to the whole. A null probe costs nothing where it is a constant. */
#ifndef LB_PROBE_H
#define LB_PROBE_H

#include "core/base.h"

enum stage {
    STAGE_SLOT,
    STAGE_COPY,
    STAGE_SYNC,
    STAGE_WAIT, /* the part of sync spent waiting for a message: the peer's work lies in it */
    STAGE_SERVE,
    STAGE_CODEC,
    STAGE_DEVICE, /* copies to and from a device such as a GPU, and waits for it */
    STAGE_IDLE, /* pacing and think time, which belong to no operation */
    STAGE_COUNT,
};

struct probe {
    bool stamping;
    int inject_stage;
    uint64_t inject_ns;
    uint64_t last_ns;
    uint64_t spent_ns[STAGE_COUNT];
    uint64_t stamps[STAGE_COUNT];
};

LB_INLINE void probe_mark(struct probe *probe, int stage) {
    if (probe && probe->stamping) {
        uint64_t now = clock_ns();
        probe->spent_ns[stage] += now - probe->last_ns;
        probe->stamps[stage]++;
        probe->last_ns = now;
    }
}

/* Makes no mark: the delay is charged wherever the real boundaries put it, which is its use. */
LB_INLINE void probe_inject(const struct probe *probe, int stage) {
    if (probe && probe->inject_ns && probe->inject_stage == stage)
        busy_ns(probe->inject_ns);
}

#endif
