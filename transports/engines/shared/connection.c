/* Progress, sleep, the helper thread, opening and closing. connection.h describes them. */
#include "connection.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define TICK_MS 1
#define LONGEST_SLEEP_MS 1000
/* How long an end stays awake after its engine last worked, where it has reason to. */
#define AWAKE_NS 2000000
#define LET_GO_NS 2000000000

static void ring(struct sleeper *sleeper) {
    sleeper->armed = false;
    sleeper->rung = !eventfd_write(sleeper->bell, 1);
}

static void arm(struct sleeper *sleeper) {
    eventfd_t count;
    if (sleeper->rung)
        eventfd_read(sleeper->bell, &count);
    sleeper->rung = false;
    sleeper->armed = true;
    sleeper->thread = pthread_self();
}

void connection_enter(struct connection *self) {
    if (likely(!self->plan.helped))
        return;
    pthread_mutex_lock(&self->lock);
    __atomic_store_n(&self->calls, self->calls + 1, __ATOMIC_RELAXED);
    if (self->sleepers[HELPER].armed) /* this call may leave it work that no event announces */
        ring(&self->sleepers[HELPER]);
}

int connection_leave(struct connection *self, int result) {
    if (unlikely(self->plan.helped))
        pthread_mutex_unlock(&self->lock);
    return result;
}

/* In a benchmark, a thread that is here is not asleep. In a program, its event loop may be. */
void connection_wake(struct connection *self) {
    for (struct sleeper *each = self->sleepers; each < self->sleepers + HELPER; each++) {
        if (likely(!each->armed))
            continue;
        if (self->plan.helped || !pthread_equal(each->thread, pthread_self()))
            ring(each);
        each->armed = false;
    }
}

void connection_fail(struct connection *self, int result) {
    if (!self->lane.failure)
        self->lane.failure = result;
    connection_wake(self);
}

static void write_note(struct connection *self, bool closing) {
    struct note note = {self->sent, self->arrived, closing};
    send((int)self->plan.socket, &note, sizeof note, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool connection_step(struct connection *self) {
    if (unlikely(self->lane.failure))
        return false;
    bool moved = engine_progress(self->plan.engine), found = messages_advance(self);
    if (unlikely(self->plan.engine->trouble[0]))
        connection_fail(self, LB_FAILED);
    if (unlikely(self->heard.closing && !self->answered && self->arrived >= self->heard.sent)) {
        write_note(self, false);
        self->answered = true;
        if (!self->parting)
            connection_fail(self, LB_GONE);
    }
    if (moved || found) {
        self->lane.activity++;
        self->stirred = true;
        connection_wake(self);
    }
    /* A region's owner gets messages only when the use of its region begins or ends. */
    if (found && self->plan.attentive) {
        self->stirred = false;
        self->stirred_ns = 0;
    }
    return moved || found;
}

static void read_notes(struct connection *self) {
    while (!self->hung_up) {
        ssize_t got = recv((int)self->plan.socket, (char *)&self->partial + self->partial_bytes,
                           sizeof self->partial - self->partial_bytes, MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got <= 0) {
            /* What the peer sent before it went may still lie in the engine. */
            while (connection_step(self)) {
            }
            self->hung_up = true;
            connection_fail(self, LB_GONE);
        } else if ((self->partial_bytes += (size_t)got) == sizeof self->partial) {
            self->partial_bytes = 0;
            self->confirmed = self->partial.arrived;
            if (self->partial.closing)
                self->heard = self->partial;
            else
                self->acknowledged = true;
            connection_step(self);
            connection_wake(self);
        }
    }
}

void connection_check(struct connection *self) {
    struct pollfd engine = {self->plan.engine->fd, POLLIN, 0};
    if (self->plan.attentive && poll(&engine, 1, 0) > 0)
        self->stirred = true;
    read_notes(self);
}

/* Whether to go on polling, although the caller would sleep. */
static bool stays_awake(struct connection *self) {
    bool silent = self->plan.engine->fd < 0;
    if (silent && !self->plan.helped)
        return true;
    if (!silent && !self->plan.attentive)
        return false;
    if (self->stirred)
        self->stirred_ns = clock_ns();
    self->stirred = false;
    return clock_ns() - self->stirred_ns < AWAKE_NS;
}

/* Whether the engine's descriptor, if it has one, will announce all that there is to do. */
static bool may_sleep(struct connection *self) {
    struct engine *engine = self->plan.engine;
    messages_relieve(self);
    return self->started == self->sent && self->credit_posted &&
           (engine->fd < 0 || engine_arm(engine));
}

int connection_nap(struct connection *self, int want, struct nap *nap) {
    if (stays_awake(self) || !may_sleep(self)) {
        sched_yield(); /* the peer may be waiting for this CPU */
        return LB_OK;
    }
    struct sleeper *sleeper = &self->sleepers[want & WANT_MESSAGE ? RECEIVER : SENDER];
    arm(sleeper);
    nap->watch[0] = (struct pollfd){self->plan.engine->fd, POLLIN, 0};
    nap->watch[1] = (struct pollfd){sleeper->alarm, POLLIN, 0};
    return LB_AGAIN;
}

/* The helper thread. While the program makes calls, it only watches the socket. */
static void *help(void *connection) {
    struct connection *self = connection;
    struct sleeper *sleeper = &self->sleepers[HELPER];
    struct pollfd watch[] = {{(int)self->plan.socket, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}};
    for (uint64_t seen = 0; !__atomic_load_n(&self->stopping, __ATOMIC_RELAXED);) {
        uint64_t calls = __atomic_load_n(&self->calls, __ATOMIC_RELAXED);
        int sleep_ms = TICK_MS;
        watch[1].fd = watch[2].fd = -1;
        if (calls == seen || watch[0].revents) {
            pthread_mutex_lock(&self->lock);
            if (watch[0].revents)
                read_notes(self);
            bool moved = connection_step(self), over = self->lane.failure || self->stopping;
            if (moved) {
                sleep_ms = 0;
            } else if (!over && may_sleep(self) && self->plan.engine->fd >= 0) {
                arm(sleeper);
                watch[1].fd = sleeper->bell;
                watch[2].fd = self->plan.engine->fd;
                sleep_ms = LONGEST_SLEEP_MS;
            }
            pthread_mutex_unlock(&self->lock);
            if (over)
                break;
        }
        seen = calls;
        poll(watch, 3, sleep_ms);
    }
    return NULL;
}

/* The rest is what Python calls, in this order. */

static uint64_t ticket_count(uint64_t slots) {
    uint64_t count = 1;
    while (count < slots)
        count *= 2;
    return count;
}

LB_EXPORT size_t connection_size(const struct plan *plan) {
    return sizeof(struct connection) + 2 * ticket_count(plan->slots) * sizeof(struct ticket);
}

/* `self` is zeroed. Returns 0 or an errno; either way, connection_close must follow. */
LB_EXPORT int connection_init(struct connection *self, const struct plan *plan) {
    self->lane.ops = &message_ops;
    self->lane.max_size = plan->max_size;
    self->lane.polls_device = !plan->helped; /* the engines' own benchmarks spin with no pause */
    self->plan = *plan;
    self->mask = ticket_count(plan->slots) - 1;
    self->out = (struct ticket *)(self + 1);
    self->in = self->out + self->mask + 1;
    self->out_slot = self->credit_in.data = self->credit_out.data = plan->memory;
    self->in_slot = plan->memory + plan->slots * plan->stride;
    pthread_mutex_init(&self->lock, NULL);
    int error = 0;
    for (struct sleeper *each = self->sleepers; each < self->sleepers + SLEEPERS; each++) {
        struct epoll_event event = {.events = EPOLLIN};
        each->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        each->alarm = epoll_create1(EPOLL_CLOEXEC);
        if (each->bell < 0 || each->alarm < 0 ||
            epoll_ctl(each->alarm, EPOLL_CTL_ADD, each->bell, &event) ||
            epoll_ctl(each->alarm, EPOLL_CTL_ADD, (int)plan->socket, &event))
            error = errno;
    }
    return error;
}

/* Engines connect on first use, which needs both ends. So the ends exchange an empty credit, by
 * calling this until both have had LB_OK from it. */
LB_EXPORT int connection_greet(struct connection *self) {
    enum { UNSENT, SENT, SETTLING };
    uint64_t *stage = &self->greeting.tag;
    /* The send comes first, so that each end asks to connect. Within one process, the shm provider
     * of libfabric 2.6 otherwise leaves one of them half set up. */
    if (*stage == UNSENT && messages_grant(self))
        *stage = SENT;
    while (connection_step(self)) {
    }
    if (*stage == SENT && !engine_settle(self->plan.engine, &self->greeting))
        *stage = SETTLING;
    bool done = *stage == SETTLING && !self->greeting.pending && !self->credit_out.pending;
    return self->lane.failure ?: done && self->greeted ? LB_OK : LB_AGAIN;
}

/* Starts the helper thread, which leaves all signals to the program. Returns 0 or an errno. */
LB_EXPORT int connection_start(struct connection *self) {
    if (!self->plan.helped)
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&self->helper, NULL, help, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    self->helping = !error;
    return error;
}

LB_EXPORT void connection_tally(struct connection *self, struct tally *tally) {
    *tally = self->tally;
}

/* Around a call that Python makes on the engine while the helper thread may be running. */
LB_EXPORT void connection_hold(struct connection *self, bool held) {
    if (held)
        connection_enter(self);
    else
        connection_leave(self, LB_OK);
}

static void stop_helper(struct connection *self) {
    if (!self->helping)
        return;
    connection_enter(self);
    __atomic_store_n(&self->stopping, true, __ATOMIC_RELAXED);
    connection_leave(self, LB_OK);
    pthread_join(self->helper, NULL);
    self->helping = false;
}

static bool is_delivered(const struct connection *self) {
    return max_u64(self->confirmed, self->credited) >= self->sent;
}

static bool peer_has_let_go(const struct connection *self) {
    return self->acknowledged && (self->answered || !self->heard.closing);
}

/* Tells the peer that this end is closing, and waits until all that it sent has arrived there.
 * Returns LB_OK, LB_GONE if some never will, or LB_TIMEOUT if nothing moved for `patience_ns`.
 *
 * It also gives the peer a while to stop using its engine. Within one process, libfabric's shm
 * provider would otherwise write to memory that this end is about to unmap. */
LB_EXPORT int connection_part(struct connection *self, uint64_t patience_ns) {
    stop_helper(self);
    self->parting = true;
    read_notes(self);
    while (connection_step(self)) {
    }
    write_note(self, true);
    struct pollfd socket = {(int)self->plan.socket, POLLIN, 0};
    uint64_t since_ns = clock_ns();
    /* An end that has failed, or has answered a closing peer, can deliver no more. */
    while (!self->hung_up && !self->lane.failure && !(is_delivered(self) && peer_has_let_go(self))) {
        uint64_t limit_ns = is_delivered(self) ? min_u64(patience_ns, LET_GO_NS) : patience_ns;
        if (connection_step(self))
            since_ns = clock_ns();
        else if (clock_ns() - since_ns >= limit_ns)
            break;
        else
            poll(&socket, 1, TICK_MS);
        read_notes(self);
    }
    read_notes(self);
    write_note(self, false);
    return is_delivered(self) ? LB_OK : self->lane.failure ? LB_GONE : LB_TIMEOUT;
}

LB_EXPORT void connection_close(struct connection *self) {
    stop_helper(self);
    self->lane.failure = LB_GONE;
    for (uint64_t number = self->arrived; number != self->posted; number++)
        engine_cancel(self->plan.engine, &self->in[number & self->mask]);
    engine_cancel(self->plan.engine, &self->credit_in);
    for (struct sleeper *each = self->sleepers; each < self->sleepers + SLEEPERS; each++) {
        close(each->bell);
        close(each->alarm);
    }
}
