#include "endpoint/receiving.h"

#include "endpoint/signals.h"

int copy_out(Endpoint *self, struct call *call, char *to, size_t until) {
    size_t size = call->size;
    int result;
    while (!(result = standing(self)) && call->done < until) {
        struct lane *lane = self->lane;
        bool in_pieces = lane->copies_out && self->carrier.in_slot;
        PyThreadState *saved = begin_copy(self, until - call->done);
        if (!in_pieces) {
            copy_bytes(to + call->done, call->data + call->done, until - call->done);
            call->done = until;
        }
        while (call->done < until && !result)
            result = lane_copy_part(lane, to, call->data, size, &call->done);
        finish_copy(self, saved);
        if (result && (result = finish(self, call)))
            break;
        if (call->size != size)
            return LB_CORRUPT;
    }
    return result;
}

int hold_message(Endpoint *self, struct call *call, Memory **held) {
    bool in_slot = self->carrier.in_slot;
    struct block *block = in_slot ? block_new(NULL, call->size) : block_retain(self->carrier.first);
    if (!block || !(*held = memory_new(block, true)))
        return block ? RAISED : CARRIER_NO_MEMORY;
    call->block = block;
    int result = in_slot ? copy_out(self, call, block->data, call->size) : LB_OK;
    if (in_slot && !result)
        result = attempt(self, try_shelve, call);
    call->data = block->data;
    return result;
}

/* The caller has its message by now, so a failure is left for the next call to report. */
static void release_message(Endpoint *self, struct call *call) {
    carrier_note_reading(&self->carrier, call->size, call->block);
    if (forgive(attempt(self, try_release, call)) == RAISED && !link_keep_error(&self->link))
        PyErr_WriteUnraisable((PyObject *)self);
}

void end_receive(Endpoint *self, struct call *call) {
    release_message(self, call);
    give_turn(self, call);
}

static void put_back(Endpoint *self, struct call *call, struct copy copy) {
    if (standing(self))
        return;
    struct block *block = call->block ? block_retain(call->block) : block_new(NULL, call->size);
    if (!block) {
        self->carrier.failure = CARRIER_NO_MEMORY; /* so that the loss does not go unnoticed */
        return;
    }
    if (!call->block) {
        if (copy.header_bytes)
            memcpy(block->data, copy.header, copy.header_bytes);
        memcpy(block->data + copy.header_bytes, copy.rest, call->size - copy.header_bytes);
    }
    carrier_put_first(&self->carrier, block);
    if (self->beacon)
        beacon_light(self->beacon, true);
}

/* Python drops what a call returns if a handler raises just after it. So the last thing that a
 * receive does is to run the handlers itself, while it can still put the message back. */
int end_copy(Endpoint *self, struct call *call, int result, struct copy copy) {
    /* A close does not wait for a copy that Python makes, and lets a publisher reuse the block. */
    if (!result && unlikely(call->block))
        result = standing(self);
    /* To put a long message back would take another long copy. */
    if (!result && unlikely(call->size >= POOL_LEAST_BYTES) && answer_signals())
        result = RAISED;
    if (result || unlikely(call->prepares)) {
        give_turn(self, call);
        return result;
    }
    release_message(self, call);
    if (unlikely(self->beacon))
        beacon_update(self, true);
    if (unlikely(result = answer_signals_after(call)))
        put_back(self, call, copy);
    standing(self); /* see give_turn */
    self->owner[RECEIVING] = 0;
    return result;
}
