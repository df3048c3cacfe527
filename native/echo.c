#include "echo.h"

/* The tag, then words that depend on it and on their place, then the tag again if it fits. */
static size_t body_end(size_t size) { return size >= 16 ? size - 8 : size; }

void payload_fill(char *payload, size_t size, uint64_t tag) {
    size_t end = body_end(size), at = 0;
    uint64_t word = tag, step = mix(tag) | 1;
    for (; at + 8 <= end; at += 8, word += step)
        store_word(payload + at, word);
    memcpy(payload + at, &word, end - at);
    memcpy(payload + end, &tag, size - end);
}

bool payload_is_whole(const char *payload, size_t size, uint64_t tag) {
    size_t end = body_end(size), at = 0;
    uint64_t word = tag, step = mix(tag) | 1, difference = 0;
    for (; at + 8 <= end; at += 8, word += step)
        difference |= load_word(payload + at) ^ word;
    return !difference && !memcmp(payload + at, &word, end - at) &&
           !memcmp(payload + end, &tag, size - end);
}

void echo_script_init(struct echo_script *echo, size_t size, size_t reply_size) {
    *echo = (struct echo_script){{.ops = &echo_script_ops}, size, reply_size};
}

void echo_service_init(struct echo_service *echo, int reply) {
    *echo = (struct echo_service){{.ops = &echo_service_ops, .stage = STAGE_COPY}, reply};
}

bool script_is_echo(const struct script *script) { return script->ops == &echo_script_ops; }
bool service_is_echo(const struct service *service) { return service->ops == &echo_service_ops; }
