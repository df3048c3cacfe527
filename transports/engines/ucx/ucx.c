/* UCX as an engine (../shared/engine.h): tagged messages, and remote memory access.
 *
 * It is used as ucx_perftest uses it. A region is allocated by UCX, because only then can a peer on
 * the same host map it. */
#include <stdlib.h>
#include <ucp/api/ucp.h>

#include "engine.h"

struct ucx {
    struct engine engine;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_mem_h slots, buffer;
    ucp_rkey_h key;
    uint64_t far;
    bool handles_errors;
    /* What UCX said of the longest operation on the region so far. While it is being asked, that
     * operation's request is kept even if it has finished. */
    char operation[512];
    uint64_t asked_size;
    bool asking, kept;
};

static int check(struct ucx *self, const char *call, ucs_status_t status) {
    return status == UCS_OK ? LB_OK : engine_fail(&self->engine, call, ucs_status_string(status));
}

static void finish(void *request, ucs_status_t status, void *user_data) {
    struct ticket *ticket = user_data;
    struct ucx *self = (struct ucx *)ticket->engine;
    ticket->pending -= !check(self, "a transfer", status);
    ticket->request = NULL;
    if (unlikely(self->asking))
        self->kept = true;
    else
        ucp_request_free(request);
}

static void finish_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                           void *ticket) {
    if (likely(status == UCS_OK)) {
        ((struct ticket *)ticket)->size = info->length;
        ((struct ticket *)ticket)->tag = info->sender_tag;
    }
    finish(request, status, ticket);
}

static int track(struct ucx *self, struct ticket *ticket, const char *call, void *request) {
    if (!UCS_PTR_IS_PTR(request))
        return check(self, call, UCS_PTR_STATUS(request));
    ticket->pending++;
    return LB_OK;
}

/* UCX reads only the fields that the mask names, so the rest is not worth clearing. */
static void prepare(struct ucx *self, ucp_request_param_t *param, struct ticket *ticket,
                    ucp_mem_h memory) {
    ticket->engine = &self->engine;
    param->op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                          (memory ? UCP_OP_ATTR_FIELD_MEMH : 0);
    param->cb.send = finish;
    param->user_data = ticket;
    param->memh = memory;
}

int engine_send(struct engine *engine, struct ticket *ticket, size_t size, uint64_t tag) {
    struct ucx *self = (struct ucx *)engine;
    ucp_request_param_t param;
    prepare(self, &param, ticket, self->slots);
    return track(self, ticket, "ucp_tag_send_nbx",
                 ucp_tag_send_nbx(self->ep, ticket->data, size, tag, &param));
}

/* A receive that finishes at once does not give its length in every release of UCX. So each goes
 * through the callback, which may then come before the call returns. */
int engine_receive(struct engine *engine, struct ticket *ticket, size_t room, uint64_t tag) {
    struct ucx *self = (struct ucx *)engine;
    ucp_request_param_t param;
    prepare(self, &param, ticket, self->slots);
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.cb.recv = finish_receive;
    ticket->pending = 1;
    ticket->request = ticket;
    void *request =
        ucp_tag_recv_nbx(self->worker, ticket->data, room, tag, ~(uint64_t)TAG_FREE_BITS, &param);
    if (UCS_PTR_IS_ERR(request)) {
        ticket->request = NULL;
        return check(self, "ucp_tag_recv_nbx", UCS_PTR_STATUS(request));
    }
    if (ticket->request)
        ticket->request = request;
    return LB_OK;
}

static void *start_atomic(struct ucx *self, ucp_request_param_t *param, bool swap, char *near,
                          uint64_t far) {
    /* For a swap, UCX takes the new value from where it will leave the old one. */
    uint64_t operand = load_word(near);
    if (swap)
        store_word(near, load_word(near + 8));
    param->op_attr_mask &= ~(uint32_t)UCP_OP_ATTR_FIELD_MEMH;
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param->datatype = ucp_dt_make_contig(sizeof operand);
    param->reply_buffer = near;
    return ucp_atomic_op_nbx(self->ep, swap ? UCP_ATOMIC_OP_CSWAP : UCP_ATOMIC_OP_ADD, &operand, 1,
                             far, self->key, param);
}

static void ask_about(struct ucx *self, void *request, uint64_t size) {
    ucp_request_attr_t attributes = {
        .field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
        .debug_string = self->operation,
        .debug_string_size = sizeof self->operation,
    };
    if (UCS_PTR_IS_PTR(request))
        ucp_request_query(request, &attributes);
    if (self->kept)
        ucp_request_free(request);
    self->asked_size = size;
    self->asking = self->kept = false;
}

int engine_move(struct engine *engine, struct ticket *ticket, uint64_t op, char *near,
                const struct fragment *fragments, size_t count) {
    (void)count;
    struct ucx *self = (struct ucx *)engine;
    ucp_request_param_t param;
    prepare(self, &param, ticket, self->buffer);
    uint64_t far = self->far + fragments->far, size = fragments->size;
    near += fragments->near;
    if (unlikely(self->asking = size > self->asked_size))
        param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    void *request = op == REGION_GET   ? ucp_get_nbx(self->ep, near, size, far, self->key, &param)
                    : op == REGION_PUT ? ucp_put_nbx(self->ep, near, size, far, self->key, &param)
                                       : start_atomic(self, &param, op == REGION_SWAP, near, far);
    if (unlikely(self->asking))
        ask_about(self, request, size);
    return track(self, ticket, "an operation on the region", request) ?: 1;
}

int engine_settle(struct engine *engine, struct ticket *ticket) {
    struct ucx *self = (struct ucx *)engine;
    ucp_request_param_t param;
    prepare(self, &param, ticket, NULL);
    return track(self, ticket, "ucp_ep_flush_nbx", ucp_ep_flush_nbx(self->ep, &param));
}

bool engine_progress(struct engine *engine) {
    return ucp_worker_progress(((struct ucx *)engine)->worker);
}

bool engine_arm(struct engine *engine) {
    return ucp_worker_arm(((struct ucx *)engine)->worker) == UCS_OK;
}

void engine_cancel(struct engine *engine, struct ticket *ticket) {
    if (ticket->request)
        ucp_request_cancel(((struct ucx *)engine)->worker, ticket->request);
}

size_t engine_size(void) { return sizeof(struct ucx); }

void engine_close(struct engine *engine) {
    struct ucx *self = (struct ucx *)engine;
    if (self->key)
        ucp_rkey_destroy(self->key);
    if (self->ep && self->handles_errors) {
        /* This ends what is still under way, which UCX would otherwise complain of. */
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        void *request = ucp_ep_close_nbx(self->ep, &param);
        uint64_t until_ns = clock_ns() + 1000000000;
        while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS &&
               clock_ns() < until_ns)
            ucp_worker_progress(self->worker);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
    if (self->worker)
        ucp_worker_destroy(self->worker);
    if (self->slots)
        ucp_mem_unmap(self->context, self->slots);
    if (self->buffer)
        ucp_mem_unmap(self->context, self->buffer);
}

/* The rest is what Python calls to set an engine up. Those that have no engine return a status. */

LB_EXPORT const char *ucx_version(void) { return ucp_get_version_string(); }

LB_EXPORT const char *ucx_status(int status) { return ucs_status_string((ucs_status_t)status); }

LB_EXPORT int ucx_context(ucp_context_h *context) {
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1,
    };
    return ucp_init(&params, NULL, context);
}

/* Registers memory, or allocates it if `address` is null. */
static ucs_status_t map(ucp_context_h context, void *address, size_t size, ucp_mem_h *memory) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = address,
        .length = size,
        .flags = address ? 0 : UCP_MEM_MAP_ALLOCATE,
    };
    return ucp_mem_map(context, &params, memory);
}

struct ucx_region {
    ucp_mem_h memory;
    void *address, *key;
    size_t key_size;
};

LB_EXPORT bool ucx_knows_cuda(ucp_context_h context) {
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    return ucp_context_query(context, &attributes) == UCS_OK &&
           attributes.memory_types >> UCS_MEMORY_TYPE_CUDA & 1;
}

/* Makes a region of the memory at `address`, which may be a device's, or of new memory if null. */
LB_EXPORT int ucx_make_region(ucp_context_h context, void *address, size_t size,
                              struct ucx_region *region) {
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucs_status_t status = map(context, address, size, &region->memory)
                              ?: ucp_mem_query(region->memory, &attributes)
                              ?: ucp_rkey_pack(context, region->memory, &region->key,
                                               &region->key_size);
    region->address = address ?: attributes.address;
    return status;
}

LB_EXPORT void ucx_free(ucp_context_h context, const struct ucx_region *region) {
    ucp_rkey_buffer_release(region->key);
    ucp_mem_unmap(context, region->memory);
}

/* Leaves the worker's address in `name`, and returns its length, or a result below 0. */
LB_EXPORT int ucx_open(struct ucx *self, ucp_context_h context, char *slots, size_t slots_size,
                       char *name, size_t room) {
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_address_t *address;
    size_t size;
    self->context = context;
    if (check(self, "ucp_worker_create", ucp_worker_create(context, &params, &self->worker)) ||
        check(self, "ucp_worker_get_efd", ucp_worker_get_efd(self->worker, &self->engine.fd)) ||
        check(self, "ucp_mem_map", map(context, slots, slots_size, &self->slots)) ||
        check(self, "ucp_worker_get_address", ucp_worker_get_address(self->worker, &address, &size)))
        return LB_FAILED;
    memcpy(name, address, min_u64(size, room));
    ucp_worker_release_address(self->worker, address);
    return check(self, "its address", size > room ? UCS_ERR_BUFFER_TOO_SMALL : UCS_OK) ?: (int)size;
}

static void lose_peer(void *engine, ucp_ep_h ep, ucs_status_t status) {
    (void)ep;
    check(engine, "the connection", status);
}

LB_EXPORT int ucx_connect(struct ucx *self, const ucp_address_t *address, bool handles_errors) {
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {lose_peer, self},
    };
    if ((self->handles_errors = handles_errors))
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    return check(self, "ucp_ep_create", ucp_ep_create(self->worker, &params, &self->ep));
}

LB_EXPORT int ucx_use_region(struct ucx *self, char *buffer, size_t size, uint64_t far,
                             const void *key) {
    self->far = far;
    return check(self, "ucp_mem_map", map(self->context, buffer, size, &self->buffer))
               ?: check(self, "ucp_ep_rkey_unpack", ucp_ep_rkey_unpack(self->ep, key, &self->key));
}

LB_EXPORT bool ucx_region_is_mapped(struct ucx *self) {
    void *address;
    return self->key && ucp_rkey_ptr(self->key, self->far, &address) == UCS_OK;
}

/* Writes what UCX says of its lanes and protocols, as text that ends with a zero byte. */
LB_EXPORT void ucx_describe(struct ucx *self, char *text, size_t room) {
    FILE *stream = fmemopen(text, room, "w");
    if (!stream)
        return;
    ucp_ep_print_info(self->ep, stream);
    fprintf(stream, "operation: %s\n", self->operation);
    fclose(stream);
}
