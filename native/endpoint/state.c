#include "endpoint/state.h"

static bool in_use(const Endpoint *self) {
    return self->owner[SENDING] || self->owner[RECEIVING] || self->without_gil;
}

/* After a fork each process has a copy of the lane's cursors, and only one copy may move. All have
 * seen the same count of claims, so only the first can raise it. A call that was under way at the
 * fork goes on in the parent, so the child does not try. */
int claim(Endpoint *self) {
    if (!self->lane)
        return self->refusal ? self->refusal : CLOSED;
    uint64_t seen = self->claims_seen, now = forks;
    bool barred = self->births != births && (!self->claims || in_use(self));
    if (barred || (self->claims && !atomic_compare_exchange_strong(self->claims, &seen, seen + 1))) {
        self->lane = NULL;
        return self->refusal = self->claims ? TAKEN : STRANDED;
    }
    if (self->births != births)
        self->watchers = 0;
    self->claims_seen++;
    self->forks = now;
    self->births = births;
    return LB_OK;
}

/* The lock's holder may be inside a Link and need the GIL, so this waits without the GIL. */
static void take_lock(Endpoint *self) {
    if (pthread_mutex_trylock(&self->lock)) {
        self->without_gil++;
        Py_BEGIN_ALLOW_THREADS
        pthread_mutex_lock(&self->lock);
        Py_END_ALLOW_THREADS
        self->without_gil--;
    }
}

/* Closing claims nothing, unless it is left to this process to finish what it was sending. */
int detach(Endpoint *self) {
    bool idle = !in_use(self) && !self->unflushed;
    int whose;
    if (!self->lane || !self->claims || self->forks == forks || (self->births == births && !idle))
        whose = standing(self);
    else
        whose = self->births == births && *self->claims == self->claims_seen ? SHARED : TAKEN;
    self->lane = NULL;
    self->refusal = CLOSED;
    if (whose == LB_OK) {
        take_lock(self);
        pthread_mutex_unlock(&self->lock);
        while (self->without_gil)
            doze(50);
    }
    return whose;
}

int attempt_with_lock(Endpoint *self, step *what, struct call *call) {
    take_lock(self);
    self->locked_steps++;
    int result = self->lane ? what(self, self->lane, call) : CLOSED;
    self->locked_steps--;
    pthread_mutex_unlock(&self->lock);
    return result;
}
