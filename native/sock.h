/* The socket lane: frames over a connected stream socket, TCP or Unix.
 *
 *   frame = header (sequence:32, size:32, little-endian) | payload | padding to 8 bytes
 *
 * Slots are private buffers that the kernel copies from and to. Small messages published together
 * leave in one call, and one call reads all that has arrived. */
#ifndef LB_SOCK_H
#define LB_SOCK_H

#include "lane.h"

struct sock_buffer {
    char *bytes;
    size_t head, tail; /* the bytes held are [head, tail) */
    uint32_t count;
};

struct sock {
    struct lane lane;
    struct sock_buffer out, in;
    size_t reserved_at, polled_bytes;
    int send_failure; /* apart from lane.failure: what the peer sent before it left is still read */
    int fd;
};

size_t sock_memory_size(size_t max_size);
void sock_init(struct sock *sock, char *memory, size_t max_size, int fd);

#endif
