#include "traffic/packets.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <sys/time.h>

/* libpcap's struct pcap_pkthdr. Declaring it here lets the core build without libpcap's headers. */
struct captured {
    struct timeval time;
    uint32_t kept_bytes, wire_bytes;
};

enum { ON_NULL = 0, ON_ETHERNET = 1, ON_RAW = 12, ON_LOOP = 108, ON_COOKED = 113 };
enum { ON_IPV4 = 228, ON_IPV6 = 229, ON_COOKED_2 = 276 };
enum { FLAG_SYN = 2, FLAG_RST = 4, FLAG_PSH = 8, FLAG_ACK = 16 };
/* TCP also pushes in the middle of a long write, where its window or an offload ends a segment. */
#define LONG_SEGMENT_BYTES 16384
/* The segments of one write follow each other more closely than this. */
#define PACKET_GAP_NS 5000000
/* No window is larger, so a longer jump belongs to another connection. */
#define MOST_JUMP_BYTES (1 << 30)

/* A packet, as far as it has been read. */
struct packet {
    const uint8_t *at;
    int64_t kept, left; /* the bytes from `at` on: in the capture, and on the wire */
    int64_t time_ns, header_bytes;
    struct socket_name from, to;
    uint32_t interface;
    int protocol;
};

enum reading { READ, FOREIGN, CUT_SHORT };

static uint32_t read_16(const uint8_t *at) { return (uint32_t)at[0] << 8 | at[1]; }
static uint32_t read_32(const uint8_t *at) { return read_16(at) << 16 | read_16(at + 2); }

static void skip(struct packet *packet, int64_t bytes) {
    packet->at += packet->kept > bytes ? bytes : 0;
    packet->kept -= bytes;
    packet->left -= bytes;
    packet->header_bytes += bytes;
}

static int link_bytes(int link) {
    switch (link) {
    case ON_RAW: case ON_IPV4: case ON_IPV6: return 0;
    case ON_NULL: case ON_LOOP: return 4;
    case ON_ETHERNET: return 14;
    case ON_COOKED: return 16;
    case ON_COOKED_2: return 20;
    default: return -1;
    }
}

bool packets_know_link(int link) { return link_bytes(link) >= 0; }

static enum reading read_link(struct packet *packet, int link) {
    int bytes = link_bytes(link);
    if (packet->kept <= bytes)
        return CUT_SHORT;
    const uint8_t *at = packet->at;
    uint32_t type = bytes <= 4 ? 0x0800 : read_16(link == ON_COOKED_2 ? at : at + bytes - 2);
    if (link == ON_COOKED || link == ON_COOKED_2)
        packet->interface = link == ON_COOKED ? read_16(at) : read_32(at + 4) << 8 | at[10];
    for (skip(packet, bytes); type == 0x8100 || type == 0x88a8; skip(packet, 4)) { /* VLAN tags */
        if (packet->kept <= 4)
            return CUT_SHORT;
        type = read_16(packet->at + 2);
    }
    packet->header_bytes = 0;
    return type == 0x0800 || type == 0x86dd ? READ : FOREIGN;
}

static void map_ipv4(struct socket_name *name, const uint8_t *host) {
    name->host[10] = name->host[11] = 0xff;
    memcpy(name->host + 12, host, 4);
}

/* A length of 0 is that of a segment which the card was left to divide. A later fragment is passed
 * over, since the first one's UDP header has the length of them all. */
static enum reading read_ip(struct packet *packet) {
    const uint8_t *at = packet->at;
    int version = at[0] >> 4;
    if (version != 4 && version != 6)
        return FOREIGN;
    if (packet->kept < (version == 4 ? 20 : 40))
        return CUT_SHORT;
    if (version == 4) {
        packet->left = read_16(at + 2) ? read_16(at + 2) : packet->left;
        packet->protocol = at[9];
        map_ipv4(&packet->from, at + 12);
        map_ipv4(&packet->to, at + 16);
        skip(packet, (at[0] & 15) * 4);
        return read_16(at + 6) & 0x1fff ? FOREIGN : READ;
    }
    packet->left = read_16(at + 4) ? 40 + read_16(at + 4) : packet->left;
    memcpy(packet->from.host, at + 8, 16);
    memcpy(packet->to.host, at + 24, 16);
    skip(packet, 40);
    int next = at[6];
    while (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS ||
           next == IPPROTO_FRAGMENT) {
        if (packet->kept < 8)
            return CUT_SHORT;
        at = packet->at;
        if (next == IPPROTO_FRAGMENT && read_16(at + 2) >> 3)
            return FOREIGN;
        skip(packet, next == IPPROTO_FRAGMENT ? 8 : 8 + 8 * at[1]);
        next = at[0];
    }
    packet->protocol = next;
    return READ;
}

/* Makes room for the item at `count` in an array that doubles. */
static bool grow(struct packets *packets, void *array, size_t count, size_t item_bytes) {
    void **items = array;
    if (count & (count - 1))
        return true;
    void *larger = count >> 31 ? NULL : realloc(*items, (count ? 2 * count : 1) * item_bytes);
    packets->out_of_memory |= !larger;
    *items = larger ? larger : *items;
    return larger;
}

static uint64_t hash_of(const struct socket_name *name) {
    const char *host = (const char *)name->host;
    return mix(mix(load_word(host) + name->port) + load_word(host + 8));
}

static bool same(const struct socket_name *one, const struct socket_name *other) {
    return !memcmp(one, other, sizeof *one);
}

/* The entry for the flow between two sockets, in either direction, or the free one for it. */
static uint32_t *entry_of(const struct packets *packets, const struct socket_name *one,
                          const struct socket_name *other, bool datagrams) {
    for (uint64_t place = hash_of(one) + hash_of(other);; place++) {
        uint32_t *entry = &packets->table[place & (packets->table_size - 1)];
        if (!*entry)
            return entry;
        const struct packet_flow *flow = &packets->flows[*entry - 1];
        bool turned = !same(&flow->ends[0], one);
        if (flow->datagrams == datagrams && same(&flow->ends[turned], one) &&
            same(&flow->ends[!turned], other))
            return entry;
    }
}

static bool make_room_for_flow(struct packets *packets) {
    if (packets->table_size > 2 * (size_t)packets->flow_count)
        return true;
    size_t size = packets->table_size ? 2 * packets->table_size : 1024;
    free(packets->table);
    packets->out_of_memory |= !(packets->table = calloc(size, sizeof *packets->table));
    packets->table_size = size;
    for (uint32_t i = 0; packets->table && i < packets->flow_count; i++) {
        const struct packet_flow *flow = &packets->flows[i];
        *entry_of(packets, &flow->ends[0], &flow->ends[1], flow->datagrams) = i + 1;
    }
    return packets->table;
}

/* Without a port or a handshake to go by, the server has the lower port: clients get high ones. */
static bool sent_by_server(const struct packets *packets, const struct packet *packet, int flags) {
    if (flags & FLAG_SYN)
        return flags & FLAG_ACK;
    if (packets->port)
        return packet->to.port != packets->port;
    return packet->from.port < packet->to.port;
}

static struct packet_flow *flow_of(struct packets *packets, const struct packet *packet, int flags,
                                   uint32_t sequence) {
    bool datagrams = packet->protocol == IPPROTO_UDP;
    if (!make_room_for_flow(packets))
        return NULL;
    uint32_t *entry = entry_of(packets, &packet->from, &packet->to, datagrams);
    bool opens = (flags & (FLAG_SYN | FLAG_ACK)) == FLAG_SYN;
    if (*entry && !(opens && packets->flows[*entry - 1].opening != sequence))
        return &packets->flows[*entry - 1];
    if (!grow(packets, &packets->flows, packets->flow_count, sizeof *packets->flows))
        return NULL;
    struct packet_flow *flow = &packets->flows[packets->flow_count];
    bool by_server = sent_by_server(packets, packet, flags);
    *flow = (struct packet_flow){.datagrams = datagrams, .opening = sequence};
    flow->ends[by_server] = packet->from;
    flow->ends[!by_server] = packet->to;
    *entry = ++packets->flow_count;
    return flow;
}

static void add_bytes(struct packets *packets, struct packet_flow *flow, int64_t time_ns,
                      uint32_t size, uint32_t flags) {
    struct message *last = flow->messages ? &packets->messages[flow->last] : NULL;
    /* Stamps from two CPUs can be slightly out of order, and a connection's order must hold. */
    time_ns = last && time_ns < last->end_ns ? last->end_ns : time_ns;
    if (last && flow->goes_on && !((last->flags ^ flags) & MESSAGE_FROM_SERVER) &&
        time_ns - last->end_ns < PACKET_GAP_NS && last->size + size <= MESSAGE_MOST_BYTES) {
        last->size += size;
        last->end_ns = time_ns;
    } else if (grow(packets, &packets->messages, packets->message_count, sizeof *last)) {
        flow->messages++;
        packets->messages[flow->last = packets->message_count++] =
            (struct message){time_ns, time_ns, size, (uint32_t)(flow - packets->flows), flags, 0};
    }
}

static void take_datagram(struct packets *packets, const struct packet *packet) {
    struct packet_flow *flow = flow_of(packets, packet, 0, 0);
    int64_t size = (read_16(packet->at + 4) ? read_16(packet->at + 4) : packet->left) - 8;
    if (!flow || size <= 0)
        return;
    bool by_server = !same(&flow->ends[0], &packet->from);
    struct packet_direction *own = &flow->from[by_server];
    if (!own->begun)
        *own = (struct packet_direction){.interface = packet->interface, .begun = true};
    if (own->interface == packet->interface)
        add_bytes(packets, flow, packet->time_ns, (uint32_t)size, MESSAGE_DATAGRAM | by_server);
    else
        packets->repeated++;
}

/* A segment that fills its frames is seldom the end of a write, even if it is pushed. */
static bool is_full(int64_t size, int64_t header_bytes) {
    bool fills_usual = header_bytes < 1500 && size % (1500 - header_bytes) == 0;
    bool fills_jumbo = size + header_bytes == 9000 || size + header_bytes == 9001;
    return fills_usual || fills_jumbo || size >= LONG_SEGMENT_BYTES;
}

static void take_segment(struct packets *packets, struct packet *packet) {
    uint32_t sequence = read_32(packet->at + 4), acknowledged = read_32(packet->at + 8);
    int flags = packet->at[13];
    skip(packet, (packet->at[12] >> 4) * 4);
    if (flags & FLAG_RST || (packet->left <= 0 && !(flags & FLAG_SYN)))
        return;
    struct packet_flow *flow = flow_of(packets, packet, flags, sequence);
    if (!flow)
        return;
    bool by_server = !same(&flow->ends[0], &packet->from);
    struct packet_direction *own = &flow->from[by_server], *other = &flow->from[!by_server];
    sequence += !!(flags & FLAG_SYN);
    int64_t skipped = (int32_t)(sequence - own->next);
    if (!own->begun || llabs(skipped) > MOST_JUMP_BYTES) {
        *own = (struct packet_direction){.next = sequence, .begun = true};
        skipped = 0;
    }
    int64_t size = skipped + packet->left;
    if (packet->left <= 0 || size <= 0) {
        packets->repeated += packet->left > 0;
        return;
    }
    packets->missed_bytes += skipped > 0 ? (uint64_t)skipped : 0;
    own->next += (uint32_t)size;
    bool crossed = other->begun && flags & FLAG_ACK && (int32_t)(other->next - acknowledged) > 0;
    uint32_t marks = crossed * MESSAGE_CROSSED | by_server * MESSAGE_FROM_SERVER;
    add_bytes(packets, flow, packet->time_ns, (uint32_t)size, marks);
    flow->goes_on = !(flags & FLAG_PSH) || is_full(packet->left, packet->header_bytes);
}

void packets_take(void *user, const void *header, const uint8_t *bytes) {
    struct packets *packets = user;
    const struct captured *captured = header;
    uint64_t time_ns =
        (uint64_t)captured->time.tv_sec * 1000000000 + (uint64_t)captured->time.tv_usec;
    struct packet packet = {.at = bytes,
                            .kept = captured->kept_bytes,
                            .left = (int64_t)min_u64(captured->wire_bytes, MESSAGE_MOST_BYTES),
                            .time_ns = (int64_t)(time_ns & INT64_MAX)};
    if (packets->until_ns && packet.time_ns > packets->until_ns)
        return;
    packets->seen++;
    enum reading reading = read_link(&packet, packets->link);
    reading = reading == READ ? read_ip(&packet) : reading;
    bool tcp = packet.protocol == IPPROTO_TCP;
    if (reading == READ && !tcp && packet.protocol != IPPROTO_UDP)
        return;
    if (reading != READ || packet.kept < (tcp ? 14 : 6)) {
        packets->unreadable += reading != FOREIGN;
        return;
    }
    packet.from.port = (uint16_t)read_16(packet.at);
    packet.to.port = (uint16_t)read_16(packet.at + 2);
    if (packets->out_of_memory ||
        (packets->port && packet.from.port != packets->port && packet.to.port != packets->port))
        return;
    if (tcp)
        take_segment(packets, &packet);
    else
        take_datagram(packets, &packet);
}

void packets_free(struct packets *packets) {
    free(packets->messages);
    free(packets->flows);
    free(packets->table);
}
