/* libfabric as an engine (../shared/engine.h): a reliable, unconnected endpoint with tagged
 * messages, remote memory access and atomic operations. */
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "engine.h"

#define API FI_VERSION(1, 11)
#define POLL_BATCH 16
#define LONGEST_LIST 8

struct fabric {
    struct engine engine;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct fid_mr *slots, *region, *buffer;
    void *slots_desc, *buffer_desc;
    fi_addr_t peer;
    uint64_t far, far_key;
    size_t inject_size, list_length;
};

static int check(struct fabric *self, const char *call, ssize_t status) {
    return likely(!status) ? LB_OK : engine_fail(&self->engine, call, fi_strerror((int)-status));
}

static int track(struct fabric *self, struct ticket *ticket, const char *call, ssize_t status) {
    ticket->pending += !status;
    return status == -FI_EAGAIN ? LB_AGAIN : check(self, call, status);
}

/* A tag's free bits travel as completion data, so that no receive needs a wildcard. In 1.17, shm
 * can fail to match one with a message that came before it. */
int engine_send(struct engine *engine, struct ticket *ticket, size_t size, uint64_t tag) {
    struct fabric *self = (struct fabric *)engine;
    uint64_t kind = tag & TAG_CREDIT, data = tag & TAG_FREE_BITS;
    if (size >= self->inject_size) /* the rule of fi_pingpong */
        return track(self, ticket, "fi_tsenddata",
                     fi_tsenddata(self->ep, ticket->data, size, self->slots_desc, data, self->peer,
                                  kind, ticket));
    ssize_t status = fi_tinjectdata(self->ep, ticket->data, size, data, self->peer, kind);
    return status == -FI_EAGAIN ? LB_AGAIN : check(self, "fi_tinjectdata", status);
}

int engine_receive(struct engine *engine, struct ticket *ticket, size_t room, uint64_t tag) {
    struct fabric *self = (struct fabric *)engine;
    return track(self, ticket, "fi_trecv", fi_trecv(self->ep, ticket->data, room, self->slots_desc,
                                                    FI_ADDR_UNSPEC, tag, 0, ticket));
}

static ssize_t start_atomic(struct fabric *self, struct ticket *ticket, bool swap, char *near,
                            uint64_t far) {
    void *desc = self->buffer_desc;
    if (swap)
        return fi_compare_atomic(self->ep, near + 8, 1, desc, near, desc, near, desc, self->peer,
                                 far, self->far_key, FI_UINT64, FI_CSWAP, ticket);
    return fi_fetch_atomic(self->ep, near, 1, desc, near, desc, self->peer, far, self->far_key,
                           FI_UINT64, FI_SUM, ticket);
}

int engine_move(struct engine *engine, struct ticket *ticket, uint64_t op, char *near,
                const struct fragment *fragments, size_t count) {
    struct fabric *self = (struct fabric *)engine;
    if (op & (REGION_ADD | REGION_SWAP)) {
        ssize_t status = start_atomic(self, ticket, op == REGION_SWAP, near + fragments->near,
                                      self->far + fragments->far);
        return track(self, ticket, "an atomic operation", status) ?: 1;
    }
    struct iovec ours[LONGEST_LIST];
    struct fi_rma_iov theirs[LONGEST_LIST];
    void *descs[LONGEST_LIST];
    count = min_u64(count, self->list_length);
    for (size_t i = 0; i < count; i++) {
        ours[i] = (struct iovec){near + fragments[i].near, fragments[i].size};
        theirs[i] =
            (struct fi_rma_iov){self->far + fragments[i].far, fragments[i].size, self->far_key};
        descs[i] = self->buffer_desc;
    }
    struct fi_msg_rma list = {ours, descs, count, self->peer, theirs, count, ticket, 0};
    ssize_t status = op == REGION_GET
                         ? fi_readmsg(self->ep, &list, FI_COMPLETION)
                         : fi_writemsg(self->ep, &list, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    return track(self, ticket, "an operation on the region", status) ?: (int)count;
}

/* FI_DELIVERY_COMPLETE has asked for this with each put. */
int engine_settle(struct engine *engine, struct ticket *ticket) {
    (void)engine, (void)ticket;
    return LB_OK;
}

bool engine_progress(struct engine *engine) {
    struct fabric *self = (struct fabric *)engine;
    struct fi_cq_tagged_entry done[POLL_BATCH];
    ssize_t count = fi_cq_read(self->cq, done, POLL_BATCH);
    for (ssize_t i = 0; i < count; i++) {
        struct ticket *ticket = done[i].op_context;
        ticket->pending--;
        if (done[i].flags & FI_RECV) {
            ticket->size = done[i].len;
            ticket->tag = done[i].data;
        }
    }
    if (unlikely(count < 0 && count != -FI_EAGAIN)) {
        struct fi_cq_err_entry failure = {0};
        bool told = count == -FI_EAVAIL && fi_cq_readerr(self->cq, &failure, 0) > 0 && failure.err;
        check(self, "a transfer", told ? -abs(failure.err) : count);
    }
    return count > 0;
}

bool engine_arm(struct engine *engine) {
    struct fabric *self = (struct fabric *)engine;
    struct fid *queue = &self->cq->fid;
    return fi_trywait(self->fabric, &queue, 1) == FI_SUCCESS;
}

/* Closing the endpoint takes back its receives. */
void engine_cancel(struct engine *engine, struct ticket *ticket) { (void)engine, (void)ticket; }

size_t engine_size(void) { return sizeof(struct fabric); }

void engine_close(struct engine *engine) {
    struct fabric *self = (struct fabric *)engine;
    /* Each of these begins with its `struct fid`. */
    void *parts[] = {self->ep, self->region, self->buffer, self->slots,
                     self->cq, self->av,     self->domain, self->fabric};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i])
            fi_close(parts[i]);
    fi_freeinfo(self->info);
}

/* The rest is what Python calls to set an engine up. */

LB_EXPORT uint32_t fabric_version(void) { return fi_version(); }

static bool uses_ip(const struct fi_info *info) {
    return info->addr_format >= FI_SOCKADDR && info->addr_format <= FI_SOCKADDR_IB;
}

/* Finds the provider of this name, or else libfabric's first choice. One that uses IP addresses is
 * bound to `host`. `operations` is a mask of `enum region_op`. Returns whether there is one. */
LB_EXPORT bool fabric_choose(struct fabric *self, const char *provider, const char *host,
                             bool remote, uint64_t operations) {
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        return false;
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_TAGGED | (remote ? FI_REMOTE_COMM : 0) | (operations ? FI_RMA : 0) |
                  (operations & (REGION_ADD | REGION_SWAP) ? FI_ATOMIC : 0);
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->cq_data_size = 4;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
    int status = fi_getinfo(API, NULL, NULL, 0, hints, &self->info);
    if (!status && uses_ip(self->info)) {
        fi_freeinfo(self->info);
        hints->addr_format = strchr(host, ':') ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
        status = fi_getinfo(API, host, NULL, FI_SOURCE, hints, &self->info);
    }
    if (status)
        self->info = NULL;
    fi_freeinfo(hints);
    return !status;
}

LB_EXPORT const char *fabric_provider(struct fabric *self) {
    return self->info->fabric_attr->prov_name;
}

LB_EXPORT const char *fabric_domain(struct fabric *self) { return self->info->domain_attr->name; }

static int enrol(struct fabric *self, void *memory, size_t size, uint64_t access, uint64_t key,
                 struct fid_mr **mr) {
    if (check(self, "fi_mr_reg", fi_mr_reg(self->domain, memory, size, access, 0, key, 0, mr, NULL)))
        return LB_FAILED;
    if (!(self->info->domain_attr->mr_mode & FI_MR_ENDPOINT))
        return LB_OK;
    return check(self, "fi_mr_bind", fi_mr_bind(*mr, &self->ep->fid, 0))
               ?: check(self, "fi_mr_enable", fi_mr_enable(*mr));
}

/* With a descriptor to sleep on, if one is wanted and the provider has one. */
static int open_queue(struct fabric *self, bool sleeps) {
    struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    attributes.size = self->info->tx_attr->size + self->info->rx_attr->size;
    if (sleeps && !fi_cq_open(self->domain, &attributes, &self->cq, NULL)) {
        if (!fi_control(&self->cq->fid, FI_GETWAIT, &self->engine.fd))
            return LB_OK;
        fi_close(&self->cq->fid);
    }
    self->cq = NULL;
    self->engine.fd = -1;
    attributes.wait_obj = FI_WAIT_NONE;
    return check(self, "fi_cq_open", fi_cq_open(self->domain, &attributes, &self->cq, NULL));
}

/* Leaves the endpoint's address in `name`, and returns its length, or a result below 0. */
LB_EXPORT int fabric_open(struct fabric *self, bool sleeps, char *slots, size_t slots_size,
                          char *name, size_t room) {
    struct fi_info *info = self->info;
    struct fi_av_attr table = {.type = info->domain_attr->av_type, .count = 1};
    self->inject_size = info->tx_attr->inject_size;
    /* shm reads a single fragment by itself, but leaves a list to the region's owner. */
    self->list_length = strcmp(fabric_provider(self), "shm")
                            ? min_u64(info->tx_attr->iov_limit, info->tx_attr->rma_iov_limit)
                            : 1;
    self->list_length = min_u64(max_u64(self->list_length, 1), LONGEST_LIST);
    if (check(self, "fi_fabric", fi_fabric(info->fabric_attr, &self->fabric, NULL)) ||
        check(self, "fi_domain", fi_domain(self->fabric, info, &self->domain, NULL)) ||
        check(self, "fi_av_open", fi_av_open(self->domain, &table, &self->av, NULL)) ||
        open_queue(self, sleeps) ||
        check(self, "fi_endpoint", fi_endpoint(self->domain, info, &self->ep, NULL)) ||
        check(self, "fi_ep_bind", fi_ep_bind(self->ep, &self->av->fid, 0)) ||
        check(self, "fi_ep_bind", fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV)) ||
        check(self, "fi_enable", fi_enable(self->ep)) ||
        enrol(self, slots, slots_size, FI_SEND | FI_RECV, 1, &self->slots) ||
        check(self, "fi_getname", fi_getname(&self->ep->fid, name, &room)))
        return LB_FAILED;
    self->slots_desc = fi_mr_desc(self->slots);
    return (int)room;
}

LB_EXPORT int fabric_connect(struct fabric *self, const void *name) {
    int count = fi_av_insert(self->av, name, 1, &self->peer, 0, NULL);
    return check(self, "fi_av_insert", count == 1 ? 0 : count ?: -FI_EADDRNOTAVAIL);
}

/* `place` holds a key to ask for. It is left with the address and the key that the peer must use. */
LB_EXPORT int fabric_offer_region(struct fabric *self, char *memory, size_t size, uint64_t rights,
                                  uint64_t place[2]) {
    uint64_t access = (rights & ~(uint64_t)REGION_PUT ? FI_REMOTE_READ : 0) |
                      (rights & ~(uint64_t)REGION_GET ? FI_REMOTE_WRITE : 0);
    if (enrol(self, memory, size, access, place[1], &self->region))
        return LB_FAILED;
    place[0] = self->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
    place[1] = fi_mr_key(self->region);
    return LB_OK;
}

LB_EXPORT int fabric_use_region(struct fabric *self, char *buffer, size_t size, uint64_t far,
                                uint64_t key) {
    self->far = far;
    self->far_key = key;
    if (enrol(self, buffer, size, FI_READ | FI_WRITE, 2, &self->buffer))
        return LB_FAILED;
    self->buffer_desc = fi_mr_desc(self->buffer);
    return LB_OK;
}
