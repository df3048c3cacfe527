/* The memory that is left on the host, and in the container that the process runs in. */
#ifndef LB_HOST_MEMORY_H
#define LB_HOST_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* Whether the host and the container have this much more memory. A small amount is not checked. */
bool host_has(size_t bytes);

#endif
