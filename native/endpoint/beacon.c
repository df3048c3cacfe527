#include "endpoint/beacon.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static bool add(int epoll, int fd, uint32_t events) {
    return !epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events});
}

bool beacon_open(Endpoint *self) {
    struct beacon *beacon = PyMem_Calloc(1, sizeof *beacon);
    if (!beacon)
        return PyErr_NoMemory();
    self->beacon = beacon;
    beacon->epoll = epoll_create1(EPOLL_CLOEXEC);
    beacon->light = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (beacon->epoll >= 0 && beacon->light >= 0 && add(beacon->epoll, beacon->light, EPOLLIN))
        return true;
    PyErr_SetFromErrno(PyExc_OSError);
    beacon_close(self);
    return false;
}

void beacon_close(Endpoint *self) {
    if (!self->beacon)
        return;
    close(self->beacon->epoll);
    close(self->beacon->light);
    unwatch(&self->beacon->watched);
    PyMem_Free(self->beacon);
    self->beacon = NULL;
}

void beacon_light(struct beacon *beacon, bool lit) {
    if (lit && !beacon->is_lit)
        eventfd_write(beacon->light, 1);
    else if (!lit && beacon->is_lit)
        eventfd_read(beacon->light, &(eventfd_t){0});
    beacon->is_lit = lit;
}

/* Makes the epoll hold `wanted`, and leaves the former list there for the caller to free. */
static void follow(struct beacon *beacon, struct watchlist *wanted) {
    struct watchlist former = beacon->watched;
    if (former.count == wanted->count &&
        (!former.count || !memcmp(former.fds, wanted->fds, former.count * sizeof *former.fds)))
        return;
    for (size_t i = 0; i < former.count; i++)
        epoll_ctl(beacon->epoll, EPOLL_CTL_DEL, former.fds[i].fd, NULL);
    for (size_t i = 0; i < wanted->count; i++) {
        uint32_t events = 0; /* a descriptor can be listed once for each direction */
        for (size_t j = 0; j < wanted->count; j++)
            events |= wanted->fds[j].fd == wanted->fds[i].fd ? (uint16_t)wanted->fds[j].events : 0;
        add(beacon->epoll, wanted->fds[i].fd, events);
    }
    beacon->watched = *wanted;
    *wanted = former;
}

void beacon_update(Endpoint *self, bool has_turn) {
    /* Whoever has the turn will update it when that turn ends. */
    if (!self->lane || (self->owner[RECEIVING] && !has_turn))
        return;
    PyObject *outcome = take_error();
    struct watchlist list = {0};
    struct call call = {.direction = RECEIVING, .has_turn = has_turn};
    int ready = look_and_arm(self, &call, WANT_MESSAGE, true, &list);
    if (ready < 0)
        PyErr_WriteUnraisable((PyObject *)self);
    if (self->beacon) {
        if (!ready)
            follow(self->beacon, &list);
        beacon_light(self->beacon, ready || !self->beacon->watched.count);
    }
    unwatch(&list);
    if (outcome)
        raise_error(outcome);
}
