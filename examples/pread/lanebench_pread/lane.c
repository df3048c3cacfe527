/* A region that is a file. Each order is carried out as it is published, so nothing is ever under
 * way, and the operations of lanes/region.h do all the rest. */
#include <errno.h>
#include <unistd.h>

#include "lanes/region.h"

struct file_region {
    struct region region;
    int file;
};

static int file_publish(struct lane *lane, size_t size) {
    struct file_region *self = (struct file_region *)lane;
    const struct order *order = self->region.order;
    if (!region_allows(&self->region, size))
        return lane->failure = LB_CORRUPT;
    for (size_t i = 0; i < order_fragments(size); i++) {
        struct fragment left = order->fragments[i];
        while (left.size) {
            char *near = self->region.near + left.near;
            ssize_t moved = order->op == REGION_GET
                                ? pread(self->file, near, left.size, (off_t)left.far)
                                : pwrite(self->file, near, left.size, (off_t)left.far);
            if (moved <= 0) {
                lane->error = moved ? errno : EIO;
                return lane->failure = LB_FAILED;
            }
            uint64_t step = (uint64_t)moved;
            left = (struct fragment){left.far + step, left.near + step, left.size - step};
        }
    }
    self->region.published++;
    return LB_OK;
}

LB_EXPORT size_t file_region_size(void) { return sizeof(struct file_region); }

LB_EXPORT void file_region_init(struct file_region *self, int file) {
    static const struct lane_ops ops = IMMEDIATE_REGION_OPS(file_publish);
    self->region.lane.ops = &ops;
    self->file = file;
}
