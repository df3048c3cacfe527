/* The log of a capture: one file in memory, which every process of the program maps.
 *
 * A writer claims an entry by adding to a count, fills it, and sets its `kind` or `id` last. So
 * there is no lock, nothing to flush, and a process that is killed loses one entry at most. A count
 * may pass its limit; the entries beyond are lost. tools/capture/log.py has the same layout.
 *
 * None of these functions changes errno, and all may be called in a signal handler. */
#ifndef LB_CAPTURE_LOG_H
#define LB_CAPTURE_LOG_H

#include <stdint.h>
#include <sys/socket.h>

#define LOG_MAGIC 0x31474f4c454e414cull /* "LANELOG1" */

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
    uint32_t kind;
};

/* A socket, and the address that its calls name, if they name one. It may be listed many times. */
struct flow {
    uint64_t id;
    uint64_t cookie;
    int32_t type;
    int32_t peer_pid;
    uint32_t local_bytes, peer_bytes;
    char local[112], peer[112];
};

/* Followed by `most_flows` flows, and then by `most_events` events. */
struct header {
    uint64_t magic, most_flows, most_events;
    uint64_t programs, flows, events;
    uint64_t unused[2];
};

_Static_assert(sizeof(struct event) == 32 && sizeof(struct flow) == 256, "as in log.py");
_Static_assert(sizeof(struct header) == 64, "as in log.py");

/* The peer that a call names. `at` may be null. */
struct address {
    const void *at;
    socklen_t bytes;
};

uint64_t log_now_ns(void);
/* These ignore a descriptor that is not a socket. `began_ns` is 0 for a receive. */
void log_transfer(int fd, enum kind kind, uint64_t bytes, uint64_t began_ns, struct address peer);
void log_opening(int fd, enum kind kind, uint64_t amount);
/* The kernel's number for a socket, which it never uses again; 0 for any other descriptor. */
uint64_t log_cookie(int fd);

#endif
