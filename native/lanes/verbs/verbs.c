#include "verbs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define POLL_BATCH 16
#define POST_BATCH 16
/* A batch saves doorbells, which matters only while its bytes take less time than they do. */
#define POST_BATCH_BYTES 8192
#define MAX_PIGGYBACK ((1u << CREDIT_BITS) - 1)

/* A slot of the inbound ring: its message's size, and how far the message has come. */
#define ANNOUNCED 0x40000000u
#define READY 0x80000000u
/* The low two bits of a wr_id. The rest is a queue pair, a message, a count or a slot. */
enum { ID_RECEIVE, ID_MESSAGE, ID_CREDIT, ID_PULL };
enum { RECEIVER, SENDER };

/* Messages are numbered from 0 in each direction, and the counters never wrap. */
struct verbs {
    struct lane lane;
    struct verbs_plan plan;
    struct ibv_cq *cq;
    uint64_t published, posted, credited; /* outbound */
    uint64_t arrived, released, granted;  /* inbound */
    uint64_t horizon;                     /* inbound messages that have a receive posted */
    uint64_t credits_posted, credits_retired, credits_heard;
    uint64_t unretired[MAX_QPS], expected[MAX_QPS]; /* each queue pair's next such message */
    uint64_t post_batch, unposted_bytes;
    uint32_t unposted[POST_BATCH];
    bool two_way; /* a message has left since the last credits that went alone */
    bool asleep[2], rung[2];
    bool peer_closing, peer_gone;
    int64_t heard;
    uint32_t inbound[];
};

static uint64_t id_of(int kind, uint64_t value) { return value << 2 | (uint64_t)kind; }

/* A 64-bit division takes up to 90 cycles, and between a message's arrival and its reply there
 * would be eight. The usual counts of slots and queue pairs need none. */
static uint64_t modulo(uint64_t message, uint64_t count) {
    return count & (count - 1) ? message % count : message & (count - 1);
}

static uint64_t offset_of(const struct verbs *verbs, uint64_t message) {
    return modulo(message, verbs->plan.slots) * verbs->plan.stride;
}

/* `error` is a completion's status, or minus an errno. */
static void fail(struct verbs *verbs, int result, int error) {
    if (!verbs->lane.failure) {
        verbs->lane.failure = result;
        verbs->lane.error = error;
    }
}

static void post_send(struct verbs *verbs, uint64_t qp, struct ibv_send_wr *chain) {
    struct ibv_send_wr *refused;
    int error = ibv_post_send(verbs->plan.qps[qp], chain, &refused);
    if (unlikely(error))
        fail(verbs, LB_FAILED, -error);
}

/* Receives for `first`, and every `step`th message after it, up to `end`. */
static void post_receives(struct verbs *verbs, uint64_t qp, uint64_t first, uint64_t end,
                          uint64_t step) {
    const struct verbs_plan *plan = &verbs->plan;
    struct ibv_recv_wr chain[RECEIVE_BATCH], *refused;
    struct ibv_sge places[RECEIVE_BATCH];
    bool with_slot = plan->verb == VERB_SEND && qp < plan->data_qps;
    while (first < end) {
        size_t count = 0;
        for (; first < end && count < RECEIVE_BATCH; first += step, count++) {
            if (with_slot)
                places[count] = (struct ibv_sge){plan->in + offset_of(verbs, first),
                                                 (uint32_t)plan->stride, (uint32_t)plan->in_key};
            chain[count] = (struct ibv_recv_wr){id_of(ID_RECEIVE, qp), &chain[count + 1],
                                                &places[count], with_slot};
        }
        chain[count - 1].next = NULL;
        int error = ibv_post_recv(plan->qps[qp], chain, &refused);
        if (unlikely(error))
            fail(verbs, LB_FAILED, -error);
    }
}

/* Receives run ahead of credits, so a credit can leave without waiting for one to be posted. */
static void extend_horizon(struct verbs *verbs) {
    uint64_t qps = verbs->plan.data_qps, first = verbs->horizon;
    verbs->horizon = verbs->released + verbs->plan.slots + RECEIVE_BATCH - 1;
    for (uint64_t message = first; message < min_u64(first + qps, verbs->horizon); message++)
        post_receives(verbs, message % qps, message, verbs->horizon, qps);
}

static void describe_message(struct verbs *verbs, uint64_t message, struct ibv_send_wr *request,
                             struct ibv_sge *place) {
    const struct verbs_plan *plan = &verbs->plan;
    uint32_t size = verbs->unposted[message % POST_BATCH];
    uint32_t carried = plan->verb == VERB_READ ? 0 : size;
    uint64_t offset = offset_of(verbs, message);
    uint32_t credits = (uint32_t)min_u64(verbs->released - verbs->granted, MAX_PIGGYBACK);
    verbs->granted += credits;
    bool signalled = modulo(message, plan->data_qps * SIGNAL_EVERY) >=
                     plan->data_qps * (SIGNAL_EVERY - 1);
    *place = (struct ibv_sge){plan->out + offset, carried, (uint32_t)plan->out_key};
    *request = (struct ibv_send_wr){
        .wr_id = id_of(ID_MESSAGE, message),
        .next = request + 1,
        .sg_list = place,
        .num_sge = carried > 0, /* to some cards, a length of 0 means 2 GiB */
        .opcode = plan->verb == VERB_WRITE ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
        .send_flags = (signalled ? IBV_SEND_SIGNALED : 0) |
                      (carried && carried <= plan->inline_bytes ? IBV_SEND_INLINE : 0),
        .imm_data = htonl(size << CREDIT_BITS | credits),
        .wr.rdma = {plan->far + offset, (uint32_t)plan->far_key},
    };
}

static void post_messages(struct verbs *verbs) {
    struct ibv_send_wr chain[POST_BATCH];
    struct ibv_sge places[POST_BATCH];
    uint64_t qps = verbs->plan.data_qps, end = verbs->published;
    for (uint64_t first = verbs->posted; first < min_u64(verbs->posted + qps, end); first++) {
        size_t count = 0;
        for (uint64_t message = first; message < end; message += qps, count++)
            describe_message(verbs, message, &chain[count], &places[count]);
        chain[count - 1].next = NULL;
        post_send(verbs, modulo(first, qps), chain);
    }
    verbs->posted = end;
    verbs->unposted_bytes = 0;
    verbs->two_way = true;
}

static bool batch_is_owed(const struct verbs *verbs) {
    return verbs->released - verbs->granted >= verbs->plan.credit_batch + verbs->two_way;
}

/* Fewer than a batch wait for a message to ride on, unless the peer has run out. */
static void post_credits(struct verbs *verbs) {
    const struct verbs_plan *plan = &verbs->plan;
    uint64_t owed = verbs->released - verbs->granted;
    bool starved = verbs->arrived - verbs->granted == plan->slots;
    if (!owed || !(starved || batch_is_owed(verbs)) || verbs->peer_closing ||
        verbs->credits_posted - verbs->credits_retired == plan->control_room)
        return;
    verbs->granted += owed;
    verbs->credits_posted++;
    verbs->two_way = false;
    struct ibv_send_wr request = {
        .wr_id = id_of(ID_CREDIT, verbs->credits_posted),
        .opcode = IBV_WR_SEND_WITH_IMM,
        .send_flags = verbs->credits_posted % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
        .imm_data = htonl((uint32_t)owed),
    };
    post_send(verbs, plan->data_qps, &request);
}

static void pull(struct verbs *verbs, uint64_t qp, uint64_t slot, uint32_t size) {
    const struct verbs_plan *plan = &verbs->plan;
    struct ibv_sge place = {plan->in + slot * plan->stride, size, (uint32_t)plan->in_key};
    struct ibv_send_wr request = {
        .wr_id = id_of(ID_PULL, slot),
        .sg_list = &place,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {plan->far + slot * plan->stride, (uint32_t)plan->far_key},
    };
    post_send(verbs, qp, &request);
}

static bool take_credits(struct verbs *verbs, uint64_t credits) {
    if (unlikely(credits > verbs->posted - verbs->credited))
        return false;
    verbs->credited += credits;
    return true;
}

/* False if the peer broke the protocol. */
static bool take_arrival(struct verbs *verbs, uint64_t qp, const struct ibv_wc *done) {
    const struct verbs_plan *plan = &verbs->plan;
    uint32_t word = ntohl(done->imm_data), size = word >> CREDIT_BITS;
    if (unlikely(!(done->wc_flags & IBV_WC_WITH_IMM)))
        return false;
    if (qp == plan->data_qps) {
        if (++verbs->credits_heard % RECEIVE_BATCH == 0)
            post_receives(verbs, qp, 0, RECEIVE_BATCH, 1);
        return word && take_credits(verbs, word);
    }
    uint64_t message = verbs->expected[qp], slot = modulo(message, plan->slots);
    if (unlikely(message >= verbs->granted + plan->slots || size > plan->max_size ||
                 (plan->verb == VERB_SEND && size != done->byte_len) ||
                 !take_credits(verbs, word & MAX_PIGGYBACK)))
        return false;
    verbs->expected[qp] += plan->data_qps;
    verbs->arrived++;
    bool here = plan->verb != VERB_READ || !size;
    verbs->inbound[slot] = size | ANNOUNCED | (here ? READY : 0);
    if (!here)
        pull(verbs, qp, slot, size);
    return true;
}

static void look_at_socket(struct verbs *verbs) {
    int64_t farewell;
    ssize_t got = recv((int)verbs->plan.socket, &farewell, sizeof farewell, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    verbs->peer_closing = true;
    if (got == sizeof farewell)
        verbs->heard = farewell;
    else
        verbs->peer_gone = true;
}

static void take_completion(struct verbs *verbs, const struct ibv_wc *done) {
    uint64_t value = done->wr_id >> 2, qps = verbs->plan.data_qps;
    int kind = done->wr_id & 3;
    if (unlikely(done->status != IBV_WC_SUCCESS)) {
        look_at_socket(verbs);
        fail(verbs, verbs->peer_closing ? LB_GONE : LB_FAILED, (int)done->status);
    } else if (kind == ID_RECEIVE) {
        if (unlikely(verbs->lane.failure == LB_CORRUPT || !take_arrival(verbs, value, done)))
            fail(verbs, LB_CORRUPT, 0);
    } else if (kind == ID_MESSAGE) {
        verbs->unretired[modulo(value, qps)] = value + qps;
    } else if (kind == ID_CREDIT) {
        verbs->credits_retired = value;
    } else {
        verbs->inbound[value] |= READY;
    }
}

/* Both directions share the completion queue, so one thread can take what another sleeps for. */
static void wake_sleepers(struct verbs *verbs) {
    for (int thread = RECEIVER; thread <= SENDER; thread++)
        if (unlikely(verbs->asleep[thread])) {
            eventfd_write((int)verbs->plan.bells[thread], 1);
            verbs->asleep[thread] = false;
            verbs->rung[thread] = true;
        }
}

/* Empties the completion queue. Credits bound what the peer can put there meanwhile. */
static void progress(struct verbs *verbs) {
    struct ibv_wc done[POLL_BATCH];
    int count;
    do {
        if (unlikely((count = ibv_poll_cq(verbs->cq, POLL_BATCH, done)) < 0))
            fail(verbs, LB_FAILED, -EIO);
        for (int i = 0; i < count; i++)
            take_completion(verbs, &done[i]);
        if (count > 0)
            wake_sleepers(verbs);
    } while (count == POLL_BATCH);
}

static int verbs_flush(struct lane *lane) {
    struct verbs *verbs = (struct verbs *)lane;
    if (unlikely(lane->failure))
        return lane->failure;
    if (verbs->posted != verbs->published)
        post_messages(verbs);
    post_credits(verbs);
    return lane->failure;
}

static int slot_state(const struct verbs *verbs) {
    const struct verbs_plan *plan = &verbs->plan;
    if (unlikely(verbs->lane.failure || verbs->peer_closing))
        return verbs->lane.failure ? verbs->lane.failure : LB_GONE;
    uint64_t next = verbs->published, qps = plan->data_qps;
    return next - verbs->credited < plan->slots &&
                   next - verbs->unretired[modulo(next, qps)] < plan->data_room * qps
               ? LB_OK
               : LB_AGAIN;
}

static int verbs_reserve(struct lane *lane, size_t size, char **data) {
    struct verbs *verbs = (struct verbs *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    verbs->asleep[SENDER] = false;
    *data = (char *)(uintptr_t)(verbs->plan.out + offset_of(verbs, verbs->published));
    int result = slot_state(verbs);
    if (likely(result != LB_AGAIN))
        return result;
    progress(verbs);
    return slot_state(verbs);
}

static int verbs_publish(struct lane *lane, size_t size) {
    struct verbs *verbs = (struct verbs *)lane;
    verbs->unposted[verbs->published++ % POST_BATCH] = (uint32_t)size;
    verbs->unposted_bytes += size;
    if (verbs->published - verbs->posted >= verbs->post_batch ||
        verbs->unposted_bytes >= POST_BATCH_BYTES)
        post_messages(verbs);
    return lane->failure;
}

/* Valid after `progress`. A closing peer keeps its ring open for what is still to be pulled. */
static int message_state(const struct verbs *verbs, uint32_t head) {
    if (head & READY)
        return LB_OK;
    if (unlikely(!verbs->lane.failure && verbs->peer_closing && (verbs->peer_gone || !head)))
        return LB_GONE;
    return lane_stalled(&verbs->lane);
}

static int verbs_poll(struct lane *lane, char **data, size_t *size) {
    struct verbs *verbs = (struct verbs *)lane;
    uint64_t slot = modulo(verbs->released, verbs->plan.slots);
    verbs->asleep[RECEIVER] = false;
    /* Nothing moves under `read` until we pull it, so look even with a message in hand. */
    if (!(verbs->inbound[slot] & READY) || verbs->plan.verb == VERB_READ)
        progress(verbs);
    *data = (char *)(uintptr_t)(verbs->plan.in + slot * verbs->plan.stride);
    *size = verbs->inbound[slot] & (ANNOUNCED - 1);
    return message_state(verbs, verbs->inbound[slot]);
}

/* The caller has its message, so a failure is left for the next call to report. */
static int verbs_release(struct lane *lane) {
    struct verbs *verbs = (struct verbs *)lane;
    verbs->inbound[modulo(verbs->released++, verbs->plan.slots)] = 0;
    if (verbs->horizon < verbs->released + verbs->plan.slots)
        extend_horizon(verbs);
    if (batch_is_owed(verbs))
        verbs_flush(lane);
    return LB_OK;
}

static int verbs_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone;
    struct verbs *verbs = (struct verbs *)lane;
    int thread = want & WANT_MESSAGE ? RECEIVER : SENDER;
    eventfd_t rings;
    if (verbs->rung[thread])
        eventfd_read((int)verbs->plan.bells[thread], &rings);
    verbs->asleep[thread] = verbs->rung[thread] = false;
    int error = ibv_req_notify_cq(verbs->cq, 0);
    if (error)
        fail(verbs, LB_FAILED, -error);
    /* Only completions after the request raise an event. */
    progress(verbs);
    verbs_flush(lane);
    uint32_t head = verbs->inbound[verbs->released % verbs->plan.slots];
    if ((want & WANT_MESSAGE && message_state(verbs, head) != LB_AGAIN) ||
        (want & WANT_SLOT && slot_state(verbs) != LB_AGAIN))
        return LB_OK;
    verbs->asleep[thread] = true;
    nap->watch[0] = (struct pollfd){.fd = verbs->cq->channel->fd, .events = POLLIN};
    nap->watch[1] = (struct pollfd){.fd = (int)verbs->plan.alarms[thread], .events = POLLIN};
    return LB_AGAIN;
}

static void verbs_check(struct lane *lane) {
    struct verbs *verbs = (struct verbs *)lane;
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(verbs->cq->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    else
        look_at_socket(verbs);
    if (verbs->asleep[RECEIVER] && verbs->asleep[SENDER])
        wake_sleepers(verbs);
}

static const struct lane_ops verbs_ops = {
    .reserve = verbs_reserve,
    .publish = verbs_publish,
    .flush = verbs_flush,
    .poll = verbs_poll,
    .release = verbs_release,
    .arm = verbs_arm,
    .check = verbs_check,
};

size_t verbs_qp_num_offset(void) { return offsetof(struct ibv_qp, qp_num); }

size_t verbs_size(const struct verbs_plan *plan) {
    return sizeof(struct verbs) + plan->slots * sizeof(uint32_t);
}

int verbs_init(struct lane *lane, const struct verbs_plan *plan) {
    struct verbs *verbs = (struct verbs *)lane;
    verbs->lane =
        (struct lane){.ops = &verbs_ops, .max_size = plan->max_size, .polls_device = true};
    verbs->plan = *plan;
    verbs->heard = -1;
    verbs->cq = plan->qps[0]->send_cq;
    verbs->post_batch = min_u64(plan->credit_batch, POST_BATCH);
    for (uint64_t qp = 0; qp < plan->data_qps; qp++)
        verbs->unretired[qp] = verbs->expected[qp] = qp;
    extend_horizon(verbs);
    post_receives(verbs, plan->data_qps, 0, plan->slots + RECEIVE_BATCH, 1);
    return lane->failure;
}

void verbs_account(struct lane *lane, struct verbs_account *account) {
    struct verbs *verbs = (struct verbs *)lane;
    look_at_socket(verbs);
    progress(verbs);
    *account = (struct verbs_account){(int64_t)verbs->posted, (int64_t)verbs->credited,
                                      (int64_t)verbs->arrived, verbs->heard,
                                      verbs->peer_closing || lane->failure};
}
