/* The log of a capture: two small rings in one file, which every process of the program maps, and
 * which `lanebench capture` empties while it runs. tools/capture/log.py has the same layout.
 *
 * A writer claims an entry by raising `claimed`, fills it, and sets its `kind` or `id` last. It
 * never waits: if the ring is full, the entry is counted as lost. A killed process loses one.
 *
 * None of these functions changes errno, and all may be called in a signal handler. */
#ifndef LB_CAPTURE_LOG_H
#define LB_CAPTURE_LOG_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define LOG_MAGIC 0x32474f4c454e414cull /* "LANELOG2" */
#define LOG_FLOWS 4096
#define LOG_EVENTS 65536

enum kind {
    SENT = 1,  /* amount: bytes */
    SENT_PART, /* the same, from a call that left more of the message to send */
    RECEIVED,  /* amount: bytes */
    CONNECTED, /* amount: the caller's process id */
    ACCEPTED,  /* amount: unused */
    PAIRED,    /* amount: the cookie of the other end */
};

struct event {
    uint64_t flow; /* of the last three kinds, the socket's cookie */
    uint64_t amount;
    uint64_t time_ns; /* when a send was called, or a receive returned */
    uint32_t took_us; /* of a send */
    uint16_t crossed; /* of a send that follows a send: whether bytes were waiting to be read */
    uint16_t kind;
};

/* A socket, and the address that its calls name, if they name one. It may be listed many times. */
struct flow {
    uint64_t id;
    uint64_t cookie;
    uint64_t like; /* if not 0, the cookie of the socket whose type and local address it shares */
    int32_t type;
    int32_t peer_pid;
    uint32_t local_bytes, peer_bytes;
    char local[112], peer[112];
};

struct ring {
    uint64_t claimed, lost; /* written by the program */
    uint64_t taken;         /* written by the reader, after it has zeroed the entries */
};

struct log {
    uint64_t magic;
    uint64_t seccomp;       /* the seccomp mode of `capture` itself, plus its number of filters */
    uint64_t clock_is_free; /* whether the clock is read without a system call */
    uint64_t programs;      /* how many loaded the library */
    uint64_t restrained;    /* how many of them came under a seccomp filter of their own */
    uint64_t invented;      /* how many cookies were made up, since the kernel could not be asked */
    struct ring flow_ring, event_ring;
    struct flow flows[LOG_FLOWS];
    struct event events[LOG_EVENTS];
};

_Static_assert(sizeof(struct log) == 96 + 264 * LOG_FLOWS + 32 * LOG_EVENTS, "as in log.py");

/* The peer that a call names. `at` may be null. */
struct address {
    const void *at;
    socklen_t bytes;
};

/* What is known of a send before it is made. A receive has zeros. */
struct start {
    uint64_t time_ns;
    bool crossed;
};

/* These ignore a descriptor that is not a socket. */
struct start log_start(int fd);
void log_transfer(int fd, enum kind kind, uint64_t bytes, struct start start, struct address peer);
void log_connected(int fd);
void log_accepted(int fd, int listener);
void log_paired(const int ends[2]);
void log_closed(int fd);
/* Called before the program restricts its system calls. From then on the library makes none of its
 * own: it knows the sockets that are open now, and those that they accept. */
void log_restrain(bool clock_too);

#endif
