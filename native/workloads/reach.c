#include "workloads/reach.h"

#include "workloads/echo.h"
#include "workloads/store.h"

static uint64_t moved_size(const struct reach_script *self) {
    return self->script.omit ? min_u64(self->size, 8) : self->size;
}

static uint64_t get_place(const struct reach_script *self, uint64_t number) {
    return number % (self->depth + 1);
}

static uint64_t put_offset(const struct reach_script *self, uint64_t number) {
    return (self->client * self->depth + number % self->depth) * self->stride;
}

static uint64_t put_tag(const struct reach_script *self, uint64_t number) {
    return self->script.seed + self->client * LB_GOLDEN + number;
}

static size_t reach_size(const struct script *script, uint64_t number) {
    (void)script, (void)number;
    return order_size(1);
}

static void reach_write(struct script *script, uint64_t number, struct lane *lane, char *request,
                        size_t size) {
    (void)lane, (void)size;
    struct reach_script *self = (struct reach_script *)script;
    struct fragment fragment = {0, number % self->depth * self->stride, moved_size(self)};
    char *near = self->near + fragment.near;
    if (self->op == REGION_GET) {
        fragment.far = get_place(self, number) * self->stride;
    } else if (self->op == REGION_PUT) {
        fragment.far = put_offset(self, number);
        payload_write(near, fragment.size, put_tag(self, number), script->thorough);
    } else if (self->op == REGION_ADD) {
        store_word(near, 1);
    } else {
        store_word(near, self->expected);
        store_word(near + 8, ++self->expected);
    }
    struct order *order = (struct order *)request;
    order->op = self->op;
    order->fragments[0] = fragment;
}

static bool reach_check(struct script *script, uint64_t number, const char *reply, size_t size) {
    (void)reply, (void)size;
    struct reach_script *self = (struct reach_script *)script;
    const char *near = self->near + number % self->depth * self->stride;
    if (self->op == REGION_ADD)
        self->fetched += load_word(near);
    if (self->op == REGION_SWAP) {
        uint64_t found = load_word(near), offered = load_word(near + 8);
        if (found + 1 == offered)
            self->fetched += offered;
        else
            self->expected = found;
    }
    return self->op != REGION_GET || payload_check(near, moved_size(self),
                                                   script->seed + get_place(self, number),
                                                   script->thorough);
}

void reach_script_init(struct reach_script *script) {
    static const struct script_ops ops = {
        .size = reach_size, .write = reach_write, .check = reach_check};
    script->script.ops = &ops;
}

void reach_fill(const struct reach_script *script, char *region) {
    for (uint64_t place = 0; place <= script->depth; place++)
        payload_fill(region + place * script->stride, script->size, script->script.seed + place);
}

bool reach_puts_arrived(const struct reach_script *script, const char *region, uint64_t first,
                        uint64_t end) {
    for (uint64_t number = end - min_u64(end - first, script->depth); number < end; number++)
        if (!payload_check(region + put_offset(script, number), moved_size(script),
                           put_tag(script, number), script->script.thorough))
            return false;
    return true;
}

static const uint64_t *keys_of(const struct gather_script *self, uint64_t number) {
    return self->keys + (number + self->skip) % self->batches * self->batch;
}

static uint64_t rows_offset(const struct gather_script *self, uint64_t number) {
    return number % self->depth * self->batch * self->value_size;
}

/* With the payload left out, it is the first word of one row. */
static uint64_t row_count(const struct gather_script *self) {
    return self->script.omit ? 1 : self->batch;
}

static size_t gather_size(const struct script *script, uint64_t number) {
    (void)number;
    return order_size(row_count((const struct gather_script *)script));
}

static void gather_write(struct script *script, uint64_t number, struct lane *lane, char *request,
                         size_t size) {
    (void)lane, (void)size;
    const struct gather_script *self = (const struct gather_script *)script;
    const uint64_t *keys = keys_of(self, number);
    uint64_t near = rows_offset(self, number), row_size = self->value_size;
    struct order *order = (struct order *)request;
    order->op = REGION_GET;
    if (script->omit)
        order->fragments[0] = (struct fragment){0, near, 8};
    else
        for (uint64_t i = 0, count = self->batch; i < count; i++)
            order->fragments[i] = (struct fragment){keys[i] * row_size, near + i * row_size, row_size};
}

static bool gather_check(struct script *script, uint64_t number, const char *reply, size_t size) {
    (void)reply, (void)size;
    const struct gather_script *self = (const struct gather_script *)script;
    const uint64_t *keys = keys_of(self, number);
    char *row = self->near + rows_offset(self, number);
    script->items += self->batch;
    script->bytes += self->batch * self->value_size;
    for (uint64_t i = 0, count = row_count(self); i < count; i++, row += self->value_size) {
        uint64_t key = script->omit ? 0 : keys[i];
        if (script->thorough ? !row_is_whole(row, self->value_size, key)
                             : load_word(row) != row_head(key))
            return false;
        store_word(row, 0); /* or it would be right again for a popular key, without being read */
    }
    return true;
}

void gather_script_init(struct gather_script *script) {
    static const struct script_ops ops = {
        .size = gather_size, .write = gather_write, .check = gather_check};
    script->script.ops = &ops;
}
