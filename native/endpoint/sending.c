#include "endpoint/sending.h"

int admit(Endpoint *self, struct call *call) {
    int result = standing(self);
    if (!result && self->receives_only)
        return RECEIVES_ONLY;
    return !result && call->size > self->carrier.limit ? LB_TOO_BIG : result;
}

/* Once published, a message belongs to the channel: a flush that times out is no failure. */
int end_send(Endpoint *self, struct call *call) {
    int result = attempt(self, try_publish, call);
    call->attempt = try_flush;
    if (result == LB_AGAIN)
        result = finish(self, call);
    give_turn(self, call);
    return result == LB_AGAIN || result == LB_TIMEOUT ? LB_OK : result;
}

int send_block(Endpoint *self, struct call *call, struct block *block) {
    call->size = block->size;
    call->block = block_retain(block);
    int result = admit(self, call);
    if (!result && !(result = begin(self, try_room, call)))
        result = end_send(self, call);
    block_release(block);
    return result;
}

/* `lane` is null if the parts go to a block. */
LB_INLINE void gather(struct lane *lane, char *to, const Py_buffer *parts, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; to += parts[i++].len)
        if (parts[i].len)
            lane_copy_in(lane, to, parts[i].buf, (size_t)parts[i].len);
}

static struct block *copy_to_block(Endpoint *self, size_t size, const Py_buffer *parts,
                                   Py_ssize_t count) {
    struct block *block = carrier_new_block(&self->carrier, size);
    if (block) {
        PyThreadState *saved = begin_copy(self, size);
        block_warm(block);
        gather(NULL, block->data, parts, count);
        finish_copy(self, saved);
    }
    return block;
}

static int send_through_block(Endpoint *self, struct call *call, const Py_buffer *parts,
                              Py_ssize_t count) {
    int result = begin(self, try_room, call);
    if (result)
        return result;
    if (!(call->block = copy_to_block(self, call->size, parts, count))) {
        give_turn(self, call);
        return CARRIER_NO_MEMORY;
    }
    result = end_send(self, call);
    block_release(call->block);
    return result;
}

/* Whether the parts are the very message that is being viewed: its bytes, or its array. */
static bool is_viewed_message(const Endpoint *self, size_t size, const Py_buffer *parts,
                              Py_ssize_t count) {
    const struct block *block = self->viewed;
    if (!block || block->size != size || count > 2)
        return false;
    size_t header_bytes = size - (size_t)parts[count - 1].len;
    return parts[count - 1].buf == block->data + header_bytes &&
           !memcmp(parts[0].buf, block->data, header_bytes);
}

int send_parts(Endpoint *self, struct call *call, const Py_buffer *parts, Py_ssize_t count) {
    const struct carrier *carrier = &self->carrier;
    int result;
    for (Py_ssize_t i = 0; i < count; i++)
        if (__builtin_add_overflow(call->size, parts[i].len, &call->size))
            return LB_TOO_BIG;
    if (unlikely(call->size >= POOL_LEAST_BYTES || call->size > carrier->slot_bytes ||
                 call->prepares || self->receives_only)) {
        if ((result = admit(self, call)))
            return result;
        if (call->prepares) {
            struct block *block = copy_to_block(self, call->size, parts, count);
            call->prepared = block ? (PyObject *)memory_new(block, true) : NULL;
            return call->prepared ? LB_OK : block ? RAISED : CARRIER_NO_MEMORY;
        }
        if (is_viewed_message(self, call->size, parts, count))
            return send_block(self, call, self->viewed);
        if (is_too_long(call, call->size))
            return TOO_LONG;
        if (carrier_prefers_block(carrier, call->size))
            return send_through_block(self, call, parts, count);
    }
    if ((result = begin(self, try_reserve, call)))
        return result;
    struct lane *lane = self->lane;
    PyThreadState *saved = begin_copy(self, call->size);
    gather(lane, call->data, parts, count);
    finish_copy(self, saved);
    return end_send(self, call);
}
