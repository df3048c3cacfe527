/* One end of a connection over an engine (engine.h), and its two lanes: one for messages, and one
 * for orders on the peer's region.
 *
 * Messages. Each end keeps a receive posted on every free slot. An engine would queue any number of
 * further messages in its own memory, so a sender may be only `slots` messages ahead of what its
 * peer has released. That count, the credit, travels in the tag of every message. When there is no
 * message for it to travel with, it goes as an empty one whose tag has TAG_CREDIT.
 *
 * Progress. These libraries move data only while they are called. In a benchmark both ends are in a
 * call for as long as a message is under way. A program may be elsewhere, so there a helper thread
 * takes over when the program has made no call for a millisecond, and every call takes `lock`.
 *
 * Closing. The socket that the ends met on stays open, and its end of file shows a lost peer. An
 * end that closes writes a `struct note` there, and its peer answers with another once all that the
 * note counts has arrived. Unless it is closing too, that peer then leaves its engine alone. */
#ifndef LB_CONNECTION_H
#define LB_CONNECTION_H

#include <pthread.h>

#include "engine.h"

/* Python fills this in. */
struct plan {
    struct engine *engine;
    char *memory; /* `slots` slots to send from, and then as many to receive into */
    uint64_t slots, stride, max_size;
    int64_t socket;
    /* Whether a helper thread is to make progress while the program does not. */
    uint64_t helped;
    /* Whether this end owns a region whose peer spins. It then stays awake while it is being used,
     * since many paths need the owner's CPU for each operation. */
    uint64_t attentive;
};

/* What has passed, for the report. Python reads this. */
struct tally {
    uint64_t bytes;
    uint64_t longest_message, longest_fragment, op;
};

struct note {
    uint64_t sent, arrived, closing;
};

/* Whoever makes progress can take the event that another thread is asleep for, and so must wake it. */
enum { RECEIVER, SENDER, HELPER, SLEEPERS };
struct sleeper {
    int bell;  /* an eventfd */
    int alarm; /* an epoll of the bell and the socket */
    bool armed, rung;
    pthread_t thread;
};

struct connection {
    struct lane lane;
    struct plan plan;
    struct tally tally;
    /* Counts of messages. Message n has ticket n & mask. */
    uint64_t sent, started, finished, credited, confirmed;
    uint64_t posted, arrived, released, told;
    uint64_t mask;
    struct ticket *out, *in, credit_out, credit_in, greeting;
    char *out_slot, *in_slot; /* the next of each to be used */
    bool credit_posted, greeted;
    bool holding;      /* a message has been polled, and not released */
    bool answering;    /* a message has been sent since the last release */
    bool slot_refused; /* the last reserve found no slot */
    struct note heard, partial;
    size_t partial_bytes;
    bool parting;      /* this end is closing */
    bool answered;     /* this end has answered the peer's closing note */
    bool acknowledged; /* the peer has answered this end's */
    bool hung_up;
    bool stirred; /* the engine has worked on something other than a message */
    uint64_t stirred_ns;
    struct sleeper sleepers[SLEEPERS];
    pthread_mutex_t lock;
    pthread_t helper;
    uint64_t calls;
    bool helping, stopping;
};

/* In connection.c. All but enter and leave are called between those two. */
void connection_enter(struct connection *self);
int connection_leave(struct connection *self, int result);
/* Makes progress once. Returns whether anything happened. */
bool connection_step(struct connection *self);
void connection_fail(struct connection *self, int result);
/* Tells whoever sleeps that something has changed. */
void connection_wake(struct connection *self);
/* The end of a lane's `arm`, once it has made a step and found that it must wait. */
int connection_nap(struct connection *self, int want, struct nap *nap);
void connection_check(struct connection *self);

/* In messages.c. */
extern const struct lane_ops message_ops;
/* Takes in what the engine has finished, and posts what is due. Returns whether it found any. */
bool messages_advance(struct connection *self);
/* Sends the credit by itself. Returns whether the engine took it. */
bool messages_grant(struct connection *self);
/* For an end that is about to wait: grants what it owes, if the peer has no credit left. */
void messages_relieve(struct connection *self);

#endif
