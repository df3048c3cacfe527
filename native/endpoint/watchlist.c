#include "endpoint/watchlist.h"

#include <errno.h>
#include <unistd.h>

PyTypeObject waitable_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Waitable",
    .tp_basicsize = sizeof(Waitable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
};

bool watch(struct watchlist *list, Waitable *item, int fd, short events) {
    if (list->count == list->room) {
        list->room = 2 * list->room + 16;
        void *fds = PyMem_Realloc(list->fds, list->room * sizeof *list->fds);
        list->fds = fds ? fds : list->fds;
        void *items = PyMem_Realloc(list->items, list->room * sizeof *list->items);
        list->items = items ? items : list->items;
        if (!fds || !items)
            return PyErr_NoMemory();
    }
    list->items[list->count] = item;
    list->fds[list->count++] = (struct pollfd){.fd = fd, .events = events};
    return true;
}

void unwatch(struct watchlist *list) {
    PyMem_Free(list->fds);
    PyMem_Free(list->items);
}

bool sleep_on(struct watchlist *list, uint64_t limit_ns) {
    struct timespec limit = {0, (long)min_u64(limit_ns, SLICE_NS)};
    int events;
    Py_BEGIN_ALLOW_THREADS
    if ((events = ppoll(list->fds, list->count, &limit, NULL)) < 0 && errno != EINTR)
        usleep(1000);
    Py_END_ALLOW_THREADS
    return !events;
}

/* Lets other threads have the GIL. One that keeps losing the race for it can demand it only after
 * 5 ms in which it was never let go, so a long spin keeps it for 8 ms of every 32. */
void breathe(uint64_t waited_ns) {
    if (waited_ns / 8000000 % 4 == 1)
        return;
    Py_BEGIN_ALLOW_THREADS
    for (int i = 0; i < 4; i++)
        cpu_relax();
    Py_END_ALLOW_THREADS
}

bool spins(int mode, uint64_t waited_ns) {
    return mode == WAIT_SPIN || (mode == WAIT_ADAPTIVE && waited_ns < ADAPTIVE_SPIN_NS);
}

void doze(useconds_t time_us) {
    Py_BEGIN_ALLOW_THREADS
    usleep(time_us);
    Py_END_ALLOW_THREADS
}
