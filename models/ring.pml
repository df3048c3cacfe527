/* One direction of the ring (native/ring.h): publish, credit, sleep and wake.
 *
 * Sleeps here have no time limit, so a lost wake-up is a deadlock. The consumer asserts that it
 * sees each message once, in order and whole, and the producer that it overwrites none unread.
 * The check for a sleeper that follows a publish or a credit has no fence, so the model lets it
 * miss; the one in flush has a fence, so it cannot.
 *
 * -DBY_SOCKET sleeps on the doorbell socket, in place of the futex. The other switches each break
 * the protocol, to show that the check can fail. */

#define SLOTS 3
#define CREDIT_BATCH 2
#define MESSAGES 7
#define WRAP 8 /* counters wrap, and start near the wrap */
#define FIRST 6
#define PRODUCER 0
#define CONSUMER 1

byte header[SLOTS]; /* sequence + 1; 0 is empty */
byte payload[SLOTS];
byte released = FIRST;
bit state[2];  /* set: this end has announced sleep */
bit parked[2]; /* in the kernel, on the futex */
bit bell[2];   /* a byte waits in this end's socket */
byte unread;   /* only for the assertion */

inline wake(peer) {
    if
    :: state[peer] ->
        state[peer] = 0;
#ifdef BY_SOCKET
        bell[peer] = 1
#else
        parked[peer] = 0
#endif
    :: else
    fi
}

inline announce(peer) {
    unannounced = true;
    if
    :: wake(peer)
    :: skip
    fi
}

inline flush(peer) {
#ifndef NO_FENCED_CHECK
    if
    :: unannounced -> wake(peer); unannounced = false
    :: else
    fi
#else
    skip
#endif
}

inline sleep_unless(me, ready) {
    state[me] = 1;
    if
#ifndef NO_SECOND_CHECK
    :: ready
#endif
    :: else ->
#ifdef BY_SOCKET
        bell[me] -> bell[me] = 0
#else
        parked[me] = state[me]; /* the kernel sleeps only if the word is unchanged */
        !parked[me]
#endif
    fi
}

#define HAS_ROOM ((count + WRAP - released) % WRAP < SLOTS)

active proctype producer() {
    byte count = FIRST, limit = (FIRST + SLOTS) % WRAP, sent;
    bool unannounced;
    do
    :: sent == MESSAGES -> flush(CONSUMER); break
    :: sent < MESSAGES && count == limit ->
        limit = (released + SLOTS) % WRAP;
        if
        :: count == limit -> flush(CONSUMER); sleep_unless(PRODUCER, HAS_ROOM)
        :: else
        fi
    :: sent < MESSAGES && count != limit ->
        assert(unread < SLOTS);
#ifdef HEADER_FIRST
        atomic { header[sent % SLOTS] = count + 1; unread++ };
        payload[sent % SLOTS] = sent + 1;
#else
        payload[sent % SLOTS] = sent + 1;
        atomic { header[sent % SLOTS] = count + 1; unread++ };
#endif
        count = (count + 1) % WRAP;
        sent++;
        announce(CONSUMER);
        if /* a stream publishes on without a flush */
        :: flush(CONSUMER)
        :: skip
        fi
    od
}

#define HAS_MESSAGE (header[received % SLOTS] == count + 1)

inline credit() {
    credited = count;
    released = count;
    announce(PRODUCER)
}

active proctype consumer() {
    byte count = FIRST, credited = FIRST, received;
    bool unannounced;
    do
    :: received == MESSAGES -> assert(unread == 0 && !HAS_MESSAGE); break
    :: received < MESSAGES && HAS_MESSAGE ->
        assert(payload[received % SLOTS] == received + 1);
        unread--;
        count = (count + 1) % WRAP;
        received++;
        if
        :: (count + WRAP - credited) % WRAP >= CREDIT_BATCH -> credit()
        :: else
        fi
    :: else ->
        if
        :: credited != count -> credit()
        :: else
        fi;
        flush(PRODUCER);
        sleep_unless(CONSUMER, HAS_MESSAGE)
    od
}
