/* One block of a pool (native/pool/pool.h), with a writer, two readers and a janitor.
 *
 * The writer takes the block, fills it in two steps, shares it with each reader and lets go. A
 * reader asserts that the block holds its message, whole, for as long as it keeps it. The second
 * reader may die at any moment, after which the writer takes its seat back. The janitor may wipe
 * the block whenever it can take it. At the end the block must be free, and the writer waits for a
 * free block without a time limit, so a hold that is never given back is a deadlock.
 *
 * The ring that carries the notes has its own model. The switches each break the protocol, to show
 * that the check can fail. */

#define MESSAGES 3
#define WRITER 1
#define JANITOR 2
#define SEAT(reader) (4 << (reader))
#define MORTAL 1

byte holders;
byte contents[2];
chan notes[2] = [MESSAGES] of { byte };
bit dead, vacated, finished;

inline let_go(seat) { holders = holders & (255 ^ seat) }

inline share(reader) {
    if
    :: reader == MORTAL && vacated
    :: else ->
#ifdef NOTE_FIRST
        notes[reader] ! sent; holders = holders | SEAT(reader)
#else
        holders = holders | SEAT(reader); notes[reader] ! sent
#endif
    fi
}

inline vacate() {
#ifndef NO_VACATE
    let_go(SEAT(MORTAL));
#endif
    vacated = 1
}

active proctype writer() {
    byte sent;
    do
    :: dead && !vacated -> vacate()
    :: atomic { sent < MESSAGES && holders == 0 -> holders = WRITER };
        sent++;
        contents[0] = sent;
        contents[1] = sent;
        share(0);
#ifdef LETS_GO_EARLY
        let_go(WRITER);
#endif
        share(1);
        let_go(WRITER)
    :: sent == MESSAGES && holders == 0 -> finished = 1; break
    od
}

proctype reader(byte me) {
    byte message, received;
    do
    :: notes[me] ? message ->
        received++;
        assert(message == received && contents[0] == message);
        if
        :: me == MORTAL -> dead = 1; break
        :: skip
        fi;
        assert(contents[1] == message); /* some time later, through a view that it has kept */
        let_go(SEAT(me))
    :: me == MORTAL -> dead = 1; break
    :: finished && empty(notes[me]) -> assert(received == MESSAGES); break
    od
}

active proctype janitor() {
    byte sweeps;
    do
#ifdef TRIM_WITHOUT_TAKING
    :: sweeps < 2 && holders == 0 ->
#else
    :: atomic { sweeps < 2 && holders == 0 -> holders = JANITOR };
#endif
        sweeps++;
        contents[0] = 0;
        contents[1] = 0;
        let_go(JANITOR)
    :: break
    od
}

init { atomic { run reader(0); run reader(1) } }
