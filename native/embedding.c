#include "embedding.h"

#define OP_BYTES 8
#define RECEIPT_BYTES 8

static bool is_lookup(const struct embedding_script *self, uint64_t number) {
    return (double)(mix(self->script.seed + number) >> 11) * 0x1p-53 < self->read_ratio;
}

static const uint64_t *keys_of(const struct embedding_script *self, uint64_t number) {
    return self->keys + number % self->batches * self->batch;
}

static size_t request_size(const struct script *script, uint64_t number) {
    const struct embedding_script *self = (const struct embedding_script *)script;
    return OP_BYTES + self->batch * (is_lookup(self, number) ? 8 : 8 + self->value_size);
}

static void write_request(struct script *script, uint64_t number, char *request, size_t size) {
    (void)size;
    struct embedding_script *self = (struct embedding_script *)script;
    const uint64_t *keys = keys_of(self, number);
    bool lookup = is_lookup(self, number);
    store_word(request, lookup ? OP_LOOKUP : OP_UPDATE);
    memcpy(request + OP_BYTES, keys, self->batch * 8);
    if (lookup)
        return;
    char *row = request + OP_BYTES + self->batch * 8;
    if (script->source)
        memcpy(row, script->source, self->batch * self->value_size);
    for (size_t i = 0; i < self->batch; i++, row += self->value_size) {
        if (script->thorough) {
            row_fill(row, self->value_size, keys[i], self->version);
        } else {
            store_word(row, row_head(keys[i]));
            store_word(row + self->value_size - 8, row_head(keys[i]) ^ self->version);
        }
    }
}

static bool check_reply(struct script *script, uint64_t number, const char *reply, size_t size) {
    struct embedding_script *self = (struct embedding_script *)script;
    script->items += self->batch;
    script->bytes += self->batch * self->value_size;
    if (!is_lookup(self, number)) {
        self->last_update = number + 1;
        return size == RECEIPT_BYTES && load_word(reply) == self->batch;
    }
    if (size != self->batch * self->value_size)
        return false;
    const uint64_t *keys = keys_of(self, number);
    bool right = true;
    for (size_t i = 0; i < self->batch; i++, reply += self->value_size)
        right &= script->thorough ? row_is_whole(reply, self->value_size, keys[i])
                                  : load_word(reply) == row_head(keys[i]);
    return right;
}

void embedding_script_init(struct embedding_script *script, const uint64_t *keys, uint64_t batches,
                           size_t batch, size_t value_size, double read_ratio) {
    static const struct script_ops ops = {request_size, write_request, check_reply, NULL, NULL};
    *script = (struct embedding_script){
        {.ops = &ops}, keys, batches, batch, value_size, read_ratio, 0, 0,
    };
}

/* How many keys a request of this size holds; 0 if it is not a request. */
static size_t key_count(const struct store *store, uint64_t op, size_t size) {
    size_t per_key = op == OP_LOOKUP ? 8 : 8 + store->value_size;
    return op > OP_ADD || (size - OP_BYTES) % per_key ? 0 : (size - OP_BYTES) / per_key;
}

static size_t reply_bytes(const struct store *store, uint64_t op, size_t count) {
    return op == OP_LOOKUP ? count * store->value_size : RECEIPT_BYTES;
}

static bool accept_request(const struct service *service, uint64_t number, const char *request,
                           size_t size, size_t *reply_size) {
    (void)number;
    const struct store *store = ((const struct embedding_service *)service)->store;
    if (size < OP_BYTES)
        return false;
    uint64_t op = *(const volatile uint64_t *)request;
    size_t count = key_count(store, op, size);
    *reply_size = reply_bytes(store, op, count);
    return count > 0;
}

static bool answer(const struct service *service, uint64_t number, const char *request, size_t size,
                   char *reply, size_t reply_size) {
    (void)number;
    struct store *store = ((const struct embedding_service *)service)->store;
    /* The op may have changed since it was accepted, so it is checked against the slot again. */
    uint64_t op = *(const volatile uint64_t *)request;
    size_t count = key_count(store, op, size);
    if (!count || reply_bytes(store, op, count) != reply_size)
        return false;
    const uint64_t *keys = (const uint64_t *)(request + OP_BYTES);
    if (op == OP_LOOKUP)
        return store->apply(store, OP_LOOKUP, keys, count, reply);
    store_word(reply, count);
    return store->apply(store, (int)op, keys, count, (char *)(keys + count));
}

void embedding_service_init(struct embedding_service *service, struct store *store) {
    static const struct service_ops ops = {accept_request, answer};
    *service = (struct embedding_service){{.ops = &ops, .stage = STAGE_SERVE}, store};
}
