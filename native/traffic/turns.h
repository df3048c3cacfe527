/* Joins the messages of connections into requests and their replies, by whose turn it was to speak.
 * No protocol is known here. docs/service.md states the rules for users. */
#ifndef LB_TURNS_H
#define LB_TURNS_H

#include "core/base.h"

/* A silence of this length ends a request that has had no reply, and ends a reply. */
#define TURN_SILENCE_NS 500000000
/* Bytes that the kernel divided are joined up to this size, so that a message's size fits. */
#define MESSAGE_MOST_BYTES 134217728

enum message_flag {
    MESSAGE_FROM_SERVER = 1,
    MESSAGE_DATAGRAM = 2,
    /* Its sender had not yet read everything that the other end had sent. */
    MESSAGE_CROSSED = 4,
    /* Set by turns_find: it begins a request that could also be several pipelined ones. */
    MESSAGE_UNSURE = 8,
};

/* What one end wrote at one time. An array of them is in order of `time_ns`. */
struct message {
    int64_t time_ns, end_ns; /* when its first byte was seen, and its last */
    uint32_t size, connection, flags;
    uint32_t row; /* the request, or the push, that it is a part of */
};

/* What several writes before one answer are taken for. */
enum turns { TURNS_UNSAID, TURNS_ALTERNATE, TURNS_PIPELINED };

/* One array for each column, zeroed, with a place for each row. */
struct rows {
    uint64_t *time_ns, *size_bytes, *reply_bytes;
    int64_t *server_ns, *latency_ns; /* -1 unless there is both a request and a reply */
    uint32_t *connection;
    uint16_t *pieces, *chunks; /* the messages of the request, and of the reply */
    bool *unsure;
};

/* Sets each message's `row`, and returns how many rows there are, or -1 without memory. Rows are
 * numbered in order of time. */
int64_t turns_find(struct message *messages, uint32_t count, uint32_t connections, int turns);
void turns_add_up(const struct message *messages, uint32_t count, struct rows rows);

#endif
