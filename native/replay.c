#include "replay.h"

#include "echo.h"

static const uint64_t *edges_of(const struct replay_script *self, uint64_t number) {
    return &self->batch_edges[(number - self->first) % self->batches];
}

static size_t batch_size(const struct script *script, uint64_t number) {
    const struct replay_script *self = (const struct replay_script *)script;
    const uint64_t *edges = edges_of(self, number);
    return self->offsets[edges[1]] - self->offsets[edges[0]];
}

/* Messages are copied one by one, as a program that coalesces them would have to. */
static void write_batch(struct script *script, uint64_t number, char *request, size_t size) {
    const struct replay_script *self = (const struct replay_script *)script;
    const uint64_t *edges = edges_of(self, number), *offsets = self->offsets;
    for (uint64_t i = edges[0]; script->source && i < edges[1]; i++)
        copy_bytes(request + (offsets[i] - offsets[edges[0]]), script->source,
                   offsets[i + 1] - offsets[i]);
    payload_write(request, size, script->seed + number, script->thorough);
}

static bool check_ack(struct script *script, uint64_t number, const char *reply, size_t size) {
    return size == ACK_BYTES && load_word(reply) == script->seed + number;
}

static uint64_t due_ns(const struct script *script, uint64_t number) {
    const struct replay_script *self = (const struct replay_script *)script;
    return self->times_ns[edges_of(self, number)[1] - 1];
}

static void record(struct script *script, uint64_t number, uint64_t latency_ns,
                   struct histogram *histogram) {
    const struct replay_script *self = (const struct replay_script *)script;
    const uint64_t *edges = edges_of(self, number), *times_ns = self->times_ns;
    for (uint64_t i = edges[0]; i < edges[1]; i++)
        histogram_add(histogram, latency_ns + (times_ns ? times_ns[edges[1] - 1] - times_ns[i] : 0));
    script->items += edges[1] - edges[0];
    script->bytes += batch_size(script, number);
}

void replay_script_init(struct replay_script *script, const uint64_t *offsets,
                        const uint64_t *batch_edges, uint64_t batches) {
    static const struct script_ops ops = {batch_size, write_batch, check_ack, due_ns, record};
    *script = (struct replay_script){{.ops = &ops}, offsets, NULL, batch_edges, batches, 0};
}
