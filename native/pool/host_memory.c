#include "pool/host_memory.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* A smaller amount is not worth the time that it takes to read the kernel's files. */
#define CHECKED_BYTES ((size_t)64 << 20)

/* The number that follows `label` at the start of a line of the file, or else `otherwise`. */
static size_t figure_in(const char *path, const char *label, size_t otherwise) {
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    size_t figure = otherwise, length = strlen(label);
    for (char line[128]; fgets(line, sizeof line, file);)
        if (!strncmp(line, label, length) && sscanf(line + length, "%zu", &figure) == 1)
            break;
    fclose(file);
    return figure;
}

/* To touch more memory than the host or the container has gets some process killed, so it is better
 * to refuse. Only a container sees a limit at the root of the cgroups. */
bool host_has(size_t bytes) {
    if (bytes < CHECKED_BYTES)
        return true;
    size_t used = figure_in("/sys/fs/cgroup/memory.stat", "anon ", 0) +
                  figure_in("/sys/fs/cgroup/memory.stat", "shmem ", 0);
    return bytes / 1024 <= figure_in("/proc/meminfo", "MemAvailable:", SIZE_MAX) &&
           used + bytes <= figure_in("/sys/fs/cgroup/memory.max", "", SIZE_MAX);
}
