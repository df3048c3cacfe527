/* What a workload gives the timed loops: a script for the client and a service for the server.
 * Requests are numbered from 0 through all the passes of a trial. */
#ifndef LB_WORKLOAD_H
#define LB_WORKLOAD_H

#include "histogram.h"
#include "probe.h"

#define NO_REPLY SIZE_MAX

struct script;

struct script_ops {
    size_t (*size)(const struct script *, uint64_t number);
    void (*write)(struct script *, uint64_t number, char *request, size_t size);
    /* Returns false if the reply is wrong. */
    bool (*check)(struct script *, uint64_t number, const char *reply, size_t size);
    /* Optional, for a script with times of its own: when a request is due, from the start. */
    uint64_t (*due_ns)(const struct script *, uint64_t number);
    /* Optional, for a request that stands for several operations: records the delay of each. */
    void (*record)(struct script *, uint64_t number, uint64_t latency_ns, struct histogram *);
};

struct script {
    const struct script_ops *ops;
    uint64_t seed;
    bool thorough; /* write and check every byte, not just the ends */
    char *source;  /* the payload to copy in, or null to write in place */
    uint64_t items, bytes; /* keys or messages, and their bytes, where requests differ */
};

struct service;

struct service_ops {
    /* Returns false if the request is wrong. The peer may still be changing its bytes. */
    bool (*accept)(const struct service *, uint64_t number, const char *request, size_t size,
                   size_t *reply_size);
    bool (*answer)(const struct service *, uint64_t number, const char *request, size_t size,
                   char *reply, size_t reply_size);
};

/* Shared by all server threads, so constant during a pass. */
struct service {
    const struct service_ops *ops;
    uint64_t seed;
    bool thorough;
    bool copy; /* requests arrive in the server's own buffer, and an echo is copied from it */
    int stage; /* what `answer` is charged to */
};

#endif
