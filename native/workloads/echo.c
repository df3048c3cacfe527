#include "workloads/echo.h"

#include "core/dice.h"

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

/* What payload_fill writes before the last tag, through the lane's routine so as to check it. */
static void send_pattern(struct lane *lane, char *payload, size_t end, uint64_t tag) {
    uint64_t words[512], word = tag, step = mix(tag) | 1;
    for (size_t at = 0; at < end; at += sizeof words) {
        for (size_t i = 0; i < sizeof words / 8; i++, word += step)
            words[i] = word;
        lane_copy_in(lane, payload + at, (const char *)words, min_u64(sizeof words, end - at));
    }
}

void payload_send(const struct script *script, uint64_t number, struct lane *lane, char *payload,
                  size_t size) {
    uint64_t tag = script->seed + number;
    if (script->thorough && lane->takes_whole) /* then no other thread has this source */
        payload_fill((char *)script->source, size, tag);
    if (script->thorough && !lane->takes_whole) {
        send_pattern(lane, payload, size - 8, tag);
    } else {
        lane_copy_in(lane, payload, (const char *)&tag, 8);
        lane_copy_in(lane, payload + 8, script->source + 8, size - 16);
    }
    lane_copy_in(lane, payload + size - 8, (const char *)&tag, 8);
}

void payload_reply(const struct service *service, uint64_t number, struct lane *lane, char *reply,
                   size_t size) {
    struct script writer = {
        .seed = service->seed, .thorough = service->thorough, .source = service->source};
    echo_write(&writer, number, lane, reply, size);
}

void echo_script_init(struct echo_script *echo, size_t size, size_t reply_size) {
    *echo = (struct echo_script){{.ops = &echo_script_ops}, size, reply_size};
}

void echo_service_init(struct echo_service *echo, int reply) {
    *echo = (struct echo_service){.service = {.ops = &echo_service_ops, .stage = STAGE_COPY},
                                  .reply = reply};
}

static bool accept_sized(const struct service *service, uint64_t number, const char *request,
                         size_t size, size_t *reply_size) {
    const struct echo_service *echo = (const struct echo_service *)service;
    bool right = echo_accept(service, number, request, size, reply_size);
    if (echo->reply == REPLY_SIZED)
        *reply_size = min_u64(echo->reply_size, service->omit ? ACK_BYTES : SIZE_MAX);
    return right;
}

static bool answer_sized(const struct service *service, uint64_t number, const char *request,
                         size_t size, struct lane *lane, char *reply, size_t reply_size) {
    if (((const struct echo_service *)service)->reply != REPLY_SIZED)
        return echo_answer(service, number, request, size, lane, reply, reply_size);
    payload_reply(service, number, lane, reply, reply_size);
    return true;
}

static uint64_t work_ns(const struct service *service, uint64_t number, const char *request,
                        size_t size, uint64_t *dice) {
    (void)number, (void)request, (void)size;
    const struct echo_service *echo = (const struct echo_service *)service;
    return echo->exponential ? (uint64_t)((double)echo->work_ns * dice_exponential(dice))
                             : echo->work_ns;
}

void echo_service_init_working(struct echo_service *echo, int reply) {
    static const struct service_ops ops = {accept_sized, answer_sized, work_ns};
    echo_service_init(echo, reply);
    echo->service.ops = &ops;
}

bool script_is_echo(const struct script *script) { return script->ops == &echo_script_ops; }
bool service_is_echo(const struct service *service) { return service->ops == &echo_service_ops; }
