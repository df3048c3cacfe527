#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LISTED 65536

static struct header *header;
static struct flow *flows;
static struct event *events;
/* The flows that this process has listed. One that is pushed out is only listed again. */
static uint64_t listed[LISTED];

/* The descriptor is closed at once, so the program finds the ones that it would have had. */
__attribute__((constructor)) static void attach(void) {
    int saved = errno;
    const char *path = getenv("LANEBENCH_CAPTURE");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) : -1;
    struct header found;
    struct stat status;
    if (fd >= 0 && !fstat(fd, &status) && S_ISREG(status.st_mode) &&
        pread(fd, &found, sizeof found, 0) == sizeof found && found.magic == LOG_MAGIC) {
        size_t bytes = (size_t)status.st_size;
        struct header *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (mapped != MAP_FAILED) {
            /* The mapping keeps this lock, which shows that some process could still write. */
            flock(fd, LOCK_SH | LOCK_NB);
            madvise(mapped, bytes, MADV_DONTDUMP);
            flows = (struct flow *)(mapped + 1);
            events = (struct event *)(flows + found.most_flows);
            __atomic_fetch_add(&mapped->programs, 1, __ATOMIC_RELAXED);
            /* Release: pairs with the acquire in log_cookie, for a thread already running. */
            __atomic_store_n(&header, mapped, __ATOMIC_RELEASE);
        }
    }
    if (fd >= 0)
        close(fd);
    errno = saved;
}

uint64_t log_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Asking on every call costs a short system call. A table of descriptors would not, but would go
 * wrong at each close, dup or transfer of a descriptor that happens out of our sight. */
uint64_t log_cookie(int fd) {
    int saved = errno;
    uint64_t cookie = 0;
    socklen_t bytes = sizeof cookie;
    if (__atomic_load_n(&header, __ATOMIC_ACQUIRE))
        getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &bytes);
    errno = saved;
    return cookie;
}

static void append(struct event event) {
    uint64_t index = __atomic_fetch_add(&header->events, 1, __ATOMIC_RELAXED);
    if (index >= header->most_events)
        return;
    struct event *entry = &events[index];
    entry->flow = event.flow;
    entry->amount = event.amount;
    entry->time_ns = event.time_ns;
    entry->took_us = event.took_us;
    __atomic_store_n(&entry->kind, event.kind, __ATOMIC_RELEASE);
}

static void list_flow(int fd, uint64_t id, uint64_t cookie, struct address peer) {
    uint64_t index = __atomic_fetch_add(&header->flows, 1, __ATOMIC_RELAXED);
    if (index >= header->most_flows)
        return;
    int saved = errno;
    struct flow *flow = &flows[index];
    struct ucred credentials = {0};
    socklen_t bytes = sizeof flow->type;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &flow->type, &bytes);
    bytes = sizeof credentials;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &bytes);
    flow->peer_pid = credentials.pid;
    flow->cookie = cookie;
    bytes = sizeof flow->local;
    if (!getsockname(fd, (struct sockaddr *)flow->local, &bytes))
        flow->local_bytes = bytes;
    bytes = sizeof flow->peer;
    if (!getpeername(fd, (struct sockaddr *)flow->peer, &bytes)) {
        flow->peer_bytes = bytes;
    } else if (peer.bytes) {
        memcpy(flow->peer, peer.at, peer.bytes);
        flow->peer_bytes = peer.bytes;
    }
    __atomic_store_n(&flow->id, id, __ATOMIC_RELEASE);
    errno = saved;
}

/* FNV-1a. The top bit keeps it apart from the cookies, which count up from 1. */
static uint64_t flow_id(uint64_t cookie, struct address peer) {
    uint64_t id = cookie * 0x9e3779b97f4a7c15ull;
    for (socklen_t i = 0; i < peer.bytes; i++)
        id = (id ^ ((const unsigned char *)peer.at)[i]) * 0x100000001b3ull;
    return peer.bytes ? id | 1ull << 63 : cookie;
}

void log_transfer(int fd, enum kind kind, uint64_t bytes, uint64_t began_ns, struct address peer) {
    uint64_t cookie = log_cookie(fd);
    if (!cookie)
        return;
    if (!peer.at || peer.bytes > sizeof flows->peer)
        peer.bytes = 0;
    uint64_t id = flow_id(cookie, peer), *mark = &listed[id % LISTED];
    if (__atomic_load_n(mark, __ATOMIC_RELAXED) != id) {
        list_flow(fd, id, cookie, peer);
        __atomic_store_n(mark, id, __ATOMIC_RELAXED);
    }
    /* Read last, so that our own work is not booked to the server. */
    uint64_t now_ns = log_now_ns(), time_ns = began_ns ? began_ns : now_ns;
    uint64_t took_us = (now_ns - time_ns) / 1000;
    append((struct event){id, bytes, time_ns, took_us >> 32 ? ~0u : (uint32_t)took_us, kind});
}

void log_opening(int fd, enum kind kind, uint64_t amount) {
    uint64_t cookie = log_cookie(fd);
    if (cookie)
        append((struct event){cookie, amount, log_now_ns(), 0, kind});
}
