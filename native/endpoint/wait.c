#include "endpoint/wait.h"

#include "endpoint/arguments.h"
#include "endpoint/signals.h"
#include "endpoint/turns.h"

#include <sys/epoll.h>

/* An item's events are counted under a hash of its address. Two items that share a count only
 * cost each other a needless look. */
#define NEWS_COUNTS 4093
#define CROWDED_SLEEP_NS 1000000u
/* The longest sleep between two rounds, if every item has descriptors that can be trusted. */
#define SOUND_SLEEP_NS (10 * SLICE_NS)

static uint32_t news[NEWS_COUNTS];

static uint32_t key_of(const Waitable *item) { return (uint32_t)((uintptr_t)item % NEWS_COUNTS); }

/* The epoll of this process. A child makes its own, or it would take its parent's events. */
static int process_epoll(void) {
    static int epoll = -1;
    static uint64_t made_after;
    if (made_after != births || epoll < 0) {
        epoll = epoll_create1(EPOLL_CLOEXEC);
        made_after = births;
    }
    return epoll;
}

static bool subscribe(Waitable *item, int fd, uint32_t how) {
    struct epoll_event event = {EPOLLIN | how, {.u32 = key_of(item)}};
    return !epoll_ctl(process_epoll(), EPOLL_CTL_MOD, fd, &event) ||
           !epoll_ctl(process_epoll(), EPOLL_CTL_ADD, fd, &event);
}

/* One look at every item. */
struct round {
    uint64_t now_ns;
    bool thorough, has_read_news;
};

static bool has_news(struct round *round, Waitable *item) {
    enum { BATCH = 64 };
    struct epoll_event events[BATCH];
    while (!round->has_read_news) {
        int count = epoll_wait(process_epoll(), events, BATCH, 0);
        for (int i = 0; i < count; i++)
            news[events[i].data.u32]++;
        round->has_read_news = count < BATCH;
    }
    uint32_t seen = item->news;
    return (item->news = news[key_of(item)]) != seen;
}

PyObject *endpoint_arm(Endpoint *self, PyObject *args) {
    struct watchlist list = {0};
    int want, woken;
    if (!PyArg_ParseTuple(args, "ip", &want, &woken))
        return NULL;
    struct call call = {.direction = want & WANT_MESSAGE ? RECEIVING : SENDING};
    if (hold_signals_for(self, &call))
        return NULL;
    int ready = look_and_arm(self, &call, want, woken, &list);
    resume_signals_after(&call);
    PyObject *watched = ready < 0 ? NULL : ready ? Py_NewRef(Py_None) : PyList_New(0);
    for (size_t i = 0; !ready && watched && i < list.count; i++) {
        PyObject *pair = Py_BuildValue("ih", list.fds[i].fd, list.fds[i].events);
        if (!pair || PyList_Append(watched, pair))
            Py_CLEAR(watched);
        Py_XDECREF(pair);
    }
    unwatch(&list);
    return watched;
}

struct waiting {
    struct call call; /* for the deadline, and for signals */
    PyObject *items;  /* a tuple */
    struct watchlist list;
};

/* Each look gives 1 if the item is ready, 0 if not, and -1 for an exception. */
static int look_at_channel(struct waiting *waiting, struct round *round, Endpoint *self, bool due) {
    Waitable *item = &self->waitable;
    struct call call = {.direction = RECEIVING};
    if (unlikely(standing(self)))
        return 1;
    if (self->socket >= 0) {
        if (unlikely(self->watched_births != births) && subscribe(item, self->socket, EPOLLET)) {
            self->watched_births = births;
            due = true;
        }
        if (!has_news(round, item) && item->quiet && !due && !self->unflushed &&
            !self->carrier.first && !self->carrier.can_pull_more &&
            self->lane->activity == self->quiet_activity)
            return 0;
    }
    if (self->link.object && !waiting->call.holding && hold_signals_for(self, &waiting->call))
        return -1;
    int result = due && !self->owner[RECEIVING] ? attempt(self, try_check, &call) : LB_OK;
    if (!result)
        result = attempt(self, try_look, &call);
    if (self->socket >= 0 && self->lane) {
        item->quiet = result == LB_AGAIN && self->watched_births == births &&
                      !self->owner[RECEIVING];
        self->quiet_activity = self->lane->activity;
    }
    return verdict(self, result);
}

static bool watch_listener(struct watchlist *list, Waitable *item) {
    PyObject *fds = PyObject_CallMethod((PyObject *)item, "_descriptors", NULL);
    for (Py_ssize_t i = 0; fds && i < PyList_Size(fds) && !PyErr_Occurred(); i++)
        watch(list, item, (int)PyLong_AsLong(PyList_GET_ITEM(fds, i)), POLLIN);
    Py_XDECREF(fds);
    return !PyErr_Occurred();
}

static int look_at_listener(struct round *round, Waitable *item, bool due) {
    if (!has_news(round, item) && item->quiet && !due)
        return 0;
    item->quiet = false;
    PyObject *answer = PyObject_CallMethod((PyObject *)item, "_look", NULL);
    Py_XDECREF(answer);
    if (answer != Py_False)
        return answer ? 1 : -1;
    struct watchlist list = {0};
    bool watched = item->quiet = watch_listener(&list, item);
    for (size_t i = 0; i < list.count; i++)
        item->quiet &= subscribe(item, list.fds[i].fd, EPOLLONESHOT);
    unwatch(&list);
    return watched ? 0 : -1;
}

static bool look_at_all(struct waiting *waiting, struct round *round, PyObject *ready) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(waiting->items); i++) {
        Waitable *item = (Waitable *)PyTuple_GET_ITEM(waiting->items, i);
        /* A busy neighbour must not keep a dead peer from being noticed. */
        bool due = round->thorough || round->now_ns > item->checked_ns + SLICE_NS;
        if (due)
            item->checked_ns = round->now_ns;
        int found = item->is_endpoint ? look_at_channel(waiting, round, (Endpoint *)item, due)
                                      : look_at_listener(round, item, due);
        if (found < 0 || (found && PyList_Append(ready, (PyObject *)item)))
            return false;
    }
    return true;
}

static void count_watchers(struct watchlist *list, int change) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->is_endpoint)
            ((Endpoint *)list->items[i])->watchers += change;
}

static bool all_stand(struct watchlist *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->is_endpoint && standing((Endpoint *)list->items[i]))
            return false;
    return true;
}

static bool sleep_on_all(struct waiting *waiting, uint64_t limit_ns) {
    struct watchlist *list = &waiting->list;
    list->count = 0;
    limit_ns = min_u64(limit_ns, SOUND_SLEEP_NS);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(waiting->items); i++) {
        Endpoint *self = (Endpoint *)PyTuple_GET_ITEM(waiting->items, i);
        size_t before = list->count;
        int found = 0;
        if (!self->waitable.is_endpoint)
            found = watch_listener(list, &self->waitable) ? 0 : -1;
        else if (self->owner[RECEIVING]) /* nothing will say when that turn ends */
            limit_ns = min_u64(limit_ns, CROWDED_SLEEP_NS);
        else
            found = verdict(self, arm(self, WANT_MESSAGE, list));
        if (found) {
            self->waitable.checked_ns = 0;
            return found > 0;
        }
        if (list->count == before || (self->waitable.is_endpoint && self->link.object))
            limit_ns = min_u64(limit_ns, SLICE_NS);
    }
    count_watchers(list, 1);
    while (sleep_on(list, limit_ns) && limit_ns > SLICE_NS && !answer_signals() && all_stand(list))
        limit_ns -= SLICE_NS;
    count_watchers(list, -1);
    if (PyErr_Occurred())
        return false;
    uint64_t now_ns = clock_ns();
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->is_endpoint && !((Endpoint *)list->items[i])->link.object)
            list->items[i]->checked_ns = now_ns;
    for (size_t i = 0; i < list->count; i++)
        if (list->fds[i].revents)
            list->items[i]->checked_ns = 0;
    return true;
}

/* How to wait for these items. If any channel spins, all must, because its peer sends no wake-ups.
 * Otherwise, if any blocks, all do, because its transport may have threads that need the CPU. */
static int mode_of(PyObject *items) {
    unsigned modes = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        Endpoint *self = (Endpoint *)PyTuple_GET_ITEM(items, i);
        if (self->waitable.is_endpoint && self->lane)
            modes |= 1u << self->lane->wait;
    }
    if (modes & 1u << WAIT_SPIN)
        return WAIT_SPIN;
    return modes == 1u << WAIT_ADAPTIVE ? WAIT_ADAPTIVE : WAIT_BLOCK;
}

static bool longest_timeout(PyObject *items, double *longest_s) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        Endpoint *self = (Endpoint *)PyTuple_GET_ITEM(items, i);
        double timeout_s;
        if (self->waitable.is_endpoint) {
            timeout_s = self->timeout_s;
        } else {
            PyObject *given = PyObject_GetAttrString((PyObject *)self, "_timeout_s");
            bool read = given && read_timeout(given, &timeout_s);
            Py_XDECREF(given);
            if (!read)
                return false;
        }
        *longest_s = Py_MAX(*longest_s, timeout_s);
    }
    return true;
}

static bool await_any(struct waiting *waiting, bool has_timeout, PyObject *ready) {
    uint64_t start_ns = clock_ns();
    struct round round = {.now_ns = start_ns};
    for (int mode = -1; look_at_all(waiting, &round, ready);) {
        if (PyList_GET_SIZE(ready) || round.thorough)
            return true;
        if (mode < 0 && !has_timeout && !longest_timeout(waiting->items, &waiting->call.timeout_s))
            return false;
        mode = mode < 0 ? mode_of(waiting->items) : mode;
        uint64_t deadline_ns = deadline_of(&waiting->call), now_ns = clock_ns();
        bool expired = now_ns >= deadline_ns;
        if (expired || spins(mode, now_ns - start_ns))
            breathe(now_ns - start_ns);
        else if (!sleep_on_all(waiting, deadline_ns - now_ns))
            return false;
        if (answer_signals())
            return false;
        round = (struct round){.now_ns = clock_ns(), .thorough = expired};
    }
    return false;
}

/* Puts first the item that has gone longest without being first. A caller that serves only the
 * first item then still serves them all in turn. */
static void put_the_neediest_first(PyObject *ready) {
    static uint64_t turns;
    Waitable **items = (Waitable **)PySequence_Fast_ITEMS(ready), **first = items;
    for (Py_ssize_t i = 1; i < PyList_GET_SIZE(ready); i++)
        if (items[i]->led < (*first)->led)
            first = &items[i];
    Waitable *leader = *first;
    memmove(items + 1, items, (size_t)(first - items) * sizeof *items);
    items[0] = leader;
    leader->led = ++turns;
}

static bool all_waitable(PyObject *items) {
    PyTypeObject *known = NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        PyTypeObject *type = Py_TYPE(PyTuple_GET_ITEM(items, i));
        if (type != known && !PyType_IsSubtype(known = type, &waitable_type))
            return PyErr_Format(PyExc_TypeError, "wait takes channels and listeners, not %.80s",
                                type->tp_name);
    }
    return true;
}

PyObject *wait_on(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    struct waiting waiting = {0};
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "takes items and a timeout");
    bool has_timeout = args[1] != Py_None;
    if ((has_timeout && !read_timeout(args[1], &waiting.call.timeout_s)) ||
        !(waiting.items = PySequence_Tuple(args[0])))
        return NULL;
    PyObject *ready = all_waitable(waiting.items) ? PyList_New(0) : NULL;
    if (ready && !await_any(&waiting, has_timeout, ready))
        Py_CLEAR(ready);
    if (ready && PyList_GET_SIZE(ready) > 1)
        put_the_neediest_first(ready);
    resume_signals_after(&waiting.call);
    unwatch(&waiting.list);
    Py_DECREF(waiting.items);
    return ready;
}
