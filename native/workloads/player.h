/* One end of a captured program, as an event loop over one lane for each of its connections.
 *
 * Both ends hold the same cues, one for each message. An end sends a message when the message that
 * it follows has been sent or received, and the program's own time has passed after that. Any
 * number of such times can run at once, so as many requests are in service as were in the program.
 *
 * The end waits in epoll, and during a short time of its own it works on memory. The kernel's path
 * for the next message is then as cold as it is in a real program, which a bare echo's never is. */
#ifndef LB_PLAYER_H
#define LB_PLAYER_H

#include "core/wait.h"

#define NO_CUE 0xffffffff
/* The memory that an end works on. It is larger than a core's first cache and its first TLB. */
#define PLAYER_WORK_BYTES 1048576

struct cue {
    uint64_t delay_ns; /* as captured: from the end of the cue `after`, or else from the start */
    uint32_t size;
    uint32_t after; /* an earlier cue, or NO_CUE */
    uint32_t next;  /* the next cue of the same end on the same lane, or NO_CUE */
    /* The delay includes this much of the captured transport's time, which is taken out of it: so
     * many bytes, journeys to the server and back from it, and calls to send. */
    uint32_t bytes;
    uint8_t forths, backs, sends;
    uint8_t from_server;
    uint32_t lane;
    /* For the caller: the first cue of its request, and whether it is the last of the reply. */
    uint32_t first, ends_reply;
};

struct player_lane {
    struct lane *lane;
    uint32_t out, in; /* the next cue to send, and the next to receive */
    bool ready;       /* it may hold a message */
    bool unflushed, full;
    struct pollfd watched[2]; /* what epoll has been told */
};

struct player {
    /* Set once. The caller zeroes it, and gives each `player_lane` only its lane. */
    struct player_lane *lanes;
    uint32_t lane_count;
    bool is_server;
    bool polls_kernel; /* looking at a lane takes a system call */
    int epoll;
    char *source, *inbox, *memory;
    uint64_t seed;

    /* Set before a pass. The arrays have a place for each cue. */
    const struct cue *cues;
    uint32_t count;
    uint64_t *delays_ns; /* set by player_begin: the program's own time before each cue */
    uint64_t *began_ns;  /* when this end began to send it */
    uint64_t *done_ns;   /* when this end had sent or received it, or 0 */
    double forth_ns, back_ns, send_ns, byte_ns, pace; /* `pace` multiplies every delay */
    bool thorough;
    bool empty; /* no message has over a word */

    uint64_t start_ns, longest_delay_ns;
    uint32_t left, culprit;
    size_t worked_at;
};

/* False if the cues do not fit the lanes. */
bool player_begin(struct player *player);
/* Plays until every cue is done (LB_OK), an error, or `until_ns` (LB_TIMEOUT, to be resumed). */
int player_run(struct player *player, uint64_t until_ns);

#endif
