#include "loops/server.h"

#include "workloads/echo.h"
#include "lanes/ring.h"
#include "core/wait.h"

/* What the loop calls through. Where these are constants, the compiler makes a loop for them. */
struct kit {
    const struct lane_ops *lane; /* null: each lane's own */
    const struct service_ops *service;
    struct probe *probe;
};

/* `lane` is null in the Python loop, whose sends hold nothing back. */
LB_INLINE void work(struct kit kit, struct server *server, struct session *session,
                    struct lane *lane) {
    uint64_t work_ns = kit.service->work_ns(server->service, session->served - 1, session->request,
                                            session->size, &session->dice);
    if (!work_ns)
        return;
    probe_mark(kit.probe, STAGE_COPY);
    /* A reply that was kept to share a flush with this one must not wait for the work too. */
    if (lane) {
        lane->ops->flush(lane);
        probe_mark(kit.probe, STAGE_SYNC);
    }
    busy_ns(work_ns);
    session->worked_ns += work_ns;
    probe_mark(kit.probe, STAGE_SERVE);
}

LB_INLINE int accept_request(struct kit kit, struct server *server, struct session *session,
                             struct lane *lane) {
    if (unlikely(session->size == server->marker_size)) {
        session->reply_size = session->size;
        return LB_OK;
    }
    if (unlikely(!kit.service->accept(server->service, session->served++, session->request,
                                      session->size, &session->reply_size)))
        return LB_CORRUPT;
    if (kit.service->work_ns && server->works)
        work(kit, server, session, lane);
    return LB_OK;
}

LB_INLINE int answer(struct kit kit, struct server *server, struct session *session,
                     struct lane *lane, char *reply) {
    if (unlikely(session->size == server->marker_size)) {
        session->ended = true;
        return LB_OK;
    }
    return likely(kit.service->answer(server->service, session->served - 1, session->request,
                                      session->size, lane, reply, session->reply_size))
               ? LB_OK
               : LB_CORRUPT;
}

LB_INLINE int take_request(struct kit kit, const struct lane_ops *ops, struct session *session) {
    struct lane *lane = session->lane;
    char *data = NULL;
    size_t size = 0, copied = session->copied;
    int result = session->inbox ? lane_peek(ops, lane, kit.probe, &data, &size)
                                : lane_poll(ops, lane, kit.probe, &data, &size);
    if (result == LB_OK && session->inbox) {
        result = lane_copy_out(lane, session->inbox, data, size, &copied);
        session->copied = result ? copied : 0;
        data = session->inbox;
    }
    session->request = data;
    session->size = size;
    return result;
}

/* Serves one request, or as much of one as can be done without waiting. */
LB_INLINE int step(struct kit kit, struct server *server, struct session *session) {
    struct lane *lane = session->lane;
    const struct lane_ops *ops = kit.lane ? kit.lane : lane->ops;
    int result;
    if (likely(!session->holding)) {
        if ((result = take_request(kit, ops, session)) ||
            (result = accept_request(kit, server, session, lane)))
            return result;
        probe_mark(kit.probe, STAGE_COPY);
    }
    if (session->reply_size != NO_REPLY) {
        char *reply;
        result = lane_reserve(ops, lane, kit.probe, session->reply_size, &reply);
        session->holding = result != LB_OK;
        /* With several lanes, the work for another would come before this one's next flush. */
        bool flush = !lane->backlog || (kit.service->work_ns && server->session_count > 1);
        if (result || (result = answer(kit, server, session, lane, reply)) ||
            (result = lane_publish(ops, lane, kit.probe, session->reply_size,
                                   server->service->stage, flush)))
            return result;
    }
    return lane_release(ops, lane, kit.probe);
}

static int want_of(const struct session *session) {
    return session->ended ? 0 : session->holding ? WANT_SLOT : WANT_MESSAGE;
}

/* Requests between reads of the clock: few enough that a slow service still returns in time. */
static uint32_t burst(const struct server *server) {
    return service_is_echo(server->service) && server->sessions->lane->max_size <= 65536 ? 1024 : 1;
}

LB_INLINE int run_one(struct kit kit, struct server *server, uint64_t until_ns) {
    struct session session = *server->sessions;
    int want = 0, result = LB_OK;
    struct waiter waiter = {&server->sessions->lane, &want, 1, until_ns, NULL, 0, 0};
    for (uint32_t left = burst(server); !session.ended;) {
        result = step(kit, server, &session);
        if (result == LB_OK) {
            waiter_reset(&waiter);
            if (unlikely(--left == 0)) {
                left = burst(server);
                if (!session.ended && clock_ns() >= until_ns)
                    result = LB_TIMEOUT;
            }
        } else if (result == LB_AGAIN) {
            want = want_of(&session);
            result = waiter_idle(&waiter);
        }
        if (unlikely(result < LB_AGAIN))
            break;
    }
    *server->sessions = session;
    return result;
}

static int run_many(struct kit kit, struct server *server, uint64_t until_ns) {
    struct lane *lanes[WAIT_MAX_LANES];
    int wants[WAIT_MAX_LANES];
    struct waiter waiter = {lanes, wants, server->session_count, until_ns, NULL, 0, 0};
    for (uint32_t left = burst(server);;) {
        bool served = false;
        int wanted = 0;
        for (size_t i = 0; i < server->session_count; i++) {
            struct session *session = &server->sessions[i];
            int result = session->ended ? LB_AGAIN : step(kit, server, session);
            if (result < LB_AGAIN) {
                server->culprit = i;
                return result;
            }
            /* This lane is idle though the thread is not, so its peer gets what it is owed. */
            if (result == LB_AGAIN)
                session->lane->ops->flush(session->lane);
            served |= result == LB_OK;
            lanes[i] = session->lane;
            wanted |= wants[i] = want_of(session);
        }
        if (!wanted)
            return LB_OK;
        if (served) {
            waiter_reset(&waiter);
            if (--left == 0) {
                left = burst(server);
                if (clock_ns() >= until_ns)
                    return LB_TIMEOUT;
            }
        } else if (waiter_idle(&waiter) == LB_TIMEOUT) {
            return LB_TIMEOUT;
        }
    }
}

static struct kit general(const struct server *server) {
    return (struct kit){NULL, server->service->ops, server->probe};
}

static int run_sessions(struct server *server, uint64_t until_ns) {
    if (server->session_count > 1)
        return run_many(general(server), server, until_ns);
    if (!server->probe && lane_is_ring(server->sessions->lane) && service_is_echo(server->service))
        return run_one((struct kit){&ring_ops, &echo_service_ops, NULL}, server, until_ns);
    return run_one(general(server), server, until_ns);
}

/* Nothing else would push out what a lane still holds of a marker's answer. */
static int flush_markers(struct server *server, uint64_t until_ns) {
    static const int want = WANT_SLOT;
    for (size_t i = 0; i < server->session_count; i++) {
        struct lane *lane = server->sessions[i].lane;
        struct waiter waiter = {&lane, &want, 1, until_ns, NULL, 0, 0};
        while (lane->ops->flush(lane) == LB_AGAIN)
            if (waiter_idle(&waiter) == LB_TIMEOUT)
                return LB_TIMEOUT;
    }
    return LB_OK;
}

int server_run(struct server *server, uint64_t until_ns) {
    int result = run_sessions(server, until_ns);
    return result ? result : flush_markers(server, until_ns);
}

int server_drain(struct server *server) {
    struct session *session = server->sessions;
    if (server->probe && server->probe->stamping)
        server->probe->last_ns = clock_ns();
    int result;
    while ((result = step(general(server), server, session)) == LB_OK) {
    }
    session->lane->ops->flush(session->lane);
    return result;
}

int server_accept(struct server *server, struct session *session, char *request, size_t size) {
    session->request = request;
    session->size = size;
    return accept_request(general(server), server, session, NULL);
}

int server_answer(struct server *server, struct session *session, char *reply) {
    return answer(general(server), server, session, NULL, reply);
}
