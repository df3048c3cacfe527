#include "one_sided.h"

#include <errno.h>

#define POLL_BATCH 16
/* Requests that share a doorbell and a completion. */
#define CHAIN 32

struct one_sided {
    struct region region;
    struct one_sided_plan plan;
    struct ibv_cq *cq;
    /* Of the order in the slot, which is kept until all its fragments have been posted. */
    uint64_t posted, count, qp;
    /* The queue pairs of the next order to be published, and to be released. */
    uint64_t next_qp, oldest_qp;
    struct {
        uint64_t requests; /* posted, and not known to be complete */
        uint64_t finished; /* orders that have yet to be released */
    } queues[MAX_QPS];
};

/* A completion says which queue pair's it is, for how many requests, and if they end an order. */
static uint64_t id_of(uint64_t qp, uint64_t requests, bool last) {
    return qp << 32 | requests << 1 | last;
}

static uint64_t after(const struct one_sided *self, uint64_t qp) {
    return qp + 1 == self->plan.qp_count ? 0 : qp + 1;
}

/* `error` is a completion's status, or minus an errno. */
static void fail(struct one_sided *self, int error) {
    if (!self->region.lane.failure) {
        self->region.lane.failure = LB_FAILED;
        self->region.lane.error = error;
    }
}

static void describe(const struct one_sided *self, struct fragment fragment,
                     struct ibv_send_wr *request, struct ibv_sge *place) {
    const struct one_sided_plan *plan = &self->plan;
    char *near = self->region.near + fragment.near;
    uint64_t op = self->region.order->op, far = plan->far + fragment.far;
    *place = (struct ibv_sge){(uintptr_t)near, (uint32_t)fragment.size, (uint32_t)plan->near_key};
    /* Providers read only the fields that the opcode has, so the rest is not worth clearing. */
    request->wr_id = 0;
    request->next = request + 1;
    request->sg_list = place;
    request->num_sge = fragment.size > 0; /* to some cards, a length of 0 means 2 GiB */
    request->send_flags = 0;
    if (op == REGION_ADD || op == REGION_SWAP) {
        bool swap = op == REGION_SWAP;
        request->opcode = swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
        request->wr.atomic.remote_addr = far;
        request->wr.atomic.compare_add = load_word(near);
        request->wr.atomic.swap = swap ? load_word(near + 8) : 0;
        request->wr.atomic.rkey = (uint32_t)plan->far_key;
        return;
    }
    request->opcode = op == REGION_GET ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    request->wr.rdma.remote_addr = far;
    request->wr.rdma.rkey = (uint32_t)plan->far_key;
    if (op == REGION_PUT && fragment.size && fragment.size <= plan->inline_bytes)
        request->send_flags = IBV_SEND_INLINE;
}

/* As much of the order in the slot as its send queue has room for. */
static void post(struct one_sided *self) {
    struct ibv_send_wr chain[CHAIN], *refused;
    struct ibv_sge places[CHAIN];
    uint64_t *requests = &self->queues[self->qp].requests, length;
    while (!self->region.lane.failure &&
           (length = min_u64(min_u64(self->count - self->posted, CHAIN), self->plan.room - *requests))) {
        for (uint64_t i = 0; i < length; i++)
            describe(self, self->region.order->fragments[self->posted++], &chain[i], &places[i]);
        struct ibv_send_wr *last = &chain[length - 1];
        last->next = NULL;
        last->wr_id = id_of(self->qp, length, self->posted == self->count);
        last->send_flags |= IBV_SEND_SIGNALED;
        *requests += length;
        int error = ibv_post_send(self->plan.qps[self->qp], chain, &refused);
        if (unlikely(error))
            fail(self, -error);
    }
}

/* One look at the completion queue. Returns how many it found. */
static int progress(struct one_sided *self) {
    struct ibv_wc done[POLL_BATCH];
    int count = ibv_poll_cq(self->cq, POLL_BATCH, done);
    if (unlikely(count < 0))
        fail(self, -EIO);
    for (int i = 0; i < count; i++) {
        if (unlikely(done[i].status != IBV_WC_SUCCESS)) {
            fail(self, (int)done[i].status);
            break;
        }
        self->queues[done[i].wr_id >> 32].requests -= (uint32_t)done[i].wr_id >> 1;
        self->queues[done[i].wr_id >> 32].finished += done[i].wr_id & 1;
        self->region.lane.activity++;
    }
    if (unlikely(self->posted != self->count))
        post(self);
    return count;
}

/* An order of no fragments is finished at once, so it must not have others before it. */
static bool has_slot(const struct one_sided *self, size_t size) {
    return self->posted == self->count &&
           self->region.published - self->region.released < self->region.slots &&
           (order_fragments(size) || !self->queues[self->next_qp].requests);
}

static int one_sided_reserve(struct lane *lane, size_t size, char **data) {
    struct one_sided *self = (struct one_sided *)lane;
    if (unlikely(size > lane->max_size))
        return LB_TOO_BIG;
    *data = (char *)self->region.order;
    if (unlikely(!has_slot(self, size)))
        progress(self);
    return likely(has_slot(self, size) && !lane->failure) ? LB_OK : lane_stalled(lane);
}

static int one_sided_publish(struct lane *lane, size_t size) {
    struct one_sided *self = (struct one_sided *)lane;
    if (unlikely(!region_allows(&self->region, size)))
        return lane->failure = LB_CORRUPT;
    self->qp = self->next_qp;
    self->posted = 0;
    self->count = order_fragments(size);
    post(self);
    self->queues[self->qp].finished += !self->count;
    self->next_qp = after(self, self->qp);
    self->region.published++;
    return lane->failure;
}

/* What a full send queue holds back goes out as completions are polled. */
static int one_sided_flush(struct lane *lane) { return lane->failure; }

static int one_sided_poll(struct lane *lane, char **data, size_t *size) {
    struct one_sided *self = (struct one_sided *)lane;
    if (!self->queues[self->oldest_qp].finished)
        progress(self);
    *data = (char *)self->region.order;
    *size = 0;
    return self->queues[self->oldest_qp].finished ? LB_OK : lane_stalled(lane);
}

static int one_sided_release(struct lane *lane) {
    struct one_sided *self = (struct one_sided *)lane;
    self->queues[self->oldest_qp].finished--;
    self->oldest_qp = after(self, self->oldest_qp);
    return region_release(lane);
}

/* Whatever is waited for, only a completion can bring it. */
static int one_sided_arm(struct lane *lane, int want, bool alone, struct nap *nap) {
    (void)alone;
    struct one_sided *self = (struct one_sided *)lane;
    int error = ibv_req_notify_cq(self->cq, 0);
    if (error)
        fail(self, -error);
    /* Only completions after the request raise an event. */
    if (progress(self) || lane->failure ||
        (want & WANT_MESSAGE && self->queues[self->oldest_qp].finished) ||
        (want & WANT_SLOT && has_slot(self, order_size(1))))
        return LB_OK;
    nap->watch[0] = (struct pollfd){.fd = self->cq->channel->fd, .events = POLLIN};
    return LB_AGAIN;
}

static void one_sided_check(struct lane *lane) {
    struct one_sided *self = (struct one_sided *)lane;
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(self->cq->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
}

size_t one_sided_size(void) { return sizeof(struct one_sided); }

void one_sided_init(struct region *region, const struct one_sided_plan *plan) {
    static const struct lane_ops ops = {
        .reserve = one_sided_reserve,
        .publish = one_sided_publish,
        .flush = one_sided_flush,
        .poll = one_sided_poll,
        .release = one_sided_release,
        .arm = one_sided_arm,
        .check = one_sided_check,
    };
    struct one_sided *self = (struct one_sided *)region;
    region->lane.ops = &ops;
    region->lane.polls_device = true;
    self->plan = *plan;
    self->cq = plan->qps[0]->send_cq;
}
