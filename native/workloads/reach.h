/* Scripts whose requests are orders for a region (lanes/region.h). Request n has the place
 * n % depth of the near buffer to itself while it is under way. */
#ifndef LB_REACH_H
#define LB_REACH_H

#include "lanes/region.h"
#include "workloads/workload.h"

/* One fragment a request. Its bytes are those of workloads/echo.h, under a tag.
 *
 *   get   reads depth + 1 places in turn, so what a near place held is never right for the next
 *   put   writes `depth` places of the client's own, which the owner checks after the pass
 *   add   adds 1 to the region's first word
 *   swap  tries to raise that word by 1, from the value that this client expects there */
struct reach_script {
    struct script script;
    uint64_t op, client;
    char *near;
    uint64_t size, stride, depth;
    uint64_t fetched;  /* for this pass, the sum of what its additions found or its swaps stored */
    uint64_t expected; /* what the next swap expects, if those under way succeed */
};

/* Rows of a dense table (workloads/store.h), one fragment each. */
struct gather_script {
    struct script script;
    char *near;
    const uint64_t *keys; /* `batches` batches, used in turn */
    uint64_t batches;
    uint64_t skip; /* request n asks for batch n + skip */
    uint64_t batch, value_size, depth;
};

/* Both leave the other fields to the caller. */
void reach_script_init(struct reach_script *script);
void gather_script_init(struct gather_script *script);

/* For the owner, with a script like its clients'. */
void reach_fill(const struct reach_script *script, char *region);
/* Whether the last put to each place is there, of those numbered [first, end). */
bool reach_puts_arrived(const struct reach_script *script, const char *region, uint64_t first,
                        uint64_t end);

#endif
