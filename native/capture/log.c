#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LISTED 8192
#define DESCRIPTORS 4096
#define LONGEST_WAIT_NS 100000000
#define NOBODY ((struct address){NULL, 0})

#define load(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define store(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define add(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)

/* Null if there is no log, or if the program has forbidden us the clock. */
static struct log *shared;
/* The flows that this process has listed. One that is pushed out is only listed again. */
static uint64_t listed[LISTED];
static bool sent_last[DESCRIPTORS];
/* Whether a seccomp filter may kill the program for a system call of ours, and how many threads are
 * making one. Under a filter, `cookies` stands in for the kernel. */
static int restrained, asking;
static uint64_t cookies[DESCRIPTORS];

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Runs system calls of our own, unless they are forbidden. The count and the flag are both
 * sequentially consistent, so log_restrain either sees this thread or is seen by it. */
#define ASK(...)                                                                                   \
    do {                                                                                           \
        int saved = errno;                                                                         \
        add(&asking, 1);                                                                           \
        if (!load(&restrained)) {                                                                  \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        add(&asking, -1);                                                                          \
        errno = saved;                                                                             \
    } while (0)

static uint64_t seccomp_state(void) {
    char text[8192] = "";
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    bool whole = read(fd, text, sizeof text - 1) > 0;
    close(fd);
    uint64_t state = 0;
    for (char *at = text; whole && (at = strstr(at, "\nSeccomp")) && (at = strchr(at, ':'));)
        state += strtoull(at + 1, NULL, 10);
    return state;
}

/* The program may have inherited a filter, so this begins with calls that the loader has just made
 * too. The descriptor is closed at once, so the program finds the ones that it would have had. */
__attribute__((constructor)) static void attach(void) {
    int saved = errno;
    const char *path = getenv("LANEBENCH_CAPTURE");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) : -1;
    struct stat status;
    struct log *log = MAP_FAILED;
    if (fd >= 0 && !fstat(fd, &status) && status.st_size == sizeof *log)
        log = mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (log != MAP_FAILED && log->magic == LOG_MAGIC) {
        add(&log->programs, 1);
        if (restrained || seccomp_state() > log->seccomp) {
            add(&log->restrained, 1);
        } else {
            /* The mapping keeps this lock, which shows that some process could still write. */
            flock(fd, LOCK_SH | LOCK_NB);
            store(&shared, log);
        }
    }
    if (fd >= 0)
        close(fd);
    errno = saved;
}

static bool is_small(int fd) { return fd >= 0 && fd < DESCRIPTORS; }

/* The kernel's number for a socket, which it never uses again; 0 for any other descriptor. Asking
 * on every call costs a short system call. A table of descriptors does not, but it goes wrong at
 * each close or dup that happens out of our sight, so it is used only under a filter. */
static uint64_t cookie_of(int fd) {
    uint64_t cookie = 0;
    ASK(getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie}));
    return !cookie && load(&restrained) && is_small(fd) ? load(&cookies[fd]) : cookie;
}

/* The index of a free entry, or -1. */
static int64_t claim(struct ring *ring, uint64_t capacity) {
    uint64_t number = load(&ring->claimed);
    do {
        if ((int64_t)(number - load(&ring->taken)) >= (int64_t)capacity) {
            add(&ring->lost, 1);
            return -1;
        }
    } while (!__atomic_compare_exchange_n(&ring->claimed, &number, number + 1, true,
                                          __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return (int64_t)(number % capacity);
}

static void append(struct log *log, enum kind kind, struct event event) {
    int64_t index = claim(&log->event_ring, LOG_EVENTS);
    if (index < 0)
        return;
    log->events[index] = event;
    store(&log->events[index].kind, (uint16_t)kind);
}

static void describe(int fd, struct flow *flow) {
    struct ucred credentials = {0};
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &flow->type, &(socklen_t){sizeof flow->type});
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    flow->peer_pid = credentials.pid;
    socklen_t bytes = sizeof flow->local;
    if (!getsockname(fd, (struct sockaddr *)flow->local, &bytes))
        flow->local_bytes = bytes;
    bytes = sizeof flow->peer;
    if (!getpeername(fd, (struct sockaddr *)flow->peer, &bytes))
        flow->peer_bytes = bytes;
    flow->like = 0;
}

/* Returns the flow's id: the cookie, or with a peer their FNV-1a hash, whose top bit is set. */
static uint64_t list_flow(struct log *log, int fd, uint64_t cookie, uint64_t like,
                          struct address peer) {
    if (!peer.at || peer.bytes > sizeof log->flows->peer)
        peer.bytes = 0;
    uint64_t id = cookie * 0x9e3779b97f4a7c15ull;
    for (socklen_t i = 0; i < peer.bytes; i++)
        id = (id ^ ((const unsigned char *)peer.at)[i]) * 0x100000001b3ull;
    id = peer.bytes ? id | 1ull << 63 : cookie;
    int64_t index = load(&listed[id % LISTED]) == id ? -1 : claim(&log->flow_ring, LOG_FLOWS);
    if (index < 0)
        return id;
    struct flow *flow = &log->flows[index];
    flow->cookie = cookie;
    flow->like = like;
    if ((flow->peer_bytes = peer.bytes))
        memcpy(flow->peer, peer.at, peer.bytes);
    ASK(describe(fd, flow));
    store(&flow->id, id);
    store(&listed[id % LISTED], id);
    return id;
}

struct start log_start(int fd) {
    if (!load(&shared))
        return (struct start){0};
    int waiting_bytes = 0;
    if (is_small(fd) && load(&sent_last[fd]) && cookie_of(fd))
        ASK(ioctl(fd, FIONREAD, &waiting_bytes));
    return (struct start){now_ns(), waiting_bytes > 0};
}

void log_transfer(int fd, enum kind kind, uint64_t bytes, struct start start, struct address peer) {
    struct log *log = load(&shared);
    uint64_t cookie = log ? cookie_of(fd) : 0;
    if (!cookie)
        return;
    if (is_small(fd))
        store(&sent_last[fd], kind == SENT);
    uint64_t id = list_flow(log, fd, cookie, cookie, peer);
    /* The clock is read last, so that our own work is not booked to the server. */
    uint64_t end_ns = now_ns(), time_ns = start.time_ns ? start.time_ns : end_ns;
    uint64_t took_us = (end_ns - time_ns) / 1000;
    uint32_t kept_us = took_us >> 32 ? ~0u : (uint32_t)took_us;
    append(log, kind, (struct event){id, bytes, time_ns, kept_us, start.crossed, 0});
}

static void log_opening(int fd, enum kind kind, uint64_t amount) {
    struct log *log = load(&shared);
    uint64_t cookie = log ? cookie_of(fd) : 0;
    if (cookie)
        append(log, kind, (struct event){.flow = cookie, .amount = amount});
}

void log_connected(int fd) {
    pid_t pid = 0;
    if (load(&shared))
        ASK(pid = getpid());
    log_opening(fd, CONNECTED, (uint64_t)pid);
}

void log_accepted(int fd, int listener) {
    struct log *log = load(&shared);
    if (log && load(&restrained) && is_small(fd) && cookie_of(listener)) {
        store(&cookies[fd], 1ull << 62 | add(&log->invented, 1));
        list_flow(log, fd, cookies[fd], cookie_of(listener), NOBODY);
    }
    log_opening(fd, ACCEPTED, 0);
}

void log_paired(const int ends[2]) {
    for (int end = 0; load(&shared) && end < 2; end++)
        log_opening(ends[end], PAIRED, cookie_of(ends[!end]));
}

void log_closed(int fd) {
    if (load(&restrained) && is_small(fd))
        store(&cookies[fd], 0);
}

void log_restrain(bool clock_too) {
    struct log *log = load(&shared);
    if (log && !load(&restrained)) {
        add(&log->restrained, 1);
        for (int fd = 0; fd < DESCRIPTORS; fd++)
            if ((cookies[fd] = cookie_of(fd)))
                list_flow(log, fd, cookies[fd], 0, NOBODY);
    }
    if (add(&restrained, 1) == 1 && log) {
        uint64_t until_ns = now_ns() + LONGEST_WAIT_NS;
        while (load(&asking) && now_ns() < until_ns) {
        }
    }
    if (log && (clock_too || !log->clock_is_free))
        store(&shared, NULL);
}
