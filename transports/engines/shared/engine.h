/* What a C library must provide to become a lane. An engine's folder defines these functions, and is
 * compiled together with this folder, which makes two lanes of them (connection.h).
 *
 * An engine is one end of one connection. None of its functions blocks, and no two run at once.
 * A function that starts work returns LB_OK, LB_AGAIN if the library has no room for it yet, or
 * LB_FAILED. */
#ifndef LB_ENGINE_H
#define LB_ENGINE_H

#include <stdio.h>

#include "lanes/region.h"

/* An engine embeds this as its first member. */
struct engine {
    int fd;            /* what to sleep on after engine_arm, or -1 if the library has nothing */
    char trouble[256]; /* the first failure, in words; empty while there is none */
};

/* Stands for work under way. The engine raises `pending` for each request that does not finish at
 * once, and lowers it when that request has succeeded. */
struct ticket {
    uint64_t pending;
    char *data;
    uint64_t size, tag; /* of a received message; only the free bits of its tag are needed */
    /* These two are for the engine's own use. */
    struct engine *engine;
    void *request;
};

/* A tag's low 32 bits are free for the sender to fill. The bit above them must match the receive. */
#define TAG_FREE_BITS 0xffffffffu
#define TAG_CREDIT (UINT64_C(1) << 32)

/* Messages with the same kind of tag fill receives in the order in which both were posted. */
int engine_send(struct engine *engine, struct ticket *ticket, size_t size, uint64_t tag);
int engine_receive(struct engine *engine, struct ticket *ticket, size_t room, uint64_t tag);
/* Starts the first of `count` fragments, none of which is empty, or several if the library takes a
 * list. Returns how many, or a result below 0. */
int engine_move(struct engine *engine, struct ticket *ticket, uint64_t op, char *near,
                const struct fragment *fragments, size_t count);
/* Keeps the ticket pending until all the puts so far can be seen by the region's owner. */
int engine_settle(struct engine *engine, struct ticket *ticket);
/* Lets the library work. Returns whether it is known to have done anything. */
bool engine_progress(struct engine *engine);
/* Returns whether it is safe to sleep on `fd` until the library has more to do. */
bool engine_arm(struct engine *engine);
/* Takes back a receive that is still pending, before the engine closes. */
void engine_cancel(struct engine *engine, struct ticket *ticket);

static inline int engine_fail(struct engine *engine, const char *call, const char *cause) {
    if (!engine->trouble[0])
        snprintf(engine->trouble, sizeof engine->trouble, "%s: %s", call, cause);
    return LB_FAILED;
}

/* Python also calls these, and the engine's own functions that open it and connect it. */
LB_EXPORT size_t engine_size(void);
LB_EXPORT void engine_close(struct engine *engine);

#endif
