#include "traffic/turns.h"

#include <stdlib.h>

/* A row holds at most this many messages of each end, so that it fits in a cell of a table. */
#define MOST_PARTS 4096
/* Writes of this size are parts of a large body far more often than they are requests. */
#define BULK_BYTES 8192

/* One connection: `own` has the indices of its messages. Until they are numbered, a message's `row`
 * is the index of the first message of its row. */
struct talk {
    struct message *all;
    const uint32_t *own;
    uint32_t count;
};

/* The client's messages [start, middle) of a talk, and then the server's [middle, end). */
struct turn {
    uint32_t start, middle, end;
};

static struct message *at(struct talk talk, uint32_t place) { return &talk.all[talk.own[place]]; }

static bool from_server(struct talk talk, uint32_t place) {
    return at(talk, place)->flags & MESSAGE_FROM_SERVER;
}

static bool silence_before(struct talk talk, uint32_t place) {
    return at(talk, place)->time_ns - at(talk, place - 1)->end_ns >= TURN_SILENCE_NS;
}

static struct turn turn_at(struct talk talk, uint32_t start) {
    struct turn turn = {start, start, start};
    while (turn.middle < talk.count && !from_server(talk, turn.middle))
        turn.middle++;
    for (turn.end = turn.middle; turn.end < talk.count && from_server(talk, turn.end);)
        turn.end++;
    return turn;
}

/* What a whole connection shows about its client. */
struct habits {
    bool one_reply_each; /* every write can be given a reply of its own, in order */
    bool pipelines;
};

static struct habits habits_of(struct talk talk) {
    uint32_t crossed = 0, crowded_turns = 0, longest = 0;
    int64_t waiting = 0;
    bool overdrawn = false, carried = false;
    for (uint32_t place = 0; place < talk.count; place++)
        crossed += !!(at(talk, place)->flags & MESSAGE_CROSSED);
    for (struct turn turn = {0}; turn.end < talk.count;) {
        turn = turn_at(talk, turn.end);
        uint32_t writes = turn.middle - turn.start;
        crowded_turns += writes > 1;
        if (writes > 1 && writes > longest && at(talk, turn.middle - 2)->size < BULK_BYTES)
            longest = writes;
        waiting += (int64_t)writes - (turn.end - turn.middle);
        overdrawn |= waiting < 0;
        carried |= waiting > 0;
    }
    bool one_reply_each = !overdrawn && !waiting;
    /* One crossing proves little: a TLS server's session ticket often crosses the first request. */
    bool crosses = crossed > 1 && crossed >= crowded_turns / 10;
    return (struct habits){one_reply_each, crosses || (one_reply_each && carried && longest > 2)};
}

static void answer_in_order(struct talk talk) {
    uint32_t asked = 0;
    for (uint32_t place = 0; place < talk.count; place++) {
        if (!from_server(talk, place))
            continue;
        while (from_server(talk, asked))
            asked++;
        at(talk, place)->row = talk.own[asked++];
    }
}

/* A header and a body are two writes of different sizes. More regular ones may be a pipeline. */
static bool could_be_pipelined(struct talk talk, struct turn turn) {
    uint32_t writes = turn.middle - turn.start, replies = turn.end - turn.middle;
    bool alike = true;
    for (uint32_t place = turn.start; place < turn.middle; place++) {
        if (at(talk, place)->size >= BULK_BYTES)
            return false;
        alike &= at(talk, place)->size == at(talk, turn.start)->size;
    }
    return writes > 1 && (alike || (writes > 2 && replies > 1));
}

/* Whatever this leaves alone is a row by itself: a message that got no reply, or a push. */
static void join_turn(struct talk talk, struct turn turn, bool pipelined, int turns) {
    if (turn.middle == turn.end)
        return;
    uint32_t first = turn.middle - 1, reply = turn.middle, replies = turn.end - turn.middle;
    if (pipelined) {
        /* With too few replies, the server answered several requests at once. */
        for (first -= (uint32_t)min_u64(replies - 1, first - turn.start); first < turn.middle - 1;)
            at(talk, reply++)->row = talk.own[first++];
    } else {
        while (first > turn.start && turn.middle - first < MOST_PARTS &&
               !silence_before(talk, first))
            first--;
        for (uint32_t place = first; place < turn.middle; place++)
            at(talk, place)->row = talk.own[first];
        turn.start = first;
        if (turns == TURNS_UNSAID && could_be_pipelined(talk, turn))
            at(talk, first)->flags |= MESSAGE_UNSURE;
    }
    uint32_t limit = (uint32_t)min_u64(turn.end, (uint64_t)reply + MOST_PARTS);
    do {
        at(talk, reply++)->row = talk.own[first];
    } while (reply < limit && !silence_before(talk, reply));
}

static void join_talk(struct talk talk, int turns) {
    while (talk.count && from_server(talk, 0)) /* a greeting */
        talk.own++, talk.count--;
    if (!talk.count)
        return;
    struct habits habits = habits_of(talk);
    bool shown = habits.pipelines || at(talk, 0)->flags & MESSAGE_DATAGRAM;
    bool pipelined = turns == TURNS_UNSAID ? shown : turns == TURNS_PIPELINED;
    if (pipelined && habits.one_reply_each) {
        answer_in_order(talk);
        return;
    }
    for (struct turn turn = {0}; turn.end < talk.count;)
        join_turn(talk, turn = turn_at(talk, turn.end), pipelined, turns);
}

int64_t turns_find(struct message *messages, uint32_t count, uint32_t connections, int turns) {
    /* A counting sort by connection, after which `ends` holds where each one's messages end. */
    uint32_t *order = malloc(((size_t)count + 1) * sizeof *order);
    uint32_t *ends = calloc((size_t)connections + 1, sizeof *ends);
    int64_t rows = -1;
    if (order && ends) {
        for (uint32_t i = 0; i < count; i++)
            ends[messages[i].connection + 1]++;
        for (uint32_t i = 0; i < connections; i++)
            ends[i + 1] += ends[i];
        for (uint32_t i = 0; i < count; i++)
            order[ends[messages[i].connection]++] = messages[i].row = i;
        for (uint32_t i = 0, start = 0; i < connections; start = ends[i++])
            join_talk((struct talk){messages, order + start, ends[i] - start}, turns);
        rows = 0;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t first = messages[i].row;
            messages[i].row = first == i ? (uint32_t)rows++ : messages[first].row;
        }
    }
    free(order);
    free(ends);
    return rows;
}

void turns_add_up(const struct message *messages, uint32_t count, struct rows rows) {
    for (const struct message *it = messages; it < messages + count; it++) {
        uint32_t row = it->row;
        int64_t time_ns = it->time_ns - messages->time_ns, end_ns = it->end_ns - messages->time_ns;
        if (!rows.pieces[row] && !rows.chunks[row]) {
            rows.time_ns[row] = (uint64_t)time_ns;
            rows.connection[row] = it->connection;
            rows.unsure[row] = it->flags & MESSAGE_UNSURE;
        }
        if (!(it->flags & MESSAGE_FROM_SERVER)) {
            rows.size_bytes[row] += it->size;
            rows.pieces[row]++;
            rows.server_ns[row] = end_ns; /* until the reply begins */
            continue;
        }
        rows.reply_bytes[row] += it->size;
        if (!rows.chunks[row]++)
            rows.server_ns[row] = time_ns > rows.server_ns[row] ? time_ns - rows.server_ns[row] : 0;
        rows.latency_ns[row] = end_ns - (int64_t)rows.time_ns[row];
    }
    for (const struct message *it = messages; it < messages + count; it++)
        if (!rows.pieces[it->row] || !rows.chunks[it->row])
            rows.server_ns[it->row] = rows.latency_ns[it->row] = -1;
}
