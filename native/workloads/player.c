#include "workloads/player.h"

#include <errno.h>
#include <sys/epoll.h>

#include "workloads/echo.h"

#define NEVER UINT64_MAX
/* A sleeper wakes up to about this late. So the end of every delay is spent awake, at work. */
#define AWAKE_NS 150000
/* A page and a line, so that each step of the work needs another entry of the cache and the TLB. */
#define WORK_STRIDE 4160
#define WORK_STEPS 16

static bool is_ours(const struct player *player, uint32_t cue) {
    return !!player->cues[cue].from_server == player->is_server;
}

static size_t size_of(const struct player *player, uint32_t cue) {
    return min_u64(player->cues[cue].size, player->empty ? ACK_BYTES : SIZE_MAX);
}

bool player_begin(struct player *player) {
    for (uint32_t i = 0; i < player->lane_count; i++)
        player->lanes[i].out = player->lanes[i].in = NO_CUE;
    player->longest_delay_ns = 0;
    for (uint32_t i = player->count; i--;) {
        const struct cue *cue = &player->cues[i];
        if (cue->lane >= player->lane_count || (cue->after != NO_CUE && cue->after >= i))
            return false;
        struct player_lane *own = &player->lanes[cue->lane];
        uint32_t *next = is_ours(player, i) ? &own->out : &own->in;
        if (cue->next != *next || cue->size > own->lane->max_size)
            return false;
        *next = i;
        double own_ns = (double)cue->delay_ns - cue->forths * player->forth_ns -
                        cue->backs * player->back_ns - cue->sends * player->send_ns -
                        cue->bytes * player->byte_ns;
        player->delays_ns[i] = own_ns > 0 ? (uint64_t)(own_ns * player->pace) : 0;
        player->longest_delay_ns = max_u64(player->longest_delay_ns, player->delays_ns[i]);
        player->began_ns[i] = player->done_ns[i] = 0;
    }
    player->left = player->count;
    player->start_ns = clock_ns();
    return true;
}

/* When the lane's next message is to be sent. NEVER, while what it follows has not happened. */
static uint64_t due_ns(const struct player *player, const struct player_lane *own) {
    if (own->out == NO_CUE)
        return NEVER;
    uint32_t after = player->cues[own->out].after;
    uint64_t since_ns = after == NO_CUE ? player->start_ns : player->done_ns[after];
    return since_ns ? since_ns + player->delays_ns[own->out] : NEVER;
}

/* False while the peer's next message waits for one of ours. A program knows that too, and does not
 * try to read a reply before it has asked. */
static bool may_arrive(const struct player *player, const struct player_lane *own) {
    uint32_t after = own->in == NO_CUE ? NO_CUE : player->cues[own->in].after;
    return own->in != NO_CUE && (after == NO_CUE || player->done_ns[after]);
}

static int receive(struct player *player, struct player_lane *own) {
    struct lane *lane = own->lane;
    char *data = NULL;
    size_t size = 0, copied = 0;
    int result = lane_peek(lane->ops, lane, NULL, &data, &size);
    if (result == LB_OK && player->inbox) {
        result = lane_copy_out(lane, player->inbox, data, size, &copied);
        data = player->inbox;
    }
    own->ready = false;
    if (result)
        return result;
    if (size != size_of(player, own->in) ||
        !payload_check(data, size, player->seed + own->in, player->thorough))
        return LB_CORRUPT;
    player->done_ns[own->in] = clock_ns();
    player->left--;
    own->in = player->cues[own->in].next;
    own->ready = may_arrive(player, own);
    own->unflushed = true; /* the peer may be waiting for this slot */
    return lane_release(lane->ops, lane, NULL);
}

static int send_next(struct player *player, struct player_lane *own, uint64_t now_ns) {
    struct lane *lane = own->lane;
    size_t size = size_of(player, own->out);
    char *slot = NULL;
    if (!own->full)
        player->began_ns[own->out] = now_ns;
    int result = lane_reserve(lane->ops, lane, NULL, size, &slot);
    own->full = result == LB_AGAIN;
    if (result)
        return result;
    struct script writer = {
        .seed = player->seed, .thorough = player->thorough, .source = player->source};
    echo_write(&writer, own->out, lane, slot, size);
    result = lane_publish(lane->ops, lane, NULL, size, STAGE_COPY, true);
    player->done_ns[own->out] = clock_ns();
    player->left--;
    own->out = player->cues[own->out].next;
    own->unflushed = true;
    return result;
}

static void work(struct player *player) {
    for (int step = 0; step < WORK_STEPS; step++) {
        player->worked_at = (player->worked_at + WORK_STRIDE) % PLAYER_WORK_BYTES;
        ((volatile char *)player->memory)[player->worked_at]++;
    }
}

/* Tells epoll what has changed since the lane's last sleep. For a socket, little ever does. */
static int watch(struct player *player, uint32_t index, const struct nap *nap) {
    for (int i = 0; i < 2; i++) {
        struct pollfd *old = &player->lanes[index].watched[i], new = nap->watch[i];
        new.events = new.fd < 0 ? 0 : new.events;
        if (old->events == new.events && (!new.events || old->fd == new.fd))
            continue;
        struct epoll_event event = {.events = (uint32_t)new.events, .data.u32 = index};
        if (old->events)
            epoll_ctl(player->epoll, EPOLL_CTL_DEL, old->fd, &event);
        if (new.events && epoll_ctl(player->epoll, EPOLL_CTL_ADD, new.fd, &event) &&
            errno != EEXIST) {
            player->lanes[player->culprit = index].lane->error = errno;
            return LB_FAILED;
        }
        *old = new;
    }
    return LB_OK;
}

static int want_of(const struct player_lane *own) {
    return (own->in != NO_CUE ? WANT_MESSAGE : 0) | (own->full || own->unflushed ? WANT_SLOT : 0);
}

/* Sleeps until a lane is ready or the time has passed. With no time, it only looks. */
static int wait_in_epoll(struct player *player, uint64_t limit_ns) {
    for (uint32_t i = 0; i < player->lane_count; i++) {
        struct player_lane *own = &player->lanes[i];
        struct nap nap = {.watch = {{.fd = -1}, {.fd = -1}}};
        if (want_of(own) && own->lane->ops->arm(own->lane, want_of(own), false, &nap) != LB_AGAIN) {
            own->ready = true;
            return LB_OK;
        }
        if (watch(player, i, &nap))
            return LB_FAILED;
    }
    /* epoll_wait counts in milliseconds, so the last of them is slept in ppoll. */
    int limit_ms = (int)(limit_ns / 1000000);
    struct timespec rest = {0, (long)limit_ns};
    struct pollfd all = {player->epoll, POLLIN, 0};
    if (!limit_ms && limit_ns && ppoll(&all, 1, &rest, NULL) <= 0)
        return LB_OK;
    struct epoll_event events[WAIT_MAX_LANES];
    for (int count = epoll_wait(player->epoll, events, WAIT_MAX_LANES, limit_ms); count-- > 0;) {
        struct player_lane *own = &player->lanes[events[count].data.u32];
        own->lane->ops->check(own->lane);
        own->ready = true;
    }
    return LB_OK;
}

/* Nothing could be done just now. `next_ns` is when a message is due, or the time is up. */
static int idle(struct player *player, uint64_t now_ns, uint64_t next_ns, bool due,
                uint64_t since_ns) {
    struct player_lane *lanes = player->lanes;
    int mode = lanes->lane->wait;
    bool works = due && next_ns - now_ns <= AWAKE_NS;
    bool spins =
        mode == WAIT_SPIN || (mode == WAIT_ADAPTIVE && now_ns - since_ns < ADAPTIVE_SPIN_NS);
    if (!works && !spins) {
        uint64_t wake_ns = next_ns - (due ? AWAKE_NS : 0);
        if (player->polls_kernel || player->lane_count > 1 || !want_of(lanes))
            return wait_in_epoll(player, wake_ns - now_ns);
        int want = want_of(lanes); /* one lane in shared memory can sleep on a futex */
        waiter_pause(&(struct waiter){&lanes->lane, &want, 1, wake_ns, NULL, 0, since_ns});
        lanes->ready = true;
        return LB_OK;
    }
    works ? work(player) : cpu_relax();
    bool in_epoll = player->polls_kernel && !spins, expecting = false;
    for (uint32_t i = 0; i < player->lane_count; i++) {
        lanes[i].ready = !in_epoll && may_arrive(player, &lanes[i]);
        expecting |= may_arrive(player, &lanes[i]);
    }
    return in_epoll && expecting ? wait_in_epoll(player, 0) : LB_OK;
}

int player_run(struct player *player, uint64_t until_ns) {
    for (uint64_t since_ns = clock_ns();;) {
        struct player_lane *soonest = NULL;
        uint64_t next_ns = until_ns;
        uint32_t left = player->left;
        bool unflushed = false;
        for (uint32_t i = 0; i < player->lane_count; i++) {
            struct player_lane *own = &player->lanes[player->culprit = i];
            int result = own->ready && own->in != NO_CUE ? receive(player, own) : LB_OK;
            if (result >= LB_AGAIN && own->full)
                result = send_next(player, own, 0);
            /* A released slot goes back with the next message, or else before this end is idle. */
            if (result >= LB_AGAIN && own->unflushed && left == player->left)
                own->unflushed = (result = own->lane->ops->flush(own->lane)) == LB_AGAIN;
            if (result < LB_AGAIN)
                return result;
            unflushed |= own->unflushed;
            if (!own->full && due_ns(player, own) < next_ns)
                next_ns = due_ns(player, soonest = own);
        }
        if (!player->left && !unflushed)
            return LB_OK;
        uint64_t now_ns = clock_ns();
        int result = LB_OK;
        if (now_ns >= until_ns) {
            for (uint32_t i = 0; i < player->lane_count; i++) {
                player->lanes[i].lane->ops->check(player->lanes[i].lane);
                player->lanes[i].ready = true;
            }
            return LB_TIMEOUT;
        }
        if (soonest && next_ns <= now_ns) {
            player->culprit = (uint32_t)(soonest - player->lanes);
            result = send_next(player, soonest, now_ns);
        } else if (left == player->left) {
            result = idle(player, now_ns, next_ns, soonest, since_ns);
        }
        if (result < LB_AGAIN)
            return result;
        since_ns = left == player->left ? since_ns : now_ns;
    }
}
