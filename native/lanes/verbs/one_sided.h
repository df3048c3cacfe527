/* A region (lanes/region.h) over verbs: each fragment is one READ, WRITE or atomic operation, on
 * queue pairs that carry nothing else. Order n takes queue pair n % qp_count. */
#ifndef LB_ONE_SIDED_H
#define LB_ONE_SIDED_H

#include "lanes/region.h"
#include "verbs.h"

/* Mirrored by RegionPlan in __init__.py. Every field has 64 bits. */
struct one_sided_plan {
    uint64_t near_key, far, far_key, inline_bytes;
    uint64_t room; /* the requests that a send queue holds */
    uint64_t qp_count;
    struct ibv_qp *qps[MAX_QPS]; /* with one completion queue, whose channel does not block */
};

#pragma GCC visibility push(default)
size_t one_sided_size(void);
/* `region` is that many bytes, zeroed but for the `struct region` that they begin with. */
void one_sided_init(struct region *region, const struct one_sided_plan *plan);
#pragma GCC visibility pop

#endif
