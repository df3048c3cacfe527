/* Turns the packets that libpcap gives into the messages of TCP connections and UDP peers.
 *
 * Only headers are read. Sizes come from the IP and UDP lengths and from TCP's sequence numbers, so
 * a packet may be cut short, be an offloaded run of segments, or be seen twice. */
#ifndef LB_PACKETS_H
#define LB_PACKETS_H

#include "traffic/turns.h"

/* An IPv4 host is mapped into IPv6. */
struct socket_name {
    uint8_t host[16];
    uint16_t port;
};

struct packet_direction {
    uint32_t next;      /* the sequence number of the first byte that has not been seen */
    uint32_t interface; /* where its datagrams are counted, as `any` may show each twice */
    bool begun;
};

struct packet_flow {
    struct socket_name ends[2]; /* the client, and the server */
    bool datagrams;
    uint64_t messages;
    struct packet_direction from[2];
    uint32_t opening; /* the sequence number of the client's SYN */
    uint32_t last;    /* the index of its latest message */
    bool goes_on;     /* the kernel divided that message, and more of it may follow */
};

/* The caller zeroes it and sets the first three fields. */
struct packets {
    int link;      /* libpcap's DLT_ number */
    uint16_t port; /* the server's, or 0 to take every flow */
    int64_t until_ns; /* if not 0, later packets are passed over */

    struct message *messages; /* in order of arrival; `connection` is an index into `flows` */
    uint32_t message_count;
    struct packet_flow *flows;
    uint32_t flow_count;
    uint64_t seen;
    uint64_t unreadable;   /* packets that end inside their headers */
    uint64_t repeated;     /* packets all of whose bytes had been seen */
    uint64_t missed_bytes; /* skipped by the sequence numbers, and counted with the next packet */
    bool out_of_memory;

    uint32_t *table; /* open addressing: 0, or 1 more than an index into `flows` */
    size_t table_size;
};

bool packets_know_link(int link);
/* A pcap_handler, for a handle with timestamps in nanoseconds. */
void packets_take(void *packets, const void *header, const uint8_t *bytes);
void packets_free(struct packets *packets);

#endif
