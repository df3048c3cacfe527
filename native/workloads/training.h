/* A training step whose pushes and pulls overlap its compute.
 *
 * Backward makes the gradients from the last layer to the first, and each is pushed when it is
 * made. Forward then runs from the first layer to the last, each when all its sums are back. The
 * compute is an accelerator's: it takes time by the clock, and none of this thread's.
 *
 * At most `window` pushes are on their way over a link, so that an urgent one can overtake the
 * rest. It is the server's receipt that frees a place, and not the sum: workers whose clocks differ
 * push in different orders, and would each wait for what the other has no room to send. */
#ifndef LB_TRAINING_H
#define LB_TRAINING_H

#include "workloads/pushpull.h"

struct layer {
    uint64_t forward_ns, backward_ns, partitions;
    uint64_t owed, arrived_ns; /* sums in this step, and when the latest came */
};

/* A link's `out.part` counts its pushes through all passes, and `in.part` those that were taken. */
struct training_step {
    struct pusher pusher;
    struct layer *layers;
    const uint64_t *layer_of; /* by partition */
    uint64_t *next;           /* at link * layers + layer: the partition to push */
    bool priority;            /* push the earliest layer that is ready, and not the longest waiting */

    uint64_t ready;     /* backward has made the layers from this one on */
    uint64_t forwarded; /* forward has been given the layers before this one */
    uint64_t began_ns;
    uint64_t device_ns; /* when the last of that compute ends */
};

/* In place of fan_run, after fan_begin on the pusher's fan. */
int training_step_run(struct training_step *training_step, uint64_t until_ns);

#endif
